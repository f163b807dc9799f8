"""From a network's choices to actions that the environment's space contains."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from rlnb.policy.reading import leaves, nested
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
    counts: ClassVar[tuple[int, ...]] = ()  # no element is discrete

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


class Piece(NamedTuple):
    """One simple space within a Dict or Tuple of actions."""

    path: tuple[Any, ...]
    actions: Ranges | Choices
    chosen: slice  # its place among the choices
    place: slice  # and in the flat action


@dataclass(frozen=True)
class Mixed:
    """A Dict or Tuple of the others. Its choices are the discrete elements, and then the rest.

    Until `each` or `nest` splits them up, actions are flat, in the order of the space.
    """

    space: Space
    pieces: tuple[Piece, ...]
    counts: tuple[int, ...]
    size: int
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def encoded_size(self) -> int:
        return sum(piece.actions.encoded_size for piece in self.pieces)

    def encode(self, choices: Any) -> Any:
        return np.concatenate([p.actions.encode(choices[:, p.chosen]) for p in self.pieces], axis=1)

    def legal(self, choices: np.ndarray) -> np.ndarray:
        parts = (piece.actions.legal(choices[:, piece.chosen]) for piece in self.pieces)
        return np.hstack([part.reshape(len(choices), -1) for part in parts], dtype=self.dtype)

    def choices(self, actions: np.ndarray) -> np.ndarray:
        """The reverse of `legal`."""
        choices = np.empty(actions.shape, np.int64 if len(self.counts) == self.size else np.float32)
        for piece in self.pieces:
            choices[:, piece.chosen] = piece.actions.choices(actions[:, piece.place])
        return choices

    def each(self, actions: np.ndarray) -> list[Any]:
        parts = {piece.path: piece.actions.each(_cut(piece, actions)) for piece in self.pieces}
        rows = range(len(actions))
        return [nested(self.space, {path: x[row] for path, x in parts.items()}) for row in rows]

    def nest(self, actions: np.ndarray) -> Any:
        """A batch in the dicts and tuples of the space, each part with the batch's axis."""
        return nested(self.space, {piece.path: _cut(piece, actions) for piece in self.pieces})


def _cut(piece: Piece, actions: np.ndarray) -> np.ndarray:
    return actions[:, piece.place].astype(piece.actions.dtype).reshape(-1, *piece.actions.shape)


def flattened(action: Any) -> np.ndarray:
    """An action that `each` gave, as the row that it was made from."""
    if not isinstance(action, dict | tuple):
        return np.asarray(action)
    parts = action.values() if isinstance(action, dict) else action
    return np.hstack([np.empty(0), *(flattened(part).ravel() for part in parts)])


Actions = Ranges | Choices | Mixed


def pieces_of(actions: Actions) -> tuple[Piece, ...]:
    whole = slice(0, actions.size)
    return actions.pieces if isinstance(actions, Mixed) else (Piece((), actions, whole, whole),)


def groups(counts: tuple[int, ...]) -> list[slice]:
    """Consecutive slices of these sizes, such as each choice's logits among the outputs."""
    return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def bounded(space: spaces.Box) -> np.ndarray:
    """Which elements have real limits. The largest float is a way of writing infinity."""
    limits = np.abs(np.stack([space.low, space.high]).astype(np.float64))
    return np.ravel((limits <= ABSURD).all(axis=0))


def actions_of(space: Space) -> Actions:
    simple = {path: simple_actions(leaf) for path, leaf in leaves(space) if path}
    if not simple:
        return simple_actions(space)
    order = sorted(simple, key=lambda path: not simple[path].counts)
    chosen = dict(zip(order, groups(tuple(simple[path].size for path in order)), strict=True))
    places = zip(simple, groups(tuple(each.size for each in simple.values())), strict=True)
    pieces = tuple(Piece(path, simple[path], chosen[path], place) for path, place in places)
    counts = tuple(count for each in simple.values() for count in each.counts)
    return Mixed(space, pieces, counts, pieces[-1].place.stop)


def simple_actions(space: Space) -> Ranges | Choices:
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
        "Use a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those.",
        "action_space",
    )
