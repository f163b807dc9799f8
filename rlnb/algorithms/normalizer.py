"""Running statistics that scale observations and rewards."""

import numpy as np

from rlnb.policy.experience import Experience
from rlnb.policy.observations import CLIP, Layout, Scaling


class Moments:
    """Mean and variance, merged batch by batch (Chan et al., 1979)."""

    def __init__(self, size: int) -> None:
        self.count = np.zeros(1)
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, batch: np.ndarray) -> None:
        batch = batch.astype(np.float64)
        self.count += len(batch)
        new, shift = len(batch) / self.count, batch.mean(axis=0) - self.mean
        self.mean += new * shift
        self.variance += new * (batch.var(axis=0) - self.variance) + new * (1 - new) * shift**2


class Normalizer:
    def __init__(self, layout: Layout, normalize: bool | str, gamma: float, n_envs: int) -> None:
        self._layout, self._gamma = layout, gamma
        self._real = layout.real()
        self._scales_observations = normalize in (True, "observations") and self._real.any()
        self._scales_rewards = normalize in (True, "rewards")
        self._observations = Moments(layout.floats)
        self._returns = Moments(1)
        self._running = np.zeros(n_envs)  # each environment's discounted sum of past rewards
        self._refresh()

    def arrays(self) -> dict[str, np.ndarray]:
        """The state itself, not a copy."""
        moments = {"observations": self._observations, "returns": self._returns}
        return {f"{a}.{b}": array for a, m in moments.items() for b, array in vars(m).items()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        for name, array in self.arrays().items():
            array[:] = saved[name]
        self._refresh()

    def observe(self, experience: Experience) -> None:
        if self._scales_observations:
            rows = experience.observations.reshape(experience.size, -1)
            self._observations.add(self._layout.vectors(rows))
            self._refresh()

    def observe_rewards(self, experience: Experience) -> None:
        if not self._scales_rewards:
            return
        returns = np.empty(experience.rewards.shape)
        running, kept = self._running[experience.copies], self._gamma * ~experience.ended
        for t, rewards in enumerate(experience.rewards):
            returns[t] = running + rewards
            running = returns[t] * kept[t]
        self._running[experience.copies] = running
        self._returns.add(returns.reshape(-1, 1))
        self._refresh()

    def _refresh(self) -> None:
        # The root mean square, not the deviation: the deviation of a constant reward is zero.
        size = np.sqrt(self._returns.variance + self._returns.mean**2).item()
        self.reward_scale: float = size or 1.0
        self.scaling = self._scaling() if self._scales_observations else None

    def _scaling(self) -> Scaling:
        mean = self._observations.mean * self._real
        # The floor is relative, so that a state in micrometres is scaled like one in metres.
        std = np.maximum(np.sqrt(self._observations.variance), 1e-5 * np.abs(mean))
        std = np.where(self._real & (std > 1e-20), std, 1)
        limit = np.where(self._real, CLIP, np.inf)
        return Scaling(*(array.astype(np.float32) for array in (mean, std, limit)))
