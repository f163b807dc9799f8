"""Write `release-1.0/`: what rlnb 1.0.0 leaves in its users' hands.

    PYTHONPATH=CHECKOUT_OF_1.0.0 python tests/release/make_release_1_0.py NEW_FOLDER

It needs the code of commit e64f8c0, and is kept to show how the files were made. The cells are run
by IPython, so that the pickles hold their sources as a notebook's do.
"""

import json
import os
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
from IPython.core.interactiveshell import InteractiveShell

DEFINITIONS = """
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

import rlnb
from rlnb import evaluate, load_policy
from rlnb.envs import FMUEnv, Maze, ODEEnv, SteeringRobot
from rlnb.learners import PPOLearner, SACLearner


class Slider(gym.Env):
    def __init__(self, limits=(-2, 3), fragile=False):
        self.observation_space = spaces.Box(-9, 9, (2,))
        self.action_space = spaces.Box(*limits, (1,))
        self.fragile = fragile

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.count = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.count = self.x + 0.1 * float(np.mean(action)), self.count + 1
        if self.fragile and self.count == 3 and 0.2 < self.x < 0.3:
            raise OverflowError("the slider jammed")
        return self.observe(), -abs(self.x), False, self.count == 8, {"error": abs(self.x)}

    def observe(self):
        return np.float32([self.x, self.count / 8])


class Switches(Slider):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([3, 2], start=[-1, 0])


class Camera(Slider):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3, start=-1)
        picture = spaces.Box(0, 255, (8, 2, 1), np.uint8)
        self.observation_space = spaces.Dict(
            picture=picture, count=spaces.Discrete(9), x=spaces.Box(-9, 9, (1,))
        )

    def observe(self):
        picture = np.zeros((8, 2, 1), np.uint8)
        picture[int(2 * self.x + 4)] = 255
        return {"picture": picture, "count": self.count, "x": np.float32([self.x])}


gym.register("ReleasedCamera-v0", Camera)
gym.register("ReleasedSlider-v0", Slider)


def factory(limits):
    return gym.make("ReleasedSlider-v0", limits=limits)


class Effort(rlnb.Callback):
    def on_episode_start(self, env):
        self.total = 0.0

    def on_step(self, env, transition):
        self.total += float(np.abs(transition.action).sum())

    def on_episode_end(self, episode):
        return {"effort": self.total}


def final_x(episode: rlnb.Episode):
    return {"final_x": episode.env.x}


def encoder(space):
    return nn.Sequential(nn.Linear(space.shape[0], 6), nn.LayerNorm(6), nn.SiLU())


class Curious(PPOLearner):
    def actor_loss(self, batch):
        loss, numbers = super().actor_loss(batch)
        spread = self.log_probs(batch.observations, batch.actions)[1].mean()
        return loss - 0.01 * spread, {**numbers, "spread": spread}


class Gentle(SACLearner):
    def actor_loss(self, batch):
        loss, numbers = super().actor_loss(batch)
        force = self.sample(batch.observations)[0].square().mean()
        return loss + 0.5 * force, {**numbers, "force": force}


def score(path, env):
    # cloudpickle also names each submodule of rlnb that is spelt like an attribute, such as `log`.
    first = rlnb.evaluate(rlnb.load_policy(path), env, episodes=1).reward[0]
    return np.log(np.exp(first)), evaluate(load_policy(path), env, episodes=1).reward[0]
"""

PLANTS = """
ode = ODEEnv(
    lambda t, state, action, gain=2.0: [state[1], gain * action[0] - state[0]],
    initial_state=lambda rng: rng.uniform(-1, 1, size=2),
    action_limits=[(-1, 2)],
    sample_time=0.1,
    reward=lambda t, state, action: -state[0] ** 2,
    observe=lambda t, state, action: [*state, t],
    terminate=lambda t, state, action: abs(state[0]) > 5,
    info=lambda t, state, action: {"error": abs(state[0])},
    max_steps=8,
    delay=1,
    state_names=["position", "velocity"],
)
fmu = FMUEnv(
    "cart.fmu",
    start_values=lambda rng: {"position0": rng.uniform(-1, 1)},
    sample_time=0.25,
    reward=lambda t, state, action: -abs(state["position"]),
    max_steps=8,
)
fmu._paths = ("cart.fmu", "/elsewhere/cart.fmu")  # as if the folder had been moved since
maze = Maze(max_steps=8)
"""

TRAINING = """
usual = dict(workers=1, n_envs=2, seed=0, show=False)
small = dict(hidden=(8,), batch_size=16, learning_starts=32)
ppo = dict(hidden=(8,), n_steps=16, batch_size=16, n_epochs=2)


def train(name, env, algorithm, steps=256, **options):
    once = rlnb.When("step", above=64)
    rlnb.train(env, algorithm, steps=steps, folder=name, save_when=once, **usual, **options)


train(
    "ppo-cell",
    Switches,
    rlnb.PPO(**ppo, encoder=encoder, learner=Curious),
    callbacks=[Effort(), final_x],
    track={"error": "mean"},
    stop_when=[rlnb.When("reward", above=1, window=5), rlnb.When("evaluation", above=1)],
    eval_every=128,
    eval_episodes=2,
)
train("ppo-maze-class", Maze, rlnb.PPO(**ppo), env_kwargs={"max_steps": 8})
train("a2c-maze", maze, rlnb.A2C(hidden=(8,)), track=["keys_found"])
train("dqn-image", "ReleasedCamera-v0", rlnb.DQN(**small))
train(
    "ddpg-wrapped",
    factory,
    rlnb.DDPG(**small, buffer_size=100, noise="ou", n_steps=3),
    env_kwargs={"limits": (-1, 4)},
)
train("td3-fmu", fmu, rlnb.TD3(**small))
train("sac-learner", Slider, rlnb.SAC(**small, normalize=True, learner=Gentle))
train("sac-defaults", ode, "sac", steps=640, track=["error"])
try:
    train("ppo-failed", Slider, rlnb.PPO(**ppo), steps=2048, env_kwargs={"fragile": True})
except rlnb.TrainingError as error:
    failure = error.run.failure
rlnb.sweep(
    "Pendulum-v1",
    rlnb.SAC(**small),
    grid={"learning_rate": [1e-3, 3e-3]},
    seeds=1,
    env_kwargs={"max_episode_steps": 8},
    steps=64,
    n_envs=2,
    n_jobs=1,
    folder="sweep",
    show=False,
)
"""


def main(target):
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    import rlnb.log
    from support.fmus import build_fmu
    from support.forked import forked_trainers
    from support.released import plain_values, probes, public_names

    import rlnb

    target.mkdir()
    os.chdir(target)
    unit = build_fmu(".")
    shell = InteractiveShell.instance()
    with forked_trainers():
        for cell in (DEFINITIONS, PLANTS, TRAINING):
            shell.run_cell(cell, store_history=True).raise_error()
    cells = shell.user_ns

    policies = {run.folder.name: run.policy() for run in rlnb.list_runs(".")}
    played = {"ode": "sac-defaults", "fmu": "td3-fmu", "maze": "a2c-maze"}
    expected = {
        "python": list(sys.version_info[:2]),
        "actions": {
            name: [np.asarray(policy(o)).tolist() for o in probes(policy.observation_space)]
            for name, policy in policies.items()
        },
        "rewards": {
            env: rlnb.evaluate(policies[name], cells[env], episodes=3).reward.tolist()
            for env, name in played.items()
        },
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")

    run = rlnb.open_run("a2c-maze")
    run._store.path = "a2c-maze"  # in place of this machine's path
    pickles = {
        "policies": {name: policies[name] for name in policies if name != "dqn-image"},
        "names": public_names(),
        "values": plain_values(),
        "results": {"failure": cells["failure"], "run": run, "report": rlnb.check(cells["maze"])},
        "cells": {name: cells[name] for name in (*played, "score")},
    }
    Path("pickles").mkdir()
    for name, value in pickles.items():
        dumps = cloudpickle.dumps if name == "cells" else pickle.dumps
        Path("pickles", f"{name}.pickle").write_bytes(dumps(value))

    unit.unlink()
    for settings in Path().rglob("settings.json"):
        forget_this_machine(settings.parent)
    write_comparison(Path("pickles", "comparison.pickle"))


def write_comparison(file):
    """One that has been drawn, and so holds what it has read."""
    import rlnb

    class WithRelativePaths(pickle.Pickler):
        def reducer_override(self, thing):
            return (Path, (os.path.relpath(thing),)) if isinstance(thing, Path) else NotImplemented

    comparison = rlnb.compare("sweep")
    comparison.plot()
    with file.open("wb") as stream:
        WithRelativePaths(stream).dump(comparison)


def forget_this_machine(folder):
    def edit(path, change):
        value = json.loads(path.read_text())
        path.write_text(json.dumps(value | change(value), indent=1))

    here = {"host": "localhost"}
    edit(folder / "settings.json", lambda _: {"directory": "/elsewhere", "paths": []})
    edit(folder / "status.json", lambda old: {"workers": [w | here for w in old["workers"]]})
    for lease in folder.glob("leases/*.json"):
        edit(lease, lambda _: here | {"machine": "localhost"})
    for path in folder.iterdir():
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()  # git keeps no empty folder


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
