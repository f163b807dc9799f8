"""Playing an episode in this process, and keeping all that happened in it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb.config.env import check_reset_options
from rlnb.envs.labels import labels_of, named_values_of
from rlnb.envs.plant import Plant
from rlnb.policy.labels import Labels, element_names
from rlnb.worker.controller import action_from, check_spaces, reset_controller, warn_of_labels
from rlnb.worker.env_factory import reset_env

_LARGEST_MATRIX = 64  # elements; a larger one counts as an image


@dataclass
class Signal:
    """One number at each step: an element of the observation or the action, or a named value."""

    name: str
    values: np.ndarray
    limits: tuple[float, float] = (-math.inf, math.inf)


@dataclass
class Trajectory:
    """An episode. Actions and rewards have one entry less than the rest."""

    observations: list[Signal]
    actions: list[Signal]
    rewards: np.ndarray
    values: list[Signal]  # a plant's states and signals
    times: np.ndarray  # in seconds, or in steps where there is no sample time
    labels: Labels
    ended: bool  # False if it was cut
    frames: list[bytes] = field(default_factory=list)  # compressed; empty if none were rendered


def roll_out(
    controller: Any,
    env: Any,
    seed: int,
    max_steps: int,
    reset_options: dict[str, Any] | None = None,
    capture: Callable[[], None] = lambda: None,
    subject: str | None = "The policy",
) -> Trajectory:
    """Play one episode. `capture` is called after the reset and after each step.

    `subject` is what a warning calls the controller, or None if it has had its warning.
    """
    check_spaces(controller, env, any_limits=True)
    if subject:
        warn_of_labels(subject, controller, env)
    labels, inner = labels_of(env), getattr(env, "unwrapped", env)
    observations, rewards, values, times = [], [], [], list[float]()
    actions: list[np.ndarray] = []

    def keep(observation: Any) -> None:
        observations.append(_numbers(env.observation_space, observation))
        values.append(dict(_elements(named_values_of(env))))
        # A plant's own clock may start later than 0, and stays right if a wrapper repeats actions.
        times.append(
            inner.t if isinstance(inner, Plant) else len(times) * (labels.sample_time or 1)
        )
        capture()

    (observation, info), ended = reset_env(env, seed, check_reset_options(reset_options)), False
    reset_controller(controller)  # It may read the plant's first state, for a bumpless start.
    keep(observation)
    while not ended and len(actions) < max_steps:
        action = action_from(controller, observation, env, info)
        actions.append(_numbers(env.action_space, action))
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(np.asarray(reward, dtype=float).item())
        ended = bool(terminated or truncated)
        keep(observation)
    names = dict.fromkeys(name for row in values for name in row)
    return Trajectory(
        _signals(env.observation_space, observations, labels.observation_names),
        _actions(env.action_space, actions, labels),
        np.array(rewards),
        [Signal(name, np.array([row.get(name, np.nan) for row in values])) for name in names],
        np.array(times),
        labels,
        ended,
    )


def _elements(values: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        numbers = np.asarray(value, dtype=float)
        yield from zip(element_names(name, numbers.shape), numbers.ravel().tolist(), strict=True)


def _leaves(space: Any, value: Any = None, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name, space and value of each part of a nested space. Parts such as text are left out."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        if space.shape is not None:
            yield name, space, value
        return
    for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
        part = None if value is None else value[key]
        yield from _leaves(space[key], part, f"{name}.{key}" if name else str(key))  # type: ignore[index]


def _is_image(space: Any) -> bool:
    return len(space.shape) > 1 and math.prod(space.shape) > _LARGEST_MATRIX


def _numbers(space: Any, value: Any) -> np.ndarray:
    """A copy of all of a value's numbers, in a row. An image counts as its mean."""
    parts = [
        np.mean(part) if _is_image(leaf) else np.array(part, dtype=float)
        for _, leaf, part in _leaves(space, value)
    ]
    return np.concatenate([[], *(np.ravel(part) for part in parts)], dtype=float)


def _signals(
    space: Any, rows: list[np.ndarray], names: Sequence[str], *, with_limits: bool = False
) -> list[Signal]:
    columns, signals = iter(np.array(rows).T), []
    for name, leaf, _ in _leaves(space):
        if _is_image(leaf):
            signals.append(Signal(f"{name} mean".strip(), next(columns)))
            continue
        size = math.prod(leaf.shape)
        for index in range(size):
            numbered = f"{name}[{index}]" if size > 1 else name
            signal = Signal(names[index] if names else numbered, next(columns))
            if with_limits and isinstance(leaf, spaces.Box):
                signal.limits = float(leaf.low.flat[index]), float(leaf.high.flat[index])
            signals.append(signal)
    return signals


def _actions(space: Any, rows: list[np.ndarray], labels: Labels) -> list[Signal]:
    """A choice is shown as the values that it stands for."""
    if labels.action_choices:
        choices = np.array(labels.action_choices)
        rows = [choices[int(row[0] - space.start)] for row in rows]
        space = spaces.Box(choices.min(axis=0), choices.max(axis=0), dtype=np.float64)
    return _signals(space, rows, labels.action_names, with_limits=True)
