"""Seconds from process start to solved: rlnb's defaults against the peers on RL Zoo's settings.

    python benchmarks/solving.py PEERS_PYTHON [--tasks] [--seeds]

Every library is judged at the same steps on the same 100 episodes, and judging is not timed.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from statistics import median

from common import EVALUATION_SEED, print_machine, print_table, score, start_peer

import rlnb

ZOO_PPO = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
CARTPOLE = {
    "env": "CartPole-v1",
    "algorithm": "PPO",
    "mark": 475,
    "best_reward": 1,
    "steps": 100_000,
    "every": 4096,
    "n_envs": 8,
    "settings": {**ZOO_PPO, "ent_coef": 0.0, "learning_rate": 1e-3, "clip_range": 0.2},
    "decaying": ["learning_rate", "clip_range"],
}
PENDULUM = {
    "env": "Pendulum-v1",
    "algorithm": "SAC",
    "mark": -200,
    "best_reward": 0,
    "steps": 20_000,
    "every": 512,
    "n_envs": 1,
    "settings": {"learning_rate": 1e-3},
}
HOPPER = PENDULUM | {
    "env": "Hopper-v5",
    "mark": 2000,
    "best_reward": 10,
    "steps": 100_000,
    "every": 4096,
    "settings": {"learning_starts": 10_000},
    "patience": 4,  # A peer would take half an hour, so it gets this multiple of rlnb's time.
}
TASKS = {task["env"]: task for task in (CARTPOLE, PENDULUM, HOPPER)}

# The policies are kept with the time at which each was there, and judged afterwards.
OURS = """
import sys, rlnb
env, algorithm, folder, seed, every, count = *sys.argv[1:4], *map(int, sys.argv[4:])
rules = [rlnb.When("step", above=every * (i + 1)) for i in range(count)]
rlnb.train(env, algorithm, steps=every * count, seed=seed, save_when=rules, folder=folder,
           show=False)
"""


def ours(task, seed, count=10):
    """A run is repeated with more steps if need be: without a decay, its start is the same."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = task["env"], task["algorithm"], folder, seed, task["every"], count
        started = time.time()
        subprocess.run([sys.executable, "-c", OURS, *map(str, arguments)], check=True)
        run = rlnb.open_run(folder)
        for step in range(task["every"], run.steps + 1, task["every"]):
            if score(run.policy(step), task["env"]) >= task["mark"]:
                written = (run.folder / "policies" / f"step-{step}.safetensors").stat().st_mtime
                return written - started, step
    if count * task["every"] >= task["steps"]:
        return math.inf, task["steps"]
    return ours(task, seed, 2 * count)


def theirs(python, library, task, seed, limit):
    episodes = list(range(EVALUATION_SEED, EVALUATION_SEED + 100))
    threads = 1 if task["algorithm"] == "PPO" else 2  # the quicker for SB3 in speed.py
    job = {"library": library, "seed": seed, "threads": threads, "episodes": episodes}
    peer = start_peer(python, measure="solve", **task, **job, limit=limit, started=time.time())
    return json.loads(peer.communicate()[0].splitlines()[-1])


def compare(python, task, seeds):
    results = {"rlnb": [], "stable_baselines3": [], "sbx": []}
    for seed in seeds:
        for library, found in results.items():
            if library == "rlnb":
                found.append(ours(task, seed))
                limit = task.get("patience", math.inf) * found[-1][0]
            else:
                found.append(theirs(python, library, task, seed, limit))
            print(task["env"], library, seed, found[-1], file=sys.stderr, flush=True)
    seconds = [median(s for s, _ in found) for found in results.values()]
    steps = [median(step for _, step in found) for found in results.values()]
    cells = [
        f"{s:.1f} s ({n:,.0f} steps)" if s < math.inf else f"not within {n:,.0f} steps"
        for s, n in zip(seconds, steps, strict=True)
    ]
    share = seconds[0] / min(seconds[1:])
    shown = f"{share:.2f}" if share else f"under {1 / task.get('patience', 1):.2f}"
    return f"{task['env']}, {task['mark']}", *cells, shown


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    given = parser.parse_args()
    print_machine()
    header = "time to solved", "rlnb", "SB3", "SBX", "of the quicker peer's time"
    print_table(header, [compare(given.python, TASKS[name], given.seeds) for name in given.tasks])
