"""Kill the trainer or a worker with -9 at seeded random moments, and check what is left.

    python benchmarks/soak.py [ROUNDS] [SEED]

One SAC run is killed and resumed over and over. A third of the kills aim at a checkpoint that is
being written, and some come during start-up.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

import rlnb
from rlnb.store.checkpoints import Checkpoints

INTERVAL = 0.5  # seconds between checkpoints


class Wide(gym.Env):
    """Wide observations, so that a checkpoint has something to write."""

    observation_space, action_space = gym.spaces.Box(0, 1, (200,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(200), {}

    def step(self, action):
        return self.np_random.random(200), action[0], self.np_random.random() < 0.1, False, {}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, seconds, what, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)


def strike(run, rng):
    """Kill one process. Returns which and when, and all the processes that the run had."""
    trainer = psutil.Process(run._store.lease().holder().pid)
    moment = rng.choices(["start-up", "training", "checkpoint"], [1, 5, 3])[0]
    if moment != "start-up":
        wait_until(lambda: run.state != "starting", 120, "training")
        assert run.state == "running", run.reason
    time.sleep(rng.uniform(0, 1 if moment == "start-up" else 4 * INTERVAL))
    family = [trainer, *trainer.children(recursive=True)]
    victim, whom = trainer, "trainer"
    if moment != "start-up" and rng.random() < 0.4:
        victim, whom = psutil.Process(rng.choice(run.workers.pid.tolist())), "worker"
    if moment == "checkpoint":
        drafts = run.folder / "checkpoints"
        before = set(drafts.glob(".*"))
        wait_until(lambda: set(drafts.glob(".*")) - before, 120, "a checkpoint", pause=0)
    victim.kill()
    return whom, moment, family


def inspect(folder, whom, family):
    """Returns the seconds of training that a resume will repeat."""
    run = rlnb.open_run(folder)
    wait_until(lambda: not any(map(is_alive, family)), 10, "the processes to end")
    assert run.state == "failed", run.state
    assert f"the {whom} " in run.reason, run.reason
    assert "SIGKILL" in run.reason, run.reason

    episodes = run.episodes
    assert episodes.episode.tolist() == list(range(len(episodes)))
    assert (np.diff(episodes.step) > 0).all()
    assert (np.diff(run.updates.step) > 0).all()
    store, saved = Checkpoints(folder / "checkpoints"), 0.0
    for number in store.numbers()[:1]:
        checkpoint = store.load(number)
        assert all(map(store.intact, checkpoint.chunks))
        saved = checkpoint.values["status"]["time"]
        run.policy()(np.zeros(200))
    # The interval starts after one checkpoint is written, and ends with a round: the longest gaps.
    gaps = np.sort(np.diff([saved, *episodes.time[episodes.time > saved]]))
    assert gaps[:-3].sum() <= 1.2 * INTERVAL, f"lost {gaps.sum():.2f} s"
    return gaps.sum()


def soak(folder, rounds, seed):
    rng, counts, worst = random.Random(seed), Counter(), 0.0
    agent = rlnb.SAC(updates_per_step=0.05, batch_size=32, buffer_size=20_000)
    options = {"steps": 1e9, "workers": 2, "checkpoint_seconds": INTERVAL, "seed": seed}
    run = rlnb.start(Wide, agent, folder=folder, show=False, **options)
    for _ in range(rounds):
        whom, moment, family = strike(run, rng)
        lost = inspect(folder, whom, family)
        counts[f"{whom} during {moment}"] += 1
        worst = max(worst, lost)
        run.resume(wait=False, show=False)
    wait_until(lambda: run.state == "running", 120, "the last resume")
    assert run.stop().state == "stopped"
    return counts, worst, run.steps


if __name__ == "__main__":
    rounds, seed = (*map(int, sys.argv[1:]), *(100, 0)[len(sys.argv) - 1 :])
    with tempfile.TemporaryDirectory() as temporary:
        counts, worst, steps = soak(Path(temporary, "run"), rounds, seed)
    print(f"{rounds} kills survived, and {steps:,} steps trained: {dict(sorted(counts.items()))}")
    print(f"At most {worst:.2f} s of training lost, with a checkpoint every {INTERVAL} s.")
