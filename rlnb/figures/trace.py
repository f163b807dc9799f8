"""A trace's figure: an axis for each signal against time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rlnb.analysis.trace import TraceData, is_set_point
from rlnb.figures.style import DPI, GREY, INK, NotebookFigure, color, plain, short_ticks, style_axes

MOST_AXES = 18  # that a figure has unless it is told which
_ROWS = 6  # axes in a column, before another column is begun
_LETTERS_AN_INCH = 11
_DASHED: dict[str, Any] = {"ls": "--", "lw": 1.0, "zorder": 3}


def plot_trace(
    data: TraceData,
    names: Sequence[str] | None,
    references: Mapping[str, str],
    height: float = 1.35,
) -> NotebookFigure:
    """Call this inside `style()`. `height` is an axis's, in inches."""
    chosen, left_out = (list(names), 0) if names else default_names(data, references)
    columns = min(math.ceil(len(chosen) / _ROWS), 3)
    rows = math.ceil(len(chosen) / columns)
    size = (7 if columns == 1 else 4.2 * columns, 0.7 + height * rows)
    figure = NotebookFigure(size, DPI, layout="constrained")
    grid, axes = figure.add_gridspec(rows, columns), list[Axes]()
    too_long = max(map(len, chosen)) > _LETTERS_AN_INCH * height  # to fit beside an axis
    for place, name in enumerate(chosen):
        ax = figure.add_subplot(grid[place % rows, place // rows], sharex=axes[0] if axes else None)
        axes.append(short_ticks(style_axes(ax)))
        _label(ax, name, data.units[name], above=too_long)
        _draw(ax, data, name, references.get(name))
        if place % rows == rows - 1 or place == len(chosen) - 1:
            ax.set_xlabel("time (s)" if data.units["time"] else "step")
        else:
            ax.tick_params(labelbottom=False)
    axes[0].set_xlim(data.table.time.min(), data.table.time.max())
    figure.align_ylabels()
    if handles := _legend(data, axes, [references[name] for name in chosen if name in references]):
        labels = [f" {handle.get_label()}" for handle in handles]  # One that begins with _ is lost.
        figure.legend(handles, labels, loc="outside upper center", ncols=5, fontsize=8.5)
    if left_out:
        figure.supxlabel(f"{left_out} more are in the table, and not drawn.", size=8, color=GREY)
    return figure


def default_names(data: TraceData, references: Mapping[str, str]) -> tuple[list[str], int]:
    """What gets an axis, and how many more there was no room for."""
    actions = list(data.limits)
    others = [name for name in data.shown if name not in (*actions, *references.values())]
    kept = actions[: max(MOST_AXES // 3, MOST_AXES - len(others))]
    names = others[: MOST_AXES - len(kept)] + kept
    return names, len(others) + len(actions) - len(names)


def _label(ax: Axes, name: str, unit: str, above: bool) -> None:
    label, unit = plain(name, 48), f"({plain(unit)})" if unit else ""
    if above:
        ax.set_title(label, fontsize=8.5, fontweight="normal", pad=3)
        label = ""
    ax.set_ylabel(f"{label}{' ' if len(label + unit) < 16 else chr(10)}{unit}".strip())


def _draw(ax: Axes, data: TraceData, name: str, reference: str | None) -> None:
    _lines(ax, data, name, _DASHED if is_set_point(name) else {})
    if reference:
        _lines(ax, data, reference, _DASHED | {"color": INK})
    for limit in data.limits.get(name, ()):
        if abs(limit) < 1e15:
            ax.axhline(limit, color=GREY, ls=":", lw=1.0, zorder=1.5)


def _lines(ax: Axes, data: TraceData, name: str, look: dict[str, Any]) -> None:
    """A line for each episode. What all controllers share, such as a disturbance, is drawn once."""
    held, controllers = name in data.limits or name == "reward", _controllers(data)
    by_episode: dict[object, list[Any]] = {}
    for keys, rows in data.episodes():
        by_episode.setdefault(keys.get("episode"), []).append(rows)
    for runs in by_episode.values():
        longest = max(runs, key=len)
        same = all(np.array_equal(rows[name], longest[name][: len(rows)]) for rows in runs)
        shared = len(runs) > 1 and same and not held
        for index, rows in enumerate([longest] if shared else runs):
            values = rows[name].ffill().to_numpy() if held else rows[name].to_numpy()
            moves = np.diff(values) != 0
            stairs = held or not (moves[1:] & moves[:-1]).any()  # Lone changes are jumps.
            line: dict[str, Any] = {
                "color": GREY if shared else color(index, len(controllers) or 1),
                "lw": 1.4 if len(by_episode) == 1 else 0.9,
                "drawstyle": "steps-post" if stairs else "default",
            }
            ax.plot(rows.time.to_numpy(), values, **line | look)


def _controllers(data: TraceData) -> list[str]:
    return list(data.table.controller.unique()) if "controller" in data.keys else []


def _legend(data: TraceData, axes: list[Axes], references: list[str]) -> list[Line2D]:
    names = _controllers(data)
    looks = {plain(name): {"color": color(index, len(names))} for index, name in enumerate(names)}
    if references:
        label = plain(references[0]) if len(references) == 1 else "set points"
        looks[label] = _DASHED | {"color": INK}
    if any(line.get_linestyle() == ":" for ax in axes for line in ax.lines):
        looks["limits"] = {"color": GREY, "ls": ":", "lw": 1.0}
    return [Line2D([], [], label=label, **look) for label, look in looks.items()]
