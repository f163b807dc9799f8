"""What ODEEnv and FMUEnv share: a plant under sampled control, seen as an environment."""

import inspect
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlnb._util.arguments import number, whole
from rlnb.envs.arguments import LARGEST, Array, limit_pairs, vector
from rlnb.policy.spaces import ABSURD

State = TypeVar("State")
Result = TypeVar("Result")
Hook = Callable[[float, State, Array], Result]
Observation = NDArray[np.float32]


def check_hook(name: str, function: Any) -> None:
    wanted = f"{name} must be a function of (t, state, action)"
    if not callable(function):
        raise TypeError(f"{wanted}, not {function!r}.")
    try:
        inspect.signature(function).bind("t", "state", "action")
    except TypeError:
        raise TypeError(f"{wanted}, but it takes {inspect.signature(function)}.") from None
    except ValueError:
        pass  # Compiled functions may have no signature to read.


class Plant(gym.Env[Observation, Any], ABC, Generic[State]):
    """Holds each action for one sample, and turns the state into reward and observation."""

    state: State

    def __init__(
        self,
        example: State,
        *,
        action_limits: ArrayLike,
        sample_time: float,
        reward: Hook[State, float],
        observe: Hook[State, ArrayLike] | None,
        terminate: Hook[State, bool] | None,
        info: Hook[State, Mapping[str, Any]] | None,
        max_steps: int,
        delay: int,
        start_time: float = 0.0,
    ) -> None:
        check_hook("reward", reward)
        for name, hook in {"observe": observe, "terminate": terminate, "info": info}.items():
            if hook is not None:
                check_hook(name, hook)
        self._reward, self._observe, self._terminate, self._info = reward, observe, terminate, info
        self.sample_time = number("sample_time", sample_time, 0, above=True)
        self.max_steps = whole("max_steps", max_steps)
        self.delay = whole("delay", delay, 0)
        self._low, self._high = limit_pairs(action_limits).T
        self._start_time = start_time
        self._rewind()
        self.state = example
        self.action_space = gym.spaces.Box(
            self._low.astype(np.float32), self._high.astype(np.float32)
        )
        with np.errstate(all="ignore"):  # Only the size of this observation matters.
            self._size = self._measure(self._idle()).size
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._size,), np.float32)

    @abstractmethod
    def _start(self) -> None:
        """Set `state` for a new episode."""

    @abstractmethod
    def _advance(self, action: Array) -> bool:
        """Move `state` on by one sample from `t`. True if the plant itself ends the episode."""

    @abstractmethod
    def _state_names(self) -> list[str]:
        """What messages call each element of `_flat_state`."""

    @abstractmethod
    def _flat_state(self) -> Array:
        """The observation when the user gives no function for it."""

    @property
    def t(self) -> float:
        """The plant's time in seconds."""
        return self._start_time + self._steps * self.sample_time  # A running sum would drift.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode, and return its first observation and info."""
        super().reset(seed=seed)
        self._rewind()
        self._start()
        self._running = True
        return self._observation(self._idle()), self._report(self._idle())

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Hold an action, clipped to its limits, for one sample."""
        if not self._running:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._pending.append(self._legal(action))
        held = self._pending.popleft()
        self._running = False  # A plant that fails half-way through a sample cannot go on.
        ended = self._advance(held)
        self._running = True
        self._steps += 1
        reward = self._score(held)
        ended = ended or bool(self._terminate and self._call(self._terminate, held))
        truncated = not ended and self._steps >= self.max_steps
        return self._observation(held), reward, ended, truncated, self._report(held)

    def _rewind(self) -> None:
        self._running = False
        self._steps = 0
        self._pending = deque(self._idle() for _ in range(self.delay))

    def _idle(self) -> Array:
        return np.clip(np.zeros(self._low.size), self._low, self._high)

    def _legal(self, action: Any) -> Array:
        values = vector("The action", action)
        if values.size != self._low.size or np.isnan(values).any():
            raise ValueError(
                f"The action at t = {self.t:g} s is {values}, "
                f"but the plant takes {self._low.size} number(s), none of them NaN."
            )
        return values.clip(self._low, self._high)

    def _call(self, function: Callable[..., Any], action: Array) -> Any:
        return function(self.t, copy(self.state), action.copy())  # It may change them in place.

    def _check_size(self, what: str, values: Array) -> None:
        """Refuse a huge value here, where the message can name the state and the time."""
        if (size := np.abs(values).max()) > ABSURD:
            state = self._flat_state()
            worst = int(np.abs(state).argmax())
            raise RuntimeError(
                f"The {what} blew up at t = {self.t:g} s: its size is {size:.3g}, and "
                f"{self._state_names()[worst]} has reached {state[worst]:.3g}. If the plant is "
                "unstable, end the episode sooner with `terminate`. If such values are right, "
                f"scale them to below {ABSURD:g} in reward() and observe()."
            )

    def _score(self, action: Array) -> float:
        reward = vector("The result of reward()", self._call(self._reward, action))
        if reward.size != 1 or not math.isfinite(reward[0]):
            raise ValueError(
                f"reward() must return one finite number, but at t = {self.t:g} s it returned "
                f"{reward} for the state {self.state} and the action {action}."
            )
        self._check_size("reward", reward)
        return float(reward[0])

    def _measure(self, action: Array) -> Array:
        if self._observe is None:
            seen = self._flat_state()
        else:
            seen = vector("The result of observe()", self._call(self._observe, action))
        # Actions still on their way are part of the state: without them the task is not Markov.
        return np.concatenate([seen, *self._pending])

    def _observation(self, action: Array) -> Observation:
        seen = self._measure(action)
        if seen.size != self._size or not (np.abs(seen) < LARGEST).all():
            raise ValueError(
                f"The observation must always hold {self._size} finite number(s), but at "
                f"t = {self.t:g} s it is {seen}, for the state {self.state}. Check observe()."
            )
        self._check_size("observation", seen)
        return seen.astype(np.float32)

    def _report(self, action: Array) -> dict[str, Any]:
        report = self._call(self._info, action) if self._info else {}
        if not isinstance(report, Mapping):
            raise TypeError(f"info() must return a dict of names and values, not {report!r}.")
        return dict(report)
