"""What a notebook calls: `train`, `Run`, `check` and `record`."""
