"""What DQN, DDPG, TD3 and SAC share: the replay buffer and the pace of updates."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from rlnb.algorithms.learner import Learner, Task
from rlnb.algorithms.networks import Critics
from rlnb.algorithms.replay import Replay
from rlnb.algorithms.returns import n_step
from rlnb.algorithms.settings import OffPolicy
from rlnb.policy.actions import Choices
from rlnb.policy.experience import Experience

Settings = TypeVar("Settings", bound=OffPolicy)


class Batch(NamedTuple):
    """Replayed transitions. A loss gets them as tensors, with a leading axis over them."""

    observations: Any  # flat and scaled, as the networks take them
    actions: Any  # from -1 to 1, or for DQN an index from 0; (batch, actions)
    rewards: Any  # the discounted sum of up to `n_steps`
    next_observations: Any  # after those steps
    discounts: Any  # on the value of `next_observations`; 0 where the episode terminated


class OffPolicyLearner(Learner[Settings]):
    _replay: Replay

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        row, number = self._layout.empty(), np.zeros((), np.float32)
        kind = np.int64 if isinstance(self._actions, Choices) else np.float32
        like = Batch(row, np.zeros(self._actions.size, kind), number, row, number)
        self._replay = Replay(min(settings.buffer_size, task.steps), like._asdict())
        self._owed = 0.0  # the fraction of an update that the last round left over

    def _update(self, batch: Batch) -> None:
        raise NotImplementedError

    def _learn(self, experience: Experience) -> None:
        self._store(experience)
        self._normalizer.observe(experience)
        counted = min(experience.size, max(0, self.steps - self.settings.learning_starts))
        due, self._owed = divmod(self._owed + counted * self.settings.updates_per_step, 1)
        for _ in range(int(due)):
            self.updates += 1
            self._update(self._sample())
        if due:
            self._note({"learning_rate": self._learning_rate()})

    def _store(self, experience: Experience) -> None:
        gamma, n = self.settings.gamma, self.settings.n_steps
        sums, discounts, last = n_step(
            experience.rewards, experience.terminated, experience.ended, gamma, n
        )
        after = experience.next_observations[last, np.arange(last.shape[1])]
        steps = Batch(experience.observations, experience.actions, sums, after, discounts)
        self._replay.add({k: v.reshape(-1, *v.shape[2:]) for k, v in steps._asdict().items()})

    def _sample(self) -> Batch:
        raw = Batch(**self._replay.sample(self._rng, self.settings.batch_size))
        rewards = raw.rewards / self._normalizer.reward_scale
        before, after = self._inputs(raw.observations), self._inputs(raw.next_observations)
        return Batch(before, raw.actions, rewards, after, raw.discounts)

    def _critics(self, count: int) -> Critics:
        return Critics(self._network(1, self._actions.size) for _ in range(count))

    def _warming_up(self) -> bool:
        return self.steps < self.settings.learning_starts

    def _move_targets(self) -> None:
        for target in self._targets:
            target.follow(self.settings.tau)

    def _counters(self) -> tuple[str, ...]:
        return (*super()._counters(), "_owed")
