"""The replay buffer. It holds raw values; they are normalised when sampled."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from rlnb.policy.spaces import Unfit

Arrays = dict[str, np.ndarray]


class Replay:
    """A ring of transitions, numbered from the run's first. It holds `first` up to `stop`."""

    def __init__(self, capacity: int, like: Arrays) -> None:
        self.row_bytes = sum(row.nbytes for row in like.values())
        if (needed := capacity * self.row_bytes) > (memory := _memory()):
            raise Unfit(
                f"a replay buffer of {capacity:,} transitions needs {needed / 1e9:,.1f} GB, and "
                f"this machine has {memory / 1e9:,.1f} GB.",
                f"Set buffer_size to {memory // 2 // self.row_bytes:,} or less, or make the "
                "observations smaller. Images are stored as bytes when their space is uint8.",
                "buffer_size",
            )
        self.capacity = capacity
        self.first = self.stop = 0
        self._arrays = {k: np.empty((capacity, *row.shape), row.dtype) for k, row in like.items()}

    def add(self, rows: Arrays) -> None:
        self.stop += len(rows["rewards"])
        self.first = max(self.first, self.stop - self.capacity)
        count = min(len(rows["rewards"]), self.capacity)
        places = np.arange(self.stop - count, self.stop) % self.capacity
        for name, array in self._arrays.items():
            array[places] = rows[name][-count:]

    def sample(self, rng: np.random.Generator, count: int) -> Arrays:
        places = rng.integers(self.first, self.stop, count) % self.capacity
        return {name: array.take(places, axis=0) for name, array in self._arrays.items()}

    def rows(self, first: int, most: int) -> Arrays:
        """Views of the rows from `first` on: `most`, or fewer where the ring wraps or ends."""
        start = first % self.capacity
        count = min(most, self.stop - first)
        return {name: array[start : start + count] for name, array in self._arrays.items()}


def _memory() -> int:
    """What the machine has, or the limit of a container or a batch job if that is less."""
    limits, root = [psutil.virtual_memory().total], Path("/sys/fs/cgroup")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # not there, or "max"
                        limits.append(int((root / file).read_text()))
    return min(limits)
