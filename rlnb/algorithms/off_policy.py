"""What all learners from replay share: the buffer, its batches and the pace of updates."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlnb._legacy.formats import upgrade_learner
from rlnb.algorithms.auto import critic_layers
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.compression import slopes_at
from rlnb.algorithms.core import Arrays, Replay, Task
from rlnb.algorithms.learner import BaseLearner, schedule
from rlnb.algorithms.networks import Critics
from rlnb.algorithms.priorities import FIRST_BETA, Priorities
from rlnb.algorithms.replay import buffer_for
from rlnb.algorithms.returns import explained_variance
from rlnb.algorithms.settings import OffPolicy
from rlnb.algorithms.state import to_array
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import Head

Settings = TypeVar("Settings", bound=OffPolicy)

_MOST_RANDOM_STEPS = 10_000
# After so many updates the policy's actions must be tried, or the critic overrates them ever more.
_MOST_BLIND_UPDATES = 500
_LEAST_FACTOR = 0.2  # where the decay of the actor's learning rate ends
# Not kept by `add_state`, which would warn where another total changes whether there are any.
_LEFT = "_random_episodes_left"


class OffPolicyLearner(BaseLearner[Settings]):
    """The base of any algorithm that learns from replay.

    Define `build_networks`, a `<name>_loss` for each network, `exploration_head` and
    `state_values`. A batch has `observations`, `actions`, `rewards` (the discounted sum of up to
    `n_steps`), `next_observations` (after those) and `discounts` (0 where an episode terminated).
    """

    _last_batch: Batch | None = None
    # The actor's loss would bend the memory towards states that the critic overrates.
    _memory_ignores = ("actor",)

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        self._learning_starts = int(self.settings.learning_starts)
        self._starts_by_total = settings.learning_starts == "auto"
        self._replay = buffer_for(settings, task, self._layout)
        self._priorities = Priorities(self._replay.capacity) if settings.prioritized else None
        self._saved_priorities: np.ndarray | None = None  # until the buffer has been restored
        self._pending_updates: float
        self.add_state("_pending_updates", 0.0)  # the fraction that the last round left over
        self._random_episodes_left = _random_episodes(self.settings)

    def make_critics(self, count: int) -> Critics:
        """So many networks of observations and actions, as one module that gives (count, batch)."""
        hidden = critic_layers(self.settings, self.observation_size + self.action_size)
        critics = [
            self.make_network(1, hidden=hidden, takes_actions=True, gives_values=True)
            for _ in range(count)
        ]
        for critic in critics:
            critic.compression = lambda: self._normalizer.compression
        return Critics(critics)

    def squared_errors(self, batch: Batch, values: Tensor, targets: Tensor) -> Tensor:
        """For the values of `make_critics`: their weighted squared errors; (critics, batch).

        An error counts as one in the network's output. Its weight never depends on the target, so
        the critic still learns the mean, however rare a penalty is.
        """
        slopes = slopes_at(values.detach() / self._unit, self._normalizer.compression)
        errors: Tensor = (values - targets) / slopes
        return self.importance_weights(batch, errors) * errors.square()

    def importance_weights(self, batch: Batch, errors: Tensor) -> Tensor | float:
        """What to multiply each transition's loss by, which is 1 without `prioritized`.

        Args:
            errors: Values minus targets, (batch,) or (critics, batch). They become the priorities.
        """
        if self._priorities:
            if errors.shape[-1:] != batch.weights.shape:
                raise TypeError(
                    f"errors has the shape {tuple(errors.shape)}, but priorities need (batch,) or "
                    "(critics, batch). Drop a column's last axis with [:, 0], and take no mean "
                    "over the batch."
                )
            self._priorities.report(np.atleast_2d(to_array(errors))[-1] / self._unit)
        return batch.weights if self._priorities else 1.0

    def checkpoint_state(self) -> tuple[dict[str, Any], Arrays]:
        values, arrays = super().checkpoint_state()
        values["learning_starts"] = self._learning_starts
        if _random_episodes(self.settings):
            values["state"][_LEFT] = str(self._random_episodes_left)
        if self._priorities:
            arrays["state._priorities"] = self._priorities.saved(self._replay)
        return values, arrays

    def restore_state(self, values: dict[str, Any], arrays: Arrays) -> None:
        values, arrays = upgrade_learner(values, arrays)
        if self._starts_by_total and values["updates"]:  # A new total must not renew the warm-up.
            done = max(values["steps"], int(OffPolicy.learning_starts))  # for older checkpoints
            self._learning_starts = values.get("learning_starts", min(self._learning_starts, done))
            vars(self.settings)["learning_starts"] = self._learning_starts
        state, most = dict(values["state"]), _random_episodes(self.settings)
        self._random_episodes_left = min(int(state.pop(_LEFT, most)), most)
        super().restore_state({**values, "state": state}, arrays)
        self._saved_priorities = arrays.get("state._priorities")

    def checkpointed_replay(self) -> Replay:
        return self._replay

    @property
    def _unit(self) -> float:
        # Losses work in the environment's units, so that a term of the user's keeps its weight.
        return self._normalizer.reward_scale if self._task.format > 1 else 1.0

    @property
    def _rate_factor(self) -> float:
        after = getattr(self.settings, "actor_decay", None)
        if not after or self.updates <= after:
            return 1.0
        return max(_LEAST_FACTOR, math.sqrt(after / self.updates))

    def _learn(self, experience: Experience) -> None:
        if self._priorities and self._saved_priorities is not None:
            self._priorities.restore(self._replay, self._saved_priorities)
        self._saved_priorities = None
        self._replay.add(experience._replace(next_observations=experience.next_observations[:]))
        self._normalizer.observe(experience)
        left = max(0, self._random_episodes_left - int(experience.ended.sum()))
        self._random_episodes_left = left if self._explores() else 0  # also after a new total
        counted = min(experience.size, max(0, self.steps - self._learning_starts))
        if self._replay.stop < min(self._learning_starts, self._replay.capacity):
            counted = 0  # A new stage has emptied the buffer, and a few rows would be overfit.
        owed = self._pending_updates + counted * self.settings.updates_per_step
        due, self._pending_updates = divmod(owed, 1)
        for _ in self._updating(int(due)):
            pass

    def _updating(self, count: int) -> Iterator[None]:
        for batch in self._batches(count):
            self.updates += 1
            self._normalizer.adapt_compression()
            self.update_networks(batch)
            self._last_batch = batch
            self._train_memory()
            self._average_policy()
            yield

    def _fit_critic(self, lessons: Sequence[Experience], count: int) -> Iterator[None]:
        if "actor" not in self._optimizers:
            yield from self._updating(count)
            return
        for batch in self._batches(count):
            self._finish_update(batch, done=("actor",))
            yield

    def _batches(self, count: int) -> Iterator[Batch]:
        if not self._priorities:
            yield from (self._sample_batch() for _ in range(count))
            return
        self._priorities.admit(self._replay)
        size, beta = self.settings.batch_size, schedule(FIRST_BETA, 1.0, self._progress)
        for places, weights in self._priorities.batches(self._rng, count, size, beta):
            fields = self._replay.transitions(places, self.settings.n_steps)
            yield self._batch(fields | {"weights": weights})

    @torch.no_grad()
    def _signs(self) -> dict[str, float]:
        """The critic's values on the last batch, against what its next values imply."""
        if (batch := self._last_batch) is None:
            return {}
        before, actions, rewards, after, discounts = map(self._tensor, batch)
        if type(self).action_values is BaseLearner.action_values:
            values = to_array(self.state_values(before))
        else:
            values = to_array(self.action_values(before, actions))
        targets = to_array(rewards + discounts * self.state_values(after))
        unit = self._normalizer.reward_scale / self._unit
        return {
            "explained_variance": explained_variance(values, targets),
            "mean_q": float(values.mean()) * unit,
            "td_error": float(np.abs(targets - values).mean()) * unit,
            **super()._signs(),
        }

    def _sample_batch(self) -> Batch:
        size, n_steps = self.settings.batch_size, self.settings.n_steps
        if not self._recurrent:
            # Before the first step the rows are a log's, whose order means nothing.
            prefer_recent = self.settings.prefer_recent and self.steps > 0
            return self._batch(self._replay.sample(self._rng, size, n_steps, prefer_recent))
        length = self.settings.sequence_length
        steps, sequences = self._replay.sequences(self._rng, size, length, n_steps)
        fields = self._replay.transitions(
            sequences.places[sequences.times, sequences.numbers], n_steps
        )
        return self._batch(fields, self._recall(steps, sequences))

    def _batch(self, fields: Arrays, recalled: Arrays | None = None) -> Batch:
        fields["rewards"] = fields["rewards"] * (self._unit / self._normalizer.reward_scale)
        for name in ("observations", "next_observations"):
            fields[name] = recalled[name] if recalled else self._inputs(fields[name])
        return Batch(fields, lambda _, array: self._for_losses(array))

    def _head(self) -> Head:
        head, explores = self.exploration_head(), self._explores()
        if self._warming_up() or (explores and self.updates < _MOST_BLIND_UPDATES):
            return head.at_random(drifts=_random_episodes(self.settings) > 0)
        return head.drifting() if explores else head

    def _explores(self) -> bool:
        last = 0 if self._task.warm else min(self._task.steps / 4, _MOST_RANDOM_STEPS)
        return self._random_episodes_left > 0 and self.steps < last

    def _warming_up(self) -> bool:
        return not (self._task.warm or self.updates) and self.steps < self._learning_starts


def _random_episodes(settings: OffPolicy) -> int:
    episodes: int | None = getattr(settings, "random_episodes", 0)
    is_usual = settings.learning_starts == OffPolicy.learning_starts
    return 8 * is_usual if episodes is None else episodes
