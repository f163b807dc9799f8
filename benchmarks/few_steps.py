"""SAC on MuJoCo's tasks, from few steps: python benchmarks/few_steps.py PART [--tasks] [--seeds]

The parts are "curves" (which also draws docs/images/few-steps.png), "ingredients", "updates" and
"time". Results are kept in results/few_steps.jsonl. Delete that file to measure again.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from common import EVALUATION_SEED, print_machine, print_table, remembered, trained

import rlnb
from rlnb import SAC

# The mark; then the published means of SAC and of the best method, on v4, at 50,000 and 100,000.
TASKS = {
    "Hopper-v5": (2500, (530, 1103), (2735, 2828)),
    "HalfCheetah-v5": (7000, (4212, 6156), (6754, 8597)),
    "Walker2d-v5": (2500, (384, 690), (2374, 3914)),
    "Ant-v5": (1500, (448, 747), (1495, 3881)),
}
BOTH = "HalfCheetah-v5", "Hopper-v5"
CHANGES = {  # each with the step at which it is judged, and the tasks that it applies to
    "ingredients": [
        (SAC(tau=0.005), 40_000, BOTH),
        (SAC(prefer_recent=False), 40_000, BOTH),
        (SAC(averaging=0), 40_000, ["Hopper-v5"]),
        (SAC(target_entropy="auto"), 40_000, ["HalfCheetah-v5"]),
        (SAC(hidden=(64, 64)), 40_000, ["HalfCheetah-v5"]),
        (SAC(learning_starts=500), 40_000, ["HalfCheetah-v5"]),
        (SAC(actor_decay=None), 100_000, ["Ant-v5"]),
    ],
    "updates": [(SAC(updates_per_step=4), 25_000, BOTH)],
}
EVERY = 5000


def measure(task, agent, steps, seed):
    options = {"eval_every": EVERY, "workers": 0}
    with trained(task, agent, steps=steps, seed=seed, **options) as run:
        last = rlnb.evaluate(run.policy(), task, 20, EVALUATION_SEED).reward.mean()
        return {"last": last, "curve": run.evaluations.groupby("step").reward.mean().tolist()}


def results(task, agent, steps, seeds):
    key = f"{task} {agent!r} {steps}"
    return [
        remembered("few_steps", f"{key} {seed}", partial(measure, task, agent, steps, seed))
        for seed in seeds
    ]


def summary(values):
    return f"{median(values):,.0f} ({'; '.join(f'{value:,.0f}' for value in values)})"


def curves(tasks, seeds):
    import matplotlib.pyplot as plt

    found, rows = {task: results(task, SAC(), 100_000, seeds) for task in tasks}, []
    figure, axes = plt.subplots(1, len(tasks), figsize=(11, 2.8), layout="constrained")
    for ax, (task, runs) in zip(np.ravel(axes), found.items(), strict=True):
        mark, sac, best = TASKS[task]
        scores = np.array([run["curve"] for run in runs])
        steps = np.arange(1, scores.shape[1] + 1) * EVERY / 1000
        ax.plot(steps, scores.T, color="C0", alpha=0.3, lw=1)
        ax.plot(steps, np.median(scores, axis=0), color="C0", lw=2, label="rlnb's SAC()")
        ax.plot([50, 100], sac, "s", color="C1", label="published SAC")
        ax.plot([50, 100], best, "^", color="C2", label="best published")
        ax.set(title=task, xlabel="thousands of steps")
        late = scores[:, len(steps) // 2 :].clip(1)
        fall = (late[:, :-1] / late[:, 1:]).max()
        last = summary([run["last"] for run in runs])
        rows.append((task, last, f"{mark:,}", f"{sac[1]:,}", f"{best[1]:,}", f"{fall:.1f}"))
    figure.axes[0].set_ylabel("reward per episode")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    if len(tasks) == len(TASKS):
        figure.savefig(Path(__file__).parents[1] / "docs/images/few-steps.png", dpi=90)
    print_table(("task", "`SAC()`", "mark", "published SAC", "best published", "worst fall"), rows)


def compare(changes, tasks, seeds):
    """The mean of the last three evaluations up to a step.

    From 40,000 steps on, a run begins as a longer one does. Below that, `SAC()` is trained anew.
    """

    def cell(task, agent, step):
        runs = results(task, agent, 100_000 if agent == SAC() and step >= 40_000 else step, seeds)
        return summary([np.mean(run["curve"][: step // EVERY][-3:]) for run in runs])

    rows = [
        (f"`{agent!r}`", task, f"{step:,}", cell(task, agent, step), cell(task, SAC(), step))
        for agent, step, own in changes
        for task in own
        if task in tasks
    ]
    print_table(("changed agent", "task", "steps", "its score", "`SAC()`"), rows)


def time_a_step(tasks, seeds):
    """Each library's defaults on one thread, by turns, without start-up."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    rows = []
    for task in tasks:
        with trained(task, SAC(), steps=4000, seed=seeds[0], workers=0) as run:
            first, *_, last = run.updates.itertuples()
        ours = (last.time - first.time) / (last.step - first.step)
        model, began = stable_baselines3.SAC("MlpPolicy", task).learn(200), time.perf_counter()
        model.learn(500, reset_num_timesteps=False)
        rows.append((task, f"{ours * 1000:.1f}", f"{(time.perf_counter() - began) * 2:.1f}"))
    print_table(("ms a step", "rlnb", "Stable-Baselines3"), rows)


PARTS = {
    "curves": curves,
    **{name: partial(compare, changes) for name, changes in CHANGES.items()},
    "time": time_a_step,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    print_machine()
    PARTS[given.part](given.tasks, given.seeds)
