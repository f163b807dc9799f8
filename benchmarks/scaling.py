"""Slow simulators: what more workers and async mode gain."""

import tempfile
import time
from itertools import count
from pathlib import Path

import gymnasium as gym
from common import print_machine, print_table, steady_speed, trained

import rlnb


class Slow(gym.Wrapper):
    """Each step also waits, or computes, for so many seconds."""

    def __init__(self, env="CartPole-v1", wait=0.0, compute=0.0):
        super().__init__(gym.make(env))
        self.wait, self.compute = wait, compute

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        done = time.thread_time() + self.compute
        while time.thread_time() < done:
            pass
        return self.env.step(action)


def one_slow(tickets):
    """The first copy to be built waits five times as long as the rest."""
    for number in count():
        try:
            Path(tickets, str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        return Slow(wait=0.01 if number else 0.05)
    return None


def ppo_speed(workers, rounds, **slow):
    steps = workers * rlnb.PPO().n_steps
    options = {"workers": workers, "n_envs": workers, "env_kwargs": slow, "seed": 0}
    with trained(Slow, "ppo", steps=rounds * steps, **options) as run:
        return steady_speed(run, after=steps)


def rows():
    alone, eleven = ppo_speed(1, 6, wait=0.01), ppo_speed(11, 6, wait=0.01)
    share = f"{eleven / (11 * alone):.0%} of 11 times one"
    yield "PPO, 10 ms of waiting a step", f"1 worker {alone:.0f}, 11 workers {eleven:.0f}", share

    one, two = ppo_speed(1, 20, compute=0.002), ppo_speed(2, 20, compute=0.002)
    yield (
        "PPO, 2 ms of computing a step",
        f"1 worker {one:.0f}, 2 workers {two:.0f}",
        f"{two / one:.2f}x",
    )

    options = {"workers": 4, "n_envs": 4, "mode": "async", "seed": 0}
    with (
        tempfile.TemporaryDirectory() as tickets,
        trained(one_slow, "ppo", steps=20_000, env_kwargs={"tickets": tickets}, **options) as run,
    ):
        used = run.steps / run._control.status().time * (1 - run.updates.discarded.mean())
        apart = run.workers.speed.sum()
    figures = f"{used:.0f} learned from; the workers' own speeds add up to {apart:.0f}"
    yield "async PPO, 4 workers, one 5 times slower", figures, f"{used / apart:.0%}"

    many = ppo_speed(64, 4, wait=0.01)
    share = f"{many / (64 * alone):.0%} of 64 times one"
    yield "PPO, 10 ms of waiting a step", f"64 workers {many:,.0f}", share

    yield overlap("sync", 8, 0.01)
    yield overlap("async", 2, 0.002)


def overlap(mode, workers, wait):
    """Against SAC that only collects, and SAC that has a quick environment and only learns."""

    def speed(agent, wait):
        slow = {"env": "Pendulum-v1", "wait": wait}
        options = {"workers": workers, "mode": mode, "env_kwargs": slow, "seed": 0}
        with trained(Slow, agent, steps=6000, **options) as run:
            status = run._control.status()
            return steady_speed(run, after=2000), status.steps / status.learn_seconds

    collecting = speed(rlnb.SAC(learning_starts=0, updates_per_step=0.01), wait)[0]
    learning, both = speed(agent := rlnb.SAC(learning_starts=0), 0)[1], speed(agent, wait)[0]
    name = f"{mode} SAC, {workers} workers, {wait * 1000:g} ms of waiting a step"
    figures = f"{both:.0f}; collecting alone {collecting:.0f}, learning alone {learning:.0f}"
    return name, figures, f"{min(collecting, learning) / both:.2f}x the time of the slower"


if __name__ == "__main__":
    print_machine()
    print_table(("case", "steps a second, or time", "result"), list(rows()))
