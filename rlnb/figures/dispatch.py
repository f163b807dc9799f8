"""Finds the function that draws a panel, and shows an error in the place of one that raises."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from rlnb.figures import charts, curves
from rlnb.figures.data import NothingToDraw, RunData
from rlnb.figures.panels import BuiltInPanel, Curve, Heatmap, Histogram, Panel, Paths, Scatter, View
from rlnb.figures.style import GREY, RED, plain, show_message
from rlnb.store.code import Code, name_of

SPEEDS, TIMES = "worker speed", "time spent"

Draw = Callable[[Axes, RunData, View], None]

_DRAW: dict[type, Callable[..., None]] = {
    Curve: curves.curve,
    Scatter: charts.scatter,
    Histogram: charts.histogram,
    Heatmap: charts.heatmap,
    Paths: charts.paths,
}
_BUILT_IN: dict[str, Draw] = {
    "q0": curves.value_estimates,
    SPEEDS: charts.worker_speeds,
    TIMES: charts.time_spent,
}
_TITLES = {
    "reward": "Episode reward",
    "length": "Episode length",
    "evaluation": "Evaluation",
    "q0": "Critic's estimate",
    "actor_loss": "Actor loss",
    "critic_loss": "Critic loss",
    SPEEDS: "Worker speed",
    TIMES: "Time spent",
}


@dataclass(frozen=True)
class PanelPlot:
    title: str
    draw: Draw
    blittable: bool = False  # it only adds lines, bars and text, so its axes can be used again
    every_frame: bool = False  # it is worth drawing in every frame
    custom: bool = False  # a user's function, which makes its own ticks and legend

    def fill(self, ax: Axes, data: RunData, view: View) -> None:
        """Draw the panel, or else say in its place why not."""
        others = list(ax.figure.axes)
        ax.set_title(plain(self.title, 24))
        try:
            self.draw(ax, data, view)
            if self.custom:
                _check_layout([ax, *(added for added in ax.figure.axes if added not in others)])
        except (Exception, SystemExit) as error:
            for added in [added for added in ax.figure.axes if added not in others]:
                added.remove()
            if not self.blittable:
                ax.clear()
                ax.set_title(plain(self.title, 24))
            clear_data(ax)
            waiting = isinstance(error, NothingToDraw)
            show_message(ax, str(error) if waiting else _explain(error), GREY if waiting else RED)


def plot_for(panel: Panel, data: RunData) -> PanelPlot:
    if isinstance(panel, str):
        if panel in _BUILT_IN:
            return PanelPlot(
                _TITLES[panel], _BUILT_IN[panel], blittable=True, every_frame=panel == "q0"
            )
        panel = _panel_for(panel, data)
    if isinstance(panel, BuiltInPanel):
        draw = next(draw for cls, draw in _DRAW.items() if isinstance(panel, cls))
        blittable = isinstance(panel, Curve) and not panel.log
        return PanelPlot(
            title_of(panel), partial(draw, panel=panel), blittable, every_frame=blittable
        )
    return PanelPlot(title_of(panel), partial(_call_custom, function=panel), custom=True)


def title_of(panel: Panel) -> str:
    if isinstance(panel, str):
        return _TITLES.get(panel, panel)
    if not isinstance(panel, BuiltInPanel):
        name = panel.name if isinstance(panel, Code) else name_of(panel)
        return "Custom panel" if name == "<lambda>" else name
    if panel.title is not None:
        return str(panel.title)
    if isinstance(panel, Scatter | Paths):
        return panel.x if panel.y is None else f"{panel.y} against {panel.x}"
    return title_of(panel.name) if isinstance(panel.name, str) else ", ".join(panel.name)


def data_artists(ax: Axes) -> list[Any]:
    """The lines, bars and texts in the axes, in the order in which they are drawn."""
    drawn = [*ax.patches, *ax.collections, *ax.lines, *ax.texts]
    return sorted(drawn, key=lambda artist: artist.get_zorder())


def clear_data(ax: Axes) -> None:
    """Remove the data. Unlike `ax.clear`, this keeps the ticks, which are slow to make."""
    for artist in data_artists(ax):
        artist.remove()
    ax.containers.clear()
    ax.relim()
    ax.set_autoscale_on(True)
    ax.set_axis_on()


def _panel_for(name: str, data: RunData) -> BuiltInPanel:
    """The panel that suits what a statistic holds."""
    table, column = data.sources().get(name, (None, ""))
    if table is None or not (arrays := table.columns[column].arrays[-50:]):
        return Curve(name)
    shape = arrays[-1].shape
    steps = table.cells("length")[table.series(column).rows[-1]]
    by_step = any(array.shape != shape for array in arrays) or shape[0] == steps
    return Paths(name) if by_step or len(shape) > 2 else Heatmap(name)


def _call_custom(ax: Axes, data: RunData, view: View, function: Any) -> None:
    data.require_episodes()
    (function.load() if isinstance(function, Code) else function)(ax, data.frame())


def _check_layout(axes: list[Axes]) -> None:
    """Some mistakes, such as bad mathtext, raise only when the whole figure is laid out."""
    for ax in axes:
        ax.get_tightbbox()


def _explain(error: BaseException) -> str:
    """The error, with the user's line that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    names = [frame.name for frame in frames]
    own = frames[names.index("_call_custom") + 1 :] if "_call_custom" in names else []
    where = f"\nat line {own[0].lineno}: {own[0].line}".rstrip(": ") if own else ""
    return f"{type(error).__name__}: {str(error).strip():.150}{where}"
