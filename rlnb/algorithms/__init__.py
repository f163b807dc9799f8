"""Algorithms: their settings, which load no torch, and their learners."""
