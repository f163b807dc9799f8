"""Any observation as one flat row, so that buffers and networks need know no spaces.

A row is floats, with discrete values one-hot. They are float64 if the space needs that, since a
small signal on a large offset would not survive in float32 until it is scaled. If the space has
images, the row is bytes instead: the floats first, then the pixels as they came. With
action masks, a row ends with the mask that goes with its observation, and so do a network's inputs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb.policy.reading import Reading, leaves, nested, reading_for
from rlnb.policy.spaces import ABSURD, Space, Unfit, check_sane

CLIP = 10.0  # a normalised observation stays within this many standard deviations
_SURELY_SANE = np.float32(ABSURD**2 / 10)  # a sum of squares below this needs no closer look


@dataclass(frozen=True)
class Scaling:
    mean: np.ndarray
    std: np.ndarray
    limit: np.ndarray  # CLIP for what is normalised, 0 while that is constant, else infinity

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        scaled: np.ndarray = vectors - self.mean
        scaled /= self.std
        np.minimum(scaled, self.limit, out=scaled)
        np.maximum(scaled, -self.limit, out=scaled)
        return scaled


@dataclass(frozen=True)
class Part:
    """One simple space within the observation, and its place among the network's inputs."""

    path: tuple[Any, ...]
    shape: tuple[int, ...]
    kind: str  # "real", "binary", "choice" or "image"
    place: slice
    counts: np.ndarray | None = None  # of a choice: how many values each element has,
    starts: np.ndarray | None = None  # and its lowest
    channels: str | None = None  # of an image: "first" or "last"

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def pick(self, observation: Any) -> Any:
        try:
            return reduce(getitem, self.path, observation)
        except (KeyError, IndexError, TypeError):
            raise Unfit(
                f"the observation has no {self.name}, which observation_space promises: "
                f"it is {observation!r:.200}.",
                "Return every part of the space from reset() and step().",
                self.name,
            ) from None

    def read(self, observation: Any) -> np.ndarray:
        """This part of an observation as a flat array, checked."""
        value = self.pick(observation)
        try:
            array = np.asarray(value)
            array = array if array.dtype.kind in "biuf" else _as_numbers(array)
        except (ValueError, TypeError, RuntimeError):
            raise Unfit(
                f"{self.name} is {value!r:.200}, which is not an array of real numbers.",
                f"Return numbers in the shape of observation_space, {self.shape}.",
                self.name,
            ) from None
        if array.shape != self.shape and not array.size == math.prod(self.shape) == 1:
            raise Unfit(
                f"{self.name} has shape {array.shape}, but observation_space says {self.shape}.",
                "Make the two agree: mend the space, or reshape what reset() and step() return.",
                self.name,
            )
        if array.dtype != np.uint8:
            check_sane(array, self.name)
            if self.kind == "image":
                self._check_bytes(array)
        return array.ravel()

    def hot(self, values: np.ndarray) -> np.ndarray:
        """Where a choice's ones go."""
        assert self.counts is not None
        offsets = values - self.starts if self.starts is not None else values
        if (bad := (offsets < 0) | (offsets >= self.counts) | (offsets % 1 != 0)).any():
            raise Unfit(
                f"{self.name} is {values.reshape(self.shape)}, which is outside its space.",
                "Mend the space's n or start, or what reset() and step() return.",
                self.name,
                tuple(map(int, np.argwhere(bad.reshape(self.shape))[0])) or None,
            )
        firsts = self.place.start + np.cumsum(self.counts) - self.counts
        return np.asarray(firsts + offsets.astype(np.int64))

    def _check_bytes(self, array: np.ndarray) -> None:
        if (bad := (array < 0) | (array > 255) | (array % 1 != 0)).any():
            index = tuple(map(int, np.argwhere(bad)[0]))
            raise Unfit(
                f"{self.name}{list(index)} is {array[index]:.6g}, which a uint8 space cannot hold.",
                "Return whole numbers from 0 to 255, or give the space the dtype of your values.",
                self.name,
                index,
            )


def _as_numbers(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "O" or any(item is None for item in array.flat):
        raise TypeError
    return array.astype(np.float64)


class Layout:
    """How the observations of one space become rows, and rows become a network's inputs."""

    def __init__(
        self, space: Space, reading: Reading | None = None, masked: tuple[int, ...] = ()
    ) -> None:
        """`masked` has the counts of the action's discrete elements, if rows carry their mask."""
        self.masked = masked
        self.space, self.reading = space, reading or reading_for(space)
        self.precision = np.dtype(self.reading.precision).type
        self.parts: list[Part] = []
        self.width = 0  # of the network's input
        found = zip(leaves(space), self.reading.channels, strict=True)
        for (path, leaf), channels in sorted(found, key=lambda item: bool(item[1])):
            self.parts.append(_part(path, leaf, self.width, channels))
            self.width = self.parts[-1].place.stop
        self.images = [part for part in self.parts if part.kind == "image"]
        self.floats = self.images[0].place.start if self.images else self.width
        self.row_dtype = np.dtype(np.uint8 if self.images else self.precision)
        self._float_bytes = self.floats * np.dtype(self.precision).itemsize
        self._shift = self._float_bytes - self.floats  # of an image in a row, against its place
        self._mask_start = self.width + self._shift if self.images else self.width
        self.row_size = self._mask_start + sum(masked)
        self._plain = space.shape if isinstance(space, spaces.Box) and not self.images else None

    def empty(self, *shape: int) -> np.ndarray:
        return np.empty((*shape, self.row_size), self.row_dtype)

    def write(self, observation: Any, row: np.ndarray) -> None:
        """Copy an observation into `row`. Raises `Unfit` for a wrong shape or a wild value."""
        if self.masked:
            self.masks(row)[:] = 1
            row = row[: self._mask_start]
        if (
            type(observation) is np.ndarray
            and observation.shape == self._plain
            and observation.dtype.kind == "f"
        ):
            row[...] = observation if observation.ndim == 1 else observation.ravel()
            if row.dot(row) < _SURELY_SANE:  # the usual case, at a tenth of the cost below
                return
        vector = np.zeros(self.floats, self.precision)
        for part in self.parts:
            values = part.read(observation)
            if part.kind == "image":
                row[self._shift :][part.place] = values
            elif part.kind == "choice":
                vector[part.hot(values)] = 1
            else:
                vector[part.place] = values
        stored = vector.view(self.row_dtype)
        row[: stored.size] = stored

    def rows(self, observations: Sequence[Any]) -> np.ndarray:
        rows = self.empty(len(observations))
        for observation, row in zip(observations, rows, strict=True):
            self.write(observation, row)
        return rows

    def masks(self, rows: np.ndarray) -> np.ndarray:
        """A view of the rows' masks. Until it is filled in, a mask allows everything."""
        return rows[..., self._mask_start :]

    def unbatch(self, observations: Any) -> list[Any] | None:
        """Each observation of a batch, or None if this is a single observation."""
        sample = np.asarray(self.parts[0].pick(observations))
        if sample.ndim <= len(self.parts[0].shape):
            return None
        return [
            self.nest(lambda part, row=row: part.pick(observations)[row])  # type: ignore[misc]
            for row in range(len(sample))
        ]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Everything but the images, as floats."""
        if not self.images:
            return rows[:, : self.floats] if self.masked else rows
        if not self.floats:
            return np.empty((len(rows), 0), self.precision)
        floats: np.ndarray = np.ascontiguousarray(rows[:, : self._float_bytes]).view(self.precision)
        return floats

    def inputs(self, rows: np.ndarray, scaling: Scaling | None) -> np.ndarray:
        """What a network sees: the vector part, scaled, then pixels between 0 and 1."""
        vectors = self.vectors(rows)
        if scaling is not None:
            vectors = scaling.apply(vectors)
        vectors = vectors.astype(np.float32, copy=False)
        if self.images:
            pixels = rows[:, self._float_bytes : self._mask_start] / np.float32(255)
            vectors = np.hstack([vectors, pixels])
        if self.masked:
            vectors = np.hstack([vectors, self.masks(rows)], dtype=np.float32)
        return vectors

    def columns(self, part: Part) -> np.ndarray:
        """Where a part lies in a row."""
        if part.kind == "image":
            return np.arange(part.place.start, part.place.stop) + self._shift
        each = np.dtype(self.precision).itemsize // self.row_dtype.itemsize
        return np.arange(part.place.start * each, part.place.stop * each)

    def real(self) -> np.ndarray:
        """Which elements of the vector part are measurements, and so worth normalising."""
        mask = np.zeros(self.floats, bool)
        for part in self.parts:
            mask[part.place] = part.kind == "real"
        return mask

    def nest(self, value_of: Callable[[Part], Any]) -> Any:
        """A value for each part, in the dicts and tuples of the space."""
        return nested(self.space, {part.path: value_of(part) for part in self.parts})

    def decode(self, rows: np.ndarray) -> Any:
        """Rows as observations again, each array with a leading axis over the rows."""
        vectors = self.vectors(rows)

        def values(part: Part) -> np.ndarray:
            if part.kind == "image":
                flat = rows[:, self._shift :][:, part.place]
            elif part.counts is not None and part.starts is not None:
                hot = np.nonzero(vectors[:, part.place])[1].reshape(len(rows), len(part.counts))
                flat = hot - (np.cumsum(part.counts) - part.counts) + part.starts
            else:
                flat = vectors[:, part.place]
            return flat.reshape(len(rows), *part.shape)

        return self.nest(values)


def _part(path: tuple[Any, ...], space: Space, start: int, channels: str | None) -> Part:
    shape = tuple(space.shape or ())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        counts, starts = counts.astype(np.int64), np.ravel(space.start).astype(np.int64)
        return Part(path, shape, "choice", slice(start, start + int(counts.sum())), counts, starts)
    kind = "image" if channels else "real" if isinstance(space, spaces.Box) else "binary"
    return Part(path, shape, kind, slice(start, start + math.prod(shape)), channels=channels)
