"""Advantage actor-critic (Mnih et al., 2016)."""

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import Loss
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.settings import A2C


class A2CLearner(OnPolicyLearner[A2C]):
    """A2C's learner. Subclass it, override `actor_loss` or `critic_loss`, and pass the class as
    `rlnb.A2C(learner=...)`. A loss may use `actor`, `critic` and `log_probs`."""

    def actor_loss(self, batch: Batch) -> Loss:
        """The loss for `self.actor`, and numbers for `run.updates`. Override it to change it."""
        log_probs, entropy = self.log_probs(batch.observations, batch.actions)
        gain, bonus = log_probs * batch.advantages, float(self.settings.ent_coef) * entropy.mean()
        return -gain.mean() - bonus, {"entropy": entropy.mean()}
