"""The attributes by which any environment may tell its sample time, names and units.

    sample_time        seconds from one step to the next
    observation_names  a name for each element of the observation
    action_names       a name for each element of the action
    action_choices     for a Discrete action, the values that each choice stands for
    units              {name: unit}
    named_values()     {name: number or array}, the present states and signals

All are optional. `ODEEnv` and `FMUEnv` have them, and `labels_of` reads them.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from rlnb.envs.plant import Plant
from rlnb.policy.labels import Labels

# Gymnasium's wrappers that repeat an action, and where each keeps how often. They go by name, since
# older releases lack some.
_REPEATS = {
    "RepeatAction": "num_repeats",
    "MaxAndSkipObservation": "_skip",
    "AtariPreprocessing": "frame_skip",
}


def labels_of(env: Any) -> Labels:
    """Read the attributes through any wrappers.

    One that does not fit the spaces is passed over: it may mean something else in this
    environment, or a wrapper may have changed what it describes.
    """
    units = _find(env, "units")
    choices = _choices(_find(env, "action_choices", "action_space"), env.action_space)
    actions = len(choices[0]) if choices else _size(env.action_space)
    observation_names = _find(env, "observation_names", "observation_space")
    return Labels(
        _sample_time(env),
        _names(observation_names, _size(env.observation_space)),
        _names(_find(env, "action_names", "action_space"), actions),
        choices,
        {str(k): str(unit) for k, unit in units.items()} if isinstance(units, Mapping) else {},
    )


def plant_time(env: Any) -> float | None:
    """The clock of the plant behind any wrappers, if there is one."""
    return plant.t if isinstance(plant := getattr(env, "unwrapped", env), Plant) else None


def untold_repeats(env: Any, began: float) -> str:
    """A warning if the step since `began` took the plant longer than the sample time, or ""."""
    seconds, told = (plant_time(env) or 0) - began, _sample_time(env)
    if not told or seconds < 1.5 * told:
        return ""
    return (
        f"A step takes the plant {seconds:g} s, but the policy and its exports will state a sample "
        f"time of {told:g} s. In the wrapper that repeats actions, set "
        f"self.sample_time = {seconds:g}."
    )


def named_values_of(env: Any) -> dict[str, Any]:
    """The environment's present states and signals by name, if it tells them."""
    named_values = _find(env, "named_values")
    return dict(named_values()) if callable(named_values) else {}


def _sample_time(env: Any) -> float | None:
    """The outermost one, times the repeats of the wrappers around it."""
    repeats = 1
    for layer in _layers(env):
        with suppress(Exception):
            if (seconds := layer.sample_time) is not None:
                if not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
                    return None
                return float(repeats * Decimal(repr(float(seconds))))  # so that 3 * 0.1 is 0.3
        names = (
            _REPEATS[kind.__name__] for kind in type(layer).__mro__ if kind.__name__ in _REPEATS
        )
        repeats *= int(getattr(layer, next(names, ""), 1))
    return None


def _find(env: Any, name: str, space: str | None = None) -> Any:
    """The outermost such attribute, unless a wrapper on the way changes the values in `space`."""
    changes = gym.ActionWrapper if space == "action_space" else gym.ObservationWrapper
    for layer in _layers(env):
        with suppress(Exception):  # A property of that name may fail, as before the first reset.
            if (value := getattr(layer, name)) is not None:
                return value
        if space and isinstance(layer, gym.Wrapper):
            same_space = getattr(layer, space) is getattr(layer.env, space)
            if isinstance(layer, changes) or not same_space:
                break
    return None


def _layers(env: Any) -> Iterator[Any]:
    yield env
    while isinstance(env, gym.Wrapper):
        yield (env := env.env)


def _size(space: Any) -> int | None:
    return None if space.shape is None else math.prod(space.shape)


def _names(given: Any, size: int | None) -> tuple[str, ...]:
    fits = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    return tuple(given) if fits and len(given) == len(set(given)) == size else ()


def _choices(given: Any, space: Any) -> tuple[tuple[float, ...], ...]:
    try:
        rows = np.array(given, dtype=float).reshape(len(given), -1)
    except (TypeError, ValueError):
        return ()
    fits = isinstance(space, gym.spaces.Discrete) and len(rows) == space.n
    return tuple(map(tuple, rows.tolist())) if fits else ()
