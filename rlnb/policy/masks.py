"""Action masks: for each value of each discrete element in turn, whether it is allowed."""

from typing import Any

import numpy as np

from rlnb.policy.actions import groups
from rlnb.policy.spaces import Unfit

FORBIDDEN = np.float32(-1e30)  # such an action's output; with -inf an entropy would be NaN


def read_mask(mask: Any, counts: tuple[int, ...], may_be_empty: bool = False) -> np.ndarray:
    """A mask as flat booleans. It may come flat, or as Gymnasium's, with an array an element.

    With `may_be_empty`, one that allows nothing counts as allowing everything.
    """
    try:
        values = _flat(mask)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.size != sum(counts) or np.count_nonzero(values) != np.count_nonzero(values == 1):
        sizes = " + ".join(map(str, counts))
        raise Unfit(
            f"the action mask is {mask!r:.200}, but must have {sizes} zeros and ones.",
            "Give each value of the action a 1 or True if it is allowed, and else a 0 or False.",
            "action_mask",
        )
    allowed: np.ndarray = values == 1
    for element, group in enumerate(groups(counts)):
        if not allowed[group].any():
            if not may_be_empty:
                which = f"no value of action[{element}]" if len(counts) > 1 else "no action"
                raise Unfit(
                    f"the action mask allows {which}: it is {values.astype(int)}.",
                    "End the episode where nothing can be done, or always allow one action, such "
                    "as waiting. A 1 means allowed, so check that the mask is not inverted.",
                    "action_mask",
                )
            allowed[group] = True
    return allowed


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list):
        return np.concatenate([_flat(part) for part in mask])
    return np.asarray(mask, np.float64).ravel()


def forbid(outputs: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The outputs, with `FORBIDDEN` in place of each logit or value that is not allowed."""
    size = allowed.shape[1]
    return np.hstack([np.where(allowed, outputs[:, :size], FORBIDDEN), outputs[:, size:]])
