"""Deep Q-learning (Mnih et al., 2015) with double estimates (van Hasselt et al., 2016)."""

import torch
from torch import Tensor

from rlnb.algorithms.auto import critic_layers
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import Loss, schedule
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.settings import DQN
from rlnb.policy.actions import Choices
from rlnb.policy.exploration import Greedy, Head


class DQNLearner(OffPolicyLearner[DQN]):
    """DQN's learner. Subclass it, override `critic_loss`, and pass the class as
    `rlnb.DQN(learner=...)`. The loss may use `critic` and `target_critic`, which give a value for
    each action, and `targets`."""

    _epsilon: float

    def build_networks(self) -> None:
        assert isinstance(self._actions, Choices)
        hidden = critic_layers(self.settings, self.observation_size)
        network = self.make_network(self._actions.counts[0], hidden=hidden, gives_values=True)
        self.critic = self.add_network("critic", network)
        self.target_critic = self.add_target(self.critic)
        self.add_state("_epsilon", self.settings.exploration_final_eps if self._task.warm else 1.0)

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
        values, targets = self.action_values(batch.observations, batch.actions), self.targets(batch)
        losses = torch.nn.functional.huber_loss(values, targets, reduction="none", delta=self._unit)
        return (self.importance_weights(batch, values - targets) * losses).mean(), {}

    def update_networks(self, batch: Batch) -> None:
        self.descend("critic", batch)
        interval = self.settings.target_update_interval * self.settings.updates_per_step
        self._finish_update(batch, move_targets=self.updates % max(1, round(interval)) == 0)
        self._note({"epsilon": self._epsilon})

    def exploration_head(self) -> Head:
        if not self._warming_up():
            s = self.settings
            progress = self.steps / (s.exploration_fraction * self._task.steps)
            due = schedule(s.exploration_initial_eps, s.exploration_final_eps, progress)
            # A resume with more steps stretches the schedule, but must not explore all over again.
            self._epsilon = min(due, max(self._epsilon, s.exploration_final_eps))
        return Greedy(self._epsilon)

    def state_values(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic(observations).amax(dim=1)
        return values

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.critic(observations).gather(1, actions)[:, 0]
        return values
