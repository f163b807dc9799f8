"""A study's figure: the trials' scores in order, the settings that matter, and the finals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rlnb.figures import seeds
from rlnb.figures import style as look
from rlnb.figures.comparison import Y_LABELS
from rlnb.figures.picture import Picture, rasterize, to_png

_MARKERS: dict[str, dict[str, Any]] = {
    "complete": {"marker": "o", "color": look.BLUE},
    "pruned": {"marker": "o", "color": look.GREY, "markerfacecolor": "none"},
    "unfinished": {"marker": ".", "color": look.GREEN},
}


class Mark(NamedTuple):
    number: int
    state: str
    score: float | None


@dataclass(frozen=True)
class Progress:
    objective: str
    sign: int  # -1 if lower scores are better
    trials: list[Mark]  # The first has the defaults.
    importances: dict[str, float]  # largest first
    finals: dict[str, list[float]]  # each entrant's scores, the defaults' first


class TuningFigure:
    """The `FigureSource` of a study. Its view holds all that it shows."""

    def __init__(self) -> None:
        self.offered: dict[str, bool] = {}
        self._drawn: Progress | None = None

    def frame(self, view: Progress) -> Picture | None:
        if view == self._drawn:
            return None
        self._drawn, image = view, rasterize(self.figure(view))
        return Picture(to_png(image), image.width)

    def figure(self, view: Progress) -> Figure:
        panels = {"Trials": _trials, "What matters": _importances, "On fresh seeds": _finals}
        with look.style():
            figure = look.NotebookFigure(figsize=(9, 2.9), dpi=look.DPI, layout="constrained")
            axes = figure.subplots(1, 3, width_ratios=[1.6, 0.8, 1.05])
            for ax, (title, draw) in zip(axes, panels.items(), strict=True):
                look.style_axes(ax).set_title(title)
                draw(ax, view)
        return figure


def _trials(ax: Axes, view: Progress) -> None:
    if all(mark.score is None and mark.state != "failed" for mark in view.trials):
        return look.show_message(ax, "No trial has a score yet.")
    look.short_ticks(ax).xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    for state, marker in _MARKERS.items():
        marks = [mark for mark in view.trials if mark.state == state and mark.score is not None]
        x, y = [mark.number for mark in marks], np.array([mark.score for mark in marks])
        if marks:
            ax.plot(x, y, linestyle="", markersize=4, label=state, **marker)
        if marks and state == "complete":  # The line is the best so far.
            best = view.sign * np.maximum.accumulate(view.sign * y)
            line: Any = {"where": "post", "color": look.BLUE, "linewidth": 0.9}
            ax.step([*x, view.trials[-1].number], [*best, best[-1]], **line)
    if failed := [mark.number for mark in view.trials if mark.state == "failed"]:
        edge: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False, "color": look.RED}
        ax.plot(failed, [0] * len(failed), "x", markersize=5, label="failed", **edge)
    if (first := view.trials[0]).state == "complete" and first.score is not None:
        ax.axhline(first.score, color=look.ORANGE, linestyle="--", linewidth=1, label="defaults")
    ax.set(xlabel="trial", ylabel=_label(view))
    return look.add_legend(ax)


def _importances(ax: Axes, view: Progress) -> None:
    if not view.importances:
        return look.show_message(ax, "This needs five trials\nwhose scores differ.")
    names = [look.plain(name, 22) for name in view.importances]
    ax.barh(range(len(names)), list(view.importances.values()), 0.6, color=look.BLUE)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="importance", ylim=(len(names) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax.yaxis.grid(False)


def _finals(ax: Axes, view: Progress) -> None:
    if not any(view.finals.values()):
        return look.show_message(ax, "No trial has been\ntrained again.")
    look.short_ticks(ax)
    for place, scores in enumerate(view.finals.values()):
        colour = look.BLUE if place else look.ORANGE
        ax.plot(np.full(len(scores), place - 0.12), scores, ".", color=colour, alpha=0.5)
        if scores:
            mean, low, _ = seeds.interval(np.array(scores))
            ax.errorbar(place + 0.08, mean, mean - low, fmt="D", markersize=4, color=colour)
    ax.set_xticks(range(len(view.finals)), [name.replace(" ", "\n") for name in view.finals])
    ax.set(xlim=(-0.5, len(view.finals) - 0.5), ylabel=_label(view))
    ax.set_xlabel("runs, and mean with 95% interval", fontsize=8)
    return ax.xaxis.grid(False)


def _label(view: Progress) -> str:
    return look.plain(Y_LABELS.get(view.objective, view.objective))
