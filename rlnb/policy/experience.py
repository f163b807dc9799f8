"""What workers collect and learners learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Experience(NamedTuple):
    """Consecutive steps of some environments. Arrays are shaped (steps, environments, ...)."""

    observations: np.ndarray  # as rows of a Layout, not scaled
    actions: np.ndarray  # the network's choices, before limits
    log_probs: np.ndarray  # of those choices, when they were made
    rewards: np.ndarray
    next_observations: np.ndarray  # what step() returned, never what a reset did
    terminated: np.ndarray  # nothing follows, so nothing is bootstrapped
    ended: np.ndarray  # the next step is another episode's: terminated, truncated or cut

    @property
    def size(self) -> int:
        return self.rewards.size


def side_by_side(parts: Sequence[Experience]) -> Experience:
    if len(parts) == 1:
        return parts[0]
    return Experience(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
