"""The signs in `run.updates`, against worked values."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.algorithms.returns import explained_variance
from rlnb.policy.actions import actions_of
from rlnb.policy.experience import Experience
from rlnb.policy.observations import Layout
from rlnb.trainer.signs import InputSigns, StepSigns


def steps(copy=0, **fields):
    """One copy's experience, with the fields that are given."""
    arrays = {name: np.array(values)[:, None] for name, values in fields.items()}
    length = len(next(iter(fields.values())))
    plain = {"rewards": np.zeros((length, 1)), "terminated": np.zeros((length, 1), bool)}
    return Experience(**dict.fromkeys(Experience._fields) | plain | arrays | {"copies": [copy]})


def test_actions_and_rewards_are_summed_up_in_their_own_units():
    space = spaces.Box(np.float32([0, -1]), np.float32([200, 1]))
    signs = StepSigns(actions_of(space), ["heat", "valve"])
    signs.see(steps(actions=[[1.7, 0.5], [1, -0.5]], rewards=[1, 1]))
    signs.see(steps(actions=[[1, 0.5], [-1, -0.5]], rewards=[1, -7], terminated=[False, True]))
    assert signs.take() == pytest.approx(
        {"heat.mean": 150, "heat.spread": 7500**0.5, "heat.at_limits": 1}
        | {"valve.mean": 0, "valve.spread": 0.5, "valve.at_limits": 0}
        | {"action_spread": (0.75**0.5 + 0.5) / 2, "action_at_limits": 0.5}
        | {"step_reward": -1, "step_reward_spread": 12**0.5, "final_reward": -7}
    )
    assert signs.take() == {}


def test_a_choice_has_its_commonest_value():
    signs = StepSigns(actions_of(spaces.Discrete(3, start=5)))
    signs.see(steps(actions=[[2], [2], [0], [2]]))
    found = signs.take()
    assert (found["action.mode"], found["action.mode_share"]) == (7, 0.75)
    assert "final_reward" not in found


def test_only_observations_that_move_one_way_are_listed():
    names = ["constant", "counter", "clock", "which copy"]
    signs = InputSigns(Layout(spaces.Box(-99, 99, (4,))), 2, names)
    for start in (0, 3):  # the clock falls only from one fragment to the next
        for copy in (0, 1):
            signs.see(steps(copy, observations=[[5, start + t, t, copy] for t in range(3)]))
    assert signs.take()["one_way"] == {
        "constant": {"first": 5, "last": 5, "moves": 0},
        "counter": {"first": 0, "last": 5, "moves": 10},
    }
    assert signs.take() is None


def test_explained_variance():
    targets = np.array([1.0, 3.0])
    assert explained_variance(targets + 5, targets) == 1
    assert explained_variance(np.array([1.5, 2.5]), targets) == 0.75
    assert explained_variance(np.zeros(2), targets) == 0


def test_the_critics_signs_are_in_the_rewards_units():
    def signs(gain):
        def env():
            return gymnasium.wrappers.TransformReward(Walk("box"), lambda reward: gain * reward)

        training = Serial(env, rlnb.TD3(learning_starts=100, batch_size=32, hidden=(16,)))
        training.train(30)
        return training.learner.take_statistics()

    plain, large = signs(1), signs(1024)
    assert plain["mean_q"] < 0 < plain["td_error"]
    for name, factor in {"mean_q": 1024, "td_error": 1024, "critic_grad_norm": 1}.items():
        assert large[name] == pytest.approx(factor * plain[name], rel=1e-3)
    assert plain["actor_grad_norm"] > 0
