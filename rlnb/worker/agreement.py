"""Proof that a worker acts as the trainer's policy does."""

from dataclasses import asdict
from typing import Any

import numpy as np

from rlnb.policy.policy import Policy
from rlnb.policy.spaces import build, describe

Answers = dict[str, np.ndarray]


def probes(policy: Policy) -> list[Any]:
    space = build(describe(policy.observation_space))  # a copy, whose generator is ours to seed
    space.seed(0)
    return [_sample(space) for _ in range(8)]


def _sample(space: Any) -> Any:
    if hasattr(space, "spaces"):
        parts = space.spaces
        if isinstance(parts, dict):
            return {key: _sample(part) for key, part in parts.items()}
        return tuple(map(_sample, parts))
    if space.dtype.kind != "f":
        return np.clip(space.sample(), -(10**6), np.int64(10**6))
    # Limits such as the largest float would give observations that the guards refuse.
    values = np.clip(space.np_random.standard_normal(space.shape), space.low, space.high)
    return np.clip(values, -1e14, 1e14)


def answers(policy: Policy, observations: list[Any]) -> Answers:
    """What a policy holds and does, by field. The causes come before their effects."""
    parts = {"action limits": policy._actions, "observation scaling": policy._scaling}
    held = {
        f"{part}: {name}": value
        for part, fields in parts.items()
        for name, value in (asdict(fields) if fields else {}).items()
        if isinstance(value, np.ndarray)
    }
    outputs = policy._outputs(policy._layout.rows(observations))
    return {
        **held,
        "network outputs": outputs,
        "actions": policy._act(observations, deterministic=True),
        "exploring actions": policy._act(observations, False, np.random.default_rng(0)),
    }


def disagreement(ours: Answers, theirs: Answers) -> tuple[str, str, str] | None:
    """The first field in which a worker's answers differ, with our value and theirs."""
    for name in ours | theirs:
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or a.shape != b.shape or not _close(name, a, b, ours):
            return name, _show(a), _show(b)
    return None


def _close(name: str, a: np.ndarray, b: np.ndarray, ours: Answers) -> bool:
    if ":" in name:  # held, and so copied bit for bit
        return bool(np.array_equal(a, b))
    # Computed, perhaps on another kind of processor, which rounds in its own way.
    scale = np.abs(a).max() + ours.get("action limits: radius", np.zeros(1)).max() * ("act" in name)
    return bool(np.allclose(a, b, rtol=1e-3, atol=1e-4 * scale))


def _show(array: np.ndarray | None) -> str:
    return "nothing" if array is None else np.array2string(array.ravel(), 200, 5, threshold=12)
