"""Scatter plots, histograms, heatmaps and paths of recent episodes, and bar charts of speed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from rlnb.figures.data import NothingToDraw, RunData, Table
from rlnb.figures.panels import Heatmap, Histogram, Paths, Scatter, View
from rlnb.figures.series import Floats, Indices
from rlnb.figures.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SHARE,
    color,
    legend_labels,
    plain,
    short_ticks,
)

AGE_COLORMAP = "viridis_r"  # the newest is the darkest


def scatter(ax: Axes, data: RunData, view: View, panel: Scatter) -> None:
    table, rows = _recent(data, panel.x, panel.last)
    if panel.y is None:
        points = [array.ravel() for array in _arrays(data, panel.x, table, rows)]
        if min(map(len, points)) < 2:
            raise NothingToDraw(f"{panel.x!r} needs two entries. Or give Scatter a y.")
        x, y = np.array([point[:2] for point in points]).T
        ax.set(xlabel=f"{plain(panel.x, 24)}[0]", ylabel=f"{plain(panel.x, 18)}[1]")
    else:
        x, y = (_numbers(data, name, table, rows) for name in (panel.x, panel.y))
        ax.set(xlabel=plain(panel.x), ylabel=plain(panel.y, 22))
    _dots(ax, data, table, rows, x, y, "worker" if view.by_worker else panel.color)


def _dots(
    ax: Axes, data: RunData, table: Table, rows: Indices, x: Floats, y: Floats, by: str
) -> None:
    look: dict[str, Any] = {"s": 10, "linewidths": 0, "alpha": 0.8}
    if by == "episode" and by not in table.columns:
        by = "step"
    column = table.columns[key := _column(data, by, table)]
    if by == "worker" and table.workers:
        groups = {f"{'' if i else 'worker '}{w}": w for i, w in enumerate(sorted(table.workers))}
    elif column.holds == "text":
        groups = column.labels
    else:
        shades = _numbers(data, by, table, rows)
        _color_bar(ax, ax.scatter(x, y, c=shades, cmap=AGE_COLORMAP, **look), by)
        return
    labels = legend_labels(list(groups)[:6])
    for index, code in enumerate(groups.values()):
        mine = table.cells(key)[rows] == code
        label = labels[index] if index < len(labels) else None
        ax.scatter(x[mine], y[mine], color=color(index, len(groups)), label=label, **look)


def histogram(ax: Axes, data: RunData, view: View, panel: Histogram) -> None:
    table, rows = _recent(data, panel.name, panel.last)
    column = table.columns[data.find(panel.name)[1]]
    values = column.cells.values[rows]
    if column.holds == "text":
        counts = np.bincount(values.astype(int))
        common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 6)]
        names = [plain(list(column.labels)[code], 40 // len(common)) for code in common]
        ax.bar(range(len(common)), counts[common], 0.6, color=BLUE, tick_label=names)
        ax.set_xlim(-0.7, len(common) - 0.3)
    else:
        if column.holds == "arrays":
            values = np.concatenate([a.ravel() for a in _arrays(data, panel.name, table, rows)])
        values = values[np.isfinite(values)]
        ax.hist(values, _bins(values, panel.bins), color=BLUE, edgecolor="white", linewidth=0.4)
    ax.set(xlabel=f"{plain(panel.name, 24)}, last {len(rows):,}", ylabel="count")


def _bins(values: Floats, most: int) -> Any:
    """Bins that hold equally many whole numbers, where the values are such."""
    if not len(values) or (values != values.round()).any() or np.abs(values).max() > 1e12:
        return most
    width = np.ceil((np.ptp(values) + 1) / most)
    return np.arange(values.min() - 0.5, values.max() + width, width)


def heatmap(ax: Axes, data: RunData, view: View, panel: Heatmap) -> None:
    table, rows = _recent(data, panel.name, panel.last)
    arrays = _arrays(data, panel.name, table, rows)
    if arrays[-1].ndim > 2:
        raise NothingToDraw(f"A heatmap needs one or two dimensions, not {arrays[-1].shape}.")
    arrays = [array for array in arrays if array.ndim == arrays[-1].ndim]
    stack = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), np.nan)
    for layer, array in zip(stack, arrays, strict=True):
        layer[tuple(map(slice, array.shape))] = array
    if stack.ndim == 3:
        image = ax.imshow(np.ma.masked_invalid(stack).mean(axis=0), aspect="auto", cmap="viridis")
        ax.set(xlabel="column", ylabel="row")
    else:
        extent = (len(stack) - 0.5, -0.5, -0.5, stack.shape[1] - 0.5)
        image = ax.imshow(stack.T, aspect="auto", cmap="viridis", origin="lower", extent=extent)
        ax.set(xlabel="episodes ago", ylabel="entry")
    image.set_interpolation("nearest")
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    _color_bar(ax, image, f"mean of last {len(stack)}" if stack.ndim == 3 else "value")


def paths(ax: Axes, data: RunData, view: View, panel: Paths) -> None:
    table, rows = _recent(data, panel.x, panel.last)
    if panel.y is not None:
        rows = rows[np.isfinite(table.cells(_column(data, panel.y, table))[rows])]
        pairs = zip(
            _arrays(data, panel.x, table, rows), _arrays(data, panel.y, table, rows), strict=True
        )
        lines = [[np.column_stack([x.ravel(), y.ravel()])] for x, y in pairs]
        ax.set(xlabel=plain(panel.x), ylabel=plain(panel.y, 22))
    elif all(a.shape[1:] == (2,) for a in _arrays(data, panel.x, table, rows)):
        lines = [[array] for array in _arrays(data, panel.x, table, rows)]
        ax.set(xlabel=f"{plain(panel.x, 24)}[0]", ylabel=f"{plain(panel.x, 18)}[1]")
    else:
        lines = [_against_step(array) for array in _arrays(data, panel.x, table, rows)]
        ax.set(xlabel="step of the episode", ylabel=plain(panel.x, 22))
    ages = np.repeat(data.x(table, rows, "episodes"), [len(group) for group in lines])
    segments = [line for group in lines for line in group]
    collection = LineCollection(segments, array=ages, cmap=AGE_COLORMAP, linewidths=1, alpha=0.8)
    ax.add_collection(collection)
    ax.autoscale_view()
    _color_bar(ax, collection, "episode")


def _against_step(array: Floats) -> list[Floats]:
    return [np.column_stack([np.arange(len(y)), y]) for y in array.reshape(len(array), -1).T]


def worker_speeds(ax: Axes, data: RunData, view: View) -> None:
    speeds = {row["worker"]: row.get("speed") or 0 for row in data.status.workers}
    if not any(speeds.values()):
        raise NothingToDraw(f"No worker has reported{data.yet}.")
    workers = sorted(speeds)
    colours = [color(i, len(workers)) for i in range(len(workers))] if view.by_worker else BLUE
    ax.bar(workers, [speeds[worker] for worker in workers], 0.6, color=colours)
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.xaxis.grid(False)
    ax.set(xlim=(workers[0] - 0.7, workers[-1] + 0.7), ylim=(0, 1.05 * max(speeds.values())))
    ax.set(xlabel="worker", ylabel="steps/s, collecting")


def time_spent(ax: Axes, data: RunData, view: View) -> None:
    status = data.status
    seconds = np.array([status.collect_seconds, status.learn_seconds, status.checkpoint_seconds])
    if not seconds.sum():
        raise NothingToDraw(f"No time has been measured{data.yet}.")
    shares = 100 * seconds / seconds.sum()
    ax.bar(range(3), shares, 0.6, color=[BLUE, ORANGE, GREEN])
    for place, (share, spent) in enumerate(zip(shares, seconds, strict=True)):
        label = f"{spent:.1f} s" if spent < 100 else f"{spent / 60:,.0f} min"
        ax.text(place, share + 2, label, ha="center", va="bottom", fontsize=8)
    ax.set_xticks(range(3), ["collecting", "learning", "saving"])
    ax.xaxis.grid(False)
    ax.set(xlim=(-0.6, 2.6), ylim=(0, 115), xlabel="the trainer's work", ylabel=SHARE)


def _recent(data: RunData, name: str, last: int) -> tuple[Table, Indices]:
    table, column = data.find(name)
    if not len(rows := table.series(column).rows[-last:]):
        raise NothingToDraw(f"{name!r} holds nothing that can be drawn.")
    return table, rows


def _column(data: RunData, name: str, table: Table) -> str:
    """The column for a name in the panel's table, since rows of two tables do not pair up."""
    found, column = (table, name) if name in table.columns else data.find(name)
    if found is not table:
        raise NothingToDraw(f"{name!r} is in another table than the panel's other statistic.")
    return column


def _numbers(data: RunData, name: str, table: Table, rows: Indices) -> Floats:
    column = _column(data, name, table)
    if (holds := table.columns[column].holds) != "numbers":
        raise NothingToDraw(f"This panel needs numbers, but {name!r} holds {holds}.")
    return table.cells(column)[rows]


def _arrays(data: RunData, name: str, table: Table, rows: Indices) -> list[Floats]:
    if (column := table.columns[_column(data, name, table)]).holds != "arrays":
        raise NothingToDraw(f"This panel needs arrays, but {name!r} holds {column.holds}.")
    arrays = [column.arrays[int(place)] for place in column.cells.values[rows]]
    if not any(array.size for array in arrays):
        raise NothingToDraw(f"The recent arrays of {name!r} are empty.")
    return [array if array.size else np.full((1, 2), np.nan) for array in arrays]


def _color_bar(ax: Axes, colored: ScalarMappable, label: str) -> None:
    """A colour bar inside the panel's own place, so that the panels around it keep their width."""
    ax.set_axes_locator(_narrowed)
    scale = ax.inset_axes((1.04, 0, 0.05, 1))
    bar = ax.figure.colorbar(colored, scale, label=plain(label, 22))
    bar.outline.set_visible(False)
    short_ticks(scale).tick_params(color=GREY, labelcolor=INK, labelsize=8, length=2, pad=2)
    scale.set_xticks([])


def _narrowed(ax: Any, renderer: object) -> Any:
    return ax.get_position(original=True).shrunk(0.76, 1)
