"""Checks of the arguments that only environments take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

LARGEST = 1e30  # A value beyond this has blown up. It still fits a float32.


def vector(name: str, value: Any) -> Array:
    """A flat copy of a number or an array of numbers."""
    try:
        if value is not None:  # NumPy would make NaN of it, and hide a forgotten `return`.
            return np.array(value, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}.")


def limit_pairs(limits: Any) -> Array:
    """One (low, high) row for each action."""
    pairs = vector("action_limits", limits)
    if not pairs.size or np.shape(limits) not in ((2,), (pairs.size // 2, 2)):
        raise ValueError(
            "action_limits must hold one (low, high) pair for each action, "
            f"such as [(-1, 1), (0, 5)], not {limits!r}."
        )
    for index, (low, high) in enumerate(pairs.reshape(-1, 2)):
        if not -LARGEST < low < high < LARGEST:
            raise ValueError(
                f"action_limits gives action {index} the limits ({low:g}, {high:g}). "
                "Each pair is (low, high): both finite, and low below high."
            )
    return pairs.reshape(-1, 2)


def picture_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
    return render_mode
