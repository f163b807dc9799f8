"""A live panel, drawn by blitting: its axes, ticks and labels are kept until they change."""

import time
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory as blend
from numpy.typing import NDArray

from rlnb.figures.data import RunData
from rlnb.figures.dispatch import PanelPlot, clear_data, data_artists
from rlnb.figures.panels import View
from rlnb.figures.style import DPI, SHARE, add_legend, short_ticks, style_axes

SLOW_REFRESH = 4.0  # seconds for which a panel without `every_frame` keeps its pixels

Pixels = NDArray[np.uint8]


class PanelCanvas:
    def __init__(self, size: tuple[float, float]) -> None:
        self._figure = Figure(figsize=size, dpi=DPI)
        self._canvas: Any = FigureCanvasAgg(self._figure)
        self._ax: Axes | None = None
        self._y_limits: tuple[float, float] | None = None
        self._axes_state: object = None  # all that `_empty_axes` shows
        self._labels: list[str] | None = None
        self._empty_axes: object = None  # their pixels
        self._background: object = None  # the same with the legend
        self._fresh_until = 0.0
        self.stale = False  # whether the last pixels were old ones

    def render(self, plot: PanelPlot, data: RunData, view: View) -> Pixels:
        self.stale = not plot.every_frame and time.monotonic() < self._fresh_until
        if not self.stale:
            (self._blit if plot.blittable else self._draw_whole)(plot, data, view)
            self._fresh_until = time.monotonic() + (SLOW_REFRESH if data.episodes.length else 0)
        return np.asarray(self._canvas.buffer_rgba())

    def _draw_whole(self, plot: PanelPlot, data: RunData, view: View) -> None:
        self._ax = self._axes_state = None
        draw_once(plot, self._free_axes() if plot.custom else self._fixed_axes(), data, view)
        self._canvas.draw()

    def _blit(self, plot: PanelPlot, data: RunData, view: View) -> None:
        ax = self._ax = self._ax or short_ticks(self._fixed_axes())
        clear_data(ax)
        plot.fill(ax, data, view)
        if ax.axison and ax.get_ylabel() != SHARE:
            self._y_limits = _stable_limits(ax.get_ylim(), self._y_limits)
            ax.set_ylim(self._y_limits)
        limits = ax.axison and (ax.get_xlim(), ax.get_ylim())
        state = (ax.get_title("left"), ax.get_ylabel(), limits)
        if state != self._axes_state:
            self._axes_state, self._labels = state, None
            self._draw_axes(ax)
        if (labels := ax.get_legend_handles_labels()[1]) != self._labels:
            self._labels = labels
            self._draw_legend(ax)
        self._canvas.restore_region(self._background)
        for artist in data_artists(ax):
            ax.draw_artist(artist)

    def _draw_axes(self, ax: Axes) -> None:
        for artist in data_artists(ax):
            artist.set_animated(True)  # which keeps it out of the canvas's own drawing
        self._canvas.draw()
        self._empty_axes = self._canvas.copy_from_bbox(self._figure.bbox)

    def _draw_legend(self, ax: Axes) -> None:
        self._canvas.restore_region(self._empty_axes)
        add_legend(ax)
        if legend := ax.get_legend():
            ax.draw_artist(legend)
            legend.remove()
        self._background = self._canvas.copy_from_bbox(self._figure.bbox)

    def _free_axes(self) -> Axes:
        self._figure.clear()
        self._figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
        return style_axes(self._figure.add_subplot())

    def _fixed_axes(self) -> Axes:
        self._figure.clear()
        self._figure.set_layout_engine("none")
        width, height = self._figure.get_size_inches()
        box = (0.66 / width, 0.44 / height, 1 - 0.84 / width, 1 - 0.86 / height)
        ax = style_axes(self._figure.add_axes(box))
        # With fixed places, labels line up across panels, and cost no measuring of the ticks.
        ax.xaxis.set_label_coords(0.5, -0.22 / (height - 0.86))
        ax.yaxis.set_label_coords(0.2 / width, 0.5, blend(self._figure.transFigure, ax.transAxes))
        return ax


def draw_once(plot: PanelPlot, ax: Axes, data: RunData, view: View) -> None:
    """Draw a whole panel on new axes."""
    if plot.custom:
        ax.locator_params(nbins=5)
        plot.fill(ax, data, view)
        if ax.get_title("center") or ax.get_title("right"):
            ax.set_title("", loc="left")
    else:
        plot.fill(short_ticks(ax), data, view)
        add_legend(ax)


def _stable_limits(
    needed: tuple[float, float], old: tuple[float, float] | None
) -> tuple[float, float]:
    """The old limits while they fit, and else new ones with room to grow."""
    low, high = needed
    if old and old[0] <= low and high <= old[1] and high - low > 0.5 * (old[1] - old[0]):
        return old
    room = 0.15 * (high - low)
    return (low - room if low else 0), high + room
