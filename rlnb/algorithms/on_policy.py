"""What PPO and A2C share: the networks, the advantages and the critic's loss."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.algorithms.learner import Learner, Loss
from rlnb.algorithms.networks import Network
from rlnb.algorithms.returns import advantages
from rlnb.algorithms.settings import OnPolicy
from rlnb.policy.actions import Choices
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import LOG_ROOT_2PI, Categorical, Gaussian, Head, groups

Settings = TypeVar("Settings", bound=OnPolicy)


class Batch(NamedTuple):
    """Steps of a rollout. A loss gets them as tensors, with a leading axis over the steps."""

    observations: Any  # flat and scaled, as the networks take them
    actions: Any  # as sampled, before limits
    log_probs: Any  # of those actions, before this rollout's updates
    advantages: Any
    returns: Any  # the critic's targets


class OnPolicyLearner(Learner[Settings]):
    _activation = "tanh"
    _adam_eps = 1e-5
    _put_off: Iterable[Batch] = ()  # what the critic has yet to learn from

    def _build(self) -> Network:
        if isinstance(self._actions, Choices):
            actor = self._network(sum(self._actions.counts))
        else:
            actor = self._network(size := self._actions.size)
            actor.log_std = nn.Parameter(torch.full((size,), self.settings.log_std_init))
        self.actor = self._trained("actor", actor.orthogonal(last_gain=0.01))
        self.critic = self._trained("critic", self._network(1).orthogonal(last_gain=1.0))
        return self.actor

    def log_probs(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities under the actor, and its entropies; each (batch,)."""
        outputs = self.actor(observations)
        if not isinstance(self._actions, Choices):
            log_std = self.actor.get_parameter("log_std")
            z = (actions - outputs) / log_std.exp()
            entropy = (log_std + LOG_ROOT_2PI + 0.5).sum().expand(len(outputs))
            return (-0.5 * z**2 - log_std - LOG_ROOT_2PI).sum(dim=1), entropy
        logs = [outputs[:, group].log_softmax(dim=1) for group in groups(self._actions.counts)]
        chosen = [log.gather(1, actions[:, [i]]) for i, log in enumerate(logs)]
        every = torch.cat(logs, dim=1)
        return torch.cat(chosen, dim=1).sum(dim=1), -(every.exp() * every).sum(dim=1)

    def critic_loss(self, batch: Batch) -> Loss:
        """The loss for `self.critic`, and numbers for `run.updates`. Override it to change it."""
        return 0.5 * (self._value(batch.observations) - batch.returns).square().mean(), {}

    def _minibatches(self, size: int) -> list[np.ndarray]:
        """Which of a rollout's steps each update takes."""
        raise NotImplementedError

    def _learn(self, experience: Experience) -> None:
        rollout, minibatches = self._rollout(experience), self._minibatches(experience.size)
        if not self._layout.images:  # pixels become floats a minibatch at a time
            rollout = self._as_inputs(rollout)
        # The built-in actor's loss never looks at the critic, which can so wait. A user's might.
        critic_waits = bool(self._gradients)
        for batch in self._batches(rollout, minibatches):
            self._descend("actor", batch)
            if not critic_waits:
                self._descend("critic", batch)
            self.updates += 1
        self._put_off = self._batches(rollout, minibatches) if critic_waits else ()
        self._note({"learning_rate": self._learning_rate()})
        # Only now: the updates had to see the scaling that the actions were chosen with.
        self._normalizer.observe(experience)

    def _catch_up(self) -> None:
        batches, self._put_off = self._put_off, ()
        for batch in batches:
            self._descend("critic", batch)

    def _batches(self, rollout: Batch, minibatches: list[np.ndarray]) -> Iterator[Batch]:
        for chosen in minibatches:
            batch = Batch(*[array.take(chosen, axis=0) for array in rollout])
            yield self._as_inputs(batch) if self._layout.images else batch

    def _as_inputs(self, batch: Batch) -> Batch:
        return batch._replace(observations=self._inputs(batch.observations))

    def _rollout(self, experience: Experience) -> Batch:
        shape = experience.rewards.shape
        flat = Experience(*(a.reshape(experience.size, *a.shape[2:]) for a in experience))
        log_probs = flat.log_probs
        if self._task.stale:
            log_probs = self._in_chunks(
                lambda *step: self.log_probs(*step)[0], flat.observations, flat.actions
            )
        weights = np.exp(np.minimum(log_probs - flat.log_probs, 0))
        values = self._in_chunks(self._value, flat.observations)
        gains = advantages(
            rewards=experience.rewards / self._normalizer.reward_scale,
            values=values.reshape(shape),
            next_values=self._in_chunks(self._value, flat.next_observations).reshape(shape),
            terminated=experience.terminated,
            ended=experience.ended,
            gamma=self.settings.gamma,
            gae_lambda=self.settings.gae_lambda,
            weights=weights.reshape(shape),
        ).ravel()
        returns = values + weights * gains
        if self.settings.normalize_advantage and len(gains) > 1:
            gains = (gains - gains.mean()) / (gains.std() + 1e-8)
        targets = ((weights * gains).astype(np.float32), returns.astype(np.float32))
        return Batch(flat.observations, flat.actions, log_probs, *targets)

    def _value(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic(observations)[:, 0]
        return values

    def _head(self) -> Head:
        if isinstance(self._actions, Choices):
            return Categorical(self._actions.counts)
        return Gaussian(tuple(self.actor.get_parameter("log_std").tolist()))
