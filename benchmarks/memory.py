"""PPO's peak memory with observations of 100,000 floats, over that with 4.

python benchmarks/memory.py [--workers 2] [--floats 100000]
"""

import argparse
import tempfile
import time
from contextlib import suppress

import gymnasium as gym
import numpy as np
import psutil

import rlnb


class Wide(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, floats):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (floats,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def step(self, action):
        self.t += 1
        return self.observe(), float(action), False, self.t == 50, {}


def peaks(floats, workers):
    """The most resident megabytes of the largest process, and of all of a run's together."""
    largest = total = 0
    with tempfile.TemporaryDirectory() as folder:
        options = {"steps": 2048, "workers": workers, "folder": folder, "show": False}
        run = rlnb.start(Wide, rlnb.PPO(n_epochs=1), env_kwargs={"floats": floats}, **options)
        while run.state in ("starting", "running"):
            with suppress(psutil.Error):
                sizes = [p.memory_info().rss for p in psutil.Process().children(recursive=True)]
                largest, total = max([largest, *sizes]), max(total, sum(sizes))
            time.sleep(0.02)
        run.wait()
    return np.array([largest, total]) / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--floats", type=int, default=100_000)
    floats, workers = (arguments := parser.parse_args()).floats, arguments.workers
    small, wide = peaks(4, workers), peaks(floats, workers)
    rollout, networks = 1024 * floats * 4 / 1e6, 2 * 64 * floats * 16 / 1e6
    print(f"rollout {rollout:,.0f} MB; networks and optimisers {networks:,.0f} MB")
    for name, base, peak in zip(("largest process", "all processes"), small, wide, strict=True):
        print(f"{name}: {peak:,.0f} MB, {peak - base:,.0f} MB more than with 4 floats")
