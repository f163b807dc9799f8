"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rlnb.algorithms.learner import Loss
from rlnb.algorithms.networks import Network
from rlnb.algorithms.off_policy import Batch, OffPolicyLearner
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

    def _build(self) -> Network:
        self.actor = self._trained("actor", self._network(self._actions.size))
        self.critic = self._trained("critic", self._critics(self._n_critics))
        self.target_actor = self._trailing("actor", self.actor)
        self.target_critic = self._trailing("critic", self.critic)
        return self.actor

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
        errors = self.critic(batch.observations, batch.actions) - self.targets(batch)
        return 0.5 * errors.square().mean(dim=1).sum(), {}

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`. Override it to change it."""
        return -self._value(batch.observations).mean(), {}

    def _update(self, batch: Batch) -> None:
        self._descend("critic", batch)
        if self._actor_is_due():
            self._descend("actor", batch)
            self._move_targets()

    def _value(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic[0](observations, self.actor(observations).tanh())[:, 0]
        return values

    def _head(self) -> Head:
        theta = self.settings.noise_theta if self.settings.noise == "ou" else 1.0
        return Noisy(uniform=self._warming_up(), std=self.settings.noise_std, theta=theta)


class DDPGLearner(DeterministicLearner[DDPG]):
    """DDPG's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.DDPG(learner=...)`. A loss may use `actor` (whose tanh is the action), `critic`,
    `target_actor`, `target_critic` and `targets`."""
