"""`rlnb.check`, in a real worker."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from support.tasks import Faulty, Lopsided, Walk, right_share

import rlnb


def test_a_sound_environment_passes():
    report = rlnb.check(Walk, "dqn", track="ticket", callbacks=[right_share], steps=10)
    assert report.ok
    assert not report.warnings
    assert "Statistics: at.x, right_share, ticket." in repr(report)


def test_it_says_which_network_it_will_use_and_what_the_numbers_cannot_hold():
    class Coarse(Walk):
        observation_space = gym.spaces.Dict(
            grid=gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), p=gym.spaces.Box(0, np.inf, (1,))
        )

        def observe(self):
            return {"grid": np.zeros((8, 8, 3), np.uint8), "p": [1e7 + self.x]}

    report = rlnb.check(Coarse)
    assert "on 193 numbers. If the uint8 array is a picture, set images=True" in repr(report)
    assert "where float32 has steps of 1." in report.warnings[0]
    assert "Rescale" not in repr(report)
    other = repr(rlnb.check(Coarse, rlnb.PPO(images=True, normalize=False)))
    assert "a CNN's features of observation['grid'] (channels last)" in other
    assert "Observations reach 1e+07. Rescale" in other


def test_an_environment_registered_in_a_cell_travels():
    class Local(Walk):
        pass

    gym.register("Local-v0", entry_point=Local, max_episode_steps=2, kwargs={"actions": "box"})
    try:
        assert rlnb.check("Local-v0", "sac").ok
        assert rlnb.check(lambda: gym.wrappers.ClipAction(gym.make("Local-v0"))).ok
    finally:
        del gym.registry["Local-v0"]


def test_an_action_space_that_no_agent_serves_is_the_one_problem():
    class Nested(Walk):
        def __init__(self):
            self.action_space = gym.spaces.Tuple([])

    (problem,) = rlnb.check(Nested).problems
    assert "no agent here can serve" in problem


def problems():
    class Unseeded(Walk):
        def observe(self):
            return np.random.default_rng().random(2)

    class BlowsUpAtALimit(Lopsided):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, np.float64(1) / action[0], *rest

    class OldGym(Walk):
        def reset(self):
            return self.observe()

    locked = Walk()
    locked.lock = threading.Lock()
    return {
        "seeding": ({"env": Unseeded}, "draw from self.np_random"),
        "limit": ({"env": BlowsUpAtALimit}, "Holding the lowest action"),
        "old api": ({"env": OldGym}, "takes no seed, as in the old Gym API"),
        "pickle": ({"env": locked}, "a factory instead"),
        "agent": ({"env": Walk, "algorithm": "sac"}, "Use PPO, A2C or DQN"),
        "track": ({"env": Walk, "track": "tiket"}, "Did you mean 'ticket'"),
        "callback": ({"env": Walk, "callbacks": lambda episode: 3}, "returned 3"),
        "crash": ({"env": Faulty, "env_kwargs": {"fault": "segfault"}}, "SIGSEGV"),
    }


@pytest.mark.parametrize("name", problems())
def test_each_problem_is_found_once(name):
    arguments, message = problems()[name]
    report = rlnb.check(**arguments)
    assert not report.ok
    (problem,) = report.problems
    assert message in problem


def test_warnings_leave_it_ok_and_text_stays_text():
    class Endless(Walk):
        observation_space = gym.spaces.Box(-1, 1, (2,))

        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    Endless.__name__ = "<b>Endless"
    report = rlnb.check(Endless)
    assert report.ok
    assert "outside its space" in report.warnings[0]
    assert any("No episode ended" in warning for warning in report.warnings)
    assert "&lt;b&gt;Endless" in report._repr_html_()
