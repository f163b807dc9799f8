"""What cannot fit is refused by name, and a large rollout is not copied again and again."""

import json
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from support.runs import failing, weights
from support.serial import Serial
from support.tasks import Faulty, Walk

import rlnb
from rlnb._util import memory
from rlnb.algorithms import learner, on_policy
from rlnb.config.run import new_config
from rlnb.policy.experience import side_by_side
from rlnb.policy.next_rows import NextRows
from rlnb.worker import collector

UNDER_A_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
from rlnb import DDPG, PPO, SAC, TD3
from rlnb.config.run import new_config
for algorithm, options in json.loads(sys.argv[1]):
    try:
        new_config("Pendulum-v1", eval(algorithm), options)
        print("accepted")
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on a process's memory")
def test_what_cannot_fit_is_refused_by_name():
    cases = {
        "n_envs=1,000,000 is beyond": ("PPO()", {"n_envs": 1e6}),
        "workers=10,000 is beyond": ("PPO()", {"workers": 1e4}),
        "eval_episodes=1,000,000,000": ("PPO()", {"eval_episodes": 1e9}),
        "threads=1,000,000": ("PPO()", {"threads": 1e6}),
        "with hidden=(1000000, 1000000) cannot fit": ("PPO(hidden=(1e6, 1e6))", {}),
        "there are 4.0 GB. Choose a smaller hidden.": ("DDPG(hidden=(2e4, 2e4))", {}),
        "smaller critic_hidden": ("TD3(critic_hidden=(1e300, 1e300))", {}),
        "batch_size=1,000,000,000": ("SAC(batch_size=1e9)", {}),
        "n_steps=1,000,000,000 steps in each of n_envs=8": ("PPO(n_steps=1e9)", {}),
        "smaller n_steps": ("SAC(n_steps=1e9)", {}),
        "smaller train_freq": ("SAC(train_freq=1e9)", {}),
        "smaller memory": ("PPO(memory=1e6)", {}),
        "smaller n_epochs": ("PPO(n_epochs=1e9)", {}),
        "accepted": ("PPO(batch_size=1e9, hidden=(2048, 2048), n_steps=2048)", {"n_envs": 16}),
    }
    command = [sys.executable, "-c", UNDER_A_CAP, json.dumps(list(cases.values()))]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [text for text, line in zip(cases, lines, strict=True) if text not in line] == []


def test_more_workers_than_memory_holds_are_refused_but_not_for_a_cluster(monkeypatch):
    monkeypatch.setattr("rlnb.config.limits.machine_memory", lambda: 8 * 10**9)
    with pytest.raises(ValueError, match=r"workers=1,000 need at least 30\.0 GB"):
        new_config(Walk, "ppo", {"workers": 1000})
    assert new_config(Walk, "ppo", {"workers": 1000, "cluster": rlnb.Slurm()}).workers == 1000


def widened(floats):
    space = gym.spaces.Box(-np.inf, np.inf, (floats,))
    return lambda: gym.wrappers.TransformObservation(Walk(), lambda o: np.resize(o, floats), space)


def test_the_size_of_observations_counts_once_it_is_known(tmp_path):
    error = failing(tmp_path, widened(50_000), rlnb.PPO(n_steps=5e6), n_envs=1, workers=1)
    assert "n_steps=5,000,000 steps in each of n_envs=1 cannot fit" in str(error)
    assert "observations of 200,000 bytes" in str(error)


def test_a_large_rollout_holds_and_teaches_the_same(monkeypatch, tmp_path):
    def trained(once):
        env = Faulty("raise", episode=2, once=tmp_path / once)
        training = Serial(env, rlnb.PPO(n_steps=32, batch_size=16), on_error="continue")
        both = side_by_side([training.collect().experience for _ in range(2)])
        assert len(training.failures) == 1
        return both.next_observations, weights(training.train(2))

    usual, usual_weights = trained("first")
    for module in (collector, on_policy):
        monkeypatch.setattr(module, "LARGE", 0)
    large, large_weights = trained("second")
    assert isinstance(large, NextRows)
    assert np.array_equal(large, usual)
    assert large_weights == usual_weights


def test_ppo_collects_and_learns_within_three_times_its_rollout(monkeypatch):
    for module in (memory, collector, learner, on_policy):  # A rollout of 20 MB stands for 410 MB.
        monkeypatch.setattr(module, "LARGE", 2**25 // 20)
    training = Serial(widened(5000), rlnb.PPO(n_epochs=1, hidden=(4,)), n_envs=8)
    tracemalloc.start()
    try:
        training.train(1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * (1024 * 5000 * 4)
