"""How well `run.health()` names planted faults, and how often it troubles a healthy run.

python benchmarks/health.py FOLDER SEED [SEED ...] [--only WORD ...]

The word "planted" picks the faults, and "sound" the plants without one; learning.py counts the
findings on its own runs. Runs are kept in FOLDER and used again, so a change to the findings
needs no training. Each seed draws the plants' constants, and the units of its signals and rewards.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from common import EVALUATION_SEED, print_machine, print_table

import rlnb
from rlnb import A2C, DDPG, DQN, PPO, SAC, TD3


class Servo(gym.Env):
    """Hold a first-order plant at zero. With `inertia` it is a double integrator."""

    def __init__(self, seed, fault="", discrete=False, inertia=False, length=40):
        rng = np.random.default_rng(seed)
        self.gain, self.leak = rng.uniform(0.15, 0.3), rng.uniform(0, 0.03)
        self.units = 10 ** rng.uniform(-3, 4, 3)  # of the observation, the action and the reward
        self.fault, self.discrete, self.inertia, self.length = fault, discrete, inertia, length
        self.reach = self.units[1] * (200 if fault == "wide range" else 1)
        size = 2 + (fault in ("dead sensor", "counter"))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gym.spaces.Box(-self.reach, self.reach, (1,), np.float64)
        if discrete:
            self.action_space = gym.spaces.Discrete(3)
        self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v, self.t = self.np_random.uniform(-1, 1), 0.0, 0
        self.cue, self.earned = np.sign(self.x), 0.0
        return self.observe(), {}

    def observe(self):
        seen = [self.x, self.v]
        if self.fault == "blind":
            seen = self.np_random.normal(size=2).tolist()
        if self.fault == "late":
            seen = [self.cue if self.t == 0 else self.x * 0, self.t]
        extra = {"dead sensor": [3.0], "counter": [self.age]}.get(self.fault, [])
        return np.array(seen + extra) * self.units[0]

    def step(self, action):
        u = action - 1 if self.discrete else action[0] / self.units[1]
        self.t, self.age = self.t + 1, self.age + 1
        if self.fault == "unplugged":
            u = 0.0
        if self.fault == "wears out" and self.age > self.length * 45:
            u *= 0.02
        self.v = self.v + 0.1 * self.gain * u if self.inertia else self.gain * u
        self.x += self.v - self.leak * self.x + 0.01 * self.np_random.normal()
        reward, ends = self.reward(u)
        return self.observe(), reward * self.units[2], ends, self.t >= self.length, {}

    def reward(self, u):
        match self.fault:
            case "constant reward":
                return -1.0, False
            case "needle":
                return float(self.t == self.length and abs(self.x - 3) < 0.02), False
            case "weak actuator":
                return -abs(self.x - 13), False
            case "costly action":
                return -0.02 * abs(self.x) - abs(u + 1), False
            case "trip":
                return -1 - abs(self.x), bool(abs(self.x) > 1.2)
            case "drowned":
                return -abs(self.x) + 100 * self.np_random.normal(), False
            case "late":
                self.earned += self.cue * u * (self.t == 1)
                return self.earned * (self.t == self.length), False
        return -abs(self.x), False


class Case(NamedTuple):
    kind: str  # of the finding that must appear; "" for a healthy run
    name: str
    agent: Any
    steps: int
    plant: dict[str, Any] = {}  # noqa: RUF012
    env: Any = Servo
    options: dict[str, Any] = {}  # noqa: RUF012
    mark: float = -8.0  # that a run must reach to count as healthy; a Servo's is in its own unit


SMALL = {"hidden": (32, 32), "batch_size": 64, "updates_per_step": 0.5}
UNBOUNDED = PPO(learning_rate=0.01, clip_range=5, target_kl=None)
ppo, sac, td3, dqn = (PPO(), 24_000), (SAC(**SMALL), 4000), (TD3(**SMALL), 4000), (DQN(), 10_000)


def planted(kind, fault, *agents, **plant):
    return [
        Case(
            kind, fault, agent, steps, {"fault": fault, "discrete": isinstance(agent, DQN), **plant}
        )
        for agent, steps in agents
    ]


CASES = [
    *planted("no progress", "unplugged", ppo, sac),
    *planted("no progress", "drowned", dqn),
    *planted("no signal", "constant reward", ppo, td3),
    *planted("no signal", "needle", dqn),
    *planted("stuck action", "weak actuator", (PPO(), 40_000), (td3[0], 6000), (DQN(), 16_000)),
    *planted("stuck action", "costly action", sac),
    *planted("stuck action", "wide range", (sac[0], 12_000), (PPO(), 50_000)),
    *planted("quitting pays", "trip", ppo, sac, dqn),
    *planted("steps too large", "", (PPO(learning_rate=0.1), 16_000)),
    *planted("steps too large", "", (UNBOUNDED, 16_000), discrete=True),
    *planted("blind critic", "", (PPO(critic_learning_rate=1e-8), 16_000)),
    *planted("blind critic", "", (SAC(**SMALL, critic_learning_rate=1e-8), 4000)),
    *planted("exploration gone", "", (A2C(learning_rate=0.3), 16_000), discrete=True),
    *planted("exploration gone", "blind", (PPO(log_std_init=-7), 16_000)),
    *planted("forgot", "wears out", ppo),
    *planted("dead input", "dead sensor", ppo, sac),
    *planted("dead input", "counter", ppo, dqn),
    *planted("short horizon", "late", (PPO(gamma=0.9), 40_000), length=150),
    *planted("short horizon", "late", (DQN(gamma=0.8), 10_000), length=80),
    *planted("unfinished", "", (PPO(learning_rate=3e-5), 12_000)),
    Case("unfinished", "CartPole", PPO(), 8000, env="CartPole-v1"),
    Case(
        "forgot",
        "collapse",
        PPO(learning_rate=lambda left: 1e-3 if left > 0.3 else 0.5),
        40_000,
        env="CartPole-v1",
    ),
    Case(
        "evaluation differs",
        "needs noise",
        PPO(learning_rate=1e-5),
        16_000,
        env="Dither",
        options={"eval_every": 4000},
    ),
    *planted("", "", ppo, sac, td3, dqn, (A2C(), 24_000), (DDPG(**SMALL), 4000)),
    Case("", "bang-bang", PPO(), 60_000, {"inertia": True}),
    Case("", "bang-bang", DQN(), 20_000, {"inertia": True, "discrete": True}),
    Case("", "tank", PPO(), 60_000, env=rlnb.envs.HeatedTank, mark=-100),
]


class Dither(gym.Wrapper):
    """Pays for changing the action, which exploration does by itself."""

    def __init__(self, seed):
        super().__init__(Servo(seed))
        self.last = 0.0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        change, self.last = abs(action[0] - self.last) / self.env.reach, action[0]
        return observation, 0.1 * reward + change * self.env.units[2], *rest


def label(case):
    group = f"planted {case.kind}" if case.kind else "sound"
    return " ".join(filter(None, [group, case.name, repr(case.agent)]))


def run_of(case, seed, root):
    folder = root / f"{''.join(c if c.isalnum() else '-' for c in label(case))}-{seed}"
    if (folder / "settings.json").exists():
        return rlnb.open_run(folder)
    env = Dither if case.env == "Dither" else case.env
    kwargs = {"seed": seed, **case.plant} if env in (Servo, Dither) else {}
    options = {"env_kwargs": kwargs, "seed": seed, "workers": 0, "show": False, **case.options}
    try:
        return rlnb.train(env, case.agent, steps=case.steps, folder=folder, **options)
    except rlnb.TrainingError as error:
        return error.run


def has_learned(case, run):
    """A sound task and agent can still fail on a seed, and then a finding is no false alarm."""
    kwargs = run.settings["env_kwargs"]["value"]
    played = rlnb.evaluate(run.policy(), case.env, 20, EVALUATION_SEED, env_kwargs=kwargs)
    unit = Servo(**kwargs).units[2] if case.env is Servo else 1
    score = played.reward.mean() / unit
    if score < case.mark:
        kinds = [finding.kind for finding in run.health().findings]
        print(f"Left out, with {score:.3g} for a mark of {case.mark}: {run.folder.name} {kinds}")
    return score >= case.mark


def measure(cases, seeds, root):
    rows, totals = [], {True: [], False: []}
    for case in cases:
        runs = [run_of(case, seed, root) for seed in seeds]
        runs = [run for run in runs if case.kind or has_learned(case, run)]
        found = [[finding.kind for finding in run.health().findings] for run in runs]
        right = [
            case.kind in kinds if case.kind else set(kinds) <= {"unfinished"} for kinds in found
        ]
        totals[bool(case.kind)] += right
        rows.append(
            (
                label(case),
                f"{sum(right)} of {len(right)}",
                "; ".join(", ".join(kinds) or "none" for kinds in found),
            )
        )
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print_table(("case", "right", "findings of each seed"), rows)
    print(f"Planted faults that are named: {sum(totals[True])} of {len(totals[True])}")
    print(f"Healthy runs with a finding: {totals[False].count(False)} of {len(totals[False])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--only", nargs="+", default=[], help="words that a case must have")
    arguments = parser.parse_args()
    print_machine()
    chosen = [case for case in CASES if all(word in label(case) for word in arguments.only)]
    measure(chosen, arguments.seeds, arguments.folder)
