"""Helpers that every package may use: argument checks, wording and child processes."""
