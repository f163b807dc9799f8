"""Heads: how a network's outputs become a choice, with exploration or without.

Noise is drawn apart from its use, so that each environment can have a stream of its own. Every
function treats each row by itself, and so gives the same bits for any batch.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from rlnb.policy.actions import Actions, groups
from rlnb.policy.masks import FORBIDDEN

Arrays = dict[str, np.ndarray]

LOG_STD_LIMITS = (-20.0, 2.0)  # SAC's
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
PERSISTENCE = 0.9  # the correlation of drifting noise from one step to the next


class Head:
    def width(self, actions: Actions) -> int | None:
        """How many outputs it takes for these actions, or None if it cannot choose them."""
        return None if actions.counts else actions.size

    def initial_state(self, copies: int, size: int) -> Arrays:
        """What it remembers for each copy within an episode. A reset sets that to zero."""
        return {}

    def at_random(self, drifts: bool = False) -> "Head":
        """The head to use before learning starts."""
        return self

    def drifting(self) -> "Head":
        """The head for the rest of the first episodes."""
        return self.at_random(drifts=True)

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        """The random numbers for so many steps of one environment, with actions of `size`."""
        return rng.standard_normal((steps, size), dtype=np.float32)

    def best(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        raise NotImplementedError

    def extras(self, outputs: np.ndarray, choices: np.ndarray) -> Arrays:
        """What travels with each step, besides the choice."""
        return {}


@dataclass(frozen=True)
class Categorical(Head):
    """Discrete actions, drawn from a softmax. The outputs are each element's logits in turn."""

    counts: tuple[int, ...]  # how many values each element of the action has

    def width(self, actions: Actions) -> int | None:
        fits = actions.counts == tuple(self.counts) and len(self.counts) == actions.size
        return sum(self.counts) if fits else None

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        # The largest of logit plus Gumbel noise is a draw from the softmax.
        return rng.gumbel(size=(steps, sum(self.counts))).astype(np.float32)

    def best(self, outputs: np.ndarray) -> np.ndarray:
        if len(self.counts) == 1:
            return np.asarray(outputs.argmax(axis=1))[:, None]
        return np.stack([outputs[:, group].argmax(axis=1) for group in groups(self.counts)], 1)

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        return self.best(outputs + noise)

    def extras(self, outputs: np.ndarray, choices: np.ndarray) -> Arrays:
        total = np.zeros(len(outputs), np.float32)
        for group, chosen in zip(groups(self.counts), choices.T, strict=True):
            logits = outputs[:, group] - outputs[:, group].max(axis=1, keepdims=True)
            total += logits[np.arange(len(logits)), chosen] - np.log(np.exp(logits).sum(axis=1))
        return {"log_probs": total}


@dataclass(frozen=True)
class Gaussian(Head):
    """Continuous actions. The outputs are the means, and only the action is clipped."""

    log_std: tuple[float, ...]

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        return np.asarray(super().noise(rng, steps, size) * np.exp(self.log_std, dtype=np.float32))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        return np.asarray(outputs + noise)

    def extras(self, outputs: np.ndarray, choices: np.ndarray) -> Arrays:
        log_std = np.array(self.log_std, np.float32)
        z = (choices - outputs) * np.exp(-log_std)
        return {"log_probs": (-0.5 * z * z - log_std - LOG_ROOT_2PI).sum(axis=1)}


@dataclass(frozen=True)
class Hybrid(Head):
    """Discrete and continuous elements together. The outputs are the logits, and then the means."""

    counts: tuple[int, ...]
    log_std: tuple[float, ...]

    def width(self, actions: Actions) -> int | None:
        size = len(self.counts) + len(self.log_std)
        fits = actions.counts == tuple(self.counts) and actions.size == size
        return sum(self.counts) + len(self.log_std) if fits else None

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        gumbel = Categorical(self.counts).noise(rng, steps, len(self.counts))
        return np.hstack([gumbel, Gaussian(self.log_std).noise(rng, steps, len(self.log_std))])

    def best(self, outputs: np.ndarray) -> np.ndarray:
        logits, means = np.hsplit(outputs, [sum(self.counts)])
        return np.hstack([Categorical(self.counts).best(logits), means], dtype=np.float32)

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        return self.best(outputs + noise)

    def extras(self, outputs: np.ndarray, choices: np.ndarray) -> Arrays:
        logits, means = np.hsplit(outputs, [sum(self.counts)])
        indices, values = np.hsplit(choices, [len(self.counts)])
        discrete = Categorical(self.counts).extras(logits, indices.astype(np.int64))["log_probs"]
        return {"log_probs": discrete + Gaussian(self.log_std).extras(means, values)["log_probs"]}


@dataclass(frozen=True)
class _WarmsUp(Head):
    uniform: bool = field(default=False, kw_only=True)  # choose without regard to the outputs
    drifts: bool = field(default=False, kw_only=True)  # wide noise, each step's near the last

    def initial_state(self, copies: int, size: int) -> Arrays:
        return {"walk": np.zeros((copies, size), np.float32)}

    def at_random(self, drifts: bool = False) -> Head:
        return replace(self, uniform=True, drifts=drifts)

    def drifting(self) -> Head:
        return replace(self, drifts=True)

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        if self.uniform and not self.drifts:
            return rng.uniform(-1, 1, (steps, size)).astype(np.float32)
        return super().noise(rng, steps, size)

    def _walk(self, noise: np.ndarray, state: Arrays) -> np.ndarray:
        """Noise that a plant with inertia does not average away."""
        walk = state["walk"]
        walk[:] = np.where(walk, PERSISTENCE * walk + math.sqrt(1 - PERSISTENCE**2) * noise, noise)
        return walk


@dataclass(frozen=True)
class Squashed(_WarmsUp):
    """Continuous actions, the tanh of a Gaussian. The outputs are means, then log deviations."""

    def width(self, actions: Actions) -> int | None:
        return None if actions.counts else 2 * actions.size

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh(outputs[:, : outputs.shape[1] // 2].copy()))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        size = noise.shape[1]
        if self.drifts:
            centre = 0 if self.uniform else outputs[:, :size]
            return np.asarray(np.tanh(centre + self._walk(noise, state)))
        if self.uniform:
            return noise
        log_std = np.minimum(np.maximum(outputs[:, size:], LOG_STD_LIMITS[0]), LOG_STD_LIMITS[1])
        return np.asarray(np.tanh(outputs[:, :size] + np.exp(log_std) * noise))


@dataclass(frozen=True)
class Noisy(_WarmsUp):
    """Continuous actions: the tanh of the outputs, plus Ornstein-Uhlenbeck noise."""

    std: float
    theta: float = 1.0  # the share of the noise that fades in a step; at 1 it is plain Gaussian

    def initial_state(self, copies: int, size: int) -> Arrays:
        drift = np.zeros((copies, size), np.float32)
        return {**super().initial_state(copies, size), "drift": drift}

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh(outputs))

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        if self.uniform:
            return np.tanh(self._walk(noise, state)) if self.drifts else noise
        if self.drifts:
            drift = np.tanh(self._walk(noise, state))
        else:
            drift = state["drift"]
            drift[:] = (1 - self.theta) * drift + self.std * noise
        return np.asarray(np.minimum(np.maximum(np.tanh(outputs) + drift, -1), 1))


@dataclass(frozen=True)
class Greedy(Head):
    """One discrete action: that of the highest output, or with probability `epsilon` any."""

    epsilon: float

    def width(self, actions: Actions) -> int | None:
        return actions.counts[0] if len(actions.counts) == actions.size == 1 else None

    def at_random(self, drifts: bool = False) -> Head:
        return Greedy(1.0)

    def noise(self, rng: np.random.Generator, steps: int, size: int) -> np.ndarray:
        return rng.random((steps, 2))

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(axis=1))[:, None]

    def explore(self, outputs: np.ndarray, noise: np.ndarray, state: Arrays) -> np.ndarray:
        any_action = (noise[:, 1:] * outputs.shape[1]).astype(np.int64)
        if not (allowed := outputs > FORBIDDEN).all():
            counted = allowed.cumsum(axis=1)
            any_action = (counted > noise[:, 1:] * counted[:, -1:]).argmax(axis=1)[:, None]
        return np.where(noise[:, :1] < self.epsilon, any_action, self.best(outputs))


HEADS: dict[str, type[Head]] = {
    head.__name__: head for head in (Categorical, Gaussian, Hybrid, Squashed, Noisy, Greedy)
}
