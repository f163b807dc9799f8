"""Other people's loops: every episode arrives exactly once, from any process."""

import functools
import time

import gymnasium as gym
import numpy as np
import pytest
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from support.tasks import Walk, right_share

import rlnb
from rlnb.policy.observations import Layout
from rlnb.worker.guarded_env import GuardedEnv


@pytest.fixture
def recording(tmp_path):
    """A log, a factory for its environments, and a check of the table against their own tally."""
    tally = tmp_path / "tally"
    with rlnb.record(tmp_path / "run", show=False) as log:
        make = functools.partial(Walk, tally=str(tally))
        yield lambda: log.wrap(make(), track=["ticket"], callbacks=[right_share])
    episodes = log.run.episodes
    assert sorted(episodes.ticket) == sorted(map(int, tally.read_text().split()))
    assert len(episodes) > 50
    assert episodes.step.tolist() == episodes.length.cumsum().tolist()
    assert set(episodes.worker) == set(log.run.workers.worker) == {0, 1}
    assert log.run.state == "finished"


def test_from_joblib(recording, tmp_path):
    def play(seed):
        (tmp_path / f"here-{seed}").touch()
        while len(list(tmp_path.glob("here-*"))) < 2:  # so that one process cannot take both
            pass
        env = recording()
        for episode in range(100):
            env.reset(seed=1000 * seed + episode)
            while not any(env.step(1)[2:4]):
                pass

    Parallel(n_jobs=2)(delayed(play)(seed) for seed in range(2))
    get_reusable_executor().shutdown()


def test_from_an_async_vector_env(recording):
    envs = gym.vector.AsyncVectorEnv([recording] * 2, context="spawn")
    envs.reset(seed=0)
    for _ in range(300):
        envs.step(np.array([0, 1]))
    envs.close()


def test_from_stable_baselines3_on_subprocesses(recording):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv([recording] * 2, start_method="spawn")
    PPO("MlpPolicy", envs, n_steps=256, n_epochs=1, seed=0, device="cpu").learn(512)
    envs.close()


def test_the_wrapper_records_what_a_worker_would(tmp_path):
    own = {"track": {"x": "mean"}, "callbacks": [right_share]}
    player = GuardedEnv(Walk(), Layout(Walk.observation_space), **own)
    player.reset(3, player.layout.empty())
    while not player.step(1, player.layout.empty())[2]:
        pass
    expected = player.finished(player.statistics())

    with rlnb.record(tmp_path / "run", show=False) as log:
        env = log.wrap(Walk(), **own)
        env.reset(seed=3)
        while not any(env.step(1)[2:4]):
            pass
        env.step(1)  # past the end, which is no new episode
    (row,) = log.run.episodes.to_dict("records")
    assert {name: row[name] for name in expected.statistics} == expected.statistics
    assert (row["reward"], row["length"], row["terminated"]) == expected[:3]


def test_an_exception_fails_the_run_and_keeps_its_rows(tmp_path):
    def loop():
        with rlnb.record(tmp_path / "run", {"elite": np.float32(0.5)}, show=False) as log:
            log.episode(reward=np.float32(2), length=10, worker="mine", path=np.eye(2))
            log.update(10, loss=0.25)
            raise KeyError("oops")

    with pytest.raises(KeyError):
        loop()
    run = rlnb.open_run(tmp_path / "run")
    assert (run.state, run.steps, run.settings["elite"]) == ("failed", 10, 0.5)
    assert 'raise KeyError("oops")' in run.failure.traceback
    assert run.episodes[["reward", "worker", "env.worker"]].values.tolist() == [[2, 0, "mine"]]
    assert (run.episodes.path[0] == np.eye(2)).all()
    assert run.updates.loss.tolist() == [0.25]
    assert run.plot(["reward", "loss"]).axes[1].has_data()
    for action in (run.policy, run.resume, run.pause):
        with pytest.raises(RuntimeError, match=r"made by rlnb\.record"):
            action()


def test_a_row_after_the_end_is_refused(tmp_path):
    with rlnb.record(tmp_path / "run", show=False) as log:
        pass
    with pytest.raises(RuntimeError, match="block has ended"):
        log.episode(reward=1)


def test_a_misspelt_track_name_is_reported_in_a_short_recording(tmp_path):
    def loop():
        with rlnb.record(tmp_path / "run", show=False) as log:
            env = log.wrap(Walk(), track=["tiket", "x"])
            env.reset(seed=0)
            while not any(env.step(1)[2:4]):
                pass

    with pytest.warns(RuntimeWarning, match="Did you mean 'ticket'"):
        loop()


def test_a_passing_disk_error_loses_no_row(tmp_path):
    with rlnb.record(tmp_path / "run", show=False) as log:
        log.episode(reward=1)
        (obstacle := log.run.folder / "inbox" / "0@unreadable.jsonl").mkdir()
        log.episode(reward=2)
        time.sleep(1)  # several tries at merging
        obstacle.rmdir()
        log.episode(reward=3)
    assert (log.run.state, log.run.episodes.reward.tolist()) == ("finished", [1, 2, 3])
