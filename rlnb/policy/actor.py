"""`Actor`: a policy at work on some copies of an environment, with a state for each copy."""

from typing import Any

import numpy as np

from rlnb.policy.exploration import Arrays
from rlnb.policy.masks import forbid
from rlnb.policy.spec import PolicySpec


class Actor:
    def __init__(self, policy: PolicySpec, copies: int = 1) -> None:
        self.policy = policy  # a newer one may take its place, and the state carries over
        self._state = policy.head.initial_state(copies, policy.actions.size)
        self.memory = policy.blank_memory(copies)

    def reset(self, copy: int) -> None:
        """Forget a copy's episode, since another starts."""
        for array in self._state.values():
            array[copy] = 0
        if self.memory is not None:
            self.memory[copy] = 0

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """The random numbers for so many steps of one copy."""
        return self.policy.head.noise(rng, steps, self.policy.actions.size)

    def choose(
        self,
        rows: np.ndarray,
        noise: np.ndarray | None = None,
        copies: slice | None = None,
        masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The network's outputs and the choices, for one observation of each of the `copies`.

        With noise it explores, and without it makes the best choice. `masks` overrules any that
        the rows carry.
        """
        policy, state, memory = self.policy, self._state, self.memory
        if copies:
            state = {name: array[copies] for name, array in state.items()}
            memory = None if memory is None else memory[copies]
        outputs, head = policy.outputs(rows, memory), policy.head
        scores = self._masked(rows, outputs) if masks is None else forbid(outputs, masks)
        choices = head.best(scores) if noise is None else head.explore(scores, noise, state)
        if memory is not None:
            memory[:, : policy.actions.encoded_size] = policy.actions.encode(choices)
        return outputs, choices

    def extras(self, rows: np.ndarray, outputs: np.ndarray, choices: np.ndarray) -> Arrays:
        """What the head has to say of these steps."""
        return self.policy.head.extras(self._masked(rows, outputs), choices)

    def _masked(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        layout = self.policy.layout
        return forbid(outputs, layout.masks(rows)) if layout.masked else outputs


def act_once(
    policy: PolicySpec,
    observations: list[Any],
    rng: np.random.Generator | None = None,
    memory: np.ndarray | None = None,
    masks: np.ndarray | None = None,
) -> np.ndarray:
    """Legal actions for raw observations. `rng` explores, and `memory` moves on in place."""
    actor = Actor(policy, len(observations))
    actor.memory = actor.memory if memory is None else memory
    noise = actor.noise(rng, len(observations)) if rng else None
    rows = policy.layout.rows(observations)
    return policy.actions.legal(actor.choose(rows, noise, masks=masks)[1])
