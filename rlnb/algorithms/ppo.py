"""Proximal policy optimisation (Schulman et al., 2017)."""

from statistics import fmean
from typing import Any

import torch

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.core import Arrays
from rlnb.algorithms.learner import Loss, schedule
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.settings import PPO
from rlnb.policy.experience import Experience

_ADAPTATION = 1.2  # of the actor's learning rate after each rollout, up or down
_LEAST_FACTOR, _MOST_FACTOR = 0.05, 5.0


class PPOLearner(OnPolicyLearner[PPO]):
    """PPO's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.PPO(learner=...)`. A loss may use `actor`, `critic`, `log_probs` and `clip_range`."""

    _adapted = 1.0

    @property
    def clip_range(self) -> float:
        """The clip range at this point of the run."""
        return schedule(self.settings.clip_range, self.settings.final_clip_range, self._progress)

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`. Override it to change it."""
        log_probs, entropy = self.log_probs(batch.observations, batch.actions)
        log_ratio = log_probs - batch.log_probs
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
        # The lower of the two: moving further than the clip range earns nothing.
        gain = torch.min(ratio * batch.advantages, clipped * batch.advantages)
        return -gain.mean() - float(self.settings.ent_coef) * entropy.mean(), {
            "entropy": entropy.mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (clipped != ratio).float().mean(),
        }

    def checkpoint_state(self) -> tuple[dict[str, Any], Arrays]:
        values, arrays = super().checkpoint_state()
        return {**values, "rate_factor": self._adapted}, arrays

    def restore_state(self, values: dict[str, Any], arrays: Arrays) -> None:
        super().restore_state(values, arrays)
        self._adapted = values.get("rate_factor", 1.0) if self.settings.desired_kl else 1.0

    @property
    def _rate_factor(self) -> float:
        return self._adapted

    def _learn(self, experience: Experience) -> None:
        self._moved_too_far, self._kls = False, list[float]()
        super()._learn(experience)
        # While a warm start holds the actor back, its small KL is as it should be.
        if self.settings.desired_kl and self._kls and self._actor_pace == 1:
            has_room = fmean(self._kls) < float(self.settings.desired_kl)
            change = _ADAPTATION if has_room and not self._moved_too_far else 1 / _ADAPTATION
            self._adapted = min(max(_LEAST_FACTOR, change * self._adapted), _MOST_FACTOR)

    def _update_actor(self, batch: Batch) -> None:
        if self._moved_too_far:
            return
        statistics = self._differentiate("actor", batch)
        if (target := self.settings.target_kl) or self.settings.desired_kl:
            kl = statistics["approx_kl"] if "approx_kl" in statistics else self._approx_kl(batch)
            self._kls.append(float(kl))
            self._moved_too_far = bool(target and kl > 1.5 * target)
        if not self._moved_too_far:
            self._step("actor")

    def _train_memory(self) -> None:
        if not self._moved_too_far:  # the memory is part of the policy
            super()._train_memory()

    @torch.no_grad()
    def _approx_kl(self, batch: Batch) -> float:
        log_ratio = self.log_probs(batch.observations, batch.actions)[0] - batch.log_probs
        return float((log_ratio.exp() - 1 - log_ratio).mean())
