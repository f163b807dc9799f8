"""One episode as an animation: the environment's frames beside plots with a moving cursor."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from rlnb.analysis.rollout import Signal, Trajectory
from rlnb.analysis.trace import tabulate
from rlnb.figures.picture import rasterize
from rlnb.figures.series import Floats
from rlnb.figures.style import (
    BLUE,
    COLORS,
    DPI,
    GREY,
    INK,
    add_legend,
    legend_labels,
    short_ticks,
    style,
    style_axes,
)
from rlnb.figures.trace import default_names, plot_trace

HEIGHT = 4.2  # inches
FRAME_BOX = (440, 440)  # pixels for the environment's frame
MOST_LINES = len(COLORS)


def compress_frame(frame: object) -> bytes:
    """A rendered frame, resized and compressed: a thousand raw ones would take 700 MB."""
    pixels = np.asarray(frame)
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = 255 * pixels
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")
    scale = min(FRAME_BOX[0] / image.width, FRAME_BOX[1] / image.height)
    size = (max(round(scale * image.width), 1), max(round(scale * image.height), 1))
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    packed = io.BytesIO()
    image.resize(size, resampling).save(packed, format="png", compress_level=1)
    return packed.getvalue()


class Animation:
    """matplotlib draws the plots once; each picture then takes only Pillow, on any thread."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._frames = trajectory.frames
        self.steps = len(trajectory.rewards)
        with style():
            figure = plot_trajectory(trajectory)
            plots = rasterize(figure)
        self._left = FRAME_BOX[0] + 16 if trajectory.frames else 0
        self._background = Image.new("RGB", (self._left + plots.width, plots.height), "white")
        self._background.paste(plots, (self._left, 0))
        self._boxes = [ax.bbox.frozen() for ax in figure.axes]
        self.width = self._background.width

    def at(self, step: int) -> Image.Image:
        image = self._background.copy()
        if self._frames:
            frame = Image.open(io.BytesIO(self._frames[step]))
            image.paste(
                frame, ((self._left - frame.width) // 2, (image.height - frame.height) // 2)
            )
        pen = ImageDraw.Draw(image)
        for box in self._boxes:
            x = self._left + box.x0 + box.width * step / self.steps
            pen.line([(x, image.height - box.y1), (x, image.height - box.y0)], fill=INK, width=1)
        return image


def plot_trajectory(trajectory: Trajectory) -> Figure:
    is_plant = trajectory.values or trajectory.labels.observation_names
    if is_plant and not trajectory.frames:
        return _plot_plant(trajectory)
    groups = _by_limits(trajectory.actions)
    size = (4.7 if trajectory.frames else 7, HEIGHT + 0.7 * (len(groups) - 1))
    figure = Figure(size, DPI, layout="constrained")
    axes = figure.subplots(len(groups) + 2, sharex=True, squeeze=False)[:, 0]
    *actions, observations, rewards = (short_ticks(style_axes(ax)) for ax in axes)
    for ax, group in zip(actions, groups, strict=True):
        _signals(ax, group, "action", held=True)
    _signals(observations, trajectory.observations, "observation", held=False)
    rewards.plot(_held(trajectory.rewards), drawstyle="steps-post", color=BLUE, lw=1.1)
    rewards.set(xlabel="step", ylabel="reward", xlim=(0, len(trajectory.rewards)))
    rewards.locator_params("x", integer=True)
    _caption(rewards, _total(trajectory))
    figure.align_ylabels()
    return figure


def _plot_plant(trajectory: Trajectory) -> Figure:
    """A trace's figure, with the reward as one more axis."""
    data = tabulate([({}, trajectory)])
    references = data.references()
    names, _ = default_names(data, references)
    figure = plot_trace(data, [*names, "reward"], references, height=1.0)
    _caption(figure.axes[-1], _total(trajectory))
    return figure


def _total(trajectory: Trajectory) -> str:
    total = trajectory.rewards.sum()
    return f"total {total:,.0f}" if 1e3 < abs(total) < 1e9 else f"total {total:.4g}"


def _by_limits(actions: list[Signal]) -> list[list[Signal]]:
    """Actions with other limits get a plot of their own, if that makes only a few."""
    groups: dict[tuple[float, float], list[Signal]] = {}
    for action in actions:
        groups.setdefault(action.limits, []).append(action)
    return list(groups.values()) if len(groups) <= 3 else [actions]


def _signals(ax: Axes, signals: list[Signal], what: str, *, held: bool) -> None:
    ax.set_ylabel(what)
    if len(signals) > MOST_LINES:
        _heatmap(ax, signals, held=held)
        return
    labels = legend_labels([signal.name for signal in signals])
    for signal, label, colour in zip(signals, labels, COLORS, strict=False):
        values, steps = (_held(signal.values), "steps-post") if held else (signal.values, "default")
        ax.plot(values, drawstyle=steps, color=colour, lw=1.1, label=label)
    limits = {limit for signal in signals for limit in signal.limits if abs(limit) < 1e15}
    for limit in limits:
        ax.axhline(limit, color=GREY, ls="--", lw=0.8, zorder=1.5)
    if all((signal.values == signal.values.round()).all() for signal in signals):
        ax.locator_params("y", integer=True)
    _caption(ax, "dashed: limits" if limits and len(signals) < 6 else " ")
    add_legend(ax)


def _heatmap(ax: Axes, signals: list[Signal], *, held: bool) -> None:
    """Signals that are too many for lines get a row each, coloured from least to greatest."""
    values = np.ma.masked_invalid([signal.values for signal in signals])
    limits = np.array([signal.limits for signal in signals])
    bounded = bool((np.abs(limits) < 1e15).all())
    low, high = limits.T if bounded else (values.min(axis=1), values.max(axis=1))
    shades = (values - low[:, None]) / np.where(high > low, high - low, 1)[:, None]
    left = 0 if held else -0.5
    extent = (left, left + values.shape[1], len(signals) - 0.5, -0.5)
    look: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1.3, "interpolation": "nearest"}
    ax.imshow(shades, aspect="auto", extent=extent, **look)
    ax.grid(False)
    ax.locator_params("y", integer=True)
    span = "lower limit to upper" if bounded else "least to greatest"
    _caption(ax, f"a row for each entry, light to dark from its {span}")


def _caption(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="right", pad=4, fontsize=7.5, fontweight="normal")


def _held(values: Floats) -> Floats:
    """An action or a reward lasts until the next step."""
    return np.append(values, values[-1])
