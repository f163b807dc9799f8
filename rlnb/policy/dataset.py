"""`Dataset`: logged steps of a plant, for an agent to start from."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np

from rlnb._util.warn import warn
from rlnb._util.wording import suggest
from rlnb.policy.actions import Actions, Ranges, groups, pieces_of
from rlnb.policy.experience import Experience
from rlnb.policy.labels import Labels, mismatch
from rlnb.policy.observations import Layout
from rlnb.policy.reading import leaves, nested
from rlnb.policy.spaces import ABSURD, Space, Unfit

Table = Any  # a pandas DataFrame; workers import this module, and load no pandas
Parts = dict[tuple[Any, ...], int]  # the size of each simple space, by the keys that lead to it
_GAP = 10  # sample times between two rows; fewer are taken for lost samples
_SLACK = 1e-4  # of an action's range; a log's rounding may pass a limit by this much


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Logged steps, for `train(start_from=...)`. Make one with `from_table` or `from_minari`."""

    # A row for each step, with each episode's together and in order. Values are flat.
    _observations: np.ndarray
    _actions: np.ndarray
    _rewards: np.ndarray | None
    _next_observations: np.ndarray
    _terminated: np.ndarray
    _ended: np.ndarray
    _rows: np.ndarray  # what the user calls each
    _action_names: list[str]
    _parts: tuple[Parts, Parts] | None = None  # of observations and actions, if they had keys
    _labels: Labels | None = None  # a table's columns, and the period of its timestamps

    def __len__(self) -> int:
        return len(self._actions)

    def __repr__(self) -> str:
        paid = "without" if self._rewards is None else "with"
        return f"<Dataset of {len(self):,} steps in {self._ended.sum():,} episodes, {paid} rewards>"

    @classmethod
    def from_table(
        cls,
        frame: Table,
        observations: Sequence[Hashable],
        actions: Sequence[Hashable],
        reward: Hashable | None = None,
        episode: Hashable | None = None,
        terminated: Hashable | None = None,
    ) -> "Dataset":
        """From a DataFrame with a row for each step, in the order of time.

        Args:
            observations: The columns of what was observed, in the order of the observation space.
            actions: The columns of the action that was then taken, in the environment's units.
                For a discrete action that is its number, and not the value in `action_choices`.
            reward: The column of what that action earned. Without it, the agent only imitates.
            episode: The column that tells episodes apart. Without it, the table is one episode,
                and the joint of two logs counts as a step. A warning says so only if the table
                has timestamps or a column "time". To join logs, write
                `pd.concat(log.assign(run=i) for i, log in enumerate(logs))` and `episode="run"`.
            terminated: The column that is true where the action ended the episode for good.
                Any other end counts as a time limit.
        """
        if not hasattr(frame, "columns"):
            raise TypeError(f"from_table takes a pandas DataFrame, not {frame!r:.80}.")
        seen, taken = _numbers(frame, observations), _numbers(frame, actions)
        rewards = None if reward is None else _numbers(frame, [reward])[:, 0]
        stops = np.zeros(len(frame), bool)
        if terminated is not None:
            stops = _numbers(frame, [terminated])[:, 0] != 0
        numbers = np.zeros(len(frame), int)
        if episode is not None:
            numbers = _column(frame, episode).factorize()[0]
        order = np.argsort(numbers, kind="stable")
        seen, stops = seen[order], stops[order]
        ended = stops | (np.diff(numbers[order], append=-1) != 0)
        following = np.arange(len(order)) + ~ended
        # Where an episode is only cut off, the table does not say what its last action led to.
        kept = np.flatnonzero(~ended | stops) if rewards is not None else np.arange(len(order))
        if not len(kept):
            raise ValueError("The table has no step to learn from: no episode has two rows.")
        times, in_seconds = _clock(frame, observations)
        before, after = order[~ended], order[following[~ended]]  # the two rows of each step
        period = _period(intervals := times[after] - times[before])
        jumps = np.flatnonzero((intervals < 0) | (intervals > _GAP * (period or math.inf)))
        if jumps.size and rewards is not None:  # Imitation takes each row alone.
            warn(
                f"The table's time jumps between rows {frame.index[before[jumps[0]]]} and "
                f"{frame.index[after[jumps[0]]]} ({jumps.size:,} in all), but the agent will learn "
                "that as one step of the plant. Sort the rows by time. If logs were joined there, "
                "give each its own number in a column, and name that in episode=."
            )
        columns = (tuple(map(str, _names(names))) for names in (observations, actions))
        return cls(
            seen[kept],
            taken[order][kept],
            None if rewards is None else rewards[order][kept],
            seen[following][kept],
            stops[kept],
            ended[kept] | (np.diff(kept, append=-1) != 1),
            np.array([f"row {label}" for label in frame.index])[order][kept],
            [f"column {name!r}" for name in _names(actions)],
            _labels=Labels(period if in_seconds else None, next(columns), next(columns)),
        )

    @classmethod
    def from_minari(cls, dataset: Any) -> "Dataset":
        """From what `minari.load_dataset` returns. The parts of a Dict are matched by key."""
        if not hasattr(dataset, "iterate_episodes"):
            raise TypeError(f"from_minari takes minari.load_dataset(...), not {dataset!r:.80}.")
        episodes = []
        for each in dataset.iterate_episodes():
            seen = _flat(dataset.observation_space, each.observations)
            taken, steps = _flat(dataset.action_space, each.actions), np.arange(len(each.rewards))
            rows = [f"step {step} of episode {each.id}" for step in steps]
            ends = np.asarray(each.terminations, bool), steps == len(steps) - 1
            episodes.append((seen[:-1], taken, each.rewards, seen[1:], *ends, rows))
        if not episodes:
            raise ValueError("The Minari dataset has no episodes.")
        arrays: Any = [np.concatenate(field) for field in zip(*episodes, strict=True)]
        for name, values in zip(("observation", "action", "reward"), arrays, strict=False):
            if (bad := ~(np.abs(values) <= ABSURD)).any():
                where = arrays[-1][np.argwhere(bad)[0, 0]]
                raise ValueError(f"The {name} is {values[bad][0]} in {where}. Leave that one out.")
        names = [f"action[{index}]" for index in range(arrays[1].shape[1])]
        parts = _parts_of(dataset.observation_space), _parts_of(dataset.action_space)
        return cls(*arrays, names, parts if any(map(_has_keys, parts)) else None)  # type: ignore[call-arg]


def has_rewards(data: Dataset) -> bool:
    return data._rewards is not None


def packed_fields(data: Dataset) -> tuple[Any, ...]:
    """The arguments that build it again. Sweeps know a run by them, so none is a mere default."""
    return astuple(data)[: 9 if data._parts else 8]


def packed_labels(data: Dataset) -> dict[str, Any]:
    return asdict(data._labels or Labels())


def log_mismatch(data: Dataset, its: Labels, ours: Labels, spaces: tuple[Space, Space]) -> str:
    """A warning, or "". Where the environment has no names, a Dict's keys serve."""
    parts = [_parts_of(space) for space in spaces]
    for theirs, here in zip(data._parts or (), parts, strict=False):
        if _has_keys(theirs) and theirs != here:
            order = ", ".join(".".join(map(str, path)) for path in theirs)
            return (
                "The Dict of start_from has other parts than the environment's space, so they are "
                f"taken in the order {order}. If the environment's is another, name the columns "
                "yourself with Dataset.from_table."
            )
    seen, taken = (
        tuple(str(path[-1]) for path in each for _ in range(each[path])) if _has_keys(each) else ()
        for each in parts
    )
    named = Labels(ours.sample_time, ours.observation_names or seen, ours.action_names or taken)
    found = mismatch("The log of start_from", its, named), _values_for_choices(data, its, ours)
    return " ".join(filter(None, found))


def _values_for_choices(data: Dataset, its: Labels, ours: Labels) -> str:
    """Values such as 1 and 0 pass for the numbers of choices. A trace's table holds values."""
    if len(its.action_names) != 1 or its.action_names != ours.action_names:
        return ""
    values, logged = [row[0] for row in ours.action_choices], np.unique(data._actions).tolist()
    misread = [int(x) for x in logged if x in range(len(values)) and values[int(x)] != x]
    if not misread or not set(logged) <= set(values):
        return ""
    name = its.action_names[0]
    return (
        f"Column {name!r} of start_from seems to hold values of action_choices, but is read as "
        f"their numbers: {misread[0]} will mean {name} = {values[misread[0]]:g}. Give the numbers, "
        "from 0, in a column of another name."
    )


def as_experience(data: Dataset, layout: Layout, actions: Actions) -> Experience:
    """The steps as one fragment of one copy. Raises `Unfit` where they do not fit the spaces."""
    data = _in_order(data, _parts_of(layout.space), _action_parts(actions))
    steps = (
        _observation_rows(data, data._observations, layout),
        _choices(data, actions),
        np.zeros(len(data)) if data._rewards is None else data._rewards,
        _observation_rows(data, data._next_observations, layout),
        data._terminated,
        data._ended,
    )
    first = np.zeros(1, int), np.zeros(1, bool)
    return Experience._make([*first, *(array[:, None] for array in steps), {}, ()])


def _names(names: Any) -> list[Hashable]:
    if isinstance(names, set | frozenset) and len(names) > 1:
        raise TypeError(f"Give the columns {names} as a list, since a set has no order.")
    return [names] if isinstance(names, str | int) else list(names)


def _column(frame: Table, name: Any) -> Any:
    if (count := list(frame.columns).count(name)) != 1:
        hint = "Rename one." if count else suggest(str(name), list(map(str, frame.columns)))
        raise ValueError(f"The table has {count or 'no'} columns named {name!r}. {hint}")
    column = frame[name]
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"Column {name!r} has no value in row {frame.index[missing][0]} ({missing.sum():,} "
            "in all). Fill the gaps, for instance with frame.interpolate(), or drop those rows and "
            "begin a new episode after each."
        )
    return column


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return math.nan


def _numbers(frame: Table, names: Any) -> np.ndarray:
    if not (names := _names(names)):
        raise ValueError("Name at least one column for observations, and one for actions.")
    columns = []
    for name in names:
        given = _column(frame, name)
        columns.append(values := np.array(list(map(_number, given)), float))
        if (bad := ~(np.abs(values) <= ABSURD)).any():
            raise ValueError(
                f"Column {name!r} has {given[bad].tolist()[0]!r} in row {frame.index[bad][0]}, "
                "where a finite number is needed. Mend it; for decimal commas, read the file with "
                'pd.read_csv(path, sep=";", decimal=",").'
            )
    return np.column_stack(columns)


def _clock(frame: Table, observations: Any) -> tuple[np.ndarray, bool]:
    """Each row's time or NaN, and whether that is known to be in seconds."""
    columns = [frame.index.to_series(), *(column for _, column in frame.items())]
    for times in columns:
        if times.dtype.kind in "mM":  # durations or dates
            return np.asarray((times - times.min()).dt.total_seconds(), float), True
    for times in columns:  # One that the agent observes may be the time left, or of the day.
        if str(times.name).lower() == "time" and times.name not in _names(observations):
            return np.array(list(map(_number, times))), False
    return np.full(len(frame), np.nan), False


def _period(intervals: np.ndarray) -> float | None:
    """The time between rows, if nearly all keep to one."""
    if not intervals.size or not (median := np.median(intervals)) > 0:
        return None
    regular = np.abs(intervals - median) < 0.1 * median
    return float(intervals[regular].mean()) if regular.mean() >= 0.9 else None


def _flat(space: Space, stacked: Any) -> np.ndarray:
    parts = []
    for path, _ in leaves(space):
        part = stacked
        for key in path:
            part = part[key]
        parts.append(np.reshape(part, (len(part), -1)))
    return np.hstack(parts)


def _parts_of(space: Space) -> Parts:
    return {path: math.prod(leaf.shape or ()) for path, leaf in leaves(space)}


def _action_parts(actions: Actions) -> Parts:
    return {piece.path: piece.actions.size for piece in pieces_of(actions)}


def _has_keys(parts: Parts) -> bool:
    return len(parts) > 1 and any(isinstance(key, str) for path in parts for key in path)


def _in_order(data: Dataset, observed: Parts, commanded: Parts) -> Dataset:
    """Minari sorts the keys of a Dict, which the environment's space need not."""

    def moved(values: np.ndarray, theirs: Parts, ours: Parts) -> np.ndarray:
        if theirs != ours or list(theirs) == list(ours):
            return values
        places = dict(zip(theirs, groups(tuple(theirs.values())), strict=True))
        return np.hstack([values[:, places[path]] for path in ours])

    seen, taken = data._parts or ({}, {})
    return replace(
        data,
        _observations=moved(data._observations, seen, observed),
        _next_observations=moved(data._next_observations, seen, observed),
        _actions=moved(data._actions, taken, commanded),
    )


def _check_width(what: str, values: np.ndarray, width: int) -> None:
    if values.shape[1] != width:
        raise Unfit(
            f"start_from has {values.shape[1]} numbers in an {what}, but the environment's "
            f"{what}_space has {width}.",
            "Name one column for each element of the space, in its order.",
            f"{what}_space",
        )


def _observation_rows(data: Dataset, values: np.ndarray, layout: Layout) -> np.ndarray:
    shapes = {path: leaf.shape or () for path, leaf in leaves(layout.space)}
    sizes = tuple(map(math.prod, shapes.values()))
    _check_width("observation", values, sum(sizes))
    places, rows = dict(zip(shapes, groups(sizes), strict=True)), layout.empty(len(values))
    for label, flat, row in zip(data._rows, values, rows, strict=True):
        parts = {path: flat[places[path]].reshape(shape) for path, shape in shapes.items()}
        try:
            layout.write(nested(layout.space, parts), row)
        except Unfit as unfit:
            message = f"in {label} of start_from, {unfit.message}"
            raise Unfit(
                message, "Mend the data, or the order of its columns.", unfit.field
            ) from None
    return rows


def _choices(data: Dataset, actions: Actions) -> np.ndarray:
    _check_width("action", data._actions, actions.size)
    for piece in pieces_of(actions):
        values, kind = data._actions[:, piece.place], piece.actions
        if isinstance(kind, Ranges):
            low, high, slack = kind.low, kind.high, 2 * _SLACK * kind.radius
            bad = (values < low - slack) | (values > high + slack)
        else:
            low, high = kind.starts, kind.starts + kind.counts - 1
            bad = (values < low) | (values > high) | (values % 1 != 0)
        if bad.any():
            row, index = np.argwhere(bad)[0]
            allowed = "limits are" if isinstance(kind, Ranges) else "choices are numbered"
            raise Unfit(
                f"in {data._rows[row]} of start_from, {data._action_names[piece.place][index]} is "
                f"{values[row, index]:.8g}, but the action's {allowed} {low[index]:.8g} to "
                f"{high[index]:.8g} ({bad.any(axis=1).sum():,} rows are outside).",
                "Check the column's unit, or clip it to what the actuator really did.",
                "action",
            )
    return actions.choices(data._actions)
