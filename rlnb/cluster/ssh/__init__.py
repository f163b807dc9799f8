"""A login node, reached through the system's ssh."""
