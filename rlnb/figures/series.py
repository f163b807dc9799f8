"""Long series, summarised as they grow, so that drawing one never walks all of it."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

BUCKETS = 400  # about one for each pixel across a panel


class GrowingArray:
    """An array that is cheap to append to."""

    def __init__(self, dtype: type = float) -> None:
        self._buffer: NDArray[Any] = np.empty(64, dtype)
        self.values = self._buffer[:0]

    def extend(self, new: NDArray[Any]) -> NDArray[Any]:
        used = len(self.values)
        if used + len(new) > len(self._buffer):
            self._buffer = np.empty(2 * (used + len(new)), self._buffer.dtype)
            self._buffer[:used] = self.values
        self._buffer[used : used + len(new)] = new
        self.values = self._buffer[: used + len(new)]
        return self.values


@lru_cache(4)
def _numbers(bits: int) -> Indices:
    return np.arange(1 << bits)


class Series:
    """A column's values without its gaps, and the extremes of each bucket of them."""

    def __init__(self) -> None:
        self._rows, self._values = GrowingArray(np.intp), GrowingArray()
        self.rows: Indices = self._rows.values  # the table's row for each value
        self.values: Floats = self._values.values
        self._copied = 0  # rows of the column
        self._size = 1  # values in a bucket; it doubles when there are too many buckets
        self._lows: Floats = np.empty(0)
        self._highs: Floats = np.empty(0)

    def __len__(self) -> int:
        return len(self.values)

    def follow(self, column: Floats, workers: Floats, worker: int | None) -> None:
        """Take in the column's new rows: all of them, or one worker's."""
        if worker is None and not self._copied and np.isfinite(column[len(self) :]).all():
            # Until there is a gap, a long column need not be copied.
            self.rows, self.values = _numbers(len(column).bit_length())[: len(column)], column
        else:
            wanted = np.isfinite(column[self._copied :])
            if worker is not None:
                wanted &= workers[self._copied :] == worker
            rows, self._copied = self._copied + np.flatnonzero(wanted), len(column)
            self.rows, self.values = self._rows.extend(rows), self._values.extend(column[rows])
        self._fill_buckets()

    def extremes(self) -> tuple[Indices, Floats, Floats]:
        """A row, the least and the greatest value for each bucket. No spike is lost."""
        starts = np.arange(0, len(self), self._size)
        lows, highs = self._lows, self._highs
        if len(rest := self.values[len(lows) * self._size :]):
            lows, highs = np.append(lows, rest.min()), np.append(highs, rest.max())
        return self.rows[np.minimum(starts + self._size // 2, len(self) - 1)], lows, highs

    def windows(self, window: int, points: int = BUCKETS) -> tuple[Indices, Floats]:
        """Evenly spread rows, each with the `window` values up to it; NaN before the first."""
        ends = np.linspace(len(self) - 1, 0, min(points, len(self)))[::-1].round().astype(np.intp)
        early, late = ends[ends < window], ends[ends >= window]
        padded = np.concatenate([np.full(window - 1, np.nan), self.values[:window]])
        parts = [sliding_window_view(padded, window)[early]]
        if len(late):
            parts.append(sliding_window_view(self.values, window)[late - window + 1])
        return self.rows[ends], np.concatenate(parts)

    def average(self, window: int) -> tuple[Indices, Floats]:
        """The moving average at evenly spread rows.

        Each window is summed afresh: in a running sum, one huge value would spoil all later ones.
        """
        rows, windows = self.windows(window)
        means = windows.mean(axis=1)
        if (short := np.isnan(means)).any():
            means[short] = np.nanmean(windows[short], axis=1)
        return rows, means

    def _fill_buckets(self) -> None:
        while len(self) > BUCKETS * self._size:
            pairs = len(self._lows) // 2
            self._lows = self._lows[: 2 * pairs].reshape(pairs, 2).min(axis=1)
            self._highs = self._highs[: 2 * pairs].reshape(pairs, 2).max(axis=1)
            self._size *= 2
        whole = len(self) // self._size * self._size
        new = self.values[len(self._lows) * self._size : whole].reshape(-1, self._size)
        self._lows = np.append(self._lows, new.min(axis=1))
        self._highs = np.append(self._highs, new.max(axis=1))


def fitting_window(count: int) -> int:
    """A round window that smooths `count` values without hiding their course."""
    return max((w for w in (10, 20, 50, 100, 200, 500) if 15 * w <= count), default=5)


def thinned(x: Floats, y: Floats, cells: int = 80) -> tuple[Floats, Floats]:
    """The last point in each of `cells` equal stretches of the x axis, and every gap.

    Episodes often end in bursts, and a line through each of them would be a row of spikes.
    """
    if not np.isfinite(x).any() or not (end := np.nanmax(x)) > 0:
        return x, y
    last = np.diff(np.ceil(x * cells / end), append=np.inf) != 0
    return x[last], y[last]


def with_gaps(rows: Indices, *arrays: Floats) -> list[Floats]:
    """The arrays, with NaN where the rows skip a long stretch, so that a line breaks there."""
    strides = np.diff(rows)
    breaks = np.flatnonzero(strides > 8 * np.median(strides)) + 1 if len(strides) else strides
    return [np.insert(array, breaks, np.nan) for array in arrays]
