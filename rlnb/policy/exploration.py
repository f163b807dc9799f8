"""Heads: how a network's outputs become a choice, with exploration or without.

Noise is drawn apart from its use, so that each environment can have a stream of its own. Every
function treats each row by itself, and so gives the same bits for any batch.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

LOG_STD_LIMITS = (-20.0, 2.0)  # SAC's
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def groups(counts: tuple[int, ...]) -> list[slice]:
    """Where each choice's logits lie among the outputs."""
    return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]


class Head:
    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        """The random numbers for so many steps of one environment, with actions of `size`."""
        return rng.standard_normal((steps, size), dtype=np.float32)

    def best(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """`drift` is a memory for each environment, zero when an episode starts."""
        raise NotImplementedError

    def log_probs(self, outputs: np.ndarray, choices: np.ndarray) -> np.ndarray | None:
        """How likely the choices were, for the algorithms that ask."""
        return None


@dataclass(frozen=True)
class Categorical(Head):
    """PPO and A2C with discrete actions."""

    counts: tuple[int, ...]

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        # The largest of logit plus Gumbel noise is a draw from the softmax.
        return rng.gumbel(size=(steps, sum(self.counts))).astype(np.float32)

    def best(self, outputs: np.ndarray) -> np.ndarray:
        if len(self.counts) == 1:
            return np.asarray(outputs.argmax(axis=1))[:, None]
        return np.stack([outputs[:, group].argmax(axis=1) for group in groups(self.counts)], 1)

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        return self.best(outputs + noise)

    def log_probs(self, outputs: np.ndarray, choices: np.ndarray) -> np.ndarray:
        total = np.zeros(len(outputs), np.float32)
        for group, chosen in zip(groups(self.counts), choices.T, strict=True):
            logits = outputs[:, group] - outputs[:, group].max(axis=1, keepdims=True)
            total += logits[np.arange(len(logits)), chosen] - np.log(np.exp(logits).sum(axis=1))
        return total


@dataclass(frozen=True)
class Gaussian(Head):
    """PPO and A2C with continuous actions. The choice is not clipped; only the action is."""

    log_std: tuple[float, ...]

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        return np.asarray(super().noise(rng, steps, size) * np.exp(self.log_std, dtype=np.float32))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        return np.asarray(outputs + noise)

    def log_probs(self, outputs: np.ndarray, choices: np.ndarray) -> np.ndarray:
        log_std = np.array(self.log_std, np.float32)
        z = (choices - outputs) * np.exp(-log_std)
        return np.asarray((-0.5 * z * z - log_std - LOG_ROOT_2PI).sum(axis=1))


@dataclass(frozen=True)
class _WarmsUp(Head):
    uniform: bool  # before learning starts, choices are spread evenly between the limits

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        if self.uniform:
            return rng.uniform(-1, 1, (steps, size)).astype(np.float32)
        return super().noise(rng, steps, size)


@dataclass(frozen=True)
class Squashed(_WarmsUp):
    """SAC. The outputs are a Gaussian's means and then its log deviations; tanh bounds it."""

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh(outputs[:, : outputs.shape[1] // 2].copy()))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        if self.uniform:
            return noise
        size = noise.shape[1]
        log_std = np.minimum(np.maximum(outputs[:, size:], LOG_STD_LIMITS[0]), LOG_STD_LIMITS[1])
        return np.asarray(np.tanh(outputs[:, :size] + np.exp(log_std) * noise))


@dataclass(frozen=True)
class Noisy(_WarmsUp):
    """DDPG and TD3. Ornstein-Uhlenbeck noise, which at `theta` 1 is plain Gaussian noise."""

    std: float
    theta: float

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh(outputs))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        if self.uniform:
            return noise
        drift[:] = (1 - self.theta) * drift + self.std * noise
        return np.asarray(np.minimum(np.maximum(np.tanh(outputs) + drift, -1), 1))


@dataclass(frozen=True)
class Greedy(Head):
    """DQN. The action of highest value, or with probability `epsilon` any."""

    epsilon: float

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        return rng.random((steps, 2))

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(axis=1))[:, None]

    def explore(self, outputs: np.ndarray, noise: np.ndarray, drift: np.ndarray) -> np.ndarray:
        any_action = (noise[:, 1:] * outputs.shape[1]).astype(np.int64)
        return np.where(noise[:, :1] < self.epsilon, any_action, self.best(outputs))


HEADS: dict[str, type[Head]] = {
    head.__name__: head for head in (Categorical, Gaussian, Squashed, Noisy, Greedy)
}
