"""`Actor`: a policy at work on some copies of an environment, with a state for each copy."""

from typing import Any

import numpy as np

from rlnb.policy.spec import PolicySpec


class Actor:
    def __init__(self, policy: PolicySpec, copies: int = 1) -> None:
        self.policy = policy  # a newer one may take its place, and the state carries over
        self._state = policy.head.initial_state(copies, policy.actions.size)

    def reset(self, copy: int) -> None:
        """Forget a copy's episode, since another starts."""
        for array in self._state.values():
            array[copy] = 0

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """The random numbers for so many steps of one copy."""
        return self.policy.head.noise(rng, steps, self.policy.actions.size)

    def choose(
        self, rows: np.ndarray, noise: np.ndarray | None = None, copies: slice | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The network's outputs and the choices, for one observation of each of the `copies`.

        With noise it explores, and without it makes the best choice.
        """
        outputs, head = self.policy.outputs(rows), self.policy.head
        if noise is None:
            return outputs, head.best(outputs)
        state = self._state if copies is None else {k: v[copies] for k, v in self._state.items()}
        return outputs, head.explore(outputs, noise, state)


def act_once(
    policy: PolicySpec, observations: list[Any], rng: np.random.Generator | None = None
) -> np.ndarray:
    """Legal actions for raw observations, each as if it began an episode. `rng` explores."""
    actor = Actor(policy, len(observations))
    noise = actor.noise(rng, len(observations)) if rng else None
    return policy.actions.legal(actor.choose(policy.layout.rows(observations), noise)[1])
