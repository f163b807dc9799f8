"""Deep Q-learning (Mnih et al., 2015) with double estimates (van Hasselt et al., 2016)."""

import torch
from torch import Tensor

from rlnb.algorithms.learner import Loss
from rlnb.algorithms.networks import Network
from rlnb.algorithms.off_policy import Batch, OffPolicyLearner
from rlnb.algorithms.settings import DQN
from rlnb.policy.actions import Choices
from rlnb.policy.exploration import Greedy, Head


class DQNLearner(OffPolicyLearner[DQN]):
    """DQN's learner. Subclass it, override `critic_loss`, and pass the class as
    `rlnb.DQN(learner=...)`. The loss may use `critic` and `target_critic`, which give a value for
    each action, and `targets`."""

    _epsilon = 1.0

    def _build(self) -> Network:
        assert isinstance(self._actions, Choices)
        self.critic = self._trained("critic", self._network(self._actions.counts[0]))
        self.target_critic = self._trailing("critic", self.critic)
        return self.critic

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """What the critic should say for each transition; (batch,)."""
        # One network chooses and the other judges, so that the same error is not counted twice.
        best = self.critic(batch.next_observations).argmax(dim=1, keepdim=True)
        value = self.target_critic(batch.next_observations).gather(1, best)[:, 0]
        targets: Tensor = batch.rewards + batch.discounts * value
        return targets

    def critic_loss(self, batch: Batch) -> Loss:
        """The loss for `self.critic`, and numbers for `run.updates`. Override it to change it."""
        values = self.critic(batch.observations).gather(1, batch.actions)[:, 0]
        return torch.nn.functional.huber_loss(values, self.targets(batch)), {}

    def _update(self, batch: Batch) -> None:
        self._descend("critic", batch)
        interval = self.settings.target_update_interval * self.settings.updates_per_step
        if self.updates % max(1, round(interval)) == 0:
            self._move_targets()
        self._note({"epsilon": self._epsilon})

    def _value(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic(observations).amax(dim=1)
        return values

    def _head(self) -> Head:
        if self._warming_up():
            return Greedy(1.0)
        s = self.settings
        due = self._schedule(
            s.exploration_initial_eps, s.exploration_final_eps, s.exploration_fraction
        )
        # A resume with more steps stretches the schedule, but must not explore all over again.
        self._epsilon = min(due, max(self._epsilon, s.exploration_final_eps))
        return Greedy(self._epsilon)

    def _counters(self) -> tuple[str, ...]:
        return (*super()._counters(), "_epsilon")
