"""Steady steps a second against Stable-Baselines3 and SBX, with equal networks and updates.

    python benchmarks/speed.py PEERS_PYTHON

All variants of all libraries are started, and then take turns, one training while the rest wait. So
a shared machine's moods hit all alike. The first turn pays for compiling and is left out; of the
others the median counts, and a library's figure is that of its best variant.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from statistics import median
from timeit import timeit

import numpy as np
from common import print_machine, print_table, start_peer

import rlnb

TURNS = 9
PPO = {"n_steps": 256, "batch_size": 256, "n_epochs": 10, "learning_rate": 3e-4}
REPLAY = {"batch_size": 256, "learning_starts": 64, "learning_rate": 3e-4}
CASES = [  # algorithm, environment, width, settings, steps in a peer's turn
    ("PPO", "CartPole-v1", 64, PPO, 3 * 2048),
    ("SAC", "Pendulum-v1", 64, REPLAY, 256),
    ("SAC", "Pendulum-v1", 256, REPLAY, 128),
    ("DDPG", "Pendulum-v1", 256, REPLAY, 192),
]
# An update a step either way: as rlnb does it, which lets SBX fuse them, or as by default.
IN_BURSTS = {"n_envs": 8, "train_freq": 4, "gradient_steps": 32}
ONE_BY_ONE = {"n_envs": 1}
PRODUCTS = {"PPO": 6 * 10 / 256, "SAC": 16, "DDPG": 10}  # forward and back, for each step


@contextmanager
def ours(algorithm, env, width, settings, **variant):
    def turn():
        before = run._control.status()
        run.resume(wait=False, show=False)
        time.sleep(1.5)
        after = run.pause()._control.status()
        return (after.steps - before.steps) / (after.time - before.time)

    # The peers' actors take every update.
    every_update = {"SAC": {"policy_delay": 1}, "PPO": {"target_kl": None}}.get(algorithm, {})
    agent = getattr(rlnb, algorithm)(hidden=(width, width), **settings, **every_update)
    with tempfile.TemporaryDirectory() as folder:
        run = rlnb.start(env, agent, steps=1e7, seed=0, folder=folder, **variant)
        try:
            run.pause()
            yield turn
        finally:
            run.stop()


@contextmanager
def theirs(python, library, algorithm, env, width, settings, window, pace, **variant):
    def turn():
        print(file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    settings = {**settings, **pace, "policy_kwargs": {"net_arch": [width, width]}}
    job = {"library": library, "algorithm": algorithm, "env": env, "seed": 0, "window": window}
    job["n_envs"] = settings.pop("n_envs")
    with start_peer(python, measure="speed", settings=settings, **job, **variant) as peer:
        yield turn


@contextmanager
def products_alone(algorithm, width):
    """The arithmetic limit: the products between the hidden layers, and nothing else."""

    def turn():
        return 500 / timeit(lambda: np.matmul(layer, batch, out=out), number=500) / each_step

    layer, batch, out = (np.ones((width, n), np.float32) for n in (width, 256, 256))
    each_step = PRODUCTS[algorithm]
    yield turn


def variants(python, algorithm, env, width, settings, window):
    """Each as (column, label, context manager)."""
    case, pace = (algorithm, env, width, settings), IN_BURSTS
    if algorithm == "PPO":
        pace = {"n_envs": 8}
        own = {"threads": 1, "subprocesses": True}
        yield "SB3", own, theirs(python, "stable_baselines3", *case, window, pace, **own)
    else:
        yield "SBX", "", theirs(python, "sbx", *case, window, ONE_BY_ONE, threads=2)
    column = "SBX" if algorithm == "PPO" else "SBX in bursts"
    # In a turn as short as the others', the cost of starting it would count against SBX.
    yield column, "", theirs(python, "sbx", *case, 4 * window, pace, threads=2)
    yield "limit", "", products_alone(algorithm, width)
    for cores in (1, 2):
        label = {"threads": cores}
        yield "SB3", label, theirs(python, "stable_baselines3", *case, window, pace, **label)
        label = {"workers": cores} if algorithm == "PPO" else {"workers": 1, "threads": cores}
        yield "rlnb", label, ours(*case, **label)


def compare(python, algorithm, env, width, *rest):
    with ExitStack() as stack:
        entered = [
            (column, label, stack.enter_context(manager))
            for column, label, manager in variants(python, algorithm, env, width, *rest)
        ]
        turns = [[turn() for *_, turn in entered] for _ in range(TURNS + 1)][1:]
    best = {}
    for (column, label, _), speeds in zip(entered, zip(*turns, strict=True), strict=True):
        print(algorithm, width, column, label, *map(round, speeds), file=sys.stderr, flush=True)
        best[column] = max(best.get(column, 0), median(speeds))
    own = best["rlnb"]
    peers = [best.get(column) for column in ("SB3", "SBX", "SBX in bursts")]
    cells = [f"{speed:,.0f} ({own / speed:.2f}x)" if speed else "" for speed in peers]
    share = f"{own / best['limit']:.0%}"
    return f"{algorithm}, {env}, {width}x{width}", f"{own:,.0f}", *cells, share


if __name__ == "__main__":
    print_machine()
    header = "steps a second", "rlnb", "SB3", "SBX", "SBX in bursts", "of the limit"
    print_table(header, [compare(sys.argv[1], *case) for case in CASES])
