"""`rlnb.check`, in a real worker."""

import re
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from support.serial import Serial
from support.tasks import Faulty, Lopsided, Walk, right_share

import rlnb
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.policy.observations import Layout
from rlnb.worker.guarded_env import GuardedEnv
from rlnb.worker.rehearsal import own_code
from rlnb.worker.task_trials import early_endings, idle_actions, integration


def test_a_sound_environment_passes():
    report = rlnb.check(Walk, "dqn", track="ticket", callbacks=[right_share], steps=10)
    assert report.ok
    assert [text.split(":")[0] for text in report.warnings] == ["Quitting pays"]  # as it does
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


def plant(dynamics=lambda t, x, u: [u[0] - x[0]], **changes):
    usual = {"initial_state": [0.0], "action_limits": [(-1, 1)], "sample_time": 1.0}
    usual |= {"reward": lambda t, x, u: -1 - abs(x[0]) - u[0] ** 2, "max_steps": 50}
    return rlnb.envs.ODEEnv(dynamics, **usual | changes)


def found_by(trial, env):
    return [each.text for each in trial([GuardedEnv(env, Layout(env.observation_space))])]


def test_quitting_pays_unless_the_end_has_a_penalty_or_is_a_goal():
    def warnings(env):
        return found_by(partial(early_endings, 0.99), env)

    def trips(t, x, u):
        return abs(x[0]) > 0.9

    assert "Quitting pays" in warnings(plant(terminate=trips))[0]
    (too_mild,) = warnings(plant(terminate=trips, reward=lambda *now: -1 - 39 * trips(*now)))
    assert "saves about 60. Unless ending is the goal" in too_mild
    assert "a reward of about -200," in too_mild
    penalised = plant(terminate=trips, reward=lambda *now: -1 - 100 * trips(*now))
    goal = plant(terminate=lambda t, x, u: x[0] > 0.9, reward=lambda t, x, u: x[0] - 1)
    assert not warnings(penalised) + warnings(goal) + warnings(gym.make("Acrobot-v1"))


def test_an_action_that_the_plant_ignores_is_named():
    two = {"action_limits": [(-1, 1)] * 2, "action_names": ["valve", "fan"]}
    (text,) = found_by(idle_actions, plant(lambda t, x, u: [u[1] - x[0]], **two))
    assert "steps, valve changed nothing in the plant's state" in text
    assert not found_by(idle_actions, plant(delay=3)) + found_by(idle_actions, Lopsided())


def test_rk4_is_right_with_short_steps_and_across_a_jump():
    assert not found_by(integration, plant(lambda t, x, u: [(u[0] - x[0]) / 0.09], substeps=20))
    assert not found_by(integration, plant(lambda t, x, u: [u[0] - 0.02 * np.sign(x[0])]))
    assert not found_by(integration, rlnb.envs.HeatedTank())


def leaves_range(t, x, u):
    return abs(x[-1]) > 5


def levels_of_integration(env):
    return [each.level for each in integration([GuardedEnv(env, Layout(env.observation_space))])]


@pytest.mark.parametrize(
    ("dynamics", "start"),
    [
        (lambda t, x, u: [(u[0] - x[0]) / 0.02], [0]),
        (lambda t, x, u: [(u[0] - x[0]) / 20, (x[0] - x[1]) / 0.0895], [0, 0]),
        (lambda t, x, u: [900 * (u[0] - x[1]), x[0]], [0, 0]),
        (lambda t, x, u: [(u[0] - x[0]) / (1 if t < 45 else 0.05)], [0]),
    ],
    ids=["every step terminates", "barely", "undamped", "late in the episode"],
)
def test_an_unstable_rk4_is_a_problem_and_the_advice_mends_it(dynamics, start):
    stiff = partial(plant, dynamics, initial_state=start)
    assert levels_of_integration(stiff(terminate=leaves_range)) == ["problem"]
    (text,) = found_by(integration, stiff(terminate=leaves_range))
    substeps = int(re.search(r"RK4 is unstable.*substeps=(\d+)", text)[1])
    assert not found_by(integration, stiff(substeps=2 * substeps))
    assert "problem" not in levels_of_integration(stiff(substeps=substeps))


def test_rk4_is_not_blamed_for_an_unstable_plant_or_much_for_a_stiff_moment():
    assert not found_by(integration, plant(lambda t, x, u: x + u, terminate=leaves_range))
    assert not found_by(integration, plant(lambda t, x, u: 1 + u / 2 - np.sqrt(abs(x))))
    sticky = plant(lambda t, x, u: 2 + u - x - 0.02 * np.tanh(x / 1e-3))
    assert levels_of_integration(sticky) == ["warning"]


def test_a_blow_up_is_traced_to_rk4():
    failed, cause = rlnb.check(plant(lambda t, x, u: [(u[0] - x[0]) / 0.01])).problems
    assert "blew up" in failed
    assert "RK4 is unstable" in cause
    assert "time scale of 0.01 s" in cause


def test_the_buffer_has_room_for_the_memorys_state():
    report = rlnb.check("Pendulum-v1", rlnb.SAC(memory=64), steps=10**6)
    assert "564.0 MB when full" in repr(report)  # 48 bytes a step, and 129 floats of state


def test_the_buffer_has_room_for_a_log_too():
    log = pd.DataFrame({"x": np.linspace(0, 1, 5000), "u": 0.0})
    data = rlnb.Dataset.from_table(log, ["x"] * 3, "u")
    assert "Replay: 6,000 tr" in repr(rlnb.check("Pendulum-v1", "sac", steps=1000, start_from=data))


@pytest.mark.parametrize(("cluster", "ok"), [("tcp://127.0.0.1:1", False), (rlnb.Slurm(), True)])
def test_a_buffer_beyond_this_machine_is_a_problem_where_the_learner_stays_here(cluster, ok):
    huge = rlnb.SAC(buffer_size=10**13)
    assert rlnb.check(Walk("box"), huge, steps=10**13, cluster=cluster).ok == ok


def test_the_step_size_the_buffer_and_prints_are_reported():
    def lag(t, x, u):
        print("<solving>")
        return [(u[0] - x[0]) / 0.09]

    report = rlnb.check(plant(lag), rlnb.SAC(buffer_size=10**13), steps=10**13)
    assert [text[:12] for text in report.problems] == ["Replay: a re", "RK4 is wrong"]
    assert (
        repr(report).count("printed  <solving>") == report._repr_html_().count("&lt;solving") == 1
    )


def test_an_encoder_and_a_learner_are_tried():
    class Mine(rlnb.learners.SACLearner):
        def critic_loss(self, batch):
            return batch.advantages.mean()

    def tried(algorithm):
        serial = Serial(Walk, rlnb.SAC(), env_kwargs={"actions": "box"})
        collector, task = serial.collector, serial.learner._task
        load = AlgorithmConfig.of(algorithm).load
        return own_code(load, collector._config, task, collector.players)[0]

    assert "no field 'advantages'" in str(tried(rlnb.SAC(learner=Mine)).failure)
    assert tried(rlnb.SAC(encoder=lambda space: torch.nn.Linear(2, 8))).level == "ok"
    (problem,) = rlnb.check(Walk, rlnb.PPO(encoder=lambda space: torch.nn.Linear(5, 8))).problems
    assert "The agent cannot be built" in problem
