"""Advantages, as a pure function of arrays shaped (steps, environments)."""

import numpy as np


def advantages(
    *,
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    gae_lambda: float,
    weights: np.ndarray,
) -> np.ndarray:
    """V-trace's advantages (Espeholt et al., 2018), which with weights of 1 are GAE's.

    The sum stops at an episode's end and at the fragment's, and bootstraps there unless the
    episode terminated. `weights` are the importance ratios, clipped at 1. A step's own weight
    is not yet applied: its value target is `values + weights * advantages`.
    """
    result: np.ndarray = rewards + gamma * next_values * ~terminated - values
    carried = gamma * gae_lambda * weights[1:] * ~ended[:-1]
    for t in reversed(range(len(carried))):
        result[t] += carried[t] * result[t + 1]
    return result


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """1 where the values follow the targets exactly, and 0 where they do as well as a constant."""
    variance = targets.var(dtype=np.float64)
    return float(1 - (targets - values).var(dtype=np.float64) / variance) if variance else 0.0
