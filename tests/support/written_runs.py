"""Run folders written by hand, for tests of what reads them."""

import time
from dataclasses import replace

import numpy as np

from rlnb.api.run import Run
from rlnb.store.folder import RunFolder, Status
from rlnb.store.tables import TableWriter

SETTINGS = {
    "env": {"name": "Toy"},
    "algorithm": {"name": "ppo"},
    "steps": 10_000,
    "workers": 2,
    "n_envs": 8,
    "mode": "sync",
    "seed": 0,
}


class WrittenRun:
    """Stands where the trainer would. It is "running" until told otherwise."""

    def __init__(self, path, settings=SETTINGS, **changes):
        self.store = RunFolder.create(path)
        self.store.write_settings({"created": time.time(), **settings, **changes})
        self.tables = TableWriter(self.store.tables, self.store.claim().number)
        self.status = Status("running", lease=1)
        self.rng = np.random.default_rng(0)
        self.set()
        self.run = Run(path)

    def set(self, **changes):
        self.tables.flush()
        self.status = replace(self.status, **changes)
        self.store.write_status(self.status)
        return self

    def episodes(self, count, **statistics):
        """Add episodes of 10 steps. A statistic is a function of the episode's number."""
        first = self.status.episodes
        for n in range(first, first + count):
            reward = 10 * n / (n + 100) + self.rng.normal()
            row = {"episode": n, "step": 10 * (n + 1), "time": (n + 1) / 50, "worker": n % 2}
            row |= {"reward": reward, "length": 10, "q0": reward / 3, "discounted_reward": reward}
            self.tables.add("episodes", row | {name: f(n) for name, f in statistics.items()})
        total = first + count
        losses = {
            "actor_loss": self.rng.normal(),
            "critic_loss": 100 / max(total, 1),
            "entropy": 0.5,
        }
        self.tables.add("updates", {"step": 10 * total, "time": total / 50, **losses})
        workers = [{"worker": w, "speed": 900 + 200 * w} for w in range(2)]
        seconds = {"time": total / 50, "collect_seconds": 2.0, "learn_seconds": 1.0}
        return self.set(episodes=total, steps=10 * total, speed=500, workers=workers, **seconds)

    def end(self, state="finished", **changes):
        self.set(state=state, **changes)
        self.tables.close()
        return self.run
