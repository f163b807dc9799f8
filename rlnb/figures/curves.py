"""Learning curves: the panels that have steps, episodes or time on the x axis."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlnb.figures.data import X_LABELS, NothingToDraw, RunData, Table
from rlnb.figures.panels import Curve, View
from rlnb.figures.series import Floats, Indices, Series, fitting_window, thinned, with_gaps
from rlnb.figures.style import (
    BLUE,
    COLORS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    SHARE,
    color,
    legend_labels,
)

XOfRows = Callable[[Indices], Floats]  # where rows of a table lie on the x axis

MOST_DOTS = 1500
MOST_SHARES = 5
FIRST_SPAN = 15.0  # seconds of training that a live axis has room for from the start

_Y_LABELS = {"reward": "reward", "evaluation": "mean reward", "length": "steps"}


def curve(ax: Axes, data: RunData, view: View, panel: Curve) -> None:
    names = [panel.name] if isinstance(panel.name, str) else list(panel.name)
    table, column = data.find(names[0])
    is_alone = len(names) == 1 and table is not data.updates
    is_judged = table is data.evaluations or column == "reward"
    has_evaluation = is_alone and table is data.episodes and _has_numbers(data.evaluations, column)
    has_baseline = is_alone and is_judged and _has_numbers(data.baseline, column)
    extras = has_evaluation + has_baseline  # Their names take room in the legend.
    if len(names) > 1:
        for index, (name, label) in enumerate(zip(names, legend_labels(names), strict=True)):
            _statistic(ax, data, view, name, color(index, len(names)), label)
    elif table.columns[column].holds == "text":
        _shares(ax, data, view, table, column)
        return
    elif view.by_worker and table is data.episodes and table.workers:
        _by_worker(ax, data, view, column, named=8 - 3 * extras)
    else:
        colour = RED if table is data.evaluations else BLUE
        _statistic(ax, data, view, names[0], colour, crowded=extras > 1)
    if has_evaluation:
        _evaluations(ax, data, view, column, INK if view.by_worker else RED, "evaluation")
    if has_baseline:
        mean = float(data.baseline.series(column).values.mean())
        # It was played in the newest stage, and says nothing of those before.
        start = max(data.stage_starts(view.x), default=0) / _x_end(data, view)
        ax.axhline(mean, start, color=GREEN, ls="--", lw=1.2, label="baseline", zorder=2.5)
    if panel.log:
        _logarithmic(ax)
    _label(ax, data, view, _y_label(names, table is not data.updates))


def value_estimates(ax: Axes, data: RunData, view: View) -> None:
    """The critic's estimate at each episode's start, against the discounted reward that came."""
    algorithm = data.settings.get("algorithm")
    soft = isinstance(algorithm, dict) and algorithm.get("name") == "sac"
    data.find("q0")
    _statistic(ax, data, view, "discounted_reward", BLUE, "discounted reward")
    _statistic(ax, data, view, "q0", ORANGE, "Q0, with entropy" if soft else "Q0")
    _label(ax, data, view, "value")


def _statistic(
    ax: Axes,
    data: RunData,
    view: View,
    name: str,
    colour: Any,
    label: str | None = None,
    crowded: bool = False,
) -> None:
    table, column = data.find(name)
    series = _numbers(table, column)
    if table is data.evaluations:
        _evaluations(ax, data, view, column, colour, label)
        return
    window = view.smoothing or fitting_window(len(series))
    each = "episode" if table is data.episodes else "update"
    x = partial(data.x, table, axis=view.x)
    _values(ax, x, series, colour, None if label or crowded else each)
    _average(ax, x, series, window, colour, label or f"mean of {window}")


def _by_worker(ax: Axes, data: RunData, view: View, column: str, named: int) -> None:
    table, workers = data.episodes, sorted(data.episodes.workers)
    everyone, x = _numbers(table, column), partial(data.x, table, axis=view.x)
    window = view.smoothing or fitting_window(len(everyone) // len(workers))
    if len(everyone) > MOST_DOTS:
        _values(ax, x, everyone, GREY, None)
    labelled = workers[:: math.ceil(len(workers) / named)]
    for index, worker in enumerate(workers):
        if not len(series := table.series(column, worker)):
            continue
        colour = color(index, len(workers))
        if len(everyone) <= MOST_DOTS:
            _values(ax, x, series, colour, None)
        label = f"{'' if index else 'worker '}{worker}" if worker in labelled else None
        _average(ax, x, series, window, colour, label)


def _has_numbers(table: Table, column: str) -> bool:
    is_statistic = column != "step" and column in table.columns
    return (
        is_statistic and table.columns[column].holds == "numbers" and len(table.series(column)) > 0
    )


def _numbers(table: Table, column: str) -> Series:
    if (holds := table.columns[column].holds) != "numbers":
        raise NothingToDraw(f"{column!r} holds {holds}. Its name alone gives a fitting panel.")
    return table.series(column)


def _values(ax: Axes, x: XOfRows, series: Series, colour: Any, label: str | None) -> None:
    """The single values as faint dots; where they are many, a band between their extremes."""
    if len(series) <= MOST_DOTS:
        look = {"color": colour, "alpha": 0.6 if len(series) < 30 else 0.3, "ms": 2.4, "mew": 0}
        ax.plot(x(series.rows), series.values, "o", label=label, **look)
        return
    rows, lows, highs = series.extremes()
    edges: Any = {"facecolor": (colour, 0.16), "edgecolor": (colour, 0.3), "linewidth": 0.6}
    places, lows, highs = with_gaps(rows, x(rows), lows, highs)
    ax.fill_between(places, lows, highs, label=label and "range", **edges)


def _average(ax: Axes, x: XOfRows, series: Series, window: int, colour: Any, label: Any) -> None:
    rows, means = series.average(window)
    places, means = with_gaps(rows, x(rows), means)
    ax.plot(*(thinned(places, means) if window > 1 else (places, means)), color=colour, label=label)


def _evaluations(
    ax: Axes, data: RunData, view: View, column: str, colour: Any, label: str | None
) -> None:
    table = data.evaluations
    series = table.series(column)
    steps = table.cells("step")[series.rows]
    _, first, group = np.unique(steps, return_index=True, return_inverse=True)
    means = np.bincount(group, series.values) / np.bincount(group)
    x = data.x(table, series.rows[first], view.x)
    breaks = np.searchsorted(steps[first], data.stages.cells("step"), "right")
    x, means = (np.insert(values, breaks, np.nan) for values in (x, means))
    ax.plot(x, means, "D-", color=colour, ms=3, lw=0.9, label=label, clip_on=False, zorder=3)


def _shares(ax: Axes, data: RunData, view: View, table: Table, column: str) -> None:
    """How often each string came, in a moving window."""
    series, names = table.series(column), list(table.columns[column].labels)
    if len(names) > MOST_SHARES:
        names[MOST_SHARES - 1 :] = ["other"]
    rows, codes = series.windows(view.smoothing or max(fitting_window(len(series)), 20), 200)
    codes = np.minimum(codes, len(names) - 1)
    counts = np.array([(codes == code).sum(axis=1) for code in range(len(names))])
    x, *shares = with_gaps(rows, data.x(table, rows, view.x), *(100 * counts / counts.sum(axis=0)))
    ax.stackplot(x, shares, labels=legend_labels(names), colors=COLORS, alpha=0.85, linewidth=0)
    ax.set_ylim(0, 100)
    _label(ax, data, view, SHARE)


def _logarithmic(ax: Axes) -> None:
    """Whole decades, since the labels between them are too long for a panel."""
    ax.set_yscale("log", nonpositive="mask")
    low, high = np.log10(ax.get_ylim())
    ax.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    ax.tick_params(which="minor", labelleft=False)


def _y_label(names: list[str], per_episode: bool) -> str:
    if len(names) == 1 and names[0] in _Y_LABELS:
        return _Y_LABELS[names[0]]
    if all(name.endswith("loss") for name in names):
        return "loss"
    return "per episode" if per_episode else "per update"


def _label(ax: Axes, data: RunData, view: View, y_label: str) -> None:
    ax.set(xlim=(0, end := _x_end(data, view)), xlabel=X_LABELS[view.x], ylabel=y_label)
    starts = data.stage_starts(view.x)
    for number, (x, following) in enumerate(pairwise([*starts, end]), 1):
        ax.axvline(x, color=INK, ls=":", lw=1)
        if following - x > 0.05 * end:  # Names of short stages would cover each other.
            name = f" stage {number}" if following - x > 0.2 * end else f" {number}"
            place = ax.get_xaxis_transform()
            ax.text(
                x, 0.01, name, color=INK, size=7.5, va="bottom", transform=place, in_layout=False
            )


def _x_end(data: RunData, view: View) -> float:
    end = data.x_limit(view.x) or 1
    return 1.01 * (_live_end(end, data, view) if view.live else end)


def _live_end(end: float, data: RunData, view: View) -> float:
    """Where a live axis ends. It grows by doubling, because new ticks are slow to draw."""
    ahead = end * max(FIRST_SPAN / max(data.status.time, 0.5), 1)
    total = data.settings.get("steps")
    if view.x == "steps" and isinstance(total, int | float) and end < 1.05 * total:
        total = max(total, end)  # the last round may overshoot
        return float(total / 2 ** max(math.floor(math.log2(total / ahead)), 0))
    return float(10 * 2 ** math.ceil(math.log2(ahead / 10)))
