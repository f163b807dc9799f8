"""Gymnasium's `EzPickle` keeps only an object's arguments. This adds what was set on it later."""

import copy
import warnings
from contextlib import suppress
from typing import Any

import cloudpickle

from rlnb._util.wording import listing

_NONE = cloudpickle.dumps(None)


def is_ezpickle(thing: Any) -> bool:
    return getattr(type(thing).__getstate__, "__qualname__", "") == "EzPickle.__getstate__"


def reduce_ezpickle(thing: Any) -> tuple[Any, ...]:
    """What a pickler's `reducer_override` returns for it."""
    make, arguments, state, *_ = thing.__reduce_ex__(2)
    return make, arguments, (state, _set_later(thing)), None, None, restore


def restore(thing: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    """Run folders name this function in their pickles, so it must keep its name."""
    thing.__setstate__(state[0])
    vars(thing).update(state[1])


def _set_later(thing: Any) -> dict[str, Any]:
    """The attributes that differ from a new object's. Warns if they cannot travel."""
    ours, new = _pickles(thing), _pickles_of_new(thing)
    changed = [name for name in ours if ours[name] != new.get(name, b"")]
    if new.keys() & changed:  # What differs in each new one, such as a port, is left to each copy.
        another = _pickles_of_new(thing)
        changed = [name for name in changed if new.get(name) == another.get(name)]
    if all(ours[name] and "." not in name for name in changed):
        return {name: vars(thing)[name] for name in changed}
    # With only a part of its state, a copy might take a simulator to be open that is not.
    kind = type(thing)
    built = {name: _pickled(getattr(kind, name, None)) for name in changed} | new
    if lost := [name for name in changed if ours[name] and built[name] not in (_NONE, ours[name])]:
        warnings.warn(
            f"Copies of this {kind.__name__} lose its present {listing(lost)}: it is an EzPickle, "
            "so they are built again from its arguments, and its state cannot be pickled. Pass a "
            "factory that builds it and sets what you changed.",
            stacklevel=2,
        )
    return {}


def _pickles_of_new(thing: Any) -> dict[str, bytes | None]:
    new = copy.copy(thing)
    try:
        return _pickles(new)
    finally:
        with suppress(Exception):
            new.close()


def _pickles(thing: Any, depth: int = 2) -> dict[str, bytes | None]:
    """Each attribute's pickle. One that has none is followed by its own attributes."""
    found: dict[str, bytes | None] = {}
    for name, value in getattr(thing, "__dict__", {}).items():
        found[name] = _pickled(value)
        if found[name] is None and depth:
            found |= {f"{name}.{key}": data for key, data in _pickles(value, depth - 1).items()}
    return found


def _pickled(value: Any) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception:
        return None
