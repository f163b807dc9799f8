"""Write `release-1.1/`: what rlnb 1.1.0 leaves in its users' hands, beyond what 1.0.0 did.

    PYTHONPATH=CHECKOUT_OF_1.1.0 python tests/release/make_release_1_1.py NEW_FOLDER

It is kept to show how the files were made. Checkpoints and tables record where the checkout and
the folder are, so both were under /elsewhere.
"""

import json
import os
import pickle
import sys
from pathlib import Path

import cloudpickle
from IPython.core.interactiveshell import InteractiveShell
from make_release_1_0 import DEFINITIONS, forget_this_machine

MORE_DEFINITIONS = """
import pandas as pd


class Gears(Slider):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(gear=spaces.Discrete(2), push=spaces.Box(-2, 3, (1,)))

    def action_masks(self):
        return [True, self.count % 2 == 0]

    def step(self, action):
        return super().step((1 + action["gear"]) * action["push"])


class Goals(Slider):
    def __init__(self):
        super().__init__()
        place = spaces.Box(-9, 9, (1,))
        self.observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)

    def observe(self):
        return {"achieved_goal": np.float32([self.x]), "desired_goal": np.float32([0])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum()


def rule(observation):
    return np.clip(-observation[:1], -1, 1)


tank = rlnb.envs.HeatedTank(max_steps=8)
log = pd.DataFrame({"x": np.linspace(-1, 1, 40), "t": 0.5, "push": np.linspace(1, -1, 40)})
data = rlnb.Dataset.from_table(log, observations=["x", "t"], actions=["push"])
"""

TRAINING = """
small = dict(hidden=(8,), critic_hidden=(8,), batch_size=16, learning_starts=32)
ppo = dict(hidden=(8,), n_steps=16, batch_size=16, n_epochs=2)


def train(name, env, algorithm, **options):
    usual = dict(steps=256, workers=1, n_envs=2, seed=0, show=False)
    return rlnb.train(env, algorithm, folder=name, **usual | options)


train("a2c-data", Slider, rlnb.A2C(hidden=(8,)), start_from=data)
train("ddpg-goals", Goals, rlnb.DDPG(**small, hindsight=True, prioritized=True))
train("dqn-image", "ReleasedCamera-v0", rlnb.DQN(hidden=(8,), learning_starts=32, images=True))
train("ppo-gears", Gears, rlnb.PPO(**ppo, memory=4), masks=True, eval_every=128, eval_episodes=2)
first = train("ppo-stages", Slider, rlnb.PPO(**ppo, learner=Curious), steps=128, baseline=rule)
first.resume(256, env_kwargs={"limits": (-2, 3), "fragile": False}, show=False)
train("sac-memory", Slider, rlnb.SAC(**small, memory=4, sequence_length=4), callbacks=[Effort()])
train("sac-tank", tank, rlnb.SAC(**small))
train("td3-taught", Slider, rlnb.TD3(**small), start_from=rule)
rlnb.tune(
    "Pendulum-v1",
    rlnb.A2C(hidden=(8,)),
    trials=2,
    finalists=1,
    seeds=2,
    steps=128,
    env_kwargs={"max_episode_steps": 8},
    folder="study",
    show=False,
)
"""


def main(target):
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    from support.forked import forked_trainers
    from support.released import actions_in_turn, public_names

    import rlnb

    target.mkdir()
    os.chdir(target)
    shell = InteractiveShell.instance()
    with forked_trainers():
        for cell in (DEFINITIONS, MORE_DEFINITIONS, TRAINING):
            shell.run_cell(cell, store_history=True).raise_error()
    cells = shell.user_ns

    policies = {run.folder.name: run.policy() for run in rlnb.list_runs(".")}
    expected = {
        "python": list(sys.version_info[:2]),
        "actions": {name: actions_in_turn(policy) for name, policy in policies.items()},
        "rewards": rlnb.evaluate(policies["sac-tank"], cells["tank"], episodes=3).reward.tolist(),
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")

    del policies["dqn-image"]
    Path("pickles").mkdir()
    Path("pickles/policies.pickle").write_bytes(pickle.dumps(policies))
    Path("pickles/names.pickle").write_bytes(pickle.dumps(public_names()))
    values = {name: cells[name] for name in ("tank", "data")}
    values["trace"] = rlnb.simulate(policies["sac-tank"], cells["tank"])
    values["agent"] = rlnb.SAC(learning_rate=0.002, memory=4)
    Path("pickles/values.pickle").write_bytes(cloudpickle.dumps(values))

    for settings in Path().rglob("settings.json"):
        (settings.parent / "home.json").unlink()
        forget_this_machine(settings.parent)
        settings.with_name("ending.json").write_text(settings.with_name("status.json").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
