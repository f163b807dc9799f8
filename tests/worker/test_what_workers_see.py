"""Workers see the environment that the notebook sees, or the user is told by name."""

import os
import sys
import threading
import time
import warnings
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import pendulum
from support.runs import QUICK_PPO, train
from support.tasks import Walk

import rlnb
from rlnb.config.run import new_config
from rlnb.store.code import Code
from rlnb.worker.env_factory import make_env
from rlnb.worker.running_wrappers import running_wrappers

PLANT = """
import logging, threading
from dataclasses import dataclass
from pathlib import Path
import gymnasium as gym, numpy as np

@dataclass
class Limits:
    top: float = 1.0

GAIN, PASSWORD, SET_BY_FACTORY = 1.0, "old", 0
TABLE, MATRIX, LIMITS = {"loss": [1, 2]}, np.eye(2), Limits()
HERE, NAMES, RNG = Path(__file__).parent, {"a", "b", "c"}, np.random.default_rng()
LOCK, LOG, LOADED, _cache = threading.Lock(), logging.getLogger("plant"), None, {}
LEVELS = gym.spaces.Box(0, 1)

def drag(speed):
    return speed in {"slow", "fast"}

class Tank(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    area, built = 3, 0

    def __init__(self):
        Tank.built += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        _cache[seed] = RNG.random()
        return 0, {}

    def step(self, action):
        return 0, GAIN, True, False, {}

def moon():
    return gym.make("Moon-v0")
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    (tmp_path / "own_plant.py").write_text(PLANT)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("own_plant")
    del sys.modules["own_plant"]


@pytest.fixture
def registry():
    before = dict(gym.registry)
    yield
    gym.registry.clear()
    gym.registry.update(before)


def test_what_was_changed_in_a_module_is_named_and_nothing_else(plant, tmp_path):
    plant.GAIN, plant.PASSWORD, plant.Tank.area, plant.SET_BY_FACTORY = 5.0, "secret", 4, 1
    plant.TABLE["loss"][1] = plant.MATRIX[0, 1] = plant.LIMITS.top = 7
    plant.drag, plant.Tank.step = lambda speed: 0, lambda self, action: None
    plant._cache[1] = plant.RNG.random(), repr(plant.LEVELS), plant.LEVELS.sample()

    def factory():
        plant.SET_BY_FACTORY = 1
        return plant.Tank()

    with pytest.warns(RuntimeWarning) as caught:
        run = train(tmp_path, factory, steps=1, workers=1)
    (warning,) = caught
    assert str(warning.message).startswith(
        "The workers do not see own_plant.GAIN (5.0 here, 1.0 there), own_plant.PASSWORD, "
        "own_plant.TABLE, own_plant.MATRIX, own_plant.LIMITS, own_plant.drag, own_plant.Tank.area "
        "(4 here, 3 there) and own_plant.Tank.step as this process does"
    )
    assert b"secret" not in (run.folder / "code/modules.json").read_bytes()

    os.utime(plant.__file__, (time.time(),) * 2)  # A resume is meant to read a mended file afresh.
    with warnings.catch_warnings(action="error"):
        run.resume(200, show=False)


def test_check_names_a_changed_constant_of_an_installed_environment_and_a_wrapper(monkeypatch):
    monkeypatch.setattr(pendulum, "DEFAULT_Y", 0.1)
    constant, wrapper = rlnb.check("Pendulum-v1", wrappers=gym.wrappers.NormalizeReward).warnings[
        :2
    ]
    assert "pendulum.DEFAULT_Y (0.1 here, 1.0 there)" in constant
    assert "The wrapper NormalizeReward" in wrapper


def test_a_sweep_passes_on_what_its_trials_warn_of(tmp_path):
    options = {"seeds": 1, "steps": 1, "folder": tmp_path, "show": False}
    with pytest.warns(RuntimeWarning, match="The wrapper NormalizeObservation"):
        rlnb.sweep(Walk, QUICK_PPO, wrappers=[gym.wrappers.NormalizeObservation], **options)


class Lander(Walk, gym.utils.EzPickle):
    def __init__(self, g=10.0):
        Walk.__init__(self)
        gym.utils.EzPickle.__init__(self, g)
        self.g, self.lock, self.port, self.solver = g, threading.Lock(), os.urandom(8), None


def test_an_ezpickle_instance_keeps_what_was_set_on_it():
    env = gym.wrappers.TimeLimit(Lander(), 5)
    env.unwrapped.g, env.unwrapped.wind = 1.62, [3]
    copies = [Code.of(env).load(), Code.of(lambda: env).load()(), make_env(env)]
    assert [(each.unwrapped.g, each.unwrapped.wind) for each in copies] == [(1.62, [3])] * 3
    assert len({each.unwrapped.port for each in [env, *copies]}) == 4


def test_an_ezpickle_instance_that_cannot_keep_it_says_so():
    env = Lander()
    env.solver = threading.Lock()
    with warnings.catch_warnings(action="error"):
        assert Code.of(env).load().solver is None
    env.g = 1.62
    with pytest.warns(UserWarning, match="Lander lose its present g: it is an EzPickle"):
        assert Code.of(env).load().g == 10


def test_a_factory_finds_the_ids_that_a_cell_registered(plant, registry, tmp_path):
    gym.register("Moon-v0", gym.spec("Pendulum-v1").entry_point, max_episode_steps=3)
    gym.register("Cart-v0", Walk, kwargs={"tally": threading.Lock()})
    run = train(tmp_path, plant.moon, steps=1, workers=1)
    del gym.registry["Moon-v0"]  # as in a new kernel
    assert set(run.resume(200, env=plant.moon, show=False).episodes.length) == {3}

    needed = new_config(lambda: gym.make("CartPole-v1"), "ppo", {}).registrations
    assert [code.name for code in needed if "Cart" in code.name] == ["CartPole-v1"]
    with pytest.raises(TypeError, match="names 'Cart-v0', whose registration cannot be pickled"):
        new_config(lambda: gym.make("Cart-v0"), "ppo", {})


class Standardized(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.count, self.obs_mean = 0, np.zeros(2)

    def step(self, action):
        observation, *rest = self.env.step(action)
        return self.scaled(observation), *rest

    def scaled(self, observation):
        self.count += 1
        self.obs_mean += (observation - self.obs_mean) / self.count
        return observation - self.obs_mean


class PerEpisode(Standardized):
    def reset(self, **options):
        self.count, self.obs_mean = 0, np.zeros(2)
        return self.env.reset(**options)


class Largest(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.top = 1e-9

    def reward(self, reward):
        self.top = max(self.top, abs(reward))
        return reward / self.top


def frozen(env):
    wrapped = gym.wrappers.NormalizeObservation(env)
    wrapped.update_running_mean = False
    return wrapped


@pytest.mark.parametrize(
    ("wrapper", "named"),
    [
        (gym.wrappers.NormalizeObservation, "NormalizeObservation"),
        (gym.wrappers.NormalizeReward, "NormalizeReward"),
        (Standardized, "Standardized seems to keep running statistics (obs_mean)"),
        (Largest, "Largest"),
        (frozen, None),
        (PerEpisode, None),
        (gym.wrappers.RecordEpisodeStatistics, None),
        (gym.wrappers.TimeAwareObservation, None),
        (lambda env: gym.wrappers.FrameStackObservation(env, 2), None),
        (lambda env: gym.wrappers.DelayObservation(env, 2), None),
    ],
)
def test_only_wrappers_with_running_statistics_are_named(wrapper, named):
    found = list(running_wrappers(gym.wrappers.ClipReward(wrapper(gym.make("CartPole-v1")), -1)))
    assert [named in text for text in found] == ([True] if named else [])
