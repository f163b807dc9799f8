"""One look for every figure. Nothing here changes matplotlib's settings for good."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.rcsetup import cycler
from matplotlib.ticker import Formatter, MaxNLocator

from rlnb.figures.fonts import fallback_fonts
from rlnb.figures.picture import still

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#B8AA00")
BLUE, ORANGE, GREEN, RED = COLORS[:4]
INK, GREY, FAINT = "#222222", "#6B6B6B", "#E6E6E6"
SHARE = "share (%)"  # the label of a y axis whose limits are fixed
PANEL = (3.0, 2.2)  # inches
DPI = 110  # pixels of the page for an inch

_LEGEND_LETTERS = 40  # what fits above a panel
_SETTINGS: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "text.usetex": False,
    "figure.facecolor": "white",
    "figure.constrained_layout.w_pad": 0.07,
    "figure.constrained_layout.h_pad": 0.07,
    "axes.facecolor": "white",
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.labelsize": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titlepad": 16,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLORS),
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
}


def style() -> AbstractContextManager[None]:
    """Build figures inside this."""
    families = dict.fromkeys([*mpl.rcParams["font.family"], *fallback_fonts()])
    return mpl.rc_context(_SETTINGS | {"font.family": list(families)})


class NotebookFigure(Figure):
    """A figure that shows as a picture in a notebook, without pyplot."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        picture = still(self)
        return picture.png, {"width": picture.width}


def grid_shape(count: int) -> tuple[int, int]:
    """Rows and columns for `count` panels."""
    columns = 2 if count == 4 else min(max(count, 1), 3)
    return max(math.ceil(count / columns), 1), columns


def panel_size(count: int) -> tuple[float, float]:
    """Inches for each of `count` panels. A few get more room."""
    return PANEL if grid_shape(count)[1] == 3 else (4.0, 2.6)


def grid_figure(count: int) -> tuple[NotebookFigure, list[Axes]]:
    """A figure with a grid of `count` styled axes."""
    (rows, columns), (width, height) = grid_shape(count), panel_size(count)
    figure = NotebookFigure(figsize=(columns * width, rows * height), dpi=DPI, layout="constrained")
    grid = figure.add_gridspec(rows, columns, hspace=0.02, wspace=0.02)
    return figure, [style_axes(figure.add_subplot(grid[place])) for place in range(count)]


def style_axes(ax: Axes) -> Axes:
    # Ticks are made when a figure is drawn, perhaps outside `style`, so they are set here.
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=8.5, length=2.5, pad=2)
    ax.grid(True, color=FAINT, linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def short_ticks(ax: Axes) -> Axes:
    """Few ticks with short labels, such as 20k."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(_Short())
    return ax


class _Short(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        top = max(map(abs, values), default=0)
        units = ((1e12, 1, ""), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))
        unit, suffix = next((unit, suffix) for least, unit, suffix in units if top >= least)
        return [
            self.fix_minus(f"{value / unit:.9g}{suffix}") if abs(value) > 1e-12 * top else "0"
            for value in values
        ]


def color(index: int, count: int) -> Any:
    """The colour of one of `count` things, from a ramp if they outnumber the palette."""
    if count <= len(COLORS):
        return COLORS[index]
    return mpl.colormaps["viridis"](0.9 * index / (count - 1))


def plain(text: object, most: int = 34) -> str:
    """A user's text as a label: short enough, and never read as mathematics."""
    line = " ".join(str(text).split())
    if len(line) > most:
        line = f"{line[: most // 2]}…{line[len(line) - (most - 1) // 2 :]}"
    return line.replace("$", r"\$")


def legend_labels(names: Sequence[object]) -> list[str]:
    """Labels that fit side by side above a panel."""
    room = _LEGEND_LETTERS - 4 * (len(names) - 1)
    lengths = [len(str(name)) for name in names]
    most = next((n for n in range(34, 4, -1) if sum(min(n, k) for k in lengths) <= room), 4)
    # A legend passes over labels that begin with an underscore.
    return [f" {s}" if (s := plain(name, most)).startswith("_") else s for name in names]


def add_legend(ax: Axes) -> None:
    """The legend in a row above the axes, where it hides nothing."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        spacing = {"handlelength": 1.1, "handletextpad": 0.4, "columnspacing": 1.0}
        legend = ax.legend(
            loc=(0, 1.015), ncols=len(labels), borderpad=0.1, markerscale=1.2, **spacing
        )
        legend.set_in_layout(False)  # the title's pad leaves the room


def show_message(ax: Axes, message: str, colour: str = GREY) -> None:
    """Fill a panel with a message."""
    lines = [line for part in message.splitlines() for line in textwrap.wrap(part, 35)]
    text = "\n".join(lines[:8]).replace("$", r"\$")
    ax.set_axis_off()
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, color="#F5F5F5"))
    label = ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=colour)
    label.set(fontsize=8, in_layout=False)
