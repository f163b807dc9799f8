"""Checks of the arguments that only environments take."""

from collections.abc import Sequence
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


def choice_rows(choices: Any) -> Array:
    """One row of values for each choice."""
    values = vector("action_choices", choices)
    if np.ndim(choices) not in (1, 2) or len(choices) < 2 or not values.size:
        raise ValueError(
            "action_choices must list two or more choices, each with a value for every input, "
            f"such as [0, 1] or [(0, 0), (1, 0), (0, 5)], not {choices!r}."
        )
    if not (np.abs(values) < LARGEST).all():
        raise ValueError(f"action_choices must hold finite numbers, not {choices!r}.")
    return values.reshape(len(choices), -1)


def names_for(what: str, given: Sequence[str] | None, size: int) -> list[str]:
    """A name for each element of the state, action or observation. Repeats are numbered."""
    if given is None:
        return [f"{what}_{index}" for index in range(size)]
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != size:
        raise ValueError(f"{what}_names has {len(names)} name(s), but the {what} has {size}.")
    return [
        f"{name}[{names[:place].count(name) + 1}]" if names.count(name) > 1 else name
        for place, name in enumerate(names)
    ]


def picture_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
    return render_mode
