"""Checks on arguments, whose errors name the argument and what would do."""

import ast
import math
import os
from collections.abc import Collection, Iterable
from numbers import Real
from pathlib import Path
from typing import Any

from rlnb._util.wording import listing, suggest


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` to `high`; with `above`, not `low` itself."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r:.80}.")
    result = float(value)
    if not math.isfinite(result) or not low <= result <= high or (above and result == low):
        bounds = [f"{'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
        bounds += [f"at most {high:g}"] if high < math.inf else []
        raise ValueError(f"{name} must be {listing(bounds or ['finite'])}, not {value!r}.")
    return result


def whole(name: str, value: Any, low: float = 1) -> int:
    """A whole number of at least `low`. 1e6 counts as one."""
    if number(name, value, low) % 1:
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}.")
    return value


def check_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {value!r:.80}.")
    return Path(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r:.80} is not known. {suggest(value, choices)}")
    return value


def literal(text: str) -> Any:
    """Python's value for what was typed, or else the text itself. Nothing is executed."""
    text, words = text.strip(), {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def only_known(given: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{owner} has no argument {name!r}. {suggest(name, known, most=30)}")
