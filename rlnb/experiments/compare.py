"""`compare`: runs side by side, with the uncertainty that their seeds leave."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlnb._util import arguments
from rlnb.api.run import Run, control_of, list_runs
from rlnb.experiments.grouping import Group, group, short
from rlnb.figures import seeds
from rlnb.figures.data import NothingToDraw

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Comparison:
    """Runs in groups that differ only by seed. `rlnb.compare` and `rlnb.sweep` return one.

    A group counts its finished runs; if it has none, those that were stopped or are still going.
    A failed run never counts. Everything is read from the runs' folders when you ask.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self._cache = seeds.RunCache()
        self._opened: dict[Path, Run] = {}

    @property
    def runs(self) -> list[Run]:
        """Every run, group by group, the failed ones too."""
        planned = (folder for each in self._groups for folder in each.folders)
        folders = [folder for folder in planned if (folder / "settings.json").exists()]
        for folder in folders:
            if folder not in self._opened:
                self._opened[folder] = Run(folder)  # It may hold an ssh connection, so keep it.
        return [self._opened[folder] for folder in folders]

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
        table = self._table(self._members(), "reward", seeds.WINDOW)
        text = table.to_string(float_format="{:.4g}".format)
        return "\n".join([_caption("reward"), text, *self._remarks()])

    def _repr_html_(self, statistic: str = "reward") -> str:
        from rlnb.widgets.markup import block, note, text

        table = self._table(self._members(), statistic, seeds.WINDOW)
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
        remarks = "".join(note(remark, "warning") for remark in self._remarks())
        style = "border-collapse:collapse;margin:4px 0;table-layout:auto"
        grid = f'<table style="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        return block(f"<div>{text(_caption(statistic))}</div>{grid}{remarks}")

    def _members(self) -> list[seeds.Members]:
        for run in self.runs:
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
        return members

    def _table(self, members: list[seeds.Members], name: str, window: float) -> "pd.DataFrame":
        import pandas as pd

        rows = []
        for each in members:
            scores = [
                s for run in each.counted if (s := seeds.score(run, name, window)) is not None
            ]
            rows.append({**seeds.summary(scores), "seeds": len(scores), "failed": len(each.failed)})
        keys = list(dict.fromkeys(key for each in self._groups for key in each.values))
        levels = [
            pd.Index([_cell(each.values.get(key, "")) for each in self._groups], name=short(key))
            for key in keys
        ] or [pd.Index([self._groups[0].label])]
        return pd.DataFrame(rows, pd.MultiIndex.from_arrays(levels) if keys[1:] else levels[0])

    def _remarks(self) -> list[str]:
        """Which runs are left out, and why."""
        remarks = []
        for each, members in zip(self._groups, self._members(), strict=True):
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


def compare(runs: Any) -> Comparison:
    """Group runs by the settings in which they differ, for `.plot()` and `.table()`.

    The seed never splits a group, nor does what cannot change a result, such as `workers` in sync
    mode. Code goes by its name: to tell apart two versions of it, name the groups yourself.

    Args:
        runs: A list of runs or of their folders, a folder that holds runs, or a dict from names of
            your own to any of these. Runs from `rlnb.record` and whole sweeps will do.
    """
    if isinstance(runs, Mapping):
        groups = [Group({"group": str(name)}, _folders(some)) for name, some in runs.items()]
    else:
        groups = group({folder: Run(folder).settings for folder in _folders(runs)})
    if not groups:
        raise ValueError("There are no runs to compare: the dict is empty.")
    comparison = Comparison(groups)
    if repeats := sum(len(each.repeats) for each in comparison._members()):
        warnings.warn(
            f"{repeats} of the runs repeat the seed of another in their group and are left out, "
            "since they would narrow its interval for nothing. If their code differs, name the "
            'groups yourself: rlnb.compare({"old": runs, "new": other_runs}).',
            stacklevel=2,
        )
    return comparison


def overview(comparison: Comparison, statistic: str) -> tuple[str, list[str]]:
    """For the Designer: a statistic's table as HTML, and all names that have numbers."""
    runs = [run for each in comparison._members() for run in each.counted]
    names = [name for run in runs for name, holds in run.statistics().items() if holds == "numbers"]
    return comparison._repr_html_(statistic), names


def _folders(runs: Any) -> list[Path]:
    if not (folders := list(dict.fromkeys(run.folder for run in _runs(runs)))):
        raise ValueError(f"There are no runs to compare in {runs!r:.80}.")
    return folders


def _runs(runs: Any) -> Iterator[Run]:
    if isinstance(runs, Run):
        yield runs
    elif isinstance(runs, Comparison):
        yield from runs.runs
    elif isinstance(runs, str | os.PathLike):
        yield from list_runs(runs) or [Run(runs)]
    elif (
        isinstance(runs, Iterable) and not isinstance(runs, Mapping | bytes) and not _is_table(runs)
    ):
        for each in runs:
            yield from _runs(each)
    else:
        raise TypeError(f"compare takes runs or their folders, not {type(runs).__name__}.")


def _is_table(thing: Any) -> bool:
    return hasattr(thing, "columns")  # Iterating would take its column names for folders.


_CELL = "padding:2px 12px;text-align:right;white-space:nowrap"


def _caption(statistic: str) -> str:
    return f"Mean {statistic} over the last {seeds.WINDOW:.0%} of each run"


def _cell(value: Any) -> Any:
    return "None" if value is None else value  # pandas would show None as missing.


def _rounded(value: float) -> str:
    return "" if value != value else f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
