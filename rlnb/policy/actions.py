"""From a network's choices to actions that the environment's space contains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb.policy.spaces import ABSURD, Space, Unfit


@dataclass(frozen=True)
class Ranges:
    """A Box. The network's -1 and 1 mean the limits; an element without both is not scaled."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    radius: np.ndarray

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def encoded_size(self) -> int:
        return self.size

    def encode(self, choices: Any) -> Any:
        """Choices as a network's memory sees them: within the limits, as the plant got them."""
        low, high = self.choices(np.clip([self.low, self.high], -ABSURD, ABSURD))
        return np.minimum(np.maximum(choices, low), high).astype(np.float32)

    def legal(self, choices: np.ndarray) -> np.ndarray:
        values = self.centre + self.radius * choices
        if self.dtype.kind != "f":
            values = np.rint(values)
        values = np.minimum(np.maximum(values, self.low), self.high)
        return np.asarray(values, self.dtype).reshape(len(choices), *self.shape)

    def choices(self, actions: np.ndarray) -> np.ndarray:
        """The reverse of `legal`."""
        offsets = actions.reshape(len(actions), -1) - self.centre
        return np.asarray(offsets / np.where(self.radius, self.radius, 1), np.float32)

    def each(self, actions: np.ndarray) -> list[Any]:
        return [actions[row, ...] for row in range(len(actions))]


@dataclass(frozen=True)
class Choices:
    """Discrete, MultiDiscrete or MultiBinary: one choice for each element."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    counts: tuple[int, ...]
    starts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def encoded_size(self) -> int:
        return sum(self.counts)

    def encode(self, choices: Any) -> Any:
        """Choices as a network's memory sees them: one-hot."""
        options = np.concatenate([np.arange(count, dtype=np.float64) for count in self.counts])
        return (choices[:, np.repeat(range(self.size), self.counts)] == options).astype(np.float32)

    def legal(self, choices: np.ndarray) -> np.ndarray:
        return np.asarray(choices + self.starts, self.dtype).reshape(-1, *self.shape)

    def choices(self, actions: np.ndarray) -> np.ndarray:
        """The reverse of `legal`."""
        return np.asarray(actions.reshape(len(actions), -1) - self.starts, np.int64)

    def each(self, actions: np.ndarray) -> list[Any]:
        return list(actions) if self.shape else actions.tolist()


Actions = Ranges | Choices


def bounded(space: spaces.Box) -> np.ndarray:
    """Which elements have real limits. The largest float is a way of writing infinity."""
    limits = np.abs(np.stack([space.low, space.high]).astype(np.float64))
    return np.ravel((limits <= ABSURD).all(axis=0))


def actions_of(space: Space) -> Actions:
    shape, dtype = tuple(space.shape or ()), np.dtype(space.dtype)
    match space:
        case spaces.Box():
            low, high = (limit.astype(np.float64).ravel() for limit in (space.low, space.high))
            bottom, top = np.where(bounded(space), low, -1), np.where(bounded(space), high, 1)
            centre = np.clip((bottom + top) / 2, low, high)
            return Ranges(shape, dtype, low, high, centre, (top - bottom) / 2)
        case spaces.Discrete():
            return Choices(shape, dtype, (int(space.n),), np.ravel(space.start))
        case spaces.MultiDiscrete():
            return Choices(shape, dtype, tuple(space.nvec.ravel().tolist()), space.start.ravel())
        case spaces.MultiBinary():
            size = int(np.prod(shape))
            return Choices(shape, dtype, (2,) * size, np.zeros(size, np.int64))
    raise Unfit(
        f"action_space is {space}, which no agent here can serve.",
        "Use a Box, Discrete, MultiDiscrete or MultiBinary, and split the action up in step().",
        "action_space",
    )
