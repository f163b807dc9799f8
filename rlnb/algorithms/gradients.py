"""The built-in losses' gradients, written out in NumPy for small networks on the CPU.

For small networks autograd's bookkeeping costs more than the arithmetic. These functions write
into the same gradient tensors, draw the same noise and return the same statistics as the torch
losses, which are the reference; tests/algorithms/test_gradients.py holds the two together.

Arrays here are (features, batch), as in `tape.py`. Values are in the scaled units of the networks'
last layers; only the statistics are in those of the losses.
"""

from typing import Any

import numpy as np

from rlnb.algorithms.a2c import A2CLearner
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.compression import expand, slopes_at
from rlnb.algorithms.ddpg import DDPGLearner, DeterministicLearner
from rlnb.algorithms.dqn import DQNLearner
from rlnb.algorithms.learner import BaseLearner, Gradient, Statistics
from rlnb.algorithms.networks import Network
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.ppo import PPOLearner
from rlnb.algorithms.sac import SACLearner
from rlnb.algorithms.tape import Tape, can_tape
from rlnb.algorithms.td3 import TD3Learner
from rlnb.policy.actions import Choices, Mixed, groups
from rlnb.policy.exploration import LOG_ROOT_2PI, LOG_STD_LIMITS
from rlnb.policy.layers import Array


def _weighted(learner: Any, batch: Batch, errors: Array, slopes: Array) -> Array:
    """The slopes times `importance_weights`."""
    if not (priorities := getattr(learner, "_priorities", None)):
        return slopes
    priorities.report(errors.reshape(-1, errors.shape[-1])[-1])
    return slopes * batch.weights


def _regress(
    learner: BaseLearner[Any], batch: Batch, critics: Tape, targets: Array, actions: Array = None
) -> Statistics:
    """Half the mean squared error of each critic, summed."""
    k = learner._normalizer.compression
    errors = (values := expand(critics.forward(batch.observations, actions), k)) - targets
    if k:
        errors /= slopes_at(values, k)
    critics.backward(slopes := _weighted(learner, batch, errors, errors) / len(targets))
    return {"critic_loss": 0.5 * float(np.vdot(slopes, errors)) * learner._unit**2}


def _lowest(critics: Tape, observations: Array, actions: Array, k: float) -> Array:
    values = critics.forward(observations, actions).reshape(-1, len(observations))
    return expand(np.minimum(values[0], values[-1]), k)


class _OnPolicy:
    def __init__(self, learner: OnPolicyLearner[Any]) -> None:
        self._learner, self._ent_coef = learner, learner.settings.ent_coef
        self._actor, self._critic = Tape(learner.actor), Tape(learner.critic)
        if isinstance(learner._actions, Choices):
            self._groups = groups(learner._actions.counts)
            self._indices = np.arange(max(learner._actions.counts))[:, None]
            self.actor = self._categorical
        else:
            log_std: Any = learner.actor.log_std
            self._log_std = log_std.detach().numpy()[:, None]
            self._log_std_gradient = log_std.grad.numpy()
            self.actor = self._gaussian

    def critic(self, batch: Batch) -> Statistics:
        return _regress(self._learner, batch, self._critic, batch.returns)

    def _categorical(self, batch: Batch) -> Statistics:
        logs = self._actor.forward(batch.observations)
        chosen = np.empty_like(logs)
        for group, actions in zip(self._groups, batch.actions.T, strict=True):
            logits = logs[group]
            logits -= logits.max(axis=0)
            logits -= np.log(np.exp(logits).sum(axis=0))
            chosen[group] = self._indices[: len(logits)] == actions
        probs, size = np.exp(logs), len(batch.actions)
        entropy = -float(np.vdot(probs, logs)) / size
        pull, statistics = self._objective((chosen * logs).sum(axis=0), entropy, batch)
        gradient = pull * (chosen - probs)
        if weight := self._ent_coef / size:
            for group in self._groups:
                p, log = probs[group], logs[group]
                gradient[group] += weight * p * (log - (p * log).sum(axis=0))
        self._actor.backward(gradient)
        return statistics

    def _gaussian(self, batch: Batch) -> Statistics:
        precision = np.exp(-self._log_std)
        z = (batch.actions.T - self._actor.forward(batch.observations)) * precision
        squares, constant = z * z, self._log_std.sum() + len(z) * LOG_ROOT_2PI
        log_probs = -0.5 * squares.sum(axis=0) - constant
        pull, statistics = self._objective(log_probs, constant + 0.5 * len(z), batch)
        self._log_std_gradient[:] = np.dot(squares - 1, pull) - self._ent_coef
        self._actor.backward(pull * z * precision)
        return statistics

    def _objective(
        self, log_probs: Array, entropy: float, batch: Batch
    ) -> tuple[Array, Statistics]:
        """The loss's gradient in each log-probability, and its statistics."""
        size, bonus = len(log_probs), self._ent_coef * entropy
        if not isinstance(self._learner, PPOLearner):
            loss = -np.dot(log_probs, batch.advantages) / size - bonus
            return batch.advantages / -size, {"actor_loss": loss, "entropy": entropy}
        clip, log_ratio = self._learner.clip_range, log_probs - batch.log_probs
        ratio = np.exp(log_ratio)
        clipped = np.minimum(np.maximum(ratio, 1 - clip), 1 + clip)
        free, held = ratio * batch.advantages, clipped * batch.advantages
        return free * (free <= held) / -size, {
            "actor_loss": -np.minimum(free, held).sum() / size - bonus,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - log_ratio).sum() / size,
            "clip_fraction": np.count_nonzero(clipped != ratio) / size,
        }


class _SAC:
    def __init__(self, learner: SACLearner) -> None:
        self._learner, self._size = learner, learner._actions.size
        self._actor = Tape(learner.actor)
        self._critics, self._targets = Tape(learner.critic), Tape(learner.target_critic)

    def _sample(self, observations: Array) -> tuple[Array, Array, Array, Array]:
        """Actions, log-probabilities, the noise as scaled, and where log_std was not clamped."""
        outputs = self._actor.forward(observations)
        mean, raw = outputs[: self._size], outputs[self._size :]
        log_std = np.minimum(np.maximum(raw, LOG_STD_LIMITS[0]), LOG_STD_LIMITS[1])
        noise = self._learner._noise(len(observations), self._size).T
        offset = np.exp(log_std) * noise
        actions = np.tanh(u := mean + offset)
        # log cosh(u) is |u| - log(1 + |tanh(u)|), which NumPy is quicker at than logaddexp.
        terms = 2 * (np.abs(u) - np.log(1 + np.abs(actions))) - 0.5 * noise * noise - log_std
        return actions, terms.sum(axis=0) - self._size * LOG_ROOT_2PI, offset, log_std == raw

    def critic(self, batch: Batch) -> Statistics:
        actions, log_probs, _, _ = self._sample(batch.next_observations)
        k = self._learner._normalizer.compression
        value = _lowest(self._targets, batch.next_observations, actions, k)
        unit, temperature = self._learner._unit, self._learner.temperature / self._learner._unit
        targets = batch.rewards / unit + batch.discounts * (value - temperature * log_probs)
        return _regress(self._learner, batch, self._critics, targets, batch.actions.T)

    def actor(self, batch: Batch) -> Statistics:
        actions, log_probs, offset, free = self._sample(batch.observations)
        unit, size = self._learner._unit, len(log_probs)
        temperature = self._learner.temperature / unit
        first, second = self._critics.forward(batch.observations, actions)
        is_lower = np.array([first <= second, first > second], np.float32)
        uphill = self._critics.action_gradient(is_lower, self._size)
        values = expand(np.minimum(first, second), k := self._learner._normalizer.compression)
        uphill *= slopes_at(values, k)
        in_mean = 2 * temperature * actions - uphill * (1 - actions * actions)
        self._actor.backward(
            np.concatenate([in_mean, (in_mean * offset - temperature) * free]) / size
        )
        entropy = -log_probs.sum() / size
        loss = -temperature * entropy - values.sum() / size
        return {"actor_loss": float(loss) * unit, "entropy": entropy}


class _Deterministic:
    def __init__(self, learner: DeterministicLearner[Any]) -> None:
        self._learner = learner
        self._actor, self._target_actor = Tape(learner.actor), Tape(learner.target_actor)
        self._critics, self._targets = Tape(learner.critic), Tape(learner.target_critic)
        self._first_critic = Tape(learner.critic[0])

    def critic(self, batch: Batch) -> Statistics:
        actions = np.tanh(self._target_actor.forward(batch.next_observations))
        actions += self._learner._target_noise(len(batch.rewards)).T
        k = self._learner._normalizer.compression
        value = _lowest(self._targets, batch.next_observations, actions.clip(-1, 1), k)
        targets = batch.rewards / self._learner._unit + batch.discounts * value
        return _regress(self._learner, batch, self._critics, targets, batch.actions.T)

    def actor(self, batch: Batch) -> Statistics:
        actions = np.tanh(self._actor.forward(batch.observations))
        k = self._learner._normalizer.compression
        values = expand(self._first_critic.forward(batch.observations, actions), k)
        slopes = np.ones_like(values) * slopes_at(values, k)
        uphill = self._first_critic.action_gradient(slopes, len(actions))
        self._actor.backward(uphill * (actions * actions - 1) / values.size)
        return {"actor_loss": -float(values.sum()) / values.size * self._learner._unit}


class _DQN:
    def __init__(self, learner: DQNLearner) -> None:
        self._learner = learner
        self._critic, self._target = Tape(learner.critic), Tape(learner.target_critic)

    def critic(self, batch: Batch) -> Statistics:
        columns = np.arange(size := len(batch.rewards))
        best = self._critic.forward(batch.next_observations).argmax(axis=0)
        value = self._target.forward(batch.next_observations)[best, columns]
        values, taken = self._critic.forward(batch.observations), (batch.actions[:, 0], columns)
        unit = self._learner._unit
        errors = values[taken] - (batch.rewards / unit + batch.discounts * value)
        huber_slope = np.minimum(np.maximum(errors, -1), 1)
        gradient = np.zeros_like(values)
        gradient[taken] = slopes = _weighted(self._learner, batch, errors, huber_slope) / size
        self._critic.backward(gradient)
        return {"critic_loss": float(np.dot(slopes, errors - 0.5 * huber_slope)) * unit**2}


_WRITTEN: dict[type, Any] = {
    PPOLearner: _OnPolicy,
    A2CLearner: _OnPolicy,
    SACLearner: _SAC,
    DDPGLearner: _Deterministic,
    TD3Learner: _Deterministic,
    DQNLearner: _DQN,
}


def gradients_for(learner: BaseLearner[Any]) -> dict[str, Gradient]:
    """A written-out gradient for each loss. None for a subclass, mixed actions or other layers."""
    modules = (inner for each in learner._optimizers.values() for inner in each.module.modules())
    networks = (module for module in modules if isinstance(module, Network))
    is_plain = type(learner) in _WRITTEN and not isinstance(learner._actions, Mixed)
    if not (is_plain and all(map(can_tape, networks))):
        return {}
    for name in learner._trained_by.keys() - set(learner._memory_ignores):
        for module in learner._optimizers[name].module.modules():
            if learner._recurrent and isinstance(module, Network):
                module.pass_back = learner._recurrent.add_gradient
    written = _WRITTEN[type(learner)](learner)
    return {name: getattr(written, name) for name in learner._trained_by}
