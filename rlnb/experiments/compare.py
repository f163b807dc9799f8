"""`compare`: runs side by side, with the uncertainty that their seeds leave."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlnb._util import arguments
from rlnb._util.warn import warn
from rlnb._util.wording import listing
from rlnb.api.run import Run, control_of
from rlnb.config.when import When
from rlnb.experiments import statistics
from rlnb.experiments.grouping import Group, Settings, short, traits
from rlnb.experiments.manifest import Manifest
from rlnb.experiments.scan import is_run, read_settings, run_folders
from rlnb.figures import seeds
from rlnb.figures.data import NothingToDraw, RunData
from rlnb.store.tables import is_of_evaluation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Comparison:
    """Runs in groups that differ only by seed. `rlnb.compare` and `rlnb.sweep` return one.

    A group counts its finished runs; if it has none, those that were stopped or are still going.
    A failed run never counts. Everything is read from the runs' folders when you ask.
    """

    def __init__(self, groups: Sequence[Group], remarks: Sequence[str] = ()) -> None:
        self._groups, self._known_remarks = groups, remarks
        self._cache = seeds.RunCache()
        self._opened: dict[Path, Run] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Comparison, (self._groups, self._known_remarks)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases also pickled what they had read, in their own form."""
        vars(self).update(vars(Comparison(state["_groups"], state.get("_known_remarks", ()))))

    @property
    def runs(self) -> list[Run]:
        """Every run, group by group, the failed ones too."""
        planned = (folder for each in self._groups for folder in each.folders)
        folders = [folder for folder in planned if (folder / "settings.json").exists()]
        for folder in set(folders) - self._opened.keys():
            with suppress(OSError, ValueError):  # The remarks name a damaged one.
                self._opened[folder] = Run(folder)  # It may hold an ssh connection, so keep it.
        return [self._opened[folder] for folder in folders if folder in self._opened]

    def table(self, statistic: str = "reward", window: float = seeds.WINDOW) -> "pd.DataFrame":
        """A row for each group, under the settings in which the groups differ.

        The columns are the `mean` of the runs' scores, the `low` and `high` ends of its 95%
        t interval, their interquartile mean `iqm`, and the numbers of `seeds` and `failed` runs.

        Args:
            statistic: A column of `run.episodes` or `run.updates`, or "evaluation".
            window: A run's score is its mean over this last share of its steps. With 0 it is the
                last value, and with 1 the mean of the whole run.
        """
        window = arguments.number("window", window, 0, 1)
        return self._table(self._checked([statistic]), statistic, window)

    def difference(
        self, a: Any = None, b: Any = None, statistic: str = "reward", window: float = seeds.WINDOW
    ) -> statistics.Difference:
        """How far group `a` is above `b`, with an interval, and how often its run beats `b`'s.

        Args:
            a, b: Each as the table's index or the legend has it. With two groups, by default the
                first and the second.
            statistic, window: As for `table`.
        """
        window, members = arguments.number("window", window, 0, 1), self._checked([statistic])
        both = a is None and b is None and len(self._groups) == 2
        places = [0, 1] if both else [self._place(a), self._place(b)]
        first, second = (_scores(members[place], statistic, window) for place in places)
        names = self._groups[places[0]].label, self._groups[places[1]].label
        if not (first and second):
            raise ValueError(f"No run of {names[bool(first)]} counts and has {statistic!r}.")
        return statistics.difference(names, first, second)

    def time_to(self, score: float | When) -> "pd.DataFrame":
        """A row for each group: the median `steps` and `time` in seconds to reach a score.

        `reached` says how many of the `seeds` did. The others count as infinitely slow, so the
        median is finite only if more than half did. Only a curriculum's last stage counts, and no
        episode that `start_from` played.

        Args:
            score: A mean reward of 20 episodes, or any rule, like `rlnb.When("error", below=0.1)`.
        """
        if not isinstance(score, When):
            score = When("reward", above=arguments.number("score", score))
        rows = []
        for each in self._checked([score.name]):
            found = [statistics.first_reached(run, score) for run in each.counted]
            steps, time = np.median(found, axis=0) if found else (np.nan, np.nan)
            reached = sum(np.isfinite(seconds) for _, seconds in found)
            rows.append({"steps": steps, "time": time, "reached": reached, "seeds": len(found)})
        return self._frame(rows)

    def plot(
        self,
        statistic: str | Sequence[str] = "reward",
        *,
        x: str | None = None,
        window: float = seeds.WINDOW,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """A curve for each group: the mean over its seeds, in a band for its 95% t interval.

        The mean goes as far as the group's shortest run. Thin lines show single runs beyond it.

        Args:
            statistic: As for `table`. A list gives a panel for each.
            x: "steps", "episodes" or "time". By default steps, if every run has them.
            window: Each point of a run's curve is its mean over this share of the run before it.
            ax: Axes of your own to draw one statistic in.
        """
        from rlnb.figures.comparison import ComparisonFigure

        names = tuple(statistic) if isinstance(statistic, list | tuple) else (statistic,)
        axis: Any = x and arguments.choice("x", x, ("steps", "episodes", "time"))
        if not names or (ax is not None and len(names) > 1):
            wanted = "one statistic with ax=" if names else "at least one statistic"
            raise ValueError(f"plot takes {wanted}, not {statistic!r:.80}.")
        self._checked(names)
        window = arguments.number("window", window, 0, 1)
        options = seeds.ComparisonOptions(tuple(map(str, names)), axis, window)
        source = ComparisonFigure(self._groups, self._cache)
        if ax is None:
            return source.figure(options)
        source.draw(ax, options)
        figure: Any = ax.figure
        return figure.figure  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        table = self._table(members := self._members(), "reward", seeds.WINDOW)
        text = table.to_string(float_format="{:.4g}".format, na_rep="-")
        verdict, remarks = self._verdict(members, "reward"), self._remarks(members, "reward")
        return "\n".join([_caption("reward"), text, *verdict, *remarks])

    def _repr_html_(self, statistic: str = "reward") -> str:
        from rlnb.widgets.markup import block, note, text

        table = self._table(members := self._members(), statistic, seeds.WINDOW)
        rows = [["", "mean", "95% interval", "IQM", "seeds"]]
        for each, row in zip(self._groups, table.to_dict("records"), strict=True):
            mean, low, high, iqm = (_rounded(row[key]) for key in ("mean", "low", "high", "iqm"))
            bounds = f"{low} to {high}" if row["seeds"] > 1 else "needs 2 seeds"
            rows.append([each.label, mean, bounds, iqm, str(row["seeds"])])
        head = "".join(f'<th style="{_CELL}">{cell}</th>' for cell in rows[0])
        body = "".join(
            f'<tr><td style="{_CELL};text-align:left;white-space:normal">{text(label)}</td>'
            + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in cells)
            + "</tr>"
            for label, *cells in rows[1:]
        )
        remarks = "".join(map(note, self._verdict(members, statistic)))
        remarks += "".join(note(each, "warning") for each in self._remarks(members, statistic))
        style = "border-collapse:collapse;margin:4px 0;table-layout:auto"
        grid = f'<table style="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        return block(f"<div>{text(_caption(statistic))}</div>{grid}{remarks}")

    def _members(self) -> list[seeds.Members]:
        for run in self.runs:
            with suppress(Exception):  # Reading it will say what is wrong.
                control_of(run).refresh()
        return [self._cache.members(each.folders) for each in self._groups]

    def _checked(self, names: Sequence[Any]) -> list[seeds.Members]:
        members = self._members()
        runs = [run for each in members for run in each.drawn]
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"statistic must be a name, like 'reward', not {name!r:.80}.")
            try:
                if runs:  # If every run failed, the table and the figure say so instead.
                    seeds.check_statistic(name, runs)
            except NothingToDraw as nothing:
                raise ValueError(str(nothing)) from None
        if any(map(is_of_evaluation, names)):
            for group, each in zip(self._groups, members, strict=True):
                _warn_if_judged_apart(group.label, each.counted)
        return members

    def _table(self, members: list[seeds.Members], name: str, window: float) -> "pd.DataFrame":
        rows = []
        for each in members:
            scores = _scores(each, name, window)
            rows.append({**seeds.summary(scores), "seeds": len(scores), "failed": len(each.failed)})
        return self._frame(rows)

    def _frame(self, rows: list[dict[str, Any]]) -> "pd.DataFrame":
        import pandas as pd

        keys = list(dict.fromkeys(key for each in self._groups for key in each.values))
        levels = [
            pd.Index([_cell(each.values.get(key, "")) for each in self._groups], name=short(key))
            for key in keys
        ] or [pd.Index([self._groups[0].label])]
        return pd.DataFrame(rows, pd.MultiIndex.from_arrays(levels) if keys[1:] else levels[0])

    def _place(self, wanted: Any) -> int:
        index = self._frame([{}] * len(self._groups)).index
        for place, (each, entry) in enumerate(zip(self._groups, index, strict=True)):
            if wanted == entry or str(wanted) in (each.label, str(entry)):
                return place
        choices = listing(map(repr, index.tolist()[:12]), "or")
        raise ValueError(f"There is no group {wanted!r:.80}. Name two, such as {choices}.")

    def _verdict(self, members: list[seeds.Members], name: str) -> list[str]:
        """For two groups, whether they differ."""
        enough = len(members) == 2 and all(_scores(m, name, seeds.WINDOW)[1:] for m in members)
        return [str(self.difference(statistic=name))] if enough else []

    def _remarks(self, everyone: list[seeds.Members], name: str) -> list[str]:
        """Which runs are left out and why, and what else the numbers do not show."""
        damaged = {folder: why for each in everyone for folder, why in each.damaged.items()}
        remarks = [*self._known_remarks, *_left_out(damaged)]
        for each, members in zip(self._groups, everyone, strict=True):
            if empty := [run for run in members.counted if name not in run.sources()]:
                why = seeds.why_no_values(name, empty)
                remarks.append(f"{each.label}: {len(empty)} without a score. {why}")
            if mended := [run.settings["mended"] for run in members.counted if _is_mended(run)]:
                remarks.append(
                    f"{each.label}: {len(mended)} went on with mended code ({listing(mended[0])}), "
                    "so that their earlier steps may be of another version."
                )
            if staged := sum(run.is_curriculum for run in members.counted):
                remarks.append(
                    f"{each.label}: {staged} had other settings at first. run.stages lists them."
                )
            causes = Counter(run.status.reason for run in members.failed)
            if causes:
                cause = causes.most_common(1)[0][0]
                remarks.append(f"{each.label}: {causes.total()} failed and left out. {cause}")
            if count := len(members.unfinished):
                remarks.append(f"{each.label}: {count} unfinished and left out.")
            elif members.counted and members.counted[0].status.state != "finished":
                remarks.append(f"{each.label}: none has finished, so all count as far as they got.")
            if count := len(members.repeats):
                remarks.append(f"{each.label}: {count} left out for repeating another's seed.")
        return remarks


def _warn_if_judged_apart(label: str, runs: list[RunData]) -> None:
    """How runs are evaluated changes no training, and so splits no group."""
    found = [traits(run.settings, tables=True) for run in runs]
    keys = "eval_env", "eval_env_kwargs", "eval_deterministic"
    if mixed := [key for key in keys if len({str(each.get(key)) for each in found}) > 1]:
        warn(
            f"{label}: the runs differ in {listing(mixed)}, so their evaluations do not compare. "
            "Group them yourself, by giving compare a dict."
        )


def compare(runs: Any) -> Comparison:
    """Group runs by the settings in which they differ, for `.plot()` and `.table()`.

    The seed never splits a group, nor does what cannot change a result, such as `workers` in sync
    mode. Code and instances go by what they hold. A damaged run is left out, with a warning.

    Args:
        runs: A list of runs or of their folders, a folder that holds runs, or a dict from names of
            your own to any of these. Runs from `rlnb.record` and whole sweeps will do.
    """
    damaged: dict[Path, str] = {}
    if isinstance(runs, Comparison):
        return runs
    if isinstance(runs, Mapping):
        manifest = Manifest()
        groups = [Group({"group": str(k)}, list(_read(some, damaged))) for k, some in runs.items()]
    else:
        is_path = isinstance(runs, str | os.PathLike)
        manifest = Manifest.read(Path(runs).expanduser().resolve()) if is_path else Manifest()
        groups = manifest.grouped(_read(runs, damaged))
    if not groups:
        raise ValueError("There are no runs to compare: the dict is empty.")
    remarks = manifest.remarks if groups is manifest.groups else []
    for each in groups if damaged else ():
        each.folders = [folder for folder in each.folders if folder not in damaged]
    comparison = Comparison(groups, [*remarks, *_left_out(damaged)])
    members = comparison._members()
    damaged |= {folder: why for each in members for folder, why in each.damaged.items()}
    for remark in _left_out(damaged):
        warnings.warn(remark, stacklevel=2)
    if repeats := sum(len(each.repeats) for each in members):
        warnings.warn(
            f"{repeats} of the runs repeat the seed of another in their group and are left out, "
            "since they would narrow its interval for nothing. If they differ in what rlnb cannot "
            'see, name the groups yourself: rlnb.compare({"old": runs, "new": other_runs}).',
            stacklevel=2,
        )
    return comparison


def overview(comparison: Comparison, statistic: str) -> tuple[str, list[str]]:
    """For the Designer: a statistic's table as HTML, and all names that have numbers."""
    runs = [run for each in comparison._members() for run in each.counted]
    names = [name for run in runs for name, holds in run.statistics().items() if holds == "numbers"]
    return comparison._repr_html_(statistic), names


def _read(runs: Any, damaged: dict[Path, str]) -> dict[Path, Settings]:
    """The settings of the runs. Those that cannot be read are added to `damaged`."""
    found, unreadable = read_settings(dict.fromkeys(_folders(runs)))
    if not found:
        why = "".join(f" {remark}" for remark in _left_out(unreadable))
        raise ValueError(f"There are no runs to compare in {runs!r:.80}.{why}")
    damaged |= unreadable
    return found


def _folders(runs: Any) -> Iterator[Path]:
    if isinstance(runs, Run):
        yield runs.folder
    elif isinstance(runs, Comparison):
        yield from (run.folder for run in runs.runs)
    elif isinstance(runs, str | os.PathLike):
        path = Path(runs).expanduser().resolve()
        yield from [path] if is_run(path) else run_folders(path) or [Run(runs).folder]
    elif (
        isinstance(runs, Iterable) and not isinstance(runs, Mapping | bytes) and not _is_table(runs)
    ):
        for each in runs:
            yield from _folders(each)
    else:
        raise TypeError(f"compare takes runs or their folders, not {type(runs).__name__}.")


def _left_out(damaged: Mapping[Path, str]) -> list[str]:
    return [f"{folder} cannot be read and is left out. {why}" for folder, why in damaged.items()]


def _scores(members: seeds.Members, name: str, window: float) -> list[float]:
    return [s for run in members.counted if (s := seeds.score(run, name, window)) is not None]


def _is_mended(run: RunData) -> bool:
    return bool(run.settings.get("mended")) and not run.settings.get("recorded")


def _is_table(thing: Any) -> bool:
    return hasattr(thing, "columns")  # Iterating would take its column names for folders.


_CELL = "padding:2px 12px;text-align:right;white-space:nowrap"


def _caption(statistic: str) -> str:
    return f"Mean {statistic} over the last {seeds.WINDOW:.0%} of each run"


def _cell(value: Any) -> Any:
    return "None" if value is None else value  # pandas would show None as missing.


def _rounded(value: float) -> str:
    return "" if value != value else f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
