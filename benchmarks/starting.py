"""What a warm start saves: python benchmarks/starting.py [CASE ...] [--seeds 0 1 2]

Results are kept in results/starting.jsonl. Delete that file to measure again.
"""

import argparse
import math
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
import pandas as pd
from common import print_machine, print_table, remembered, score, trained

import rlnb

MOST, STEADY, MASS, HEAT_CAPACITY = 4e5, 2.09e5, 200.0, 4180.0  # W, W, kg, J/(kg K)
trained = partial(trained, workers=0)


def tank():
    """A heated tank in SI units, whose observation has the integral of its error."""

    def dynamics(t, state, action):
        temperature, pressure, flow, target, _ = state
        cooling = 1000 * flow * HEAT_CAPACITY * (temperature - 300)
        return [
            (action[0] - cooling) / (MASS * HEAT_CAPACITY),
            (2e5 + 800 * (temperature - 350) - pressure) / 20,
            (1e-3 * np.sqrt(2e5 / pressure) - flow) / 10,
            0.0,
            target - temperature,
        ]

    return rlnb.envs.ODEEnv(
        dynamics,
        initial_state=lambda rng: [rng.uniform(345, 355), 2e5, 1e-3, rng.uniform(340, 360), 0],
        action_limits=[(0, MOST)],
        sample_time=5.0,
        max_steps=100,
        substeps=1,
        reward=lambda t, x, u: -((x[0] - x[3]) ** 2) - 1e-11 * (u[0] - STEADY) ** 2,
    )


def pi(observation, gain=6e4, integral_gain=100):
    error = observation[3] - observation[0]
    return [STEADY + gain * error + integral_gain * observation[4]]


def sluggish(observation):
    return pi(observation, gain=5e3, integral_gain=10)


def swing(observation):
    return [0.6 * np.sign(observation[1])]


def from_controller(controller, agent, steps, seed):
    """Costs as multiples of the good controller's, on the same 20 episodes."""
    options = {"start_from": controller, "baseline": pi, "eval_every": 1000, "eval_episodes": 20}
    with trained(tank, agent, steps=steps, seed=seed, **options) as run:
        costs = run.evaluations.groupby("step").reward.mean() / run.baseline.reward.mean()
    later = costs[costs.index >= 3000]
    return {
        "the controller's cost": score(controller, tank) / score(pi, tank),
        "after 3,000 steps": later.iloc[0],
        "at worst from then on": later.max(),
        f"after {steps:,}": later.iloc[-1],
    }


def from_nothing(agent, steps, seed):
    with trained(tank, agent, steps=steps, seed=seed) as run:
        return {f"after {steps:,}": score(run.policy(), tank) / score(pi, tank)}


def steps_to(mark, env, seed, most, **options):
    rule = rlnb.When("evaluation", above=mark)
    options |= {"eval_every": 256, "eval_episodes": 30, "stop_when": rule}
    with trained(env, "sac", steps=most, seed=seed, **options) as run:
        return run.steps if "stop_when" in run.reason else math.inf


def mountain_car(seed):
    solve = partial(steps_to, 90, "MountainCarContinuous-v0", seed, 40_000)
    return {"steps from the rule": solve(start_from=swing), "from nothing": solve()}


def heavier(seed):
    solve = partial(steps_to, -200, "Pendulum-v1", seed, 20_000, env_kwargs={"g": 12.0})
    with trained("Pendulum-v1", "sac", steps=6000, seed=100 + seed) as source:
        return {"steps from the run": solve(start_from=source), "from nothing": solve()}


def mixed_log(seed):
    """100 episodes. A trained policy has a share of each one's steps, and the rest are random."""
    with trained("Pendulum-v1", "sac", steps=6000, seed=100 + seed) as run:
        policy = run.policy()
    env, rng, rows = gym.make("Pendulum-v1"), np.random.default_rng(seed), []
    for episode in range(100):
        observation, share = env.reset(seed=episode)[0], rng.choice([0, 0, 0.5, 0.9])
        for _ in range(200):
            action = policy(observation) if rng.random() < share else rng.uniform(-2, 2, 1)
            after, reward, *_ = env.step(action)
            rows.append([episode, *observation, *action, reward])
            observation = after
    return pd.DataFrame(rows, columns=["episode", "cos", "sin", "speed", "torque", "reward"])


def offline(seed):
    log = mixed_log(seed)
    scores = {"the log's mean": log.groupby("episode").reward.sum().mean()}
    for name, reward in {"imitation": None, "with its rewards": "reward"}.items():
        data = rlnb.Dataset.from_table(log, ["cos", "sin", "speed"], ["torque"], reward, "episode")
        with trained("Pendulum-v1", "sac", steps=0, seed=seed, start_from=data) as run:
            scores[name] = score(run.policy(), "Pendulum-v1")
    return scores


CASES = {
    "pi-sac": partial(from_controller, pi, "sac", 15_000),
    "pi-ppo": partial(from_controller, pi, "ppo", 40_000),
    "sluggish-sac": partial(from_controller, sluggish, "sac", 15_000),
    "sluggish-ppo": partial(from_controller, sluggish, "ppo", 60_000),
    **{f"cold-{agent}": partial(from_nothing, agent, 20_000) for agent in ("sac", "td3", "ddpg")},
    "cold-ppo": partial(from_nothing, "ppo", 100_000),
    "mountain-car": mountain_car,
    "heavier": heavier,
    "offline": offline,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given, rows = parser.parse_args(), []
    print_machine()
    for case in given.cases:
        found = [
            remembered("starting", f"{case} {s}", partial(CASES[case], s)) for s in given.seeds
        ]
        for name in found[0]:
            values = [each[name] for each in found]
            shown = [f"{v:,.{2 * (abs(v) < 10)}f}" for v in (median(values), *values)]
            rows.append((case, name, shown[0], "; ".join(shown[1:])))
    print_table(("case", "what", "median", "each seed"), rows)
