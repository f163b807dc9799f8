"""A run's panels, chosen and laid out: as a figure, or frame by frame."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from matplotlib.figure import Figure
from PIL import Image

from rlnb.figures.blitting import PanelCanvas, draw_once
from rlnb.figures.data import RunData
from rlnb.figures.dispatch import SPEEDS, TIMES, plot_for, title_of
from rlnb.figures.panels import BuiltInPanel, Panel, View
from rlnb.figures.picture import Picture, rasterize, to_png
from rlnb.figures.style import DPI, grid_figure, grid_shape, panel_size, show_message, style
from rlnb.store.folder import ENDED, RunFolder
from rlnb.store.tables import COLUMNS

MOST_PANELS = 12  # shown by default


class RunFigure:
    """The dashboard's `FigureSource`."""

    def __init__(self, store: RunFolder, panels: Sequence[Panel] | None = None) -> None:
        self._data = RunData(store)
        self._given = panels
        self._canvases: dict[str, PanelCanvas] = {}
        self._layout: object = None
        self._drawn: object = None
        self.offered: dict[str, bool] = {}

    def figure(self, view: View) -> Figure:
        self._data.refresh()
        view = self._with_usable_axis(view)
        panels, shown = self._choose(view)
        with style():
            figure, axes = grid_figure(len(shown) or 1)
            if not shown:
                show_message(axes[0], "All panels are off. Choose some under Panels.")
            for key, ax in zip(shown, axes, strict=False):
                draw_once(plot_for(panels[key], self._data), ax, self._data, view)
        return figure

    def frame(self, view: View) -> Picture | None:
        data = self._data
        data.refresh()
        view = self._with_usable_axis(view)
        lengths = [
            table.length for table in (data.episodes, data.updates, data.evaluations, data.baseline)
        ]
        state = (view, lengths, data.status.steps, data.status.lease)
        if state == self._drawn and not any(canvas.stale for canvas in self._canvases.values()):
            return None
        self._drawn = state
        panels, shown = self._choose(view)
        if shown:
            image = self._render({key: panels[key] for key in shown}, replace(view, live=True))
        else:
            image, self._canvases = rasterize(self.figure(view)), {}
        return Picture(to_png(image), image.width, self.offered)

    def _render(self, panels: dict[str, Panel], view: View) -> Image.Image:
        (rows, columns), size = grid_shape(len(panels)), panel_size(len(panels))
        if (layout := (size, replace(view, switched={}))) != self._layout:
            self._layout, self._canvases = layout, {}
        width, height = (int(inches * DPI) for inches in size)
        image = Image.new("RGB", (columns * width, rows * height), "white")
        with style():
            self._canvases = {key: self._canvases.get(key) or PanelCanvas(size) for key in panels}
            for place, (key, canvas) in enumerate(self._canvases.items()):
                pixels = canvas.render(plot_for(panels[key], self._data), self._data, view)
                row, column = divmod(place, columns)
                image.paste(Image.fromarray(pixels), (column * width, row * height))
        return image

    def _with_usable_axis(self, view: View) -> View:
        """A recorded loop may count no steps: then episodes take their place."""
        stepless = self._data.episodes.length and not self._data.x_limit("steps")
        return replace(view, x="episodes") if view.x == "steps" and stepless else view

    def _choose(self, view: View) -> tuple[dict[str, Panel], list[str]]:
        """Every panel on offer under a key of its own, and the keys of those to show."""
        wanted = list(self._given or default_panels(self._data))
        others = [name for name in _names(self._data) if name not in wanted]
        panels: dict[str, Panel] = {}
        for panel in [*wanted, *others]:
            title = title_of(panel)
            if title in panels and isinstance(panel, BuiltInPanel):
                title += f" ({type(panel).__name__.lower()})"
            keys = (title if number == 1 else f"{title} ({number})" for number in count(1))
            panels[next(key for key in keys if key not in panels)] = panel
        shown = [key for i, key in enumerate(panels) if view.switched.get(key, i < len(wanted))]
        self.offered = {key: key in shown for key in panels}
        return panels, shown


def default_panels(data: RunData) -> list[str]:
    """The reward, the user's statistics, and then the built-in ones while there is room."""
    sources = data.sources()
    custom = [name for name in data.episodes.columns if name not in COLUMNS["episodes"]]
    known = {*data.episodes.columns, *COLUMNS["episodes"]}  # Their panels show the evaluation too.
    custom += [f"evaluation.{name}" for name in data.evaluations.columns if name not in known]
    learned = [name for name, (table, _) in sources.items() if table is data.updates]
    if data.settings.get("recorded"):
        speeds = [SPEEDS] * any(row.get("speed") for row in data.status.workers)
        names = [*["reward"] * ("reward" in sources), *custom, *learned, *speeds] or ["reward"]
    else:
        losses = [name for name in learned if name.endswith("loss")]
        if (
            not losses and data.status.state not in ENDED
        ):  # keep its place, so that the grid stays put
            losses = ["critic_loss"]
        names = ["reward", *custom, "q0", *losses, SPEEDS, TIMES]
    if "length" in sources and len(names) % 3:  # a place in the grid is free
        names.insert(1 + len(custom), "length")
    return names[:MOST_PANELS]


def _names(data: RunData) -> list[str]:
    names = list(data.statistics())
    return names if data.settings.get("recorded") else [*names, SPEEDS, TIMES]
