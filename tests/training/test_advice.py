"""Advice names the real cause, and our word for what another library calls otherwise."""

import inspect
import sys
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
from gymnasium import spaces
from support.runs import failing
from support.serial import Serial
from support.tasks import Picture, Walk

import rlnb
from rlnb._util.other_names import _OTHERS
from rlnb._util.wording import suggest
from rlnb.learners import PPOLearner


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (lambda: rlnb.PPO(vf_coef=0.5), r"mean 'critic_learning_rate'\? The critic has an"),
        (lambda: rlnb.SAC(gradient_steps=2), r"mean 'updates_per_step'\?"),
        (lambda: rlnb.TD3(DiscountFactor=0.9), r"mean 'gamma'\?$"),
        (lambda: rlnb.DQN(verbose=1), "Pass show= to train"),
        (lambda: rlnb.train(Walk, total_timesteps=5), r"mean 'steps'\?$"),
        (lambda: rlnb.train(Walk, MiniBatchSize=64), r"PPO\(batch_size=64\)"),
    ],
)
def test_other_libraries_names_are_answered_with_ours(call, answer):
    with pytest.raises(TypeError, match=answer):
        call()


def test_a_policy_loss_is_the_actors():
    class Mine(PPOLearner):
        def policy_loss(self, batch):
            return super().actor_loss(batch)

    with pytest.raises(TypeError, match=r"Did you mean 'actor_loss'\? If"):
        rlnb.train(Walk, rlnb.PPO(learner=Mine))
    assert suggest("train/value_loss", ["actor_loss", "critic_loss"]).endswith("'critic_loss'?")


@pytest.mark.parametrize("name", ["PPO", "A2C", "DQN", "DDPG", "TD3", "SAC"])
def test_every_argument_of_stable_baselines3_is_known(name):
    theirs = set(inspect.signature(getattr(stable_baselines3, name)).parameters)
    known = {
        *" ".join(_OTHERS.values()).split(),
        *inspect.signature(getattr(rlnb, name)).parameters,
    }
    internal = {"_init_setup_model", "rollout_buffer_class", "rollout_buffer_kwargs"}
    assert theirs - known - internal - {"stats_window_size"} == {"env", "seed", "device"} | (
        {"target_update_interval"} if name == "SAC" else set()
    )


class Agents:
    """As in PettingZoo, the spaces are methods."""

    def reset(self, seed=None, options=None): ...
    def step(self, actions): ...
    def observation_space(self, agent): ...
    def action_space(self, agent): ...


class Mission(Walk):
    observation_space = spaces.Dict(mission=spaces.Text(9), place=Walk.observation_space)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Agents, "several agents, as in PettingZoo"),
        (lambda: gym.make_vec("CartPole-v1", 2), "env is a vector environment"),
        (Mission, "FilterObservation(env, ['place'])"),
    ],
)
def test_an_environment_of_another_kind_is_named_as_that(tmp_path, env, cause):
    assert cause in str(failing(tmp_path, env, workers=0))


def test_an_instance_for_several_agents_is_refused_at_once():
    with pytest.raises(TypeError, match="several agents"):
        rlnb.train(Agents())


def test_a_policy_is_refused_before_its_first_step_on_other_spaces(tmp_path):
    class MoreGears(Picture):
        observation_space = spaces.Dict({**Picture.observation_space, "gear": spaces.Discrete(9)})

    policy = Serial(Picture, rlnb.PPO()).train(0)
    for play in (rlnb.evaluate, rlnb.simulate):
        with pytest.raises(ValueError, match=r"policy's observation_space is .*Discrete\(9\)"):
            play(policy, MoreGears)
    failure = failing(tmp_path, MoreGears, baseline=policy, workers=0).run.failure
    assert (failure.source, failure.step) == ("settings", None)


def test_a_nan_names_the_replay_and_a_class_that_was_mended_since_is_noticed(tmp_path, monkeypatch):
    def cell(reward):
        source = f"""class Tank(Walk):
            def step(self, action):
                return self.observe(), {reward}, False, True, {{}}"""
        names = {"__name__": "__main__", "Walk": Walk, "np": np}
        exec(source, names)
        monkeypatch.setattr(sys.modules["__main__"], "Tank", names["Tank"], raising=False)
        return names["Tank"]

    broken = cell("np.nan")
    error = failing(tmp_path, lambda: broken(), steps=100, workers=0)
    assert "run.replay_failure()" in error.run.failure.advice
    cell("np.nan")  # the same cell again
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="nan"):
        error.run.replay_failure()
    mended = cell("1.0")
    warns = partial(pytest.warns, UserWarning)
    with warns(match=r"Tank changed.*replay_failure"), pytest.raises(ValueError, match="nan"):
        error.run.replay_failure()
    with warns(match=r"Tank changed.*resume\(env="), pytest.raises(rlnb.TrainingError):
        error.run.resume(show=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        error.run.replay_failure(env=mended)
        assert error.run.resume(env=mended, show=False).state == "finished"
