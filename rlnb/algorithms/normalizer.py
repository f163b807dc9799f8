"""Running statistics that scale observations and rewards, so that their units do not matter.

No constant here has a unit: a signal in other units gets the same scaled values.
"""

import math
from collections.abc import Callable

import numpy as np

from rlnb._util.memory import in_parts
from rlnb.algorithms.core import Arrays, Task
from rlnb.algorithms.settings import Algorithm, Continuous, OffPolicy
from rlnb.policy.experience import Experience, flat
from rlnb.policy.observations import CLIP, Layout, Scaling

LARGEST_RETURN = 5.0  # once scaled, off-policy
_MOST_COMPRESSION, _COMPRESSION_PACE = 7.0, 0.002  # the pace is an update's, which a critic follows
_INHERITED_COUNT = 1000  # how many observations another policy's scaling counts for


class Moments:
    """Mean and variance, merged batch by batch (Chan et al., 1979)."""

    def __init__(self, size: int) -> None:
        self.count = np.zeros(1)
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, batch: np.ndarray) -> None:
        for part in in_parts(batch):
            self._merge(part)

    def _merge(self, batch: np.ndarray) -> None:
        # Measured from the first row, a constant has a variance of exactly zero.
        offsets = np.subtract(batch, batch[0], dtype=np.float64)
        self.count += len(batch)
        new, shift = len(batch) / self.count, batch[0] + offsets.mean(axis=0) - self.mean
        self.mean += new * shift
        self.variance += new * (offsets.var(axis=0) - self.variance) + new * (1 - new) * shift**2


def reward_scale_in(checkpoint: Arrays) -> float:
    """What an output of 1 of a checkpoint's critic stands for."""
    returns = Moments(1)
    for name, array in vars(returns).items():
        array[:] = checkpoint[f"normalizer.returns.{name}"]
    return _reward_scale(returns, checkpoint.get("normalizer.returns.largest", np.zeros(1)))


def compression_in(checkpoint: Arrays) -> float:
    return float(checkpoint.get("normalizer.returns.compression", [0.0])[0])


def _reward_scale(returns: Moments, largest: np.ndarray) -> float:
    # The root mean square, not the deviation: the deviation of a constant reward is zero. Without
    # the second term a rare reward, replayed again and again, would dwarf the rest.
    size = np.sqrt(returns.variance + returns.mean**2).item()
    return float(max(size, largest.item() / LARGEST_RETURN)) or 1.0


class Normalizer:
    scaling: Scaling | None
    on_change: Callable[[Scaling | None, Scaling | None], None] | None = None  # old and new

    def __init__(self, layout: Layout, settings: Algorithm, task: Task) -> None:
        self._layout, self._gamma, self._real = layout, settings.gamma, layout.real()
        self._scales_observations = (
            settings.normalize in (True, "observations") and self._real.any()
        )
        self.scales_rewards = settings.normalize in (True, "rewards")
        self._format_1 = task.format == 1
        self._caps_returns = isinstance(settings, OffPolicy) and not self._format_1
        self._compresses = isinstance(settings, Continuous) and not self._format_1
        self._observations = Moments(layout.floats)
        self._rest = np.full(layout.floats, np.nan)  # each signal's first value
        self._away = np.zeros(layout.floats)  # in how many observations it has had another
        self._returns = Moments(1)
        self._largest_return = np.zeros(1)
        self._log_sizes = Moments(1)  # of the returns that are not 0
        self._compression = np.zeros(1)
        self._running = np.zeros(task.n_envs)  # each copy's discounted sum of past rewards
        self._refresh()

    @property
    def has_seen_nothing(self) -> bool:
        return bool(self._scales_observations and not self._observations.count)

    @property
    def compression(self) -> float:
        """The `k` of `compression.py`."""
        return float(self._compression[0])

    def adapt_compression(self) -> None:
        """Take an update's step towards what the returns call for.

        That is none unless they are costs whose mean is well above their geometric mean. Where they
        are gains, it is the largest that must be told apart.
        """
        cost, wanted = -self._returns.mean.item(), 0.0
        if self._compresses and cost > 0:
            spread = math.log(cost) - self._log_sizes.mean.item()
            wanted = min(max(0.0, 2.5 * spread - 1), _MOST_COMPRESSION)
        now = self.compression
        self._compression[0] = min(max(wanted, now - _COMPRESSION_PACE), now + _COMPRESSION_PACE)

    def arrays(self) -> Arrays:
        """The state itself, not a copy."""
        moments = {"observations": self._observations, "returns": self._returns}
        moments |= {"log_sizes": self._log_sizes} if self._compresses else {}
        arrays = {f"{a}.{b}": array for a, m in moments.items() for b, array in vars(m).items()}
        if not self._format_1:
            arrays |= {"observations.rest": self._rest, "observations.away": self._away}
        arrays |= {"returns.compression": self._compression} if self._compresses else {}
        return arrays | ({"returns.largest": self._largest_return} if self._caps_returns else {})

    def restore(self, saved: Arrays) -> None:
        for name, array in self.arrays().items():
            array[:] = saved[name]
        self._refresh()

    def observe(self, experience: Experience) -> None:
        if self._scales_observations:
            if self.has_seen_nothing:
                self._observations.variance[:] = 0  # in place of `start_from`'s stand-in
            self._add(flat(experience.observations))
            for each in experience.relabelled:  # the real goal may be the same in every episode
                self._add(each.observations)
            before = self.scaling
            self._refresh()
            if self.on_change:
                self.on_change(before, self.scaling)

    def start_from(self, scaling: Scaling | None) -> None:
        """Begin with another policy's scaling, or else with one that clips nothing."""
        moments = self._observations
        moments.variance[:] = 1e24
        if scaling:
            moments.count[:] = self._away[:] = _INHERITED_COUNT
            moments.mean[:] = scaling.mean
            moments.variance[:] = np.square(scaling.std, dtype=float) * (scaling.limit > 0)
        self._refresh()

    def observe_rewards(self, experience: Experience) -> None:
        if not self.scales_rewards:
            return
        returns = np.empty(experience.rewards.shape)
        running, kept = self._running[experience.copies], self._gamma * ~experience.ended
        for t, rewards in enumerate(experience.rewards):
            returns[t] = running + rewards
            running = returns[t] * kept[t]
        self._running[experience.copies] = running
        self._returns.add(returns.reshape(-1, 1))
        if self._compresses and returns.any():
            self._log_sizes.add(np.log(np.abs(returns[returns != 0]))[:, None])
        for paid in (returns, *(each.rewards for each in experience.relabelled)):
            np.maximum(self._largest_return, np.abs(paid).max(), out=self._largest_return)
        self._refresh()

    def _add(self, rows: np.ndarray) -> None:
        self._observations.add(vectors := self._layout.vectors(rows))
        np.copyto(self._rest, vectors[0], where=np.isnan(self._rest))
        self._away += np.count_nonzero(vectors != self._rest.astype(vectors.dtype), axis=0)

    def _refresh(self) -> None:
        self.reward_scale = _reward_scale(self._returns, self._caps_returns * self._largest_return)
        self.scaling = self._scaling() if self._scales_observations else None

    def _scaling(self) -> Scaling:
        mean, std = self._observations.mean * self._real, np.sqrt(self._observations.variance)
        if self._format_1:
            std = np.maximum(std, 1e-5 * np.abs(mean))
        elif count := self._observations.count.item():
            # A contact or a fault rests most of the time. Its deviation would blow up its rare
            # moves, and the networks would fit their errors to those. So only the moves count.
            std *= np.sqrt(count / np.maximum(self._away, 1))
        has_moved = self._real & (std > (1e-20 if self._format_1 else 1e-30))
        # A signal that has never moved has no scale yet, so the networks get 0 for it.
        limit = np.where(self._real, CLIP * (has_moved | self._format_1), np.inf)
        arrays = mean, np.where(has_moved, std, 1), limit
        return Scaling(*(array.astype(self._layout.precision) for array in arrays))
