"""An episode's statistics, from `info`, `track` and callbacks."""
