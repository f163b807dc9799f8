"""A run's settings: declared, checked and stored."""
