"""Sweeps of real, tiny trials."""

import json
import os
import shutil
import signal
import subprocess
import sys
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import psutil
import pytest
from support.browser import until
from support.clusters import dask_cluster

import rlnb
from rlnb.config.cluster import Dask
from rlnb.experiments import runner
from rlnb.experiments.reuse import SweepFolder
from rlnb.experiments.trials import points

ALGORITHM = rlnb.PPO(n_steps=16, n_epochs=1, batch_size=32)
OPTIONS = {"steps": 128, "n_envs": 2, "show": False, "n_jobs": 2}


def make_slot(broken):
    """A class as from a cell, so that a mended one can take its place."""

    class Slot(gym.Env):
        observation_space = gym.spaces.Box(0, 1)
        action_space = gym.spaces.Discrete(2)

        def __init__(self, prize=1.0):
            self.prize = prize

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            if self.prize == broken:
                raise RuntimeError("The lever is stuck.")
            reward = self.prize + self.np_random.uniform(-0.1, 0.1) * action
            return np.zeros(1, np.float32), reward, True, False, {}

    return Slot


def sweep(folder, broken=None, prizes=(1, 5), seeds=1, algorithm=ALGORITHM, **options):
    grid = {"env_kwargs.prize": prizes}
    return rlnb.sweep(make_slot(broken), algorithm, grid, seeds, folder=folder, **OPTIONS | options)


def leases(folder):
    return {run.folder.name: run._store.lease().number for run in rlnb.list_runs(folder)}


@pytest.fixture(scope="module")
def half_failed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.warns(RuntimeWarning, match="1 of 2 trials failed.*prize=5, seed=0.*stuck"):
        return folder, sweep(folder, broken=5)


def test_a_failed_trial_is_shown_and_the_other_goes_on(half_failed):
    _, result = half_failed
    assert [run.state for run in result.runs] == ["finished", "failed"]
    assert [run.settings["workers"] for run in result.runs] == [1, 1]
    table = result.table()
    assert table[["seeds", "failed"]].values.tolist() == [[1, 0], [0, 1]]
    assert table.loc[1, "mean"] == pytest.approx(1, abs=0.1)
    assert "The lever is stuck." in repr(result)
    assert "1 failed" in result.plot().legends[0].texts[1].get_text()


def test_a_failed_trial_goes_on_with_mended_code_and_the_result_says_so(half_failed, tmp_path):
    folder = shutil.copytree(half_failed[0], tmp_path / "moved")
    with pytest.warns(UserWarning, match="code has changed.*env: broken 5 to None"):
        result = sweep(folder)
    assert leases(folder) == {
        "env_kwargs.prize=1,seed=0": 1,
        "env_kwargs.prize=1,version=2,seed=0": 1,
        "env_kwargs.prize=5,seed=0": 2,
    }
    assert "version=2" in result.runs[0].folder.name
    assert result.table()["mean"].to_dict() == pytest.approx({1: 1, 5: 5}, abs=0.1)
    assert "prize=5: 1 went on with mended code (Slot)" in repr(result)
    assert rlnb.compare(folder).table().index.tolist() == [
        *(("Slot(broken=5)", 1), ("Slot(broken=None)", 1), ("Slot(broken=None)", 5))
    ]

    before = leases(folder)
    assert len(sweep(folder, prizes=[5]).runs) == 1
    assert leases(folder) == before


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"steps": 256}, "steps=128, where this sweep has 256"),
        ({"algorithm": "a2c"}, "algorithm='PPO'"),
        ({"track": ["prize"]}, "track="),
        ({"prizes": [7], "n_envs": 4}, "n_envs=2"),
    ],
)
def test_a_folder_with_other_settings_is_refused(half_failed, changes, words):
    before = leases(half_failed[0])
    with pytest.raises(ValueError, match=f"holds another sweep.*{words}"):
        sweep(half_failed[0], **changes)
    assert leases(half_failed[0]) == before


def test_a_new_seed_takes_the_folders_value_of_a_setting_that_is_not_named(half_failed, tmp_path):
    folder = shutil.copytree(half_failed[0], tmp_path / "old")
    for path in folder.glob("*/settings.json"):  # as if from a release with other defaults
        settings = json.loads(path.read_text())
        settings["algorithm"]["gamma"] = 0.5
        del settings["algorithm"]["final_clip_range"], settings["threads"]
        path.write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=r"gamma=0\.5, where this sweep has 0\.99"):
        sweep(folder, algorithm=ALGORITHM.with_changes(gamma=0.99))
    with pytest.warns(UserWarning, match=r"have gamma=0\.5, which this call does not name"):
        result = sweep(folder, broken=5, prizes=[1], seeds=2)
    assert [run.settings["algorithm"]["gamma"] for run in result.runs] == [0.5, 0.5]
    assert rlnb.compare(result).table().seeds.tolist() == [2]


@pytest.mark.release
def test_on_dask_whole_trials_run_on_the_cluster_and_give_the_same_episodes(half_failed, tmp_path):
    def here(*arguments, **options):
        raise AssertionError("A trainer was started on this machine.")

    with dask_cluster(workers=1, threads=2, folder=tmp_path) as client:
        with pytest.raises(ValueError, match="has 2 free of 2"):
            sweep(tmp_path / "sweep", cluster=client, n_jobs=None, workers=3, n_envs=3)
        assert runner.room_for(points("CartPole-v1", "ppo", None, {"cluster": client})) == 2
        with patch("rlnb.cluster.submit.start_trainer", here), pytest.warns(match="1 of 2.*stuck"):
            good, failed = sweep(tmp_path / "sweep", 5, cluster=client, tensorboard=True).runs
        assert not any(client.processing().values())
    assert "The lever is stuck." in str(failed.failure)
    local, there = (run.episodes.drop(columns="time") for run in (half_failed[1].runs[0], good))
    assert local.equals(there)
    assert any(good.folder.glob("tensorboard/events*"))
    assert good.resume(256, cluster=None, show=False).episodes.step.tolist() == [*range(1, 257)]


@pytest.mark.release
def test_on_dask_a_trial_stops_goes_on_and_outlives_its_dask_worker(tmp_path):
    given = {"n_envs": 2, "workers": 1, "checkpoint_seconds": 0.2, "show": False}
    with dask_cluster(workers=1, threads=1, folder=tmp_path) as client:
        given |= {"cluster": Dask(client.scheduler.address, whole=True), "steps": 1e9}
        run = rlnb.start(make_slot(None), ALGORITHM, folder=tmp_path / "a", **given)
        until(lambda: run.steps, seconds=120)
        waiting = rlnb.start(make_slot(None), ALGORITHM, folder=tmp_path / "b", **given)
        assert (waiting.stop().state, waiting.steps) == ("stopped", 0)
        steps = run.stop().steps
        run.resume(wait=False, show=False)
        until(lambda: run.steps > steps + 500, seconds=120)
        psutil.Process(*client.run(os.getpid).values()).kill()
        until(lambda: run.state == "failed", seconds=120)
    assert "Dask worker with the trainer was lost" in run.reason
    assert len(list(run.folder.glob("checkpoints/*.json"))) <= 3
    run.resume(run.steps + 32, cluster=None, show=False)
    assert run.episodes.step.tolist() == [*range(1, run.steps + 1)]


SCRIPT = """
import signal, sys, traceback, rlnb
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
try:
    rlnb.sweep("CartPole-v1", seeds=3, steps=1e8, n_jobs=2, folder="sweep")
except KeyboardInterrupt:
    print("torch" in sys.modules, traceback.format_exc().count("File "))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It sends SIGINT")
def test_an_interrupt_stops_every_trial_with_a_checkpoint(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, stdout=-1) as script:
        try:
            until(lambda: sum(run.steps > 0 for run in rlnb.list_runs(tmp_path / "sweep")) == 2)
            os.kill(script.pid, signal.SIGINT)
            said = script.communicate(timeout=60)[0].decode()
        finally:
            script.kill()
    assert said.endswith("call it again with folder='sweep'.\nFalse 2\n")
    runs = rlnb.list_runs(tmp_path / "sweep")
    assert [run.state for run in runs] == ["stopped", "stopped"]
    assert all(any(run._store.checkpoints.iterdir()) for run in runs)


def test_the_grid_takes_algorithms_their_settings_options_and_env_kwargs():
    grid = {
        "algorithm": ["ppo", rlnb.SAC(tau=0.5)],
        "gamma": np.linspace(0.1, 0.4, 4)[2:],
        "workers": [2],
        "env_kwargs.g": [3.0],
    }
    plan = points("Pendulum-v1", "dqn", grid, {"env_kwargs": {"render_mode": None}})
    assert [tuple(point.values.values())[:2] for point in plan] == [
        *(("PPO", 0.3), ("PPO", 0.4), ("SAC(tau=0.5)", 0.3), ("SAC(tau=0.5)", 0.4))
    ]
    assert plan[-1].arguments == {
        "env": "Pendulum-v1",
        "algorithm": rlnb.SAC(tau=0.5, gamma=0.4),
        "workers": 2,
        "env_kwargs": {"render_mode": None, "g": 3.0},
    }


def test_every_value_gets_a_safe_folder_of_its_own(tmp_path):
    values = ["a", "A", "../a", "a" * 300, "a" * 301, 1, "1", lambda: 1, lambda: 2, (1, 2), None]
    plan = points("CartPole-v1", "ppo", {"env_kwargs.x": values}, {})
    names = [trial.folder.name for trial in SweepFolder(tmp_path, False).place(plan, [0])[0]]
    assert len({name.lower() for name in names}) == len(values)
    assert all(len(name) < 90 and os.path.basename(name) == name for name in names)


@pytest.mark.parametrize(
    ("options", "at_once"),
    [({}, 12), ({"workers": 4}, 3), ({"workers": 3, "mode": "async"}, 3), ({"threads": 20}, 1)],
)
def test_trials_fit_the_cores(monkeypatch, options, at_once):
    monkeypatch.setattr(runner, "usable_cpus", lambda: 12)
    monkeypatch.setattr(runner, "TRIAL_BYTES", 1)
    assert runner.room_for(points("CartPole-v1", "ppo", None, options)) == at_once


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"grid": {"learnin_rate": [1]}}, ValueError, "Did you mean 'learning_rate'"),
        ({"grid": {"g": [1]}}, ValueError, "'env_kwargs.g'"),
        ({"grid": {"gamma": [0.9, 2]}}, ValueError, "gamma must be"),
        ({"grid": {"gamma": 0.9}}, TypeError, "must be a list"),
        ({"grid": {"algorithm": "sac"}}, TypeError, "must be a list"),
        ({"grid": {"gamma": []}}, ValueError, "is empty"),
        ({"grid": {"gamma": [0.9, 0.9]}}, ValueError, "twice"),
        ({"grid": {"algorithm": ["ppo", "dqn"], "n_epochs": [1]}}, ValueError, "setting of DQN"),
        ({"grid": {"steps": [10]}, "steps": 20}, TypeError, "given twice"),
        ({"grid": ["gamma"]}, TypeError, "must be a dict"),
        ({"seed": 1}, TypeError, "seeds="),
        ({"seeds": [1, 1]}, ValueError, "different seeds"),
        ({"seeds": 0}, ValueError, "at least 1"),
        ({"step": 10}, TypeError, "Did you mean 'steps'"),
        ({"show": [print]}, TypeError, "names"),
        ({"grid": {"algorithm": ["ppo", "sac"]}}, ValueError, "SAC cannot serve.*Discrete"),
        ({"grid": {"gamma": [*np.linspace(0, 1, 5000), 2, 0.5]}}, ValueError, "gamma must be"),
        ({"grid": {"workers": [1, 4], "n_envs": [2, 4]}}, ValueError, "more than n_envs"),
    ],
)
def test_a_wrong_argument_raises_before_anything_starts(tmp_path, monkeypatch, given, error, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=words):
        rlnb.sweep("CartPole-v1", **given)
    assert not any(tmp_path.iterdir())
