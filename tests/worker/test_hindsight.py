"""Hindsight: what workers relabel, and what a learner makes of it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support.feature_tasks import Bits
from support.serial import Serial

import rlnb
from rlnb.policy.goals import goal_columns
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Unfit
from rlnb.store.failure import Failed
from rlnb.worker.inspection import goal_rewards

AGENT = rlnb.DQN(hindsight=True, gamma=0.5)


class Counter(gym.Env):
    """Counts to 5 in one array, with a goal out of reach. The reward also needs the info."""

    number = spaces.Box(0, 9, (1,), np.float64)
    observation_space = spaces.Dict(achieved_goal=number, desired_goal=number)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.now = {"achieved_goal": np.zeros(1), "desired_goal": np.full(1, 9.0)}
        return self.now, {}

    def step(self, action):
        self.now["achieved_goal"] += 1
        info = {"fee": self.now["achieved_goal"]}
        reward = self.compute_reward(*self.now.values(), info)
        return self.now, reward, False, info["fee"][0] == 5, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(100 * (achieved_goal == desired_goal)[0] - info["fee"][0])


class Ending(Counter):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[0] == desired_goal[0]


@pytest.mark.parametrize("kind", [Counter, Ending])
def test_each_step_comes_back_with_goals_from_its_future_and_the_environments_reward(kind):
    training = Serial(lambda: gym.wrappers.TimeLimit(kind(), 99), AGENT, n_envs=20)
    early, late = training.collect(3), training.collect(3)
    assert early.experience.relabelled == ()
    assert not late.warnings
    training.learner.learn_from(late.experience)
    rows = training.learner._replay.transitions(np.arange(60, 60 + 20 * 5 * 4), n_steps=3)
    (before, goal), (after, same_goal) = rows["observations"].T, rows["next_observations"].T
    assert (after == before + 1).all()
    assert (goal == same_goal).all()
    assert set(zip(after, goal, strict=True)) == {(a, g) for a in range(1, 6) for g in range(a, 6)}
    assert (rows["rewards"] == 100 * (after == goal) - after).all()
    assert (rows["discounts"] == 0.5 * ((after != goal) | (kind is Counter))).all()
    assert training.learner.policy_spec().scaling.limit.all()  # so the goal reaches the network


def test_a_steps_info_is_kept_as_it_was_at_any_depth():
    class Nested(Counter):
        def step(self, action):
            self.now["achieved_goal"] += 1
            self.costs = getattr(self, "costs", {"fees": [0]})
            self.costs["fees"][0] += 1
            return self.now, -self.costs["fees"][0], False, self.costs["fees"] == [3], self.costs

        def compute_reward(self, achieved_goal, desired_goal, info):
            return -info["fees"][0]

    (again,) = Serial(Nested, AGENT, n_envs=1).collect(3).experience.relabelled
    assert again.rewards.tolist() == [-1] * 4 + [-2] * 4 + [-3] * 4


def test_goals_are_found_among_the_bytes_of_a_row_with_a_picture():
    goal = spaces.Dict(cell=spaces.Discrete(3), view=spaces.Box(0, 255, (28, 28), np.uint8))
    space = spaces.Dict(achieved_goal=goal, desired_goal=goal, observation=Counter.number)
    layout, seen = Layout(space), space.sample()
    achieved, desired = goal_columns(layout)
    row, expected = layout.rows([seen, seen | {"desired_goal": seen["achieved_goal"]}])
    row[desired] = row[achieved]
    np.testing.assert_array_equal(row, expected)


def test_a_wrapper_that_changes_the_reward_is_pointed_out():
    training = Serial(lambda: gym.wrappers.TransformReward(Counter(), lambda r: 2 * r), AGENT)
    assert "paid -10 where compute_reward gives -5" in training.collect(5).warnings["hindsight"]
    assert "paid -2 where" in goal_rewards(training.collector.players)[0].text


def test_an_environment_without_the_convention_is_refused():
    with pytest.raises(Failed, match="compute_reward"):
        Serial("CartPole-v1", AGENT)
    lopsided = spaces.Dict(achieved_goal=Counter.number, desired_goal=spaces.Discrete(2))
    with pytest.raises(Unfit, match="of the same form"):
        Serial(type("Lopsided", (Counter,), {"observation_space": lopsided}), AGENT)


def test_it_learns_to_flip_bits():
    agent = rlnb.DQN(hindsight=True, learning_starts=200, target_update_interval=200)
    policy = Serial(lambda: Bits(6), agent, n_envs=8, steps=5000).train(40)
    assert rlnb.evaluate(policy, Bits(6), 30).success.mean() >= 0.9
