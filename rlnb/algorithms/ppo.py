"""Proximal policy optimisation (Schulman et al., 2017)."""

import torch

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import Loss, schedule
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.settings import PPO
from rlnb.policy.experience import Experience


class PPOLearner(OnPolicyLearner[PPO]):
    """PPO's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.PPO(learner=...)`. A loss may use `actor`, `critic`, `log_probs` and `clip_range`."""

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

    def _learn(self, experience: Experience) -> None:
        self._moved_too_far = False
        super()._learn(experience)

    def _update_actor(self, batch: Batch) -> None:
        if self._moved_too_far:
            return
        statistics = self._differentiate("actor", batch)
        if target := self.settings.target_kl:
            kl = statistics["approx_kl"] if "approx_kl" in statistics else self._approx_kl(batch)
            self._moved_too_far = kl > 1.5 * target
        if not self._moved_too_far:
            self._step("actor")

    def _train_memory(self) -> None:
        if not self._moved_too_far:  # the memory is part of the policy
            super()._train_memory()

    @torch.no_grad()
    def _approx_kl(self, batch: Batch) -> float:
        log_ratio = self.log_probs(batch.observations, batch.actions)[0] - batch.log_probs
        return float((log_ratio.exp() - 1 - log_ratio).mean())
