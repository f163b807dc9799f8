"""Phrases that error messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

from rlnb._util.other_names import ours_for


def listing(items: Iterable[object], last: str = "and") -> str:
    """Join as a sentence would: "a, b and c"."""
    *most, final = [str(item) for item in items] or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def suggest(name: object, known: Iterable[str], most: int = 12) -> str:
    """A sentence with the nearest of the `known` names, or else the first `most` of them.

    Another library's name for one of them is nearer than any likeness in spelling.
    """
    by_lower = {candidate.lower(): candidate for candidate in known}
    if (ours := ours_for(name)).name in by_lower.values() and ours.name != name:
        return f"Did you mean {ours.name!r}? {ours.remark}".strip()
    near = get_close_matches(str(name).lower(), by_lower, n=3)
    if near:
        return f"Did you mean {listing((repr(by_lower[match]) for match in near), 'or')}?"
    if not by_lower:
        return "There are none to choose from."
    names = [repr(candidate) for candidate in by_lower.values()]
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return f"Choose from {listing(names)}."


def missing_extra(feature: str, packages: list[str], extra: str) -> ImportError:
    """The error for an optional dependency that is not installed."""
    return ImportError(
        f"{feature} needs rlnb's {extra!r} extra. Run: pip install {' '.join(packages)} "
        f'(or, in the rlnb checkout, pip install ".[{extra}]").'
    )
