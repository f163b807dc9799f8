"""Plain functions of policies and tables."""
