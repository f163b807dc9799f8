"""The values that a statistic may have, and their names in a table."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from rlnb.policy.spaces import Unfit
from rlnb.store.tables import COLUMNS

MOST_NAMES = 1000  # in a run
MOST_ELEMENTS = 1_000_000  # in an array
MOST_CHARACTERS = 100_000  # in a string
_DEEPEST = 8  # an info may hold itself


def flatten(
    mapping: Mapping[Any, Any], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Nested keys joined by dots."""
    for key, value in mapping.items():
        if not isinstance(value, dict):
            yield f"{prefix}{key}", value
        elif depth < _DEEPEST:
            yield from flatten(value, f"{prefix}{key}.", depth + 1)


def numbers_in(info: Mapping[Any, Any]) -> dict[str, Any]:
    """What is recorded of an `info` unasked."""
    return {name: plain(name, value) for name, value in flatten(info) if _is_number(value)}


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    return isinstance(value, int | float)


def plain(name: str, value: Any) -> Any:
    """A copy of the value that holds nothing of the user's: a number, a string or an array."""
    if value is None or type(value) in (float, bool):
        return value
    if isinstance(value, str):
        _limit(name, len(value), MOST_CHARACTERS, "characters")
        return str.__str__(value[:])
    if isinstance(value, Real) and not isinstance(value, np.generic):
        try:
            number = float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf
        return int(value) if isinstance(value, int) else number
    array = _as_array(value)
    if array is None or array.dtype.kind not in "biufU":
        raise Unfit(
            f"the statistic {name!r} is {value!r:.100}, a {type(value).__name__}.",
            "A statistic is a number, a boolean, a string or a regular array of those.",
            name,
        )
    _limit(name, array.size, MOST_ELEMENTS, "elements")
    # A list stays a list, but an array of one element is how NumPy and MATLAB spell a number.
    return array.item() if array.size == 1 and not isinstance(value, list) else array


def _as_array(value: Any) -> np.ndarray | None:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value).copy()
    except (ValueError, TypeError):
        return None


def _limit(name: str, size: int, most: int, unit: str) -> None:
    if size > most:
        raise Unfit(
            f"the statistic {name!r} has {size:,} {unit}, and the limit is {most:,}.",
            "Return a summary or every tenth element, or write such data to a file of your own.",
            name,
        )


def check_count(names: int) -> None:
    if names > MOST_NAMES:
        raise Unfit(
            f"the run has {names:,} different statistics, and the limit is {MOST_NAMES:,}.",
            "Keep names fixed: put an episode's number or the like in the value, not in the name, "
            "and many related numbers in one array.",
        )


def column(name: str) -> str:
    """A statistic's column, which steps aside for the built-in ones."""
    return f"env.{name}" if name in COLUMNS["episodes"] else name
