"""A plant's signals: set points, disturbances and measured profiles, as functions of time."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlnb._util.warn import warn
from rlnb.envs.arguments import LARGEST, vector

Signals = Mapping[str, Any]  # Each is a number, an array or a function of time.
SignalSource = Signals | Callable[[np.random.Generator], Signals]


def prepare(source: SignalSource | None) -> SignalSource:
    """Check a dict of signals now. A function that draws one is checked at each draw."""
    return source if callable(source) else checked({} if source is None else source)


def draw(source: SignalSource, rng: np.random.Generator) -> dict[str, Any]:
    return checked(source(rng)) if callable(source) else dict(source)


def checked(signals: Any) -> dict[str, Any]:
    """The signals with each Series made a function, so that a worker needs no pandas."""
    if not isinstance(signals, Mapping) or not all(isinstance(name, str) for name in signals):
        raise TypeError(
            "signals must be a dict of names and values, or a function that draws one, such as "
            f'lambda rng: {{"target": rng.uniform(340, 360)}}, not {signals!r:.80}.'
        )
    return {name: _signal(name, signal) for name, signal in signals.items()}


def values_at(signals: Signals, t: float) -> dict[str, Any]:
    """Each signal's value: a float, or a new array."""
    return {
        name: _value(name, signal(t) if callable(signal) else signal, t)
        for name, signal in signals.items()
    }


def warn_of_idle_profiles(signals: Signals, start: float, end: float) -> None:
    """A slice of a log keeps the log's times, and would be one constant for a whole episode."""
    for name, signal in signals.items():
        is_profile = isinstance(signal, partial) and signal.func is np.interp
        times = np.asarray(signal.keywords.get("xp", ()) if is_profile else ())
        if len(times) > 1 and (times[0] >= end or times[-1] <= start):
            warn(
                f"The signal {name!r} has no times within the episode, from {start:g} to {end:g} "
                "s, and so is constant. To play it from 0 s, use "
                "series.set_axis(series.index - series.index[0])."
            )


def _signal(name: str, signal: Any) -> Any:
    if hasattr(signal, "index") and hasattr(signal, "to_numpy"):
        return _profile(name, signal)
    if not callable(signal):
        return _value(name, signal, 0)
    with suppress(ValueError):  # Compiled functions may have no signature to read.
        if list(inspect.signature(signal).parameters)[:1] == ["rng"]:
            raise TypeError(
                f"The signal {name!r} is a function of rng, but it must be one of time. To draw "
                f"it for each episode, pass signals=lambda rng: {{{name!r}: ...}}."
            )
    return signal


def _value(name: str, value: Any, t: float) -> Any:
    if isinstance(value, float | int) and abs(value) < LARGEST:  # The usual case, kept quick.
        return float(value)
    numbers = vector(f"The signal {name!r}", value)
    if not (np.abs(numbers) < LARGEST).all():
        raise ValueError(f"The signal {name!r} must be finite, but at t = {t:g} s it is {value}.")
    return numbers.reshape(np.shape(value))[()]


def _profile(name: str, series: Any) -> Callable[[float], Any]:
    """Straight lines between a Series' points. Its first and last values hold beyond them."""
    index = series.index.total_seconds() if series.index.dtype.kind == "m" else series.index
    if index.dtype.kind not in "iuf" or series.ndim != 1 or not len(series):
        raise ValueError(
            f"The signal {name!r} must be a Series of one value or more, indexed by seconds. "
            "For dates, use series.set_axis(series.index - series.index[0])."
        )
    times = vector(f"The index of the signal {name!r}", index)
    values = vector(f"The signal {name!r}", series)
    if not (np.isfinite(times) & np.isfinite(values)).all():
        raise ValueError(f"The signal {name!r} has gaps. Use series.dropna() to bridge them.")
    if (np.diff(times) < 0).any():
        raise ValueError(f"The times of the signal {name!r} go backwards. Use series.sort_index().")
    return partial(np.interp, xp=times, fp=values)
