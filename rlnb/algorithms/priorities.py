"""Prioritised replay (Schaul et al., 2016): a transition comes up in proportion to its error."""

from collections.abc import Iterator

import numpy as np

from rlnb.algorithms.core import Replay

ALPHA = 0.6  # a priority is the error's size to this power
FIRST_BETA = 0.4  # how much of the bias the weights undo at first; by the run's end it is all
LEAST_ERROR = 1e-3  # against returns that are scaled to about 1; every transition keeps a chance

_BLOCK = 16  # priorities that share a sum
_AT_ONCE = 32  # batches that are drawn together, since NumPy's cost is mostly for each call
_RUNNING_SUM = np.triu(np.ones((_BLOCK, _BLOCK)))  # a product with this is quicker than cumsum


def weights(priorities: np.ndarray, beta: float) -> np.ndarray:
    """Each batch's importance weights, (count * probability) ** -beta over the largest of them."""
    ratios = (priorities.min(axis=-1, keepdims=True) / priorities).astype(np.float32)
    return np.asarray(ratios ** np.float32(beta))


class Priorities:
    """A priority for each place of a ring of transitions."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._blocks = np.zeros((-(-capacity // _BLOCK), _BLOCK))
        self._values, self._sums = self._blocks.reshape(-1), np.zeros(len(self._blocks))
        self._highest, self._stop = 1.0, 0
        self._errors = np.zeros(0)

    def admit(self, replay: Replay) -> None:
        """Give new rows the highest priority so far, so that each is soon learned from."""
        rows = np.arange(max(self._stop, replay.first), replay.stop)
        self.assign(rows % self._capacity, self._highest)
        self._stop = replay.stop

    def assign(self, places: np.ndarray, priorities: np.ndarray | float) -> None:
        self._values[places] = priorities
        self._highest = float(np.max(priorities, initial=self._highest))
        blocks = places // _BLOCK
        self._sums[blocks] = self._blocks.take(blocks, axis=0) @ np.ones(_BLOCK)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """One place from each of `count` equal shares of the priorities' sum, in order."""
        ends = self._sums.cumsum()
        targets = (np.arange(count) + rng.random(count)) * (ends[-1] * (1 - 1e-12) / count)
        blocks = ends.searchsorted(targets, side="right")
        # Counted back from the block's end, so that rounding cannot pass its last priority.
        running = self._blocks.take(blocks, axis=0) @ _RUNNING_SUM
        within = running[:, -1] - np.maximum(ends[blocks] - targets, 1e-12 * running[:, -1])
        return np.asarray(_BLOCK * blocks + (running > within.clip(0)[:, None]).argmax(axis=1))

    def batches(
        self, rng: np.random.Generator, count: int, size: int, beta: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each batch's places and weights. `report` its errors before taking the next."""
        for done in range(0, count, _AT_ONCE):
            places = self.draw(rng, min(_AT_ONCE, count - done) * size).reshape(size, -1).T.copy()
            errors = np.ones(places.shape, np.float32)
            for number, each in enumerate(weights(self._values[places], beta)):
                self._errors = errors[number]
                yield places[number], each
            self.assign(places.ravel(), (np.abs(errors.ravel()) + LEAST_ERROR) ** ALPHA)

    def report(self, errors: np.ndarray) -> None:
        self._errors[:] = errors

    def saved(self, replay: Replay) -> np.ndarray:
        """The priorities of the buffer's rows, oldest first."""
        self.admit(replay)  # a teacher's rows wait for the first update
        return self._values[np.arange(replay.first, replay.stop) % self._capacity].astype("f4")

    def restore(self, replay: Replay, saved: np.ndarray) -> None:
        """The reverse of `saved`, for a buffer that may have another capacity by now."""
        self.admit(replay)
        rows = np.arange(max(replay.first, replay.stop - len(saved)), replay.stop)
        self.assign(rows % self._capacity, saved[len(saved) - len(rows) :])
