"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import Loss
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.settings import DDPG, Deterministic
from rlnb.policy.exploration import Head, Noisy

Settings = TypeVar("Settings", bound=Deterministic)


class DeterministicLearner(OffPolicyLearner[Settings]):
    """DDPG, with the three places at which TD3 differs from it."""

    _n_critics = 1

    def _target_noise(self, count: int) -> np.ndarray:
        return np.zeros((count, self._actions.size), np.float32)

    def _actor_is_due(self) -> bool:
        return True

    def build_networks(self) -> None:
        self.actor = self.add_network("actor", self.make_network(self._actions.size))
        self.critic = self.add_network("critic", self.make_critics(self._n_critics))
        self.target_actor = self.add_target(self.actor)
        self.target_critic = self.add_target(self.critic)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """What the critics should say for each transition; (batch,)."""
        actions = self.target_actor(batch.next_observations).tanh()
        actions = (actions + self._tensor(self._target_noise(len(actions)))).clamp(-1, 1)
        value = self.target_critic(batch.next_observations, actions).amin(dim=0)
        targets: Tensor = batch.rewards + batch.discounts * value
        return targets

    def critic_loss(self, batch: Batch) -> Loss:
        """The loss for `self.critic`, and numbers for `run.updates`. Override it to change it."""
        values = self.critic(batch.observations, batch.actions)
        squares = self.squared_errors(batch, values, self.targets(batch))
        return 0.5 * squares.mean(dim=1).sum(), {}

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`. Override it to change it."""
        return -self.state_values(batch.observations).mean(), {}

    def update_networks(self, batch: Batch) -> None:
        self.descend("critic", batch)
        if is_due := self._actor_is_due():
            self.descend("actor", batch)
        self._finish_update(batch, move_targets=is_due)

    def exploration_head(self) -> Head:
        settings = self.settings
        return Noisy(settings.noise_std, settings.noise_theta if settings.noise == "ou" else 1.0)

    def state_values(self, observations: Tensor) -> Tensor:
        return self.action_values(observations, self.actor(observations).tanh())

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.critic[0](observations, actions)[:, 0]
        return values


class DDPGLearner(DeterministicLearner[DDPG]):
    """DDPG's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.DDPG(learner=...)`. A loss may use `actor` (whose tanh is the action), `critic`,
    `target_actor`, `target_critic` and `targets`."""
