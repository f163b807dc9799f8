"""A run that fails says why. Every fault here happens in real processes."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import traceback

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from support.runs import (
    KILLED,
    QUICK_SAC,
    assert_tables_go_forward,
    failing,
    start,
    train,
    trainer_of,
    until,
)
from support.tasks import WINDOWS, Faulty, Lopsided, Walk

import rlnb
from rlnb.algorithms.replay import ReplayBuffer
from rlnb.learners import SACLearner
from rlnb.store import logs
from rlnb.store.checkpoints import Checkpoints


def test_an_exception_is_one_diagnosis_that_replays_and_resumes(tmp_path):
    error = failing(tmp_path, Faulty, env_kwargs={"fault": "raise"}, workers=4)
    run, failure, text = error.run, error.run.failure, str(error)

    assert (run.state, failure.source, failure.step) == ("failed", "environment", 2)
    assert failure.episode >= 30
    assert failure.other_workers
    assert run.failures == [failure]
    assert len(failure.actions) == len(failure.observations) == 2
    assert text.count("Traceback (most recent call last)") == 1
    assert "raise ZeroDivisionError(f" in text
    assert "player.py" not in text
    assert text.index(f"open_run({run.folder.as_posix()!r})") < text.index("run.replay_fail")
    assert "about to raise" in run.logs()
    assert pickle.loads(pickle.dumps(error)).run.folder == run.folder

    steps, episodes = run.steps, run.episodes
    assert steps > 0
    run.resume(steps + 500, env=Walk, env_kwargs={}, show=False)
    assert run.state == "finished"
    assert run.failure is None
    assert run.failures == [failure]
    assert run.episodes.head(len(episodes)).equals(episodes)
    assert_tables_go_forward(run)


def test_a_replay_raises_the_same_error_in_this_process(tmp_path):
    run = failing(tmp_path, Faulty, env_kwargs={"fault": "raise", "episode": 0}).run
    with pytest.raises(ZeroDivisionError) as caught:
        run.replay_failure()
    assert str(caught.value) in run.failure.message  # the message holds the state
    assert traceback.extract_tb(caught.tb)[-1].name == "misbehave"


def test_a_nan_is_named_and_its_replay_lands_in_step(tmp_path):
    run = failing(tmp_path, Faulty, env_kwargs={"fault": "nan", "episode": 0}).run
    assert (run.failure.field, run.failure.index) == ("observation", (1,))
    with pytest.raises(ValueError, match=r"observation\[1\] is nan") as caught:
        run.replay_failure()
    assert caught.traceback[-1].name == "step"
    assert caught.traceback[-1].locals["self"].t == 2


def test_an_absurd_reward_never_reaches_the_learner(tmp_path, capsys):
    faults = {"fault": "reward", "actions": "box", "once": str(tmp_path / "once")}
    run = failing(tmp_path, Faulty, QUICK_SAC, env_kwargs=faults).run
    assert run.failure.field == "reward"
    assert "-1e+73" in run.failure.message
    store = Checkpoints(run.folder / "checkpoints")
    (chunk,) = store.load(1).chunks
    assert np.abs(store.read(chunk)["rewards"]).max() < 10
    run.replay_failure()
    assert "did not recur" in capsys.readouterr().out


def test_a_callback_is_blamed_for_its_own_error(tmp_path):
    def share(episode):
        return {"share": episode.env.rigth_moves}

    failure = failing(tmp_path, Walk, callbacks=[share]).run.failure
    assert failure.source == "callback"
    assert "episode.env.rigth_moves" in failure.traceback


CORE = pytest.mark.windows
CRASHED = "crashed with an access violation" if WINDOWS else "killed by SIGSEGV"
HUNG = "" if WINDOWS else "in misbehave"  # Windows has no signal to ask for the stack


@pytest.mark.parametrize(
    ("fault", "source", "message", "stack"),
    [
        pytest.param("segfault", "environment", f"{CRASHED} in step()", "in misbehave", marks=CORE),
        ("exit", "environment", "SystemExit: 3", "sys.exit(3)"),
        ("hard exit", "environment", "exited with code 4 in step()", "about to hard exit"),
        ("kill", "machine", f"{KILLED} in step()", "about to kill"),
        pytest.param("hang", "environment", "stuck in step() for more than 2 s", HUNG, marks=CORE),
    ],
)
def test_a_lost_worker_is_named(tmp_path, fault, source, message, stack):
    faults = {"fault": fault, "once": str(tmp_path / "once")}
    run = failing(tmp_path, Faulty, env_kwargs=faults, step_timeout=2).run
    failure = run.failure
    assert (failure.source, failure.step, failure.other_workers) == (source, 2, ())
    assert failure.worker == failure.env_index // 4
    assert message in failure.message
    assert stack in failure.traceback
    assert len(run.episodes) > 100
    assert Checkpoints(run.folder / "checkpoints").load(1).values["status"]["steps"] == run.steps


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_training_goes_on_after_a_crash(tmp_path, mode):
    faults = {"fault": "segfault", "episode": 5, "once": str(tmp_path / "once"), "sleep": 0.002}
    options = {"env_kwargs": faults, "on_error": "continue", "mode": mode, "track": "ticket"}
    run = start(tmp_path, Faulty, **options)
    (failure,) = until(lambda: run.failures)
    crashed_at = run.steps + 500
    until(lambda: failure.worker in run.episodes.query(f"step > {crashed_at}").worker.values)
    assert run.stop().workers.restarts.tolist() == [failure.worker == 0, failure.worker == 1]
    assert run.episodes.ticket.is_unique
    with pytest.raises(RuntimeError, match="cannot be replayed"):
        run.replay_failure()


def test_failed_episodes_are_cut_at_their_last_good_step(tmp_path):
    class Flaky(Walk):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (np.nan if self.np_random.random() < 0.05 else 1), *rest

    algorithm = rlnb.DQN(n_steps=3, gamma=0.5, hidden=(16,))
    run = train(tmp_path, Flaky, algorithm, steps=3000, on_error="continue")
    store = Checkpoints(run.folder / "checkpoints")
    replay = store.read(store.load(1).chunks[0])
    assert len(run.failures) > 100
    assert np.isfinite(replay["next_observations"]).all()
    buffer = ReplayBuffer(3000, replay["observations"][0], replay["actions"][0], 0.5)
    buffer.restore(replay, after_gap=False)
    sampled = buffer.sample(np.random.default_rng(0), 30_000, n_steps=3)
    # The observation holds the time, so a transition across a reset would show.
    span = sampled["next_observations"][:, 1] - sampled["observations"][:, 1]
    going_on = sampled["discounts"] > 0
    assert set(span) == {1, 2, 3}
    assert (sampled["discounts"][going_on] == 0.5 ** span[going_on]).all()


@pytest.mark.parametrize(("fault", "times"), [("raise", 20), ("hard exit", 5)])
def test_training_gives_up_when_failures_repeat(tmp_path, fault, times):
    class Broken(Faulty):
        def step(self, action):
            self.misbehave()

    options = {"env_kwargs": {"fault": fault}, "on_error": "continue", "workers": 1}
    error = failing(tmp_path, Broken, **options)
    assert f"gave up after {times} failures in a row" in str(error)
    assert len(error.run.failures) == times


def test_limits_damaged_in_transit_stop_the_run_before_any_step(tmp_path):
    def damaging():
        from rlnb.policy.actions import Ranges

        def arrive(self, state):
            self.__dict__.update(state, high=np.full(2, np.inf))

        Ranges.__setstate__ = arrive
        return Lopsided()

    run = failing(tmp_path, damaging, "sac").run
    assert (run.failure.field, run.steps) == ("action limits: high", 0)
    assert "300" in run.failure.message
    assert "inf" in run.failure.message


def test_spaces_that_differ_between_workers_are_named(tmp_path):
    def by_process():
        env = Lopsided()
        env.action_space = spaces.Box(0, os.getpid(), (2,))
        return env

    failure = failing(tmp_path, by_process, "sac").run.failure
    assert (failure.field, failure.worker) == ("action_space.high", 1)


def test_a_nan_loss_reaches_no_worker_and_no_checkpoint(tmp_path):
    class Explodes(SACLearner):
        def critic_loss(self, batch):
            loss, _ = super().critic_loss(batch)
            return loss * (torch.nan if self.updates > 100 else 1)

    algorithm = rlnb.SAC(learner=Explodes, learning_starts=100, batch_size=8)
    run = failing(tmp_path, Lopsided, algorithm, checkpoint_seconds=1e-6).run
    assert (run.failure.source, run.failure.field) == ("learner", "critic_loss")
    assert np.isfinite(run.policy()([0.0])).all()
    store = Checkpoints(run.folder / "checkpoints")
    newest = store.load(store.numbers()[0])
    assert newest.values["status"]["steps"] == run.steps - 32  # the round before
    assert all(np.isfinite(array).all() for array in newest.arrays.values())


def test_a_track_name_that_does_not_exist_is_reported_with_near_matches(tmp_path):
    error = failing(tmp_path, Walk, track=["ticket", "rightmoves"])
    assert "track names 'rightmoves'" in str(error)
    assert "Did you mean 'right_moves'?" in str(error)


def test_an_agent_that_cannot_serve_the_actions_names_those_that_can(tmp_path):
    assert "Use PPO, A2C or DQN." in str(failing(tmp_path, "CartPole-v1", "sac"))


def test_too_many_statistics_are_refused(tmp_path):
    def numbered(episode):
        return {f"x_{episode.env.ticket}": 1}

    run = failing(tmp_path, Walk, callbacks=numbered).run
    assert "the limit is 1,000" in run.failure.message


def test_what_workers_print_is_kept_within_bounds(tmp_path):
    class Chatty(gym.Wrapper):
        def step(self, action):
            print("noise " * 300)
            return super().step(action)

        def close(self):
            os.write(2, b"last words\n")

    run = train(tmp_path, lambda: Chatty(Walk()), steps=5000, workers=1)
    assert run.logs().endswith("last words")
    assert sum(path.stat().st_size for path in (run.folder / "logs").iterdir()) < 2.1 * logs.LIMIT


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_is_named_and_the_run_resumes(tmp_path):
    run = start(tmp_path, Walk, checkpoint_seconds=0.1)
    until(lambda: list(run.folder.glob("checkpoints/*.json")))
    size = (run.folder / "tables" / "episodes.1.jsonl").stat().st_size
    trainer_of(run).rlimit(psutil.RLIMIT_FSIZE, (size + 10_000,) * 2)
    with pytest.raises(rlnb.TrainingError, match="no room left"):
        run.wait(60)
    assert run.failure.source == "machine"
    assert re.search(r"The checkpoint at step [\d,]+ is whole", run.failure.advice)
    run.resume(run.steps + 500, show=False)
    assert_tables_go_forward(run)


FILLS_THE_DISK = """
import numpy as np, rlnb
def heavy(episode):
    return {"map": np.full(30_000, np.pi)}
try:
    options = {"n_envs": 1, "callbacks": [heavy], "show": False}
    rlnb.train("CartPole-v1", rlnb.PPO(n_steps=64), folder="run", **options)
except rlnb.TrainingError as error:
    print(error.run.failures[-1].message, error.run.failure.advice, len(error.run.episodes))
"""


def test_rows_that_fill_a_disk_leave_room_for_the_diagnosis(tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && cd "$0"'
    if not shutil.which("unshare") or subprocess.run([*private, mount, tmp_path]).returncode:
        pytest.skip("a small disk of our own needs Linux's mount namespaces")
    command = [*private, f'{mount} && "$1" -c "$2"', tmp_path, sys.executable, FILLS_THE_DISK]
    said = subprocess.check_output(command, text=True)
    assert said.startswith("there is no room left")
    assert "There is no checkpoint yet" in said
    assert int(said.split()[-1]) > 0


def test_an_evaluation_that_always_crashes_is_survived(tmp_path):
    class CrashesInEvaluation(Walk):
        def __init__(self):
            super().__init__()
            self.evaluates = "RLNB_TEST_BUILT" in os.environ
            os.environ["RLNB_TEST_BUILT"] = "1"

        def step(self, action):
            return os._exit(4) if self.evaluates else super().step(action)

    options = {"workers": 1, "n_envs": 1, "eval_every": 48, "on_error": "continue"}
    run = train(tmp_path, CrashesInEvaluation, steps=96, **options)
    assert (run.state, len(run.failures), len(run.evaluations)) == ("finished", 2, 0)


def test_evaluation_does_not_share_an_environment_with_training(tmp_path):
    def shared():
        return vars(gym).setdefault("the_only_one", Walk())

    error = failing(tmp_path, shared, workers=1, n_envs=1, eval_every=16)
    assert "the same environment twice" in str(error)
