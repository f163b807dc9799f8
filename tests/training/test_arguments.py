"""A wrong argument is refused in the caller, before anything starts."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from support.tasks import Faulty, Walk

import rlnb
from rlnb.algorithms.overrides import check_learner
from rlnb.config.run import new_config


class Locked(Walk):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Misspelt(rlnb.Callback):
    def on_episode_ends(self, episode):
        return {}


def unlimited(limit):
    env = Walk("box")
    env.action_space = gym.spaces.Box(np.float32([-1, -limit]), np.float32([1, limit]))
    return env


def variant(*methods):
    own = dict.fromkeys(methods, lambda self, batch: 0)
    return rlnb.SAC(learner=type("Mine", (rlnb.learners.SACLearner,), own))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPol-v1"}, "Did you mean: `CartPole`"),
        ({"env": 3}, "env must be a Gymnasium id"),
        ({"env": Locked()}, "a class or a factory instead"),
        ({"env": gym.make_vec("CartPole-v1")}, "set n_envs"),
        ({"env": Faulty}, "missing a required argument: 'fault'"),
        ({"env": Walk(), "env_kwargs": {"sleep": 1}}, "built already"),
        ({"env": Walk(), "algorithm": "td3"}, "Use PPO, A2C or DQN"),
        ({"env": unlimited(np.inf), "algorithm": "sac"}, r"action\[1\] has infinite"),
        ({"env": unlimited(np.finfo("f").max), "algorithm": "ddpg"}, "real limits"),
        ({"env_kwargs": {"slep": 1}}, "Did you mean 'sleep'"),
        ({"algorithm": "SAD"}, "Did you mean 'sac'"),
        ({"algorithm": rlnb.SAC(learner=dict)}, "subclass of rlnb.learners.SACLearner"),
        ({"algorithm": variant("policy_loss")}, "policy_loss, which SACLearner never calls"),
        ({"algorithm": variant("critic_loss", "actor_losses")}, "Did you mean 'actor_loss'"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"gamma": 0.9}, r"algorithm=rlnb.PPO\(gamma=0.9\)"),
        ({"steps": 10.5}, "steps must be a whole number"),
        ({"steps": "many"}, "steps must be a number"),
        ({"workers": 0, "cluster": "tcp://127.0.0.1:1"}, "workers=0 trains in this process"),
        ({"workers": 4, "n_envs": 2}, "more than n_envs"),
        ({"mode": "asynch"}, "Did you mean 'async'"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"track": {"x": "avg"}}, "Choose from 'last'"),
        ({"track": [len]}, "track takes names"),
        ({"callbacks": ["x"]}, "use track="),
        ({"callbacks": [Misspelt]}, r"Misspelt\(\)"),
        ({"callbacks": [Misspelt()]}, "Did you mean 'on_episode_end'"),
        ({"stop_when": 475}, "takes a rule like"),
        ({"stop_when": rlnb.When("evaluation", above=1)}, "needs eval_every"),
        ({"device": "gpu"}, "cuda"),
        ({"step_timeout": 0}, "step_timeout must be above 0"),
        ({"folder": 3}, "folder must be a path"),
    ],
)
def test_wrong_arguments(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        rlnb.train(**{"env": Walk, **arguments})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rte": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 1.1}, "gamma must be at least 0 and at most 1"),
        ({"learning_rate": float("nan")}, "learning_rate must be above 0"),
        ({"hidden": 64}, r"like \(64, 64\)"),
        ({"normalize": "obs"}, "observations"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rlnb.PPO(**settings)


def test_a_helper_may_be_named_like_a_loss_but_a_stray_loss_is_still_found():
    class Config(dict):
        __getattr__ = dict.__getitem__

    class Weighted(rlnb.learners.SACLearner):
        config, loss_weight, loss_temperature = Config(), 2.0, 0.1

        @property
        def temperature(self):
            return self.loss_temperature

        @classmethod
        def extra_loss(cls, action):
            return cls.loss_weight * action.square().sum()

        @torch.no_grad()
        def targets(self, batch):
            return super().targets(batch) - torch.stack([self.extra_loss(a) for a in batch.actions])

    class Ported(Weighted):
        def policy_loss(self, batch): ...

        def update(self, batch):  # as in another library; nothing here calls it
            self.policy_loss(batch).backward()

    check_learner(rlnb.SAC(learner=Weighted))
    with pytest.raises(TypeError, match="policy_loss, which SACLearner never calls"):
        check_learner(rlnb.SAC(learner=Ported))


def test_a_folder_that_holds_anything_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(ValueError, match="already holds something"):
        rlnb.train(Walk, folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_defaults_are_resolved():
    config = new_config("CartPole", "SAC", {"steps": 1e6, "workers": 11})
    assert (config.env.name, config.algorithm.name) == ("CartPole-v1", "sac")
    assert (config.steps, config.n_envs) == (1_000_000, 11)
    assert config.seed != new_config(Walk, "ppo", {}).seed
    assert new_config(Walk, "ppo", {"n_envs": 1}).workers == 1
    assert repr(rlnb.TD3(hidden=[8], tau=0.02)) == "TD3(hidden=(8,))"
