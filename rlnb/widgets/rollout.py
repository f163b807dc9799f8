"""Playing an episode in the notebook's process, and keeping all that happened in it."""

import copy
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb._util.arguments import whole
from rlnb.figures.episode import MOST_LINES, Signal, Trajectory, compress_frame
from rlnb.worker.env_factory import make_env

DEFAULT_FPS = 20.0


class FrameRecorder:
    """Keeps an environment's frames, or the reason why there are none."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.frames: list[bytes] = []
        self.remark = ""
        if getattr(env, "render_mode", None) != "rgb_array":
            self.remark = "Plots only: the environment does not render in the mode 'rgb_array'."

    def capture(self) -> None:
        if self.remark:
            return
        try:
            self.frames.append(compress_frame(self._env.render()))
        except Exception as error:  # such as pygame missing; the plots are still worth having
            self.frames.clear()
            self.remark = f"Plots only: render() gave no picture. {type(error).__name__}: {error}"


def record_episode(
    policy: Any, env: Any, env_kwargs: dict[str, Any] | None, seed: int, max_steps: int
) -> tuple[Trajectory, float, list[str]]:
    """The episode, its frames a second, and what the viewer should know."""
    if not callable(policy):
        hint = " Pass run.policy()." if hasattr(policy, "policy") else ""
        raise TypeError(f"policy must be a Policy or a function, not {policy!r:.80}.{hint}")
    seed, max_steps = whole("seed", seed, 0), whole("max_steps", max_steps)
    env = make_env(env, env_kwargs, render=True)
    try:
        _check_fit(policy, env)
        recorder = FrameRecorder(env)
        with _headless_pygame():
            trajectory, ended = _play(policy, env, recorder, seed, max_steps)
    finally:
        env.close()
    cut = "" if ended else f"The episode was cut at max_steps={max_steps}."
    fps = float(env.metadata.get("render_fps") or DEFAULT_FPS)
    return trajectory, fps, [remark for remark in (recorder.remark, cut) if remark]


@contextmanager
def _headless_pygame() -> Iterator[None]:
    """pygame needs no screen or speaker for an array, but complains where it finds none."""
    unset = [name for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def _play(
    policy: Any, env: Any, recorder: FrameRecorder, seed: int, max_steps: int
) -> tuple[Trajectory, bool]:
    observation, _ = env.reset(seed=seed)
    recorder.capture()
    # Environments may change what they returned, or were given, in place.
    observations, actions = [_numbers(env.observation_space, observation)], []
    rewards: list[float] = []
    ended = False
    while not ended and len(rewards) < max_steps:
        action = policy(observation)
        actions.append(_numbers(env.action_space, action))
        observation, reward, terminated, truncated, _ = env.step(copy.copy(action))
        observations.append(_numbers(env.observation_space, observation))
        rewards.append(np.asarray(reward, dtype=float).item())
        recorder.capture()
        ended = bool(terminated or truncated)
    seen = _signals(env.observation_space, observations, with_limits=False)
    taken = _signals(env.action_space, actions, with_limits=True)
    return Trajectory(seen, taken, np.array(rewards), recorder.frames), ended


def _leaves(space: Any, value: Any = None, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name, space and value of each part of a nested space."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space, value
        return
    for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
        part = None if value is None else value[key]
        yield from _leaves(space[key], part, f"{name}.{key}" if name else str(key))  # type: ignore[index]


def _is_image(space: Any) -> bool:
    return len(space.shape) > 1 and math.prod(space.shape) > 8 * MOST_LINES


def _numbers(space: Any, value: Any) -> np.ndarray:
    """All of a value's numbers in a row. An image counts as its mean."""
    parts = [
        np.mean(part) if _is_image(leaf) else np.array(part, dtype=float)
        for _, leaf, part in _leaves(space, value)
    ]
    return np.concatenate([np.ravel(part) for part in parts], dtype=float)


def _signals(space: Any, rows: list[np.ndarray], *, with_limits: bool) -> list[Signal]:
    columns, signals = iter(np.array(rows).T), []
    for name, leaf, _ in _leaves(space):
        if _is_image(leaf):
            signals.append(Signal(f"{name} mean".strip(), next(columns)))
            continue
        size = math.prod(leaf.shape)
        for index in range(size):
            signal = Signal(f"{name}[{index}]" if size > 1 else name, next(columns))
            if with_limits and isinstance(leaf, spaces.Box):
                signal.limits = float(leaf.low.flat[index]), float(leaf.high.flat[index])
            signals.append(signal)
    return signals


def _check_fit(policy: Any, env: Any) -> None:
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(policy, name, None), getattr(env, name)
        if ours is not None and _shapes(ours) != _shapes(theirs):
            raise ValueError(
                f"The policy's {name} is {ours}, but the environment's is {theirs}. Give the "
                "environment, and the env_kwargs, that the policy was trained on."
            )


def _shapes(space: Any) -> list[Any]:
    return sorted(
        (name, leaf.shape, isinstance(leaf, spaces.Discrete) and int(leaf.n))
        for name, leaf, _ in _leaves(space)
    )
