"""Running statistics that scale observations and rewards, so that their units do not matter.

No constant here has a unit: a signal in other units gets the same scaled values.
"""

import numpy as np

from rlnb._util.memory import in_parts
from rlnb.algorithms.core import Arrays, Task
from rlnb.algorithms.settings import Algorithm, OffPolicy
from rlnb.policy.experience import Experience, flat
from rlnb.policy.observations import CLIP, Layout, Scaling

LARGEST_RETURN = 5.0  # once scaled, off-policy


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


class Normalizer:
    def __init__(self, layout: Layout, settings: Algorithm, task: Task) -> None:
        self._layout, self._gamma, self._real = layout, settings.gamma, layout.real()
        self._scales_observations = (
            settings.normalize in (True, "observations") and self._real.any()
        )
        self.scales_rewards = settings.normalize in (True, "rewards")
        self._format_1 = task.format == 1
        self._caps_returns = isinstance(settings, OffPolicy) and not self._format_1
        self._observations = Moments(layout.floats)
        self._returns = Moments(1)
        self._largest_return = np.zeros(1)
        self._running = np.zeros(task.n_envs)  # each copy's discounted sum of past rewards
        self._refresh()

    @property
    def has_seen_nothing(self) -> bool:
        return bool(self._scales_observations and not self._observations.count)

    def arrays(self) -> Arrays:
        """The state itself, not a copy."""
        moments = {"observations": self._observations, "returns": self._returns}
        arrays = {f"{a}.{b}": array for a, m in moments.items() for b, array in vars(m).items()}
        return arrays | ({"returns.largest": self._largest_return} if self._caps_returns else {})

    def restore(self, saved: Arrays) -> None:
        for name, array in self.arrays().items():
            array[:] = saved[name]
        self._refresh()

    def observe(self, experience: Experience) -> None:
        if self._scales_observations:
            self._observations.add(self._layout.vectors(flat(experience.observations)))
            for each in experience.relabelled:  # the real goal may be the same in every episode
                self._observations.add(self._layout.vectors(each.observations))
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
        for paid in (returns, *(each.rewards for each in experience.relabelled)):
            np.maximum(self._largest_return, np.abs(paid).max(), out=self._largest_return)
        self._refresh()

    def _refresh(self) -> None:
        # The root mean square, not the deviation: the deviation of a constant reward is zero.
        size = np.sqrt(self._returns.variance + self._returns.mean**2).item()
        if self._caps_returns:  # or a rare reward, replayed again and again, would dwarf the rest
            size = max(size, self._largest_return.item() / LARGEST_RETURN)
        self.reward_scale: float = size or 1.0
        self.scaling = self._scaling() if self._scales_observations else None

    def _scaling(self) -> Scaling:
        mean, std = self._observations.mean * self._real, np.sqrt(self._observations.variance)
        if self._format_1:
            std = np.maximum(std, 1e-5 * np.abs(mean))
        has_moved = self._real & (std > (1e-20 if self._format_1 else 1e-30))
        # A signal that has never moved has no scale yet, so the networks get 0 for it.
        limit = np.where(self._real, CLIP * (has_moved | self._format_1), np.inf)
        arrays = mean, np.where(has_moved, std, 1), limit
        return Scaling(*(array.astype(self._layout.precision) for array in arrays))
