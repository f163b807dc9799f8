"""Warnings that point to the user's own line."""

import inspect
import warnings


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """However deep in rlnb the call is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("rlnb.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)
