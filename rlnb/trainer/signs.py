"""What the experience itself shows of a run's health. `analysis/health` reads these numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlnb._util.memory import in_parts
from rlnb.policy.actions import Actions, Ranges, pieces_of
from rlnb.policy.experience import Experience, flat
from rlnb.policy.observations import Layout, Part

_MOST_ACTIONS = 32  # that get columns of their own
_NEAR = 0.98  # of half the range from the centre; a tanh never quite reaches the limit


class StepSigns:
    """Sums up the actions and rewards between two rows of `updates`."""

    def __init__(self, actions: Actions, names: Sequence[str] = ()) -> None:
        self._actions = actions
        # One choice may stand for the values of several named actions.
        self._names = names if len(names) == actions.size else _numbered("action", actions.size)
        self._seen: list[tuple[np.ndarray, ...]] = []
        self._final: dict[str, float] = {}  # it stands until more episodes terminate

    def see(self, experience: Experience) -> None:
        self._seen.append((experience.actions, experience.rewards, experience.terminated))

    def take(self) -> dict[str, float]:
        seen, self._seen = self._seen, []
        if not seen:
            return {}
        choices, rewards, terminated = (
            np.concatenate([flat(part) for part in parts]) for parts in zip(*seen, strict=True)
        )
        # Measured from the first, rewards that are all the same have a spread of exactly zero.
        signs = {"step_reward": rewards.mean(), "step_reward_spread": (rewards - rewards[0]).std()}
        if terminated.any():
            self._final = {"final_reward": rewards[terminated].mean()}
        signs |= self._final
        values = self._actions.legal(choices).reshape(len(choices), -1)
        shared: dict[str, list[float]] = {}
        named: dict[str, float] = {}
        for _, actions, _, place in pieces_of(self._actions):
            part = values[:, place].astype(np.float64)
            overall, each = (
                _of_ranges(actions, part) if isinstance(actions, Ranges) else _of_choices(part)
            )
            for name, value in overall.items():
                shared.setdefault(name, []).append(value)
            for index, name in enumerate(self._names[:_MOST_ACTIONS][place]):
                named |= {f"{name}.{sign}": column[index] for sign, column in each.items()}
        signs |= {name: np.mean(parts) for name, parts in shared.items()} | named
        return {name: float(f"{value:.7g}") for name, value in signs.items()}


def _of_ranges(actions: Ranges, values: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    margin, spread = (1 - _NEAR) * actions.radius, values.std(axis=0)
    at_limits = ((values <= actions.low + margin) | (values >= actions.high - margin)).mean(axis=0)
    overall = {
        "action_spread": (spread / np.where(actions.radius, actions.radius, 1)).mean(),
        "action_at_limits": at_limits.mean(),
    }
    return overall, {"mean": values.mean(axis=0), "spread": spread, "at_limits": at_limits}


def _of_choices(values: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    tallies = [np.unique(column, return_counts=True) for column in values.T]
    modes = [kinds[counts.argmax()] for kinds, counts in tallies]
    shares = np.array([counts.max() for _, counts in tallies]) / len(values)
    return {"action_spread": 1 - shares.mean()}, {"mode": modes, "mode_share": shares}


class InputSigns:
    """Follows the observations that have never fallen or never risen, from episode to episode.

    Most move both ways within a few steps, and cost nothing from then on.
    """

    def __init__(self, layout: Layout, n_envs: int, names: Sequence[str] = ()) -> None:
        self._layout, self._suspects = layout, np.flatnonzero(layout.real())
        numbered = [name for part in layout.parts for name in _names_of(part)]
        self._names = names if len(names) == len(numbered) else numbered
        self._first, self._last = np.full((2, n_envs, layout.floats), np.nan)
        self._rises, self._falls = np.zeros((2, layout.floats), np.int64)
        self._steps = self._written_at = self._written = 0

    def see(self, experience: Experience) -> None:
        self._steps += experience.size
        if self._suspects.size:
            for rows in in_parts(experience.observations):
                self._follow(rows, experience.copies)

    def _follow(self, rows: np.ndarray, copies: np.ndarray) -> None:
        suspects = self._suspects
        vectors = self._layout.vectors(flat(rows))[:, suspects]
        values, places = vectors.reshape(*rows.shape[:2], len(suspects)), np.ix_(copies, suspects)
        changes = np.diff(values, axis=0, prepend=self._last[places][None])
        self._rises[suspects] += (changes > 0).sum(axis=(0, 1))
        self._falls[suspects] += (changes < 0).sum(axis=(0, 1))
        first = self._first[places]
        self._first[places] = np.where(np.isnan(first), values[0], first)
        self._last[places] = values[-1]
        self._suspects = suspects[np.minimum(self._rises, self._falls)[suspects] == 0]

    def take(self) -> dict[str, Any] | None:
        """A row of `inputs`, when the suspects have changed or the evidence has doubled."""
        first, last = self._first[:, self._suspects], self._last[:, self._suspects]
        moves = (self._rises + self._falls)[self._suspects]
        state = len(moves) + np.count_nonzero(moves == 0)  # it can only fall
        if not self._steps or (state == self._written and self._steps < 2 * self._written_at):
            return None
        self._written, self._written_at = int(state), self._steps
        ends = np.nanmean(first, axis=0), np.nanmean(last, axis=0)
        # One that differs between the copies tells them apart, and so is not dead.
        differs = (moves == 0) & (np.nanmin(first, axis=0) < np.nanmax(first, axis=0))
        one_way = {
            self._names[place]: {"first": ends[0][i], "last": ends[1][i], "moves": moves[i]}
            for i, place in enumerate(self._suspects.tolist())
            if not differs[i]
        }
        return {"steps_seen": self._steps, "size": self._layout.floats, "one_way": one_way}


def _names_of(part: Part) -> list[str]:
    return [] if part.kind == "image" else _numbered(part.name, part.place.stop - part.place.start)


def _numbered(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
