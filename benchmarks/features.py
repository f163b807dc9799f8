"""Does each optional feature solve a task that its control, the same agent without it, does not?

OMP_NUM_THREADS=1 python benchmarks/features.py [ROW ...] [--seeds 0 1 2] [--only control]

Training runs in this process, and the times are CPU seconds. Each result is appended to
results/features.jsonl as it comes, and the table has the medians of all that the file holds. "maze"
needs gymnasium-robotics, and the peer of "cartpole" needs sb3-contrib.
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from common import EVALUATION_SEED, print_table

import rlnb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.feature_tasks import Bits, Cliff, Cue, Gearbox, only
from support.serial import Serial

WINDOW = 20  # training episodes whose mean reward must reach the mark


class Row(NamedTuple):
    env: Any
    agent: Any  # the control
    feature: dict[str, Any]
    steps: int
    mark: float
    column: str = "reward"


class OneGear(gym.ActionWrapper):
    """The control for mixed actions."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = env.action_space["throttle"]

    def action(self, action):
        return {"gear": 1, "throttle": action}


def maze():
    import gymnasium_robotics  # noqa: F401 - it registers the id

    return gym.make("PointMaze_UMaze-v3", continuing_task=False)


CURIOUS = rlnb.PPO(ent_coef=0.05)  # or it gives up a choice before it has been where that pays
HINDSIGHT = {"hindsight": True}
# The buffer fills with 30,000 random steps, about four of which pay, before learning starts.
CLIFF = partial(Cliff, 12), rlnb.DQN(exploration_final_eps=1, learning_starts=30_000, batch_size=32)
ROWS = {
    "cartpole": Row(partial(only, "CartPole-v1", 0, 2), rlnb.PPO(), {"memory": 64}, 60_000, 475),
    "pendulum": Row(partial(only, "Pendulum-v1", 0, 1), rlnb.SAC(), {"memory": 64}, 6_000, -200),
    "cue": Row(Cue, rlnb.PPO(), {"memory": 64}, 30_000, 0.95),
    "taxi": Row("Taxi-v4", CURIOUS, {"masks": True}, 100_000, 7),
    "taxi-dqn": Row("Taxi-v4", rlnb.DQN(), {"masks": True}, 30_000, 7),
    "gearbox": Row(Gearbox, CURIOUS, {}, 100_000, 0.9, "success"),
    "bits": Row(Bits, rlnb.DQN(), HINDSIGHT, 25_000, 0.9, "success"),
    "maze": Row(maze, rlnb.SAC(), HINDSIGHT, 15_000, 0.9, "success"),
    "cliff": Row(*CLIFF, {"prioritized": True}, 55_000, 1),
}


def first_at(mark, episodes):
    """The step and time at which the running mean of (value, step, time) first reaches the mark."""
    table = pd.DataFrame(episodes, columns=["value", "step", "time"])
    there = table[table.value.rolling(WINDOW).mean() >= mark]
    step, seconds = (there.step.iloc[0], there.time.iloc[0]) if len(there) else (np.inf, np.inf)
    return {"steps_to_mark": float(step), "seconds_to_mark": float(seconds)}


def ours(row, seed, with_feature):
    feature = dict(row.feature) if with_feature else {}
    options = {"masks": feature.pop("masks")} if "masks" in feature else {}
    wrappers = [OneGear] if row.env is Gearbox and not with_feature else []
    agent, began, episodes = row.agent.with_changes(**feature), time.process_time(), []
    training = Serial(row.env, agent, 8, steps=row.steps, seed=seed, wrappers=wrappers, **options)
    while (learner := training.learner).steps < row.steps:
        fragment = training.collect()
        learner.observe_steps(fragment.experience)
        values = [e.statistics.get(row.column, e.reward) for *_, e in fragment.episodes]
        if row.env is CLIFF[0]:  # Its steps stay random, so both agents meet the same rare rewards.
            values = rlnb.evaluate(training.train(0), row.env, 1).reward
        episodes += [(value, learner.steps, time.process_time() - began) for value in values]
        learner.learn_from(fragment.experience)
        learner.finish_learning()
    seconds = time.process_time() - began
    played = rlnb.evaluate(training.train(0), row.env, 100, EVALUATION_SEED, wrappers=wrappers)
    return {"score": played[row.column].mean(), "seconds": seconds, **first_at(row.mark, episodes)}


def recurrent_ppo(row, seed):
    """With RL Baselines3 Zoo's settings for the task and LSTMs as wide as ours, up to the mark."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    began, episodes = time.process_time(), []

    def note(variables, _):
        ended = [info["episode"]["r"] for info in variables["infos"] if "episode" in info]
        episodes.extend((r, model.num_timesteps, time.process_time() - began) for r in ended)
        return len(episodes) < WINDOW or np.mean([e[0] for e in episodes[-WINDOW:]]) < row.mark

    network = {"net_arch": {"pi": [64], "vf": [64]}, "activation_fn": torch.nn.ReLU}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_vec_env(row.env, 8, seed), gamma=0.98),
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        policy_kwargs={"lstm_hidden_size": 64, "ortho_init": False, **network},
        seed=seed,
    )
    model.learn(row.steps, note)
    return {"seconds": time.process_time() - began, **first_at(row.mark, episodes)}


def cost_of_priorities(rounds=60):
    """With a million transitions. The two agents take turns, so that they meet the same load."""
    lines = []
    for env, kind in (("CartPole-v1", rlnb.DQN), ("Pendulum-v1", rlnb.SAC)):
        pair = [Serial(env, kind(prioritized=on), 8, steps=10**7) for on in (False, True)]
        for training in pair:
            training.train(40)
            replay = training.learner.checkpointed_replay()
            rows = replay.rows(0, 1000)
            while replay.stop < replay.capacity:
                replay.restore(rows, after_gap=False)
            training.train(1)
        seconds = np.zeros((rounds, 2))
        for turn in np.ndindex(seconds.shape):
            began = time.process_time()
            pair[turn[1]].train(1)
            seconds[turn] = time.process_time() - began
        plain, prioritized = np.median(seconds, axis=0) * 1000
        lines.append(
            [kind.__name__, f"{plain:.1f}", f"{prioritized:.1f}", f"{prioritized / plain - 1:+.0%}"]
        )
    print_table(["agent", "ms a round", "with priorities", "cost"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*ROWS, "cost"], help=", ".join([*ROWS, "cost"]))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--only", choices=["feature", "control", "peer"])
    parser.add_argument("--results", type=Path, default=Path("results/features.jsonl"))
    arguments = parser.parse_args()
    arguments.results.parent.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if "cost" in arguments.rows:
        cost_of_priorities()
    if not (names := [name for name in arguments.rows if name != "cost"]):
        return
    for name in names:
        sides = {
            "feature": partial(ours, with_feature=True),
            "control": partial(ours, with_feature=False),
        }
        sides |= {"peer": recurrent_ppo} if name == "cartpole" else {}
        for side in [side for side in sides if arguments.only in (None, side)]:
            for seed in arguments.seeds:
                result = {"row": name, "side": side, "seed": seed, **sides[side](ROWS[name], seed)}
                print(line := json.dumps(result), flush=True)
                with arguments.results.open("a") as file:
                    file.write(line + "\n")
    results = pd.DataFrame(map(json.loads, arguments.results.read_text().splitlines()))
    groups = results.drop_duplicates(["row", "side", "seed"], keep="last").groupby(["row", "side"])
    table = groups.median().drop(columns="seed").assign(seeds=groups.size()).round(2).reset_index()
    print_table(table.columns, table.itertuples(index=False))


if __name__ == "__main__":
    main()
