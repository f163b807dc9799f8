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

    for wait in (0.001, 0.002, 0.004):
        yield async_sac(wait)


def async_sac(wait):
    agent = rlnb.SAC(learning_starts=0)
    options = {"steps": 4000, "workers": 2, "env_kwargs": {"env": "Pendulum-v1", "wait": wait}}
    with trained(Slow, agent, seed=0, **options) as run:
        status = run._control.status()
        collecting, learning = status.collect_seconds, status.learn_seconds
    with trained(Slow, agent, seed=0, mode="async", **options) as run:
        both = run._control.status().time
    figures = (
        f"{both:.1f} s; in sync mode collecting takes {collecting:.1f} s, learning {learning:.1f} s"
    )
    name = f"async SAC, 2 workers, {wait * 1000:g} ms of waiting a step"
    return name, figures, f"{both / max(collecting, learning):.2f}x the longer"


if __name__ == "__main__":
    print_machine()
    print_table(("case", "steps a second, or time", "result"), list(rows()))
