"""Groups of runs as curves, each with a band for the uncertainty of its mean."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlnb.figures import seeds
from rlnb.figures.data import X_LABELS, NothingToDraw
from rlnb.figures.picture import Picture, rasterize, to_png
from rlnb.figures.seeds import ComparisonOptions, LearningCurve, Members, RunCache
from rlnb.figures.style import (
    DPI,
    NotebookFigure,
    color,
    plain,
    short_ticks,
    show_message,
    style,
    style_axes,
)

Y_LABELS = {
    "reward": "episode reward",
    "length": "episode length",
    "evaluation": "evaluation reward",
}
_DASHES = ("-", "--", "-.", ":")  # so that groups stay apart when printed in grey
_MOST_GROUPS = 24
_LINE = 0.19  # inches for a line of the legend


class Group(Protocol):
    """Runs that differ only by seed."""

    values: dict[str, Any]  # the settings that set it apart from the other groups
    folders: list[Path]

    @property
    def label(self) -> str: ...


class ComparisonFigure:
    """The `FigureSource` of a sweep or a comparison."""

    def __init__(self, groups: Sequence[Group], cache: RunCache | None = None) -> None:
        self._groups, self._cache = groups, cache or RunCache()
        self._drawn: object = None
        self.offered: dict[str, bool] = {}

    def figure(self, view: ComparisonOptions) -> Figure:
        return self._figure(self._members(), view)

    def frame(self, view: ComparisonOptions) -> Picture | None:
        members = self._members()
        runs = [run for each in members for run in each.drawn]
        state = view, [(run.status.state, run.status.steps) for run in runs]
        if state == self._drawn:
            return None
        self._drawn = state
        image = rasterize(self._figure(members, view))
        return Picture(to_png(image), image.width)

    def draw(self, ax: Axes, view: ComparisonOptions) -> None:
        """The first statistic, in axes of the user's and in their style."""
        members = self._members()
        _panel(ax, members, view.statistics[0], view)
        title, labels = _legend(self._groups, members, view)
        ax.legend(_handles(len(labels)), labels, title=title)

    def _members(self) -> list[Members]:
        return [self._cache.members(group.folders) for group in self._groups]

    def _figure(self, members: list[Members], view: ComparisonOptions) -> Figure:
        count = len(view.statistics)
        columns = 2 if count == 4 else min(count, 3)
        rows, (width, height) = math.ceil(count / columns), {1: (5.8, 3.1)}.get(columns, (8.4, 2.7))
        groups, members, remark = _at_most(self._groups, members, view)
        title, labels = _legend(groups, members, view)
        title = "\n".join(filter(None, [title, remark]))
        longest = max(len(line) for label in labels for line in label.splitlines())
        across = max(1, min(len(labels), int(width / (0.065 * longest + 0.65))))
        lines = math.ceil(len(labels) / across) * max(label.count("\n") + 1 for label in labels)
        with style():
            size = width, rows * height + _LINE * (lines + 1 + len(title.splitlines()))
            figure = NotebookFigure(figsize=size, dpi=DPI, layout="constrained")
            for place, name in enumerate(view.statistics):
                ax = short_ticks(style_axes(figure.add_subplot(rows, columns, place + 1)))
                _panel(ax, members, name, view)
            legend = {"title": title, "ncols": across, "fontsize": 8.5, "handlelength": 2.4}
            figure.legend(_handles(len(labels)), labels, loc="outside upper center", **legend)
        return figure


def _at_most(
    groups: Sequence[Group], members: list[Members], view: ComparisonOptions
) -> tuple[Sequence[Group], list[Members], str]:
    """As many groups as a figure can show, and a remark if that is not all."""
    if len(groups) <= _MOST_GROUPS:
        return groups, members, ""

    def mean(place: int) -> float:
        runs, name = members[place].counted, view.statistics[0]
        scores = [s for run in runs if (s := seeds.score(run, name, view.window)) is not None]
        return sum(scores) / len(scores) if scores else -math.inf

    places = sorted(sorted(range(len(groups)), key=mean, reverse=True)[:_MOST_GROUPS])
    remark = f"the {_MOST_GROUPS} highest of {len(groups):,} groups"
    return [groups[p] for p in places], [members[p] for p in places], remark


def _panel(ax: Axes, members: list[Members], name: str, view: ComparisonOptions) -> None:
    runs = [run for each in members for run in each.drawn]
    try:
        seeds.check_statistic(name, runs)
    except NothingToDraw as nothing:
        waiting = all(run.yet and not run.episodes.length for run in runs)
        show_message(ax, "No episodes to show." if waiting else str(nothing))
        return
    axis = view.x or ("steps" if all(map(seeds.has_steps, runs)) else "episodes")
    for place, each in enumerate(members):
        counted, unfinished = (
            [found for run in some if (found := seeds.learning_curve(run, name, axis, view.window))]
            for some in (each.counted, each.unfinished)
        )
        _group(ax, counted, unfinished, _line_style(place, len(members)))
    ax.set(xlabel=X_LABELS[axis], ylabel=plain(Y_LABELS.get(name, name)))
    ax.margins(x=0.01)
    ax.set_xlim(left=0)


def _group(
    ax: Axes, counted: list[LearningCurve], unfinished: list[LearningCurve], line: dict[str, Any]
) -> None:
    """The mean ends where the shortest run does, since beyond that it would be a biased one."""
    thin = {"color": line["color"], "linewidth": 0.7, "alpha": 0.6}
    for course in unfinished:
        ax.plot(*course, **thin)
    if not counted:
        return
    first, last = max(c.x[0] for c in counted), min(c.x[-1] for c in counted)
    if first <= last:
        x = np.unique(np.linspace(first, last, seeds.POINTS))
        mean, low, high = seeds.interval(np.array([np.interp(x, *course) for course in counted]))
        if len(counted) > 1:
            ax.fill_between(x, low, high, color=line["color"], alpha=0.16, linewidth=0)
        ax.plot(x, mean, marker="o" if len(x) == 1 else "", zorder=3, **line)
    for course in counted:
        # Runs of equal length end their last episodes a little apart. That is not drawn.
        if first > last or course.x[-1] > 1.05 * last:
            beyond = (course.x >= last) | (first > last)
            ax.plot(
                course.x[beyond], course.y[beyond], marker="" if beyond.sum() > 1 else ".", **thin
            )


def _line_style(place: int, count: int) -> dict[str, Any]:
    return {"color": color(place, count), "linestyle": _DASHES[place % 4], "linewidth": 1.6}


def _handles(count: int) -> list[Line2D]:
    return [Line2D([], [], **_line_style(place, count)) for place in range(count)]


def _legend(
    groups: Sequence[Group], members: list[Members], view: ComparisonOptions
) -> tuple[str, list[str]]:
    """A title and the labels. What all labels would say goes into the title."""
    keys = {tuple(group.values) for group in groups}
    counts = [
        sum(any(name in run.sources() for name in view.statistics) for run in each.counted)
        for each in members
    ]
    even = len(set(counts)) == 1
    labels, title = [group.label for group in groups], []
    if len(keys) == 1 and len(only := keys.pop()) == 1 and "=" in labels[0]:
        labels, title = (
            [str(group.values[only[0]]) for group in groups],
            [labels[0].partition("=")[0]],
        )
    if max(counts) > 1:
        over = f" of {max(counts)} seeds" if even else ""
        title.append(f"mean{over} with its 95% interval")
    for place, each in enumerate(members):
        remarks = [] if even else [f"{counts[place]} seed{'s' * (counts[place] != 1)}"]
        remarks += [f"{len(each.failed)} failed"] * bool(each.failed)
        labels[place] += f" ({', '.join(remarks)})" if remarks else ""
    wrapped = ["\n".join(plain(line, 80) for line in textwrap.wrap(s, 70)) or " " for s in labels]
    return plain(": ".join(title), 90), wrapped
