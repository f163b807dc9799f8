"""Episodes as one table with a row for each sample, and what a figure must know of its columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlnb.analysis.rollout import Signal, Trajectory

_SET_POINT = re.compile(
    r"(?<![^\W_])(target|set_?point|reference|ref|sp)(?![^\W_])", flags=re.IGNORECASE
)


@dataclass(frozen=True)
class TraceData:
    table: pd.DataFrame
    keys: list[str]  # the columns that tell episodes apart: "controller", "episode" or neither
    shown: list[str]  # the columns that a figure shows unless it is told which
    limits: dict[str, tuple[float, float]]  # of each action
    units: dict[str, str]  # of each column of numbers; "" if it is not known

    def episodes(self) -> list[tuple[dict[str, object], pd.DataFrame]]:
        """The keys and rows of each episode."""
        if not self.keys:
            return [({}, self.table)]
        groups = self.table.groupby(self.keys, sort=False)
        return [(dict(zip(self.keys, key, strict=True)), rows) for key, rows in groups]

    def references(self) -> dict[str, str]:
        """For each column that has a set point, that set point, as far as the names tell.

        A name such as `target`, `T_ref` or `level_setpoint` is a set point's. It belongs to the
        column that it names, or else to the only one with its unit, or else to the first.
        """
        values = [name for name in self.shown if name not in self.limits]
        set_points = [name for name in values if is_set_point(name)]
        others = [name for name in values if name not in set_points]
        found = {}
        for set_point in set_points:
            stem, unit = _SET_POINT.sub("", set_point).strip("_. "), self.units[set_point]
            alike = [name for name in others if unit and self.units[name] == unit]
            if stem in others:
                found[stem] = set_point
            elif len(alike) == 1:
                found.setdefault(alike[0], set_point)
            elif others and len(set_points) == 1 and not stem and not unit:
                found[others[0]] = set_point
        return found


def is_set_point(name: str) -> bool:
    return bool(_SET_POINT.search(name))


def tabulate(episodes: Sequence[tuple[Mapping[str, object], Trajectory]]) -> TraceData:
    """The episodes one below the other, each with its keys.

    A row holds the time, the values then, the action from then on, and the reward that this
    action earned. So each episode's last row has no action and no reward.
    """
    keys, first = list(episodes[0][0]), episodes[0][1]
    runs = [trajectory for _, trajectory in episodes]
    lengths = [len(run.times) for run in runs]
    table = {key: np.repeat(np.array([k[key] for k, _ in episodes]), lengths) for key in keys}
    table["time"] = np.concatenate([run.times for run in runs])
    table["reward"] = np.concatenate([np.append(run.rewards, np.nan) for run in runs])
    units = {"time": "s" if first.labels.sample_time else "", "reward": ""}

    def add(what: str, signals: list[list[Signal]]) -> list[str]:
        """Add a column for each name. One that is taken by other values gets `what` as a prefix."""
        frames = [
            pd.DataFrame({_column(what, s.name): s.values for s in each}).reindex(range(length))
            for each, length in zip(signals, lengths, strict=True)
        ]
        added = []
        for label, column in pd.concat(frames).items():
            name, values = str(label), column.to_numpy()
            if name in units and np.allclose(table[name], values, 1e-12, 0, equal_nan=True):
                continue
            unique = f"{what}_{name}" if name in table else name
            table[unique], units[unique] = values, first.labels.unit(name)
            added.append(unique)
        return added

    actions = add("action", [run.actions for run in runs])
    values = add("state", [run.values for run in runs])
    observations = add("observation", [run.observations for run in runs])
    limits = {name: action.limits for name, action in zip(actions, first.actions, strict=False)}
    order = [*keys, "time", *values, *observations, *actions, "reward"]
    shown = [*(values or observations), *actions]
    return TraceData(pd.DataFrame(table)[order], keys, shown, limits, units)


def _column(what: str, name: str) -> str:
    """An element that has no name is numbered, in a form that MATLAB takes as a variable's name."""
    if number := re.fullmatch(r"|\[(\d+)\]", name):
        return f"{what}_{number[1] or 0}"
    return f"{what}_{name}" if name[0].isdigit() else name
