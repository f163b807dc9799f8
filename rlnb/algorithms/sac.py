"""Soft actor-critic with a tuned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import Loss
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.settings import SAC
from rlnb.policy.exploration import LOG_ROOT_2PI, LOG_STD_LIMITS, Head, Squashed

FIRST_TEMPERATURE = 0.01  # against returns that are scaled to about 1


class SACLearner(OffPolicyLearner[SAC]):
    """SAC's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.SAC(learner=...)`. A loss may use `actor`, `critic`, `target_critic`, `sample`,
    `targets` and `temperature`."""

    def build_networks(self) -> None:
        self.actor = self.add_network("actor", self.make_network(2 * self._actions.size))
        self.critic = self.add_network("critic", self.make_critics(2))
        self.target_critic = self.add_target(self.critic)
        first = FIRST_TEMPERATURE if self._normalizer.scales_rewards else 1.0
        log_temperature = nn.ParameterList([torch.tensor([math.log(first)])])
        self._log_temperature = self._add_optimizer("log_temperature", log_temperature)

    @property
    def temperature(self) -> float:
        """The weight of entropy now, in the units of the reward."""
        if isinstance(self.settings.ent_coef, str):
            return self._unit * math.exp(self._log_temperature.values.item())
        return self.settings.ent_coef

    def sample(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Actions from -1 to 1 that gradients flow through, and their log-probabilities."""
        mean, log_std = self.actor(observations).chunk(2, dim=1)
        log_std = log_std.clamp(*LOG_STD_LIMITS)
        noise = self._tensor(self._noise(*mean.shape))
        u = mean + log_std.exp() * noise
        # The Gaussian's density, divided by tanh's slope for the change of variable. The slope is
        # 1 / cosh(u)^2, which stays exact at the limits, where 1 - tanh(u)^2 rounds to 0.
        log_cosh = torch.logaddexp(u, -u) - math.log(2)
        log_probs = -0.5 * noise**2 - log_std - LOG_ROOT_2PI + 2 * log_cosh
        return u.tanh(), log_probs.sum(dim=1)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """What the critics should say for each transition; (batch,)."""
        actions, log_probs = self.sample(batch.next_observations)
        # The lower of two estimates, since the actor seeks out their errors upwards.
        value = self.target_critic(batch.next_observations, actions).amin(dim=0)
        targets: Tensor = batch.rewards + batch.discounts * (value - self.temperature * log_probs)
        return targets

    def critic_loss(self, batch: Batch) -> Loss:
        """The loss for `self.critic`, and numbers for `run.updates`. Override it to change it."""
        values = self.critic(batch.observations, batch.actions)
        squares = self.squared_errors(batch, values, self.targets(batch))
        return 0.5 * squares.mean(dim=1).sum(), {}

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`. Override it to change it.

        The temperature is tuned by the "entropy" among those numbers, if there is one.
        """
        actions, log_probs = self.sample(batch.observations)
        value = self.critic(batch.observations, actions).amin(dim=0)
        return (self.temperature * log_probs - value).mean(), {"entropy": -log_probs.mean()}

    def update_networks(self, batch: Batch) -> None:
        self.descend("critic", batch)
        if self.updates % self.settings.policy_delay == 0:
            entropy = self.descend("actor", batch).get("entropy")
            if isinstance(self.settings.ent_coef, str):
                self._tune_temperature(self._entropy(batch) if entropy is None else entropy)
        self._finish_update(batch)

    def exploration_head(self) -> Head:
        return Squashed()

    def state_values(self, observations: Tensor) -> Tensor:
        actions = self.actor(observations)[:, : self._actions.size].tanh()
        return self.action_values(observations, actions)

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.critic(observations, actions).amin(dim=0)
        return values

    def _tune_temperature(self, entropy: float) -> None:
        """Descend log(temperature) * (entropy - target): too little entropy raises it."""
        target, size = self.settings.target_entropy, self._actions.size
        named = {"auto": -size, "half": -size // 2}
        excess = entropy - (named[target] if isinstance(target, str) else target)
        self._log_temperature.gradients.fill_(excess)
        self._log_temperature.step(self._learning_rate())
        self._note({"ent_coef": self.temperature})

    @torch.no_grad()
    def _entropy(self, batch: Batch) -> float:
        return -self.sample(batch.observations)[1].mean().item()
