"""Proof that a worker acts as the trainer's policy does."""

import copy
from typing import Any

import numpy as np

from rlnb.policy.actor import Actor
from rlnb.policy.spec import PolicySpec

Answers = dict[str, np.ndarray]


def probes(policy: PolicySpec) -> list[Any]:
    """A few observations to ask about."""
    space = copy.deepcopy(policy.layout.space)
    space.seed(0)

    def moderate(part: Any) -> Any:  # the guards refuse samples near the largest float
        box = part.pick(space)
        if box.dtype.kind != "f":
            return np.clip(box.sample(), -(10**6), np.int64(10**6))
        return box.np_random.standard_normal(box.shape).clip(box.low, box.high).clip(-1e14, 1e14)

    return [policy.layout.nest(moderate) for _ in range(8)]


def answers(policy: PolicySpec, observations: list[Any]) -> Answers:
    """What a policy holds, and what it makes of the observations. Causes come before effects."""
    parts = {"action limits": policy.actions, "observation scaling": policy.scaling}
    held = {
        f"{part}: {name}": value
        for part, arrays in parts.items()
        for name, value in (vars(arrays) if arrays else {}).items()
        if isinstance(value, np.ndarray)
    }
    actor, rows = Actor(policy, len(observations)), policy.layout.rows(observations)
    outputs, choices = actor.choose(rows, actor.noise(np.random.default_rng(0), len(rows)))
    return {**held, "network outputs": outputs, "exploring actions": choices}


def disagreement(ours: Answers, theirs: Answers) -> tuple[str, str, str] | None:
    """The first stage at which a worker's answers differ, with our values and theirs."""
    for name, a in ours.items():
        # What is held travels bit for bit, but another kind of processor rounds in its own way.
        rtol, atol = (0, 0) if ":" in name else (1e-3, 1e-4 * np.abs(a).max())
        if not np.allclose(a, theirs[name], rtol, atol):
            return name, _show(a), _show(theirs[name])
    return None


def _show(array: np.ndarray) -> str:
    return np.array2string(array.ravel(), 200, 5, threshold=12)
