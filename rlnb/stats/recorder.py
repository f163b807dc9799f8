"""Gathering an episode's statistics from `info`, `track` and callbacks."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb._util.arguments import choice
from rlnb._util.wording import suggest
from rlnb.policy.spaces import Unfit
from rlnb.stats.callbacks import HOOKS, Episode, Transition, hooks_of
from rlnb.stats.values import MOST_ELEMENTS, check_count, column, flatten, numbers_in, plain

Track = list[str] | dict[str, str]

TRACK_PATIENCE = 20  # episodes without a tracked name, after which it counts as a mistake
_ABSENT: Any = object()
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "last": lambda _, new: new,
    "sum": lambda total, new: total + new,
    "mean": lambda total, new: total + new,
    "min": np.minimum,
    "max": np.maximum,
}


def check_track(track: Any) -> Track:
    if isinstance(track, Mapping):
        ways = [*_FOLDS, "all"]
        return {_name(k): choice(f"track[{k!r}]", way, ways) for k, way in track.items()}
    if isinstance(track, set | frozenset):
        track = sorted(track)
    return [_name(name) for name in _listed(track)]


def check_callbacks(callbacks: Any) -> list[Any]:
    for callback in _listed(callbacks):
        hooks_of(callback)
    return _listed(callbacks)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise TypeError(f'track takes names, like ["key_moves"], not {name!r:.80}.')
    return name


def unknown_track(name: str, hint: str) -> Unfit:
    return Unfit(
        f"track names {name!r}, but no episode had it in its info, its wrappers or its "
        f"environment. {hint}",
        "Mend the name. A number that only a few episodes have in their last info is recorded "
        "without track.",
        name,
    )


class Recorder:
    """Follows one environment. Call `start` after a reset, `step`, and `finish` before the next."""

    def __init__(self, env: Any, track: Track, callbacks: Sequence[Any]) -> None:
        self._env, self._inner = env, getattr(env, "unwrapped", env)
        self._at_end = track if isinstance(track, list) else []
        self._each_step = track if isinstance(track, dict) else {}
        hooks = [hooks_of(callback) for callback in callbacks]
        self._starts, self._steps, self._ends = ([h[n] for h in hooks if n in h] for n in HOOKS)
        self._keeps = bool(self._steps or self._ends)
        self.busy = bool(self._keeps or self._each_step)  # whether `watch` has anything to do
        self.unseen = dict.fromkeys(track, "")  # tracked names never found, with near matches
        self.reward, self.length = 0.0, 0

    def start(self, observation: Any) -> None:
        self.reward, self.length = 0.0, 0
        self._folded: dict[tuple[str, str], tuple[Any, int]] = {}  # by tracked name and entry
        if self._keeps:
            self._observations = [_copy(observation, self._env.observation_space)]
            self._actions: list[Any] = []
            self._rewards: list[float] = []
        for hook in self._starts:
            hook(self._inner)

    def count(self, reward: float) -> None:
        self.reward += reward
        self.length += 1

    def watch(
        self,
        action: Any,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any],
    ) -> None:
        """Show a step to `track` and the callbacks."""
        for tracked in self._each_step:
            for name, value in flatten({tracked: self._find(tracked, info)}):
                if value is not _ABSENT and value is not None:
                    self._fold(tracked, name, plain(name, value))
        if not self._keeps:
            return
        # Copies, because an environment may hand out the same array again, changed in place.
        before, after = self._observations[-1], _copy(observation, self._env.observation_space)
        action = action.copy() if isinstance(action, np.ndarray) else action
        if not self._ends:
            self._observations.clear()
        else:
            self._actions.append(action)
            self._rewards.append(reward)
        self._observations.append(after)
        for hook in self._steps:
            hook(
                self._inner, Transition(before, action, reward, after, terminated, truncated, info)
            )

    def finish(self, terminated: bool, info: dict[str, Any]) -> dict[str, Any]:
        """The episode's statistics, by column."""
        if not (info or self._at_end or self.busy):
            return {}
        found = {name: self._find(name, info) for name in self._at_end}
        asked = {name: value for name, value in found.items() if value is not _ABSENT}
        for (tracked, name), (total, count) in self._folded.items():
            asked[name] = total / count if self._each_step[tracked] == "mean" else total
        for name in self.unseen:
            self.unseen[name] = self.unseen[name] or suggest(name, self._names(info))
        statistics = numbers_in(info)
        for returned in (asked, *self._call_ends(terminated, info)):
            statistics |= {name: plain(name, value) for name, value in flatten(returned)}
        check_count(len(statistics))
        return {column(name): value for name, value in statistics.items()}

    def _call_ends(self, terminated: bool, info: dict[str, Any]) -> Iterator[Mapping[Any, Any]]:
        if not self._ends:
            return
        observations = _stack(self._observations, self._env.observation_space)
        actions = _stack(self._actions, self._env.action_space)
        arrays = observations, actions, np.array(self._rewards)
        episode = Episode(self._inner, self.reward, self.length, terminated, info, *arrays)
        for hook in self._ends:
            returned = hook(episode)
            if returned is not None and not isinstance(returned, Mapping):
                raise Unfit(
                    f"{getattr(hook, '__qualname__', hook)} returned {returned!r:.100}.",
                    'Return statistics by name, like {"key_share": 0.2}, or None.',
                )
            yield returned or {}

    def _fold(self, tracked: str, name: str, value: Any) -> None:
        way = self._each_step[tracked]
        if isinstance(value, str) and way not in ("last", "all"):
            raise Unfit(
                f"track asks for the {way} of {name!r}, which is text.", 'Use "last".', name
            )
        total, count = self._folded.get((tracked, name), ([] if way == "all" else None, 0))
        if way == "all":
            total.append(value)
            if count == MOST_ELEMENTS:
                plain(name, total)  # refuses now, in case the episode never ends
        elif count:
            total = _FOLDS[way](total, value)
        elif way in ("sum", "mean"):  # Booleans cannot count, and an array of int8 wraps at 127.
            total = value * (np.ones(value.shape, np.int64) if isinstance(value, np.ndarray) else 1)
        else:
            total = value
        self._folded[tracked, name] = total, count + 1

    def _find(self, name: str, info: dict[str, Any]) -> Any:
        value = info.get(name, _ABSENT)
        for holder in (info, *self._layers()) if value is _ABSENT else ():
            value = holder
            for key in name.split("."):
                is_dict = isinstance(value, dict)
                value = value.get(key, _ABSENT) if is_dict else getattr(value, key, _ABSENT)
            if value is not _ABSENT:
                break
        if value is _ABSENT:
            value = self._named_value(name)
        if self.unseen and value is not _ABSENT:
            self.unseen.pop(name, None)
        return value

    def _named_value(self, name: str) -> Any:
        """An array's elements count from 1, as in an FMU and in a trace."""
        values = self._named_values()
        if name not in values and (match := re.fullmatch(r"(.+)\[([1-9]\d*(,[1-9]\d*)*)\]", name)):
            with suppress(KeyError, IndexError):
                index = tuple(int(number) - 1 for number in match[2].split(","))
                return np.asarray(values[match[1]])[index]
        return values.get(name, _ABSENT)

    def _named_values(self) -> Mapping[str, Any]:
        """A plant's states, outputs and signals."""
        methods = (getattr(layer, "named_values", None) for layer in self._layers())
        return next((method() for method in methods if callable(method)), {})

    def _layers(self) -> Iterator[Any]:
        layer = self._env
        while layer is not self._inner and hasattr(layer, "env"):
            yield layer
            layer = layer.env
        yield self._inner

    def _names(self, info: dict[str, Any]) -> list[str]:
        layers = reversed(list(self._layers()))
        names = [name for layer in layers for name in getattr(layer, "__dict__", ())]
        names += [n for n, v in vars(type(self._inner)).items() if isinstance(v, property)]
        public = [name for name in names if not name.startswith("_")]
        return [*dict(flatten(info)), *self._named_values(), *public]


def _copy(observation: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _copy(observation[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_copy(observation[i], part) for i, part in enumerate(space.spaces))
    return np.array(observation).reshape(space.shape)[()]


def _stack(observations: list[Any], space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stack([o[key] for o in observations], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stack([o[i] for o in observations], p) for i, p in enumerate(space.spaces))
    return np.array(observations)
