"""A large rollout's next observations, without a second copy of its observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class NextRows:
    """Stands in for an array of rows that mostly are the observations of the step after.

    It has what learners ask of such an array. Indexing its leading axes gives a real one.
    """

    observations: np.ndarray  # (steps, columns, row)
    others: np.ndarray  # (count, row): where an episode or the rollout ended
    places: np.ndarray  # of each row: in the flattened observations, or ~place in the others

    @classmethod
    def of(cls, observations: np.ndarray, others: dict[tuple[int, int], np.ndarray]) -> "NextRows":
        """`others` are by step and column."""
        steps, columns, _ = observations.shape
        places = np.arange(columns, (steps + 1) * columns).reshape(steps, columns)
        places[tuple(zip(*others, strict=True))] = ~np.arange(len(others))
        return cls(observations, np.array(list(others.values())), places)

    @classmethod
    def side_by_side(cls, parts: Sequence["NextRows"], observations: np.ndarray) -> "NextRows":
        """`observations` are the parts' own, side by side."""
        others, first = {}, 0
        for part in parts:
            for t, column in np.argwhere(part.places < 0).tolist():
                others[t, first + column] = part.others[~part.places[t, column]]
            first += part.places.shape[1]
        return cls.of(observations, others)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.places.shape, self.observations.shape[-1])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> np.ndarray:
        places = np.asarray(self.places[index])
        flat = places.ravel()
        rows = self.observations.reshape(-1, self.shape[-1]).take(flat.clip(0), axis=0)
        rows[flat < 0] = self.others[~flat[flat < 0]]
        return rows.reshape(*places.shape, self.shape[-1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def reshape(self, *shape: int) -> "NextRows":
        return replace(self, places=self.places.reshape(shape[:-1]))
