"""What all learners from replay share: the buffer, its batches and the pace of updates."""

from typing import TypeVar

import numpy as np

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.core import Replay, Task
from rlnb.algorithms.learner import BaseLearner
from rlnb.algorithms.networks import Critics
from rlnb.algorithms.replay import ReplayBuffer
from rlnb.algorithms.settings import OffPolicy
from rlnb.policy.actions import Choices
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import Head

Settings = TypeVar("Settings", bound=OffPolicy)


class OffPolicyLearner(BaseLearner[Settings]):
    """The base of any algorithm that learns from replay.

    Define `build_networks`, a `<name>_loss` for each network, `exploration_head` and
    `state_values`. A batch has `observations`, `actions`, `rewards` (the discounted sum of up to
    `n_steps`), `next_observations` (after those) and `discounts` (0 where an episode terminated).
    """

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        choice = np.zeros(self._actions.size, "i8" if isinstance(self._actions, Choices) else "f4")
        capacity = min(settings.buffer_size, task.steps)
        self._replay = ReplayBuffer(capacity, self._layout.empty(), choice, settings.gamma)
        self._pending_updates: float
        self.add_state("_pending_updates", 0.0)  # the fraction that the last round left over

    def make_critics(self, count: int) -> Critics:
        """So many networks of observations and actions, as one module that gives (count, batch)."""
        hidden = self.settings.critic_hidden
        return Critics(
            self.make_network(1, hidden=hidden, takes_actions=True, gives_values=True)
            for _ in range(count)
        )

    def checkpointed_replay(self) -> Replay:
        return self._replay

    @property
    def _unit(self) -> float:
        # Losses work in the environment's units, so that a term of the user's keeps its weight.
        return self._normalizer.reward_scale if self._task.format > 1 else 1.0

    def _learn(self, experience: Experience) -> None:
        self._replay.add(experience)
        self._normalizer.observe(experience)
        counted = min(experience.size, max(0, self.steps - self.settings.learning_starts))
        owed = self._pending_updates + counted * self.settings.updates_per_step
        due, self._pending_updates = divmod(owed, 1)
        for _ in range(int(due)):
            self.updates += 1
            self.update_networks(self._sample_batch())

    def _sample_batch(self) -> Batch:
        fields = self._replay.sample(self._rng, self.settings.batch_size, self.settings.n_steps)
        fields["rewards"] = fields["rewards"] * (self._unit / self._normalizer.reward_scale)
        for name in ("observations", "next_observations"):
            fields[name] = self._inputs(fields[name])
        return Batch(fields, lambda _, array: self._for_losses(array))

    def _head(self) -> Head:
        return (
            self.exploration_head().at_random() if self._warming_up() else self.exploration_head()
        )

    def _warming_up(self) -> bool:
        return self.steps < self.settings.learning_starts
