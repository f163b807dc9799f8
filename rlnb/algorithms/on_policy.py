"""What all learners from fresh rollouts share: the networks, advantages and the critic's loss."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlnb._util.memory import LARGE
from rlnb.algorithms.auto import critic_layers
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.core import Arrays
from rlnb.algorithms.learner import BaseLearner, Loss
from rlnb.algorithms.memory import ages, in_rollout, shuffled_sequences
from rlnb.algorithms.networks import Network
from rlnb.algorithms.returns import advantages, explained_variance
from rlnb.algorithms.settings import OnPolicy
from rlnb.policy.actions import groups
from rlnb.policy.experience import Experience, flat
from rlnb.policy.exploration import LOG_ROOT_2PI, Categorical, Gaussian, Head, Hybrid

Settings = TypeVar("Settings", bound=OnPolicy)

_FITS = 30  # each looks about 1 / (1 - gae_lambda) steps further ahead than the one before


class OnPolicyLearner(BaseLearner[Settings]):
    """The base of any algorithm that learns from fresh rollouts. Define `actor_loss`.

    It has an `actor`, a `critic` and the critic's loss. A batch has `observations`, `actions` (as
    sampled, before limits), `advantages`, `returns` (the critic's targets), `rewards`,
    `next_observations` and `discounts`, and `log_probs` and `values` from before the rollout's
    updates. If the settings have `n_epochs` and `batch_size`, a rollout is split by them.
    """

    _adam_eps = 1e-5
    _memory_rate = 0.3  # its changes add up along a sequence, and would overturn a good policy
    _deferred: Iterable[Batch] = ()  # what the critic has yet to learn from
    _explained = 0.0  # of the variance of the last rollout's returns

    def build_networks(self) -> None:
        size = self._actions.size - len(self._actions.counts)  # of the continuous elements
        actor = self.make_network(sum(self._actions.counts) + size)
        if size:
            actor.log_std = nn.Parameter(torch.full((size,), self.settings.log_std_init))
        self.actor = self.add_network("actor", actor.orthogonal(last_gain=0.01))
        critic = self.make_network(1, hidden=critic_layers(self.settings, self.observation_size))
        self.critic = self.add_network("critic", critic.orthogonal(last_gain=1.0))

    def log_probs(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities under the actor, and its entropies; each (batch,)."""
        outputs, counts = self.actor(observations), self._actions.counts
        logs = [outputs[:, group].log_softmax(dim=1) for group in groups(counts)]
        chosen = [log.gather(1, actions[:, [i]].long()) for i, log in enumerate(logs)]
        entropies = [-log.exp() * log for log in logs]
        if len(counts) < self._actions.size:
            log_std = self.actor.get_parameter("log_std")
            z = (actions[:, len(counts) :] - outputs[:, sum(counts) :]) / log_std.exp()
            chosen.append(-0.5 * z**2 - log_std - LOG_ROOT_2PI)
            entropies.append((log_std + LOG_ROOT_2PI + 0.5).expand_as(z))
        return torch.cat(chosen, dim=1).sum(dim=1), torch.cat(entropies, dim=1).sum(dim=1)

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`."""
        raise NotImplementedError

    def critic_loss(self, batch: Batch) -> Loss:
        """The loss for `self.critic`, and numbers for `run.updates`. Override it to change it."""
        return 0.5 * (self.state_values(batch.observations) - batch.returns).square().mean(), {}

    def update_networks(self, batch: Batch) -> None:
        self._update_actor(batch)
        if not self._defers_critic:
            self.descend("critic", batch)
        self._finish_update(batch)

    def exploration_head(self) -> Head:
        if len(counts := self._actions.counts) == self._actions.size:
            return Categorical(counts)
        log_std = tuple(self.actor.get_parameter("log_std").tolist())
        return Hybrid(counts, log_std) if counts else Gaussian(log_std)

    def state_values(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic(observations)[:, 0]
        return values

    def finish_learning(self) -> None:
        batches, self._deferred = self._deferred, ()
        for batch in batches:
            self.descend("critic", batch)

    @property
    def _defers_critic(self) -> bool:
        # The built-in actor's loss never uses the critic, so the critic can learn while the workers
        # collect. A user's loss might use it, and a memory is shared, so there the two take turns.
        return bool(self._gradients) and not self._recurrent

    def _update_actor(self, batch: Batch) -> None:
        self.descend("actor", batch)

    def _learn(self, experience: Experience) -> None:
        if is_first := self._normalizer.has_seen_nothing:  # until now, every input has been 0
            self._normalizer.observe(experience)
        if self._recurrent:
            self._ages = ages(experience.ended, self.settings.sequence_length)
        if not (self._task.warm or self.updates) and self._task.format > 1:
            self._start_at_level(experience)
        rollout, minibatches = self._rollout(experience), self._minibatches(experience.size)
        self._explained = explained_variance(rollout["values"], rollout["returns"])
        for batch in self._batches(rollout, minibatches):
            self.update_networks(batch)
            self._train_memory()
            self.updates += 1
            self._average_policy()
        self._deferred = self._batches(rollout, minibatches) if self._defers_critic else ()
        # The scaling is about to change. Raw rows would get the new one, and after a warm start
        # so would the critic's weights, while its batches still had the old one.
        if self._keeps_raw or self._normalizer.on_change:
            self.finish_learning()
        if not is_first:  # it changes last: the updates had to see the one that chose the actions
            self._normalizer.observe(experience)

    @torch.no_grad()
    def _start_at_level(self, experience: Experience) -> None:
        """Give a new critic the constant value that fits the rewards.

        Under a running cost it would take dozens of rollouts to sink there. Meanwhile states that
        it has seldom seen look better than the rest, and the actor heads for them. Where most
        steps pay the same, that pull is all that there is to follow, so it stays.
        """
        rewards, critic = experience.rewards, getattr(self, "critic", None)
        is_dense = (rewards != np.median(rewards)).mean() > 0.5
        stopping = 1 - self.settings.gamma * (~experience.terminated).mean()
        if is_dense and stopping and isinstance(critic, Network):
            level = rewards.mean() / self._normalizer.reward_scale / stopping
            critic.layers[-1].get_parameter("matrix")[:, -1] += float(level)

    def _fit_critic(self, lessons: Sequence[Experience], count: int) -> Iterator[None]:
        total = sum(lesson.size for lesson in lessons)
        for lesson in list(lessons) * _FITS:
            if self._recurrent:
                self._ages = ages(lesson.ended, self.settings.sequence_length)
            shape = -(-count * lesson.size // (_FITS * total)), min(lesson.size, 256)
            minibatches = list(self._rng.integers(lesson.size, size=shape))
            for batch in self._batches(self._rollout(lesson, taught=True), minibatches):
                self.descend("critic", batch)
                yield

    def _signs(self) -> dict[str, float]:
        return {"explained_variance": self._explained, **super()._signs()}

    def _minibatches(self, size: int) -> list[np.ndarray]:
        """Which of a rollout's steps each update takes."""
        if (epochs := getattr(self.settings, "n_epochs", None)) is None:
            return [np.arange(size)]
        length = getattr(self.settings, "batch_size", size)
        orders = (
            shuffled_sequences(self._rng, self._ages)
            if self._recurrent
            else self._rng.permutation(size)
            for _ in range(epochs)
        )
        return [
            chosen for order in orders for chosen in np.split(order, range(length, size, length))
        ]

    def _batches(self, rollout: Arrays, minibatches: list[np.ndarray]) -> Iterator[Batch]:
        for chosen in minibatches:
            batch = Batch(rollout, partial(self._take, chosen))
            if self._recurrent:
                batch = batch._replace(**self._recall(rollout, in_rollout(chosen, self._ages)))
            yield batch

    def _take(self, chosen: np.ndarray, name: str, array: Any) -> Any:
        taken = array.take(chosen, axis=0) if isinstance(array, np.ndarray) else array[chosen]
        is_raw = name == "next_observations" or (name == "observations" and self._keeps_raw)
        return self._for_losses(self._inputs(taken) if is_raw else taken)

    def _rollout(self, experience: Experience, taught: bool = False) -> Arrays:
        """`taught` steps were a teacher's, whose probabilities are not known."""
        shape, actions = experience.rewards.shape, flat(experience.actions)
        before, after = flat(experience.observations), flat(experience.next_observations)
        extras = {name: flat(array) for name, array in experience.extras.items()}
        log_probs = behaviour = extras.pop("log_probs", np.zeros(len(actions), np.float32))
        at_start = partial(self._in_chunks, memory=extras.get("memory"))
        if self._task.stale and not taught:
            log_probs = at_start(lambda *step: self.log_probs(*step)[0], before, actions)
        weights = np.exp(np.minimum(log_probs - behaviour, 0))
        values = at_start(self.state_values, before)
        next_values = self._next_values(experience, values.reshape(shape))
        extras.pop("next_memory", None)
        # Pixels and large rollouts become inputs a minibatch at a time, in `_take`, to save memory.
        self._keeps_raw = bool(self._layout.images) or experience.observations.nbytes > LARGE
        rewards = experience.rewards / self._normalizer.reward_scale
        gains = advantages(
            rewards=rewards,
            values=values.reshape(shape),
            next_values=next_values,
            terminated=experience.terminated,
            ended=experience.ended,
            gamma=self.settings.gamma,
            gae_lambda=self.settings.gae_lambda,
            weights=weights.reshape(shape),
        ).ravel()
        returns = values + weights * gains
        if self.settings.normalize_advantage and len(gains) > 1:
            gains = (gains - gains.mean()) / (gains.std() + 1e-8)
        return {
            "observations": before if self._keeps_raw or self._recurrent else self._inputs(before),
            "actions": actions,
            "log_probs": log_probs,
            "advantages": (weights * gains).astype(np.float32),
            "returns": returns.astype(np.float32),
            "values": values,
            "rewards": flat(rewards).astype(np.float32),
            "next_observations": after,
            "discounts": np.float32(self.settings.gamma) * ~flat(experience.terminated),
            **extras,
        }

    def _next_values(self, experience: Experience, values: np.ndarray) -> np.ndarray:
        """Within an episode, the next step's value is known already."""
        result, is_last = np.roll(values, -1, axis=0), experience.ended.copy()
        is_last[-1] = True
        rows = flat(experience.next_observations)[np.flatnonzero(is_last)]
        memory = experience.extras.get("next_memory")
        memory = None if memory is None else memory[is_last]
        result[is_last] = self._in_chunks(self.state_values, rows, memory=memory)
        return result
