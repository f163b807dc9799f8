"""What each agent learns: python benchmarks/learning.py [WORD ...] runs the rows with every word.

The last policy of each seed plays the same 100 episodes. Sync results repeat exactly on one kind
of processor. LunarLander needs box2d, and Hopper needs mujoco. Results are kept in
results/learning.jsonl. Delete that file to measure again.
"""

import sys
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from common import EVALUATION_SEED, print_machine, print_table, remembered, trained

import rlnb
from rlnb import A2C, DDPG, DQN, PPO, SAC, TD3
from rlnb.envs import SteeringRobot


class Row(NamedTuple):
    env: Any
    agent: Any
    steps: int
    mark: float
    zoo: float | None = None  # RL Baselines3 Zoo's published single run
    mode: str = "sync"
    seeds: int = 3
    statistic: str = "reward"

    def cells(self):
        name = getattr(self.env, "__name__", self.env)
        return name, f"`{self.agent!r}`" + (", async" if self.mode == "async" else "")


ROWS = [
    Row("CartPole-v1", PPO(), 100_000, 475, 500, seeds=5),
    Row("CartPole-v1", PPO(), 100_000, 475, mode="async"),
    Row("CartPole-v1", A2C(), 100_000, 475, 500),
    Row("CartPole-v1", DQN(), 100_000, 475, 500),
    Row("Acrobot-v1", PPO(), 150_000, -80, -74),
    Row("Acrobot-v1", DQN(), 100_000, -80, -77),
    Row("Pendulum-v1", SAC(), 20_000, -180, -157, seeds=5),
    Row("Pendulum-v1", SAC(), 20_000, -180, mode="async"),
    Row("Pendulum-v1", TD3(), 20_000, -180, -152),
    Row("Pendulum-v1", DDPG(), 20_000, -180, -152),
    Row("Pendulum-v1", PPO(), 150_000, -220, -172),
    Row("Pendulum-v1", PPO(), 150_000, -220, mode="async"),
    Row("MountainCarContinuous-v0", SAC(), 30_000, 90),
    Row("LunarLander-v3", PPO(), 500_000, 200, 242),
    Row("Hopper-v5", PPO(), 1_000_000, 2000, 2410),
    Row(SteeringRobot, SAC(), 10_000, 0.9, statistic="success"),
    Row(SteeringRobot, SAC(), 10_000, 0.9, statistic="success", mode="async"),
    Row(SteeringRobot, DDPG(), 10_000, 0.9, statistic="success"),
]


def measure(row, seed):
    # Sync results do not depend on the workers, and without any a run takes one core.
    options = {"mode": row.mode, "workers": 2 * (row.mode == "async"), "seed": seed}
    with trained(row.env, row.agent, steps=row.steps, **options) as run:
        played = rlnb.evaluate(run.policy(), row.env, episodes=100, seed=EVALUATION_SEED)
        findings = [str(each) for each in run.health().findings if each.kind != "unfinished"]
        return {"score": played[row.statistic].mean(), "findings": findings}


def results(row):
    key = " ".join(row.cells())
    return [
        remembered("learning", f"{key} {s}", partial(measure, row, s)) for s in range(row.seeds)
    ]


def cells(row):
    scores = [each["score"] for each in results(row)]
    show = "{:.0%}".format if row.statistic == "success" else "{:,.0f}".format
    zoo = "" if row.zoo is None else f" ({row.zoo:,})"
    missed = "" if median(scores) >= row.mark else ", missed"
    figures = show(median(scores)) + zoo, show(row.mark) + missed, "; ".join(map(show, scores))
    return *row.cells(), f"{row.steps:,}", *figures


if __name__ == "__main__":
    print_machine()
    chosen = [row for row in ROWS if all(word in " ".join(row.cells()) for word in sys.argv[1:])]
    header = "task", "agent", "steps", "median (RL Zoo)", "mark", "each seed"
    print_table(header, list(map(cells, chosen)))
    troubled = [bool(each["findings"]) for row in chosen for each in results(row)]
    print(f"Runs with a finding other than 'unfinished': {sum(troubled)} of {len(troubled)}")
