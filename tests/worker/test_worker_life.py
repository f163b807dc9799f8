"""What an environment may do in a worker, how it is closed, and what is said when it dies."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import cloudpickle
import numpy as np
import pytest
from support.runs import until
from support.tasks import Licensed, Walk

from rlnb._util.exits import describe_exit
from rlnb.config.run import new_config
from rlnb.store.failure import Failed
from rlnb.worker.launchers import on_loky
from rlnb.worker.supervisor import Supervised, ask

SCRIPT = """
import dataclasses, multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
import joblib

MODEL = None

@dataclasses.dataclass
class Result:
    value: int

def load_model():
    global MODEL
    MODEL = 7

def solve(x):
    return Result(MODEL * x)

def serve(pipe):
    pipe.send(pipe.recv() ** 2)

def use_processes(players):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    ours.send(3)
    with multiprocessing.Pool(1, load_model) as pool:
        assert pool.map(solve, [1, 2]) == [Result(7), Result(14)]
    with ProcessPoolExecutor(1, initializer=load_model) as pool:
        assert pool.submit(solve, 3).result() == Result(21)
    shared = []
    joblib.Parallel(2, prefer="threads")(joblib.delayed(shared.append)(n) for n in range(2))
    backend = type(joblib.parallel.get_active_backend()[0]).__name__
    return ours.recv(), sorted(shared), backend, multiprocessing.get_start_method()
"""


@contextmanager
def worker_with(env, folder, step_timeout=60, copies=1, **env_kwargs):
    config = new_config(env, "ppo", {"env_kwargs": env_kwargs}).for_workers()
    with closing(Supervised(on_loky, folder / "log", step_timeout)) as worker:
        ask(worker, "start", config, 0, dict.fromkeys(range(copies), 0), "test")
        yield worker


class ByValue:
    """Arrives as the function, like one from a cell, which a worker could not import."""

    def __init__(self, function):
        self.pickled = cloudpickle.dumps(function)

    def __reduce__(self):
        return cloudpickle.loads, (self.pickled,)


def step(worker):
    def trial(players):
        players[0].reset(0, players[0].layout.empty())
        try:
            players[0].step(0, players[0].layout.empty())
        except Exception as error:  # as a collector does
            raise Failed(players[0].diagnose(error)) from None

    ask(worker, "inspect", ByValue(trial))


def failure_of(action, folder):
    class Acts(Walk):
        def step(self, _):
            action()

    with worker_with(Acts, folder) as worker, pytest.raises(Failed) as caught:
        step(worker)
    return caught.value.failure


@pytest.mark.windows
@pytest.mark.parametrize("chosen", [None] if sys.platform == "win32" else [None, "spawn"])
def test_a_scripts_functions_run_in_processes_that_a_worker_starts(tmp_path, monkeypatch, chosen):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: chosen)
    exec(SCRIPT, script := {"__name__": "__main__"})
    with worker_with(Walk, tmp_path) as worker:
        found = ask(worker, "inspect", ByValue(script["use_processes"]))
    assert found == (9, [0, 1], "LokyBackend", chosen or multiprocessing.get_all_start_methods()[0])


@pytest.mark.windows
@pytest.mark.release
def test_a_slow_step_is_interrupted_and_every_copy_has_time_to_close(tmp_path):
    (seats := tmp_path / "seats").mkdir()
    options = {"copies": 3, "seats": str(seats), "sleep": 1000, "close_seconds": 1.5}
    with worker_with(Licensed, tmp_path, **options) as worker, ThreadPoolExecutor(1) as thread:
        assert len(list(seats.iterdir())) == 3
        stepping = thread.submit(step, worker)
        until(lambda: worker._activity.read().step)
        worker.cancel()
        assert "told to stop" in stepping.exception().failure.message
        assert worker.close() == ""
    assert not list(seats.iterdir())


def test_a_close_that_hangs_is_cut_off_and_reported(tmp_path):
    options = {"step_timeout": 0.5, "seats": str(tmp_path), "close_seconds": 1000}
    with worker_with(Licensed, tmp_path, **options) as worker:
        assert worker.close() == "close() was cut off after step_timeout=0.5 s"


def test_copies_are_closed_after_their_supervisor_has_died(tmp_path):
    (seats := tmp_path / "seats").mkdir()
    with worker_with(Licensed, tmp_path, copies=2, seats=str(seats), close_seconds=0.8) as worker:
        worker._channel.close()  # as the system does with a dead process's pipes
        worker._reaper.close(grace=None)
    assert not list(seats.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_dead_workers_fork_does_not_keep_a_large_request_waiting(tmp_path):
    def fork(players):
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,)).start()

    with ThreadPoolExecutor(1) as thread, worker_with(Walk, tmp_path) as worker:
        ask(worker, "inspect", ByValue(fork))
        os.kill(worker._activity.pid, signal.SIGKILL)
        asking = thread.submit(ask, worker, "collect", bytes(10**7), 1, False)
        assert "killed by SIGKILL" in asking.exception(timeout=30).failure.message


@pytest.mark.parametrize("error", [KeyboardInterrupt, GeneratorExit])
def test_whatever_a_step_raises_is_the_environments(tmp_path, error):
    def throw():
        raise error

    failure = failure_of(throw, tmp_path)
    assert (failure.source, failure.step) == ("environment", 1)
    assert failure.message == error.__name__


def test_memory_that_runs_out_in_a_step_is_not_blamed_on_the_buffer(tmp_path):
    failure = failure_of(lambda: np.ones(2**58, np.uint8), tmp_path)
    assert failure.source == "environment"
    assert "what grows" in failure.advice
    assert "buffer_size" not in str(failure)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts what it kills for memory")
@pytest.mark.parametrize("kills", [0, 1])
def test_a_kill_is_blamed_on_memory_only_if_the_system_has_counted_one(
    tmp_path, monkeypatch, kills
):
    monkeypatch.setattr("rlnb.worker.supervisor.memory_kills", lambda: 5)
    monkeypatch.setattr("rlnb._util.exits.memory_kills", lambda: 5 + kills)
    failure = failure_of(lambda: os.kill(os.getpid(), signal.SIGKILL), tmp_path)
    assert ("memory" in failure.advice) == bool(kills)


def test_a_crash_on_windows_is_named():
    assert describe_exit(3221225477) == "crashed with an access violation"
    assert describe_exit(0xC0000094) == "crashed with the code 0xC0000094"
