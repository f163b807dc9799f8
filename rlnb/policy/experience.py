"""What workers collect and learners learn from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlnb.policy.next_rows import NextRows


class Transitions(NamedTuple):
    """Steps that stand alone, with one leading axis. The fields are as in `Experience`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray


class Experience(NamedTuple):
    """Consecutive steps of some copies of the environment, a column for each copy."""

    copies: np.ndarray  # (columns,): which copy each column is
    continued: np.ndarray  # (columns,): whether it follows on from that copy's last fragment
    # The rest are shaped (steps, columns, ...).
    observations: np.ndarray  # as rows of a Layout, not scaled
    actions: np.ndarray  # the network's choices, before limits
    rewards: np.ndarray
    next_observations: Any  # what step() returned, never a reset; `NextRows` in a large rollout
    terminated: np.ndarray  # nothing follows, so nothing is bootstrapped
    ended: np.ndarray  # the next step is another episode's: terminated, truncated or cut
    extras: dict[str, np.ndarray]  # whatever else the actor noted, such as "log_probs"
    relabelled: tuple[Transitions, ...] = ()  # by hindsight: copy by copy, an entry an episode

    @property
    def size(self) -> int:
        return self.rewards.size


def side_by_side(parts: Sequence[Experience]) -> Experience:
    if len(parts) == 1:
        return parts[0]
    copies, continued, before, actions, rewards, after, *flags, extras, relabelled = zip(
        *parts, strict=True
    )
    observations = np.concatenate(before, axis=1)
    is_large = isinstance(after[0], NextRows)
    return Experience._make(
        [
            np.concatenate(copies),
            np.concatenate(continued),
            observations,
            *(np.concatenate(arrays, axis=1) for arrays in (actions, rewards)),
            NextRows.side_by_side(after, observations) if is_large else np.concatenate(after, 1),
            *(np.concatenate(arrays, axis=1) for arrays in flags),
            {name: np.concatenate([each[name] for each in extras], axis=1) for name in extras[0]},
            sum(relabelled, ()),
        ]
    )


def flat(array: np.ndarray) -> np.ndarray:
    """From (steps, columns, ...) to (steps * columns, ...)."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
