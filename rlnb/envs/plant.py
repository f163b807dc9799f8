"""What ODEEnv and FMUEnv share: a plant under sampled control, seen as an environment."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlnb._util.arguments import number, whole
from rlnb._util.warn import warn
from rlnb._util.wording import listing, suggest
from rlnb.envs.arguments import LARGEST, Array, choice_rows, limit_pairs, names_for, vector
from rlnb.envs.signals import (
    Signals,
    SignalSource,
    checked,
    draw,
    prepare,
    values_at,
    warn_of_idle_profiles,
)
from rlnb.policy.labels import Labels, pending_names
from rlnb.policy.spaces import ABSURD

State = TypeVar("State")
Result = TypeVar("Result")
Hook = Callable[..., Result]  # A function of (t, state, action), and of any of the EXTRAS.
Observation = NDArray[np.floating[Any]]

EXTRAS = ("signals", "rng", "previous_action")


def extras_of(name: str, function: Any, offered: Sequence[str] = EXTRAS) -> tuple[str, ...]:
    """Check a hook, and return the parameters without a default that follow its first three."""
    wanted = f"{name} must be a function of (t, state, action)"
    if not callable(function):
        raise TypeError(f"{wanted}, not {function!r}.")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ()  # Compiled functions may have no signature to read.
    try:
        taken = signature.bind_partial("t", "state", "action").arguments
        extras = tuple(
            extra
            for extra, parameter in signature.parameters.items()
            if extra in offered and extra not in taken and parameter.default is parameter.empty
        )
        signature.bind("t", "state", "action", **dict.fromkeys(extras))
    except TypeError:
        raise TypeError(
            f"{wanted}, but it takes {signature}. After those it may take {listing(offered)}."
        ) from None
    if _look_swapped(list(taken)):
        warn(
            f"{name} takes ({', '.join(taken)}), which may be in the wrong order: it is given "
            "(t, state, action). Reorder the parameters, or rename them if they are right."
        )
    return extras


def _look_swapped(names: list[str]) -> bool:
    """With one state, the order of SciPy's `odeint` gives wrong numbers and no error."""
    first, *rest = names
    times, states = {"t", "time"}, {"x", "y", "state"}
    if first in states:
        return not times.isdisjoint(rest)
    return len(rest) == 2 and rest[0] in ("u", "action") and rest[1] in states


class Plant(gym.Env[Observation, Any], ABC, Generic[State]):
    """Holds each action for one sample, and turns the state into reward and observation."""

    state: State
    _pending: deque[Array]
    _start_option: ClassVar[str]  # The key in reset()'s options that sets the start.

    # A plant that release 1.0 pickled has none of these, and falls back on the class's.
    observation_names: Sequence[str] = ()
    action_names: Sequence[str] = ()
    action_choices: Array | None = None
    units: Mapping[str, str] = {}
    _choices: Array | None = None
    _extras: Mapping[str, tuple[str, ...]] = {}
    _signal_source: SignalSource = {}  # noqa: RUF012
    _signals: Signals = {}  # noqa: RUF012
    _held: Array = np.zeros(0)

    def __init__(
        self,
        example: State,
        *,
        action_limits: ArrayLike | None,
        action_choices: ArrayLike | None,
        sample_time: float,
        reward: Hook[float],
        observe: Hook[ArrayLike] | None,
        terminate: Hook[bool] | None,
        info: Hook[Mapping[str, Any]] | None,
        signals: SignalSource | None,
        max_steps: int,
        delay: int,
        start_time: float = 0.0,
    ) -> None:
        optional = {"observe": observe, "terminate": terminate, "info": info}
        hooks = {"reward": reward} | {n: hook for n, hook in optional.items() if hook is not None}
        self._extras = {name: extras_of(name, hook) for name, hook in hooks.items()}
        self._reward, self._observe, self._terminate, self._info = reward, observe, terminate, info
        self.sample_time = number("sample_time", sample_time, 0, above=True)
        self.max_steps = whole("max_steps", max_steps)
        self.delay = whole("delay", delay, 0)
        self._set_action_space(action_limits, action_choices)
        self._start_time = start_time
        self._rewind()
        self.state = example
        # A generator of its own leaves `np_random` unmade, so that equal plants pickle alike.
        rng = np.random.default_rng(0)
        self._signal_source = prepare(signals)
        self._signals = draw(self._signal_source, rng)
        values_at(self._signals, self.t)  # So that a bad signal is reported now.
        with np.errstate(all="ignore"):  # Only the size of this observation matters.
            self._size = self._measure(rng).size
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._size,), np.float64)

    def _set_action_space(self, limits: ArrayLike | None, choices: ArrayLike | None) -> None:
        if (limits is None) == (choices is None):
            raise TypeError(
                "Give either action_limits, for a continuous action, or action_choices, for a "
                "choice among a few values."
            )
        if choices is None:
            self._low, self._high = limit_pairs(limits).T
            low, high = self._low.astype(np.float32), self._high.astype(np.float32)
            self.action_space = gym.spaces.Box(low, high)
        else:
            self.action_choices = self._choices = choice_rows(choices)
            self.action_space = gym.spaces.Discrete(len(self._choices))

    def _set_names(
        self,
        states: Sequence[str],
        actions: Sequence[str] | None,
        observations: Sequence[str] | None,
        units: Mapping[str, str] | None,
        declared_units: Mapping[str, str] | None = None,
        declared_actions: Sequence[str] | None = None,
    ) -> None:
        """Set the attributes that `labels_of` reads. What a model declares is the default."""
        given = {"action_names": actions, "observation_names": observations, "units": units}
        actions = names_for("action", declared_actions or actions, self._held.size)
        pending = pending_names(actions, self.delay)
        if observations is None and self._observe is None:
            observations = states
        seen = names_for("observation", observations, self._size - self.delay * self._held.size)
        named_values = self.named_values if callable(self.named_values) else dict
        known = [*named_values(), *states, *actions, *seen]
        known += [name.partition("[")[0] for name in known]
        labels = Labels(units=dict(declared_units or {}) | dict(units or {}))
        for name in labels.units:
            if name not in known:
                raise ValueError(
                    f"units names {name!r}, which is no state, action, observation or signal. "
                    + suggest(name, known)
                )
        units = labels.units | {
            name: unit for name, action in pending.items() if (unit := labels.unit(action))
        }
        for name, value in zip(given, (actions, [*seen, *pending], units), strict=True):
            # A subclass that was written for release 1.0 may use the name for something else.
            is_taken = inspect.getattr_static(self, name) is not getattr(Plant, name)
            if given[name] is not None or not is_taken:
                setattr(self, name, value)

    @abstractmethod
    def _start(self, given: Any) -> None:
        """Set `state` for a new episode. `given` is from reset()'s options, or None."""

    @abstractmethod
    def _check_signals(self, added: Collection[str]) -> None:
        """Refuse signals that cannot be served. The `added` ones come from reset() alone."""

    @abstractmethod
    def _named_state(self) -> dict[str, Any]:
        """The parts of the state by name."""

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

    def named_values(self) -> dict[str, Any]:
        """The present states or outputs, and signals, by name."""
        return self._named_state() | values_at(self._signals, self.t)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode, and return its first observation and info.

        `options` overrule what is drawn: "signals", and the "state" of an `ODEEnv` or the
        "start_values" of an `FMUEnv`.
        """
        super().reset(seed=seed)
        options, known = options or {}, (self._start_option, "signals")
        for key in options:
            if key not in known:
                warnings.warn(
                    f"reset() ignores the option {key!r}. {suggest(key, known)}", stacklevel=2
                )
        self._rewind()
        # What is overruled is drawn all the same, so that the seed's other draws stay as they are.
        drawn, given = draw(self._signal_source, self.np_random), options.get("signals")
        self._signals = drawn | checked({} if given is None else given)
        self._check_signals(self._signals.keys() - drawn.keys())
        warn_of_idle_profiles(self._signals, self.t, self.t + self.max_steps * self.sample_time)
        self._start(options.get(self._start_option))
        self._running = True
        return self._observation(), self._report()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Hold an action, clipped to its limits, for one sample."""
        if not self._running:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._pending.append(self._legal(action))
        self._held_before, self._held = self._held, self._pending.popleft()
        self._running = False  # A plant that fails half-way through a sample cannot go on.
        ended = self._advance(self._held)
        self._running = True
        self._steps += 1
        reward = self._score()
        ended = ended or bool(self._terminate and self._call("terminate", self._terminate))
        truncated = not ended and self._steps >= self.max_steps
        return self._observation(), reward, ended, truncated, self._report()

    def _rewind(self) -> None:
        self._running = False
        self._steps = 0
        self._held_before = self._held = self._idle()
        self._pending = deque([self._held] * self.delay)

    def _idle(self) -> Array:
        """The legal action nearest to zero."""
        if self._choices is not None:
            return np.array(self._choices[np.square(self._choices).sum(axis=1).argmin()])
        return np.clip(np.zeros(self._low.size), self._low, self._high)

    def _legal(self, action: Any) -> Array:
        values = vector("The action", action)
        if self._choices is not None:
            if values.size != 1 or values.item() not in range(len(self._choices)):
                raise ValueError(
                    f"The action at t = {self.t:g} s is {action!r}, but it must be the place of "
                    f"one of the action_choices, from 0 to {len(self._choices) - 1}."
                )
            return np.array(self._choices[int(values.item())])
        if values.size != self._low.size or np.isnan(values).any():
            raise ValueError(
                f"The action at t = {self.t:g} s is {values}, "
                f"but the plant takes {self._low.size} number(s), none of them NaN."
            )
        return values.clip(self._low, self._high)

    def _call(self, name: str, hook: Hook[Any], rng: np.random.Generator | None = None) -> Any:
        """A hook gets copies, since it may change them in place."""
        wanted, extras = self._extras.get(name, ()), dict[str, Any]()
        if "signals" in wanted:
            extras["signals"] = values_at(self._signals, self.t)
        if "rng" in wanted:
            extras["rng"] = rng or self.np_random
        if "previous_action" in wanted:
            extras["previous_action"] = self._held_before.copy()
        state: Any = copy(self.state)
        if isinstance(state, dict):
            state |= {key: each.copy() for key, each in state.items() if type(each) is np.ndarray}
        return hook(self.t, state, self._held.copy(), **extras)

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

    def _score(self) -> float:
        reward = vector("The result of reward()", self._call("reward", self._reward))
        if reward.size != 1 or not math.isfinite(reward[0]):
            raise ValueError(
                f"reward() must return one finite number, but at t = {self.t:g} s it returned "
                f"{reward} for the state {self.state} and the action {self._held}."
            )
        self._check_size("reward", reward)
        return float(reward[0])

    def _measure(self, rng: np.random.Generator | None = None) -> Array:
        if self._observe is None:
            seen = self._flat_state()
        else:
            seen = vector("The result of observe()", self._call("observe", self._observe, rng))
        # Actions still on their way are part of the state: without them the task is not Markov.
        return np.concatenate([seen, *self._pending])

    def _observation(self) -> Observation:
        seen = self._measure()
        if seen.size != self._size or not (np.abs(seen) < LARGEST).all():
            raise ValueError(
                f"The observation must always hold {self._size} finite number(s), but at "
                f"t = {self.t:g} s it is {seen}, for the state {self.state}. Check observe()."
            )
        self._check_size("observation", seen)
        return seen.astype(self.observation_space.dtype)

    def _report(self) -> dict[str, Any]:
        report = self._call("info", self._info) if self._info else {}
        if not isinstance(report, Mapping):
            raise TypeError(f"info() must return a dict of names and values, not {report!r}.")
        return dict(report)
