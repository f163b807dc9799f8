"""Code is known by what it holds: the same in another kernel, and different after an edit."""

import json
import os
import subprocess
import sys

import gymnasium as gym
import pytest

from rlnb.envs import Maze, ODEEnv, SteeringRobot
from rlnb.store.code import Code
from rlnb.store.identity import identify

CELL = '''
import dataclasses, enum, functools
import gymnasium as gym, numpy as np, pandas as pd

GAIN, NAMES, NOISE = 2.0, {"a", "b", "c", "d"}, np.random.default_rng()
TABLE = pd.DataFrame({"t": [0, 1], "name": ["x", "y"]})

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Limits:
    high: float = 5.0

def cost(x, weight=0.5):
    return weight * x**2 if x in {"p", "q", "r"} else GAIN

class Plant(gym.Env):
    """A plant."""
    action_space = gym.spaces.Box(-1, 1)
    helper = functools.partial(cost, weight=0.25)

    def __init__(self, mass=1.0):
        self.mass, self.limits, self.grid = mass, Limits(), np.zeros(2000)

    @property
    def heavy(self):
        return self.mass > 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options:
            self.mass = options["mass"]
        self.state = self.np_random.normal()
        return self.state, {}

    def step(self, action):
        self.state += NOISE.normal() + len(NAMES) + len(TABLE)  # drift
        return self.state, -cost(self.state), Mode.FAST.value == 0, False, {}

plant = Plant(3.0)
plant.reset(), plant.step(plant.action_space.sample())
'''


def digest(cell):
    exec(compile(cell, f"cell-{len(cell)}", "exec"), names := {"__name__": "__main__"})
    return Code.of(names["plant"]).holds["digest"]


def test_another_kernel_finds_the_same_digest():
    ending = "from rlnb.store.code import Code; print(Code.of(plant).holds['digest'])"
    command = [sys.executable, "-c", f"\n\n{CELL}\n{ending}"]
    there = subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": "7"}, text=True)
    assert there.strip() == digest(CELL)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("# drift", "\n        # a comment\n", True),
        ('"""A plant."""', "", True),
        ("    def step(self, action):", '    def step(self, action):\n        "Go on."', True),
        ("plant.reset(), plant.step(plant.action_space.sample())", "", True),
        ("-cost(", "-2 * cost(", False),
        ("x**2", "x**3", False),
        ("= 2.0", "= 2.5", False),
        ("weight=0.5", "weight=0.6", False),
        ("weight=0.25", "weight=0.3", False),
        ("Plant(3.0)", "Plant(4.0)", False),
        ("= 5.0", "= 6.0", False),
        ("> 10", "> 11", False),
        ("FAST = 1", "FAST = 0", False),
        ('"y"]', '"z"]', False),
        ("Box(-1, 1)", "Box(-1, 2)", False),
        ("plant.reset(),", "plant.grid[1000] = 1; plant.reset(),", False),
    ],
)
def test_an_edit_counts_if_it_can_change_a_result(old, new, same):
    assert old in CELL
    assert (digest(CELL.replace(old, new)) == digest(CELL)) == same


def plant():
    limits = {"initial_state": lambda rng: rng.normal(size=1), "action_limits": [(-1, 1)]}
    return ODEEnv(lambda t, x, u: u, sample_time=0.1, reward=lambda t, x, u: 0, delay=1, **limits)


@pytest.mark.parametrize("make", [plant, Maze, SteeringRobot, lambda: gym.make("Pendulum-v1")])
def test_an_environment_that_was_stepped_by_hand_is_the_same(make):
    env = make()
    env.reset(), env.step(env.action_space.sample())
    assert identify(env) == identify(make())


def test_what_was_set_on_an_ezpickle_counts():
    class Cart(gym.Env, gym.utils.EzPickle):
        def __init__(self):
            gym.utils.EzPickle.__init__(self)
            self.mass = 1

    (heavy := Cart()).mass = 2
    assert identify(Cart()) == identify(Cart()) != identify(heavy)


def test_equal_tensors_are_the_same():
    import torch

    first, second, other = (identify([torch.full((3,), value)]) for value in (1.0, 1.0, 2.0))
    assert first == second != other


def test_a_file_counts_with_what_it_imports_but_not_with_what_is_unused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "identity_lab").mkdir()
    texts = {
        "__init__": "",
        "tank": "from .pump import flow, plot\nclass Tank:\n 'Tank.'\n def step(self): flow()\n",
        "pump": "RATE = 2\ndef flow(): return RATE\ndef plot(): pass\n",
    }

    def after(old="", new=""):
        for name, text in texts.items():
            (package / f"{name}.py").write_text(text.replace(old, new))
        return json.loads(json.dumps(identify("identity_lab.tank:Tank")))

    assert after() == after("pass", "print()") == after("'Tank.'", "# a comment")
    assert after("= 2", "= 3")["values"]["RATE"] == "3"
    edits = [(), ("= 2", "= 3"), ("return RATE", "return -RATE"), ("): flow()", "): 2 * flow()")]
    assert len({after(*edit)["digest"] for edit in edits}) == 4
    assert "identity_lab" not in sys.modules


def test_an_fmu_counts_by_its_contents(tmp_path):
    def of(name, contents):
        (tmp_path / name).write_bytes(contents)
        return identify(tmp_path / name)

    assert of("a.fmu", b"1") == of("b.fmu", b"1") != of("a.fmu", b"2")
