"""What happens to a run from outside: its folder is copied or moved, its machine sleeps."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.forked import fresh_trainers
from support.runs import assert_tables_go_forward, failing, start, train, trainer_of, until
from support.tasks import Walk

import rlnb
from rlnb.store.checkpoints import Checkpoints
from rlnb.store.failure import dead_trainer

ONE = {"workers": 1, "n_envs": 2, "env_kwargs": {"sleep": 0.001}}


def copy_of(run, target):
    run.pause()  # so that no file is replaced halfway through the copying
    shutil.copytree(run.folder, target, ignore=shutil.ignore_patterns(".*"))
    run.resume(wait=False, show=False)
    return rlnb.open_run(target)


@pytest.mark.windows
def test_a_copy_of_a_live_run_is_a_run_of_its_own(tmp_path):
    run = start(tmp_path / "Jürgen's résumé 実験", Walk, **ONE)
    try:
        until(lambda: run.steps)
        copy = copy_of(run, tmp_path / "copy")
        assert (copy.state, copy.failure) == ("stopped", None)
        assert f"a copy of {run.folder}" in copy.stop().reason
        assert copy.resume(copy.steps + 64, show=False).state == "finished"
        assert_tables_go_forward(copy)
        assert run.state == "running"
    finally:
        run.stop()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses to rename a live run")
def test_a_run_goes_on_in_its_renamed_folder_but_not_in_the_trash(tmp_path):
    run = start(tmp_path, Walk, **ONE, checkpoint_seconds=0.1, on_error="continue")
    until(lambda: run.steps)
    copy = copy_of(run, tmp_path / "copy")
    moved = rlnb.open_run(run.folder.rename(tmp_path / "renamed"))
    try:
        with pytest.raises(FileNotFoundError, match="renamed or moved, the run goes on"):
            run.wait(0)
        assert copy.state == "stopped"
        steps = moved.steps
        psutil.Process(moved.workers.pid[0]).kill()  # its successor needs the log
        until(lambda: moved.workers.restarts[0] and moved.steps > steps + 200)
    finally:
        (tmp_path / "Trash").mkdir()
        trashed = rlnb.open_run(moved.folder.rename(tmp_path / "Trash" / "run"))
    assert "moved to the trash" in trashed.wait(60).reason
    store = Checkpoints(trashed.folder / "checkpoints")
    assert store.load(store.numbers()[0]).values["status"]["steps"] == trashed.steps
    assert_tables_go_forward(trashed)
    assert not run.folder.exists()


@pytest.mark.release
def test_time_spent_suspended_is_neither_a_hang_nor_training_time(tmp_path):
    run = start(tmp_path, Walk, workers=1, n_envs=1, env_kwargs={"sleep": 0.03}, step_timeout=2)
    try:
        until(lambda: run.steps)
        trainer = trainer_of(run)
        worker, began, trained = psutil.Process(run.workers.pid[0]), time.monotonic(), seconds(run)
        worker.suspend()
        time.sleep(0.5)  # The trainer sees the step that will seem to have taken so long.
        trainer.suspend()
        time.sleep(3)
        trainer.resume()
        time.sleep(0.3)
        worker.resume()
        steps = run.steps
        until(lambda: run.failure or run.steps > steps + 16)
    finally:
        run.stop()
    assert not run.failures
    assert seconds(run) - trained < time.monotonic() - began - 2


def seconds(run):
    return run._store.status().time


@pytest.mark.windows
@pytest.mark.parametrize("package", ["safetensors", "torch"])
def test_a_package_that_does_not_load_in_the_trainer_is_named(tmp_path, monkeypatch, package):
    (tmp_path / f"{package}.py").write_text("raise ImportError('DLL load failed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with fresh_trainers():
        failure = failing(tmp_path, "CartPole-v1", workers=1).run.failure
    assert failure.source == "machine"
    assert "ImportError: DLL load failed" in failure.message
    assert "memory" not in str(failure)


def test_a_dead_trainer_is_blamed_on_memory_only_with_evidence():
    log = "Traceback (most recent call last):\n  ...\nModuleNotFoundError: No module named 'x'\n"
    assert dead_trainer("it", 1, log).message.endswith("No module named 'x'")
    assert dead_trainer("it", -9, log).message == "it was killed by SIGKILL."  # an old traceback
    assert not any("memory" in str(dead_trainer("it", code, "")) for code in (None, -9, -11, 1, 15))
    assert "lack of memory" in dead_trainer("it", -9, "", for_memory=True).advice


def test_an_error_in_close_is_a_warning(tmp_path):
    class Unsaved(Walk):
        def close(self):
            raise OSError("results.csv is open in another program")

    with pytest.warns(RuntimeWarning, match=r"worker 0, close\(\) raised OSError: results.csv"):
        assert train(tmp_path, Unsaved, steps=32, workers=1).state == "finished"


@pytest.mark.windows
@pytest.mark.release
def test_readers_beside_the_writer_disturb_nothing(tmp_path):
    """Windows refuses to replace or delete a file that another process has open."""
    run = start(tmp_path, Walk, **ONE, checkpoint_seconds=0.05)

    deadline = time.monotonic() + 90

    def read():
        mine, seen = rlnb.open_run(run.folder), 0
        while mine.steps < 1000 and not mine.failure:
            assert seen <= (seen := len(mine.episodes))
            assert mine.policy()([0.0, 0.0]) in (0, 1)
            mine.logs()
            assert time.monotonic() < deadline

    try:
        with ThreadPoolExecutor(2) as threads:
            for reader in [threads.submit(read) for _ in range(2)]:
                reader.result()
    finally:
        run.stop()
    assert (run.reason, run.failures) == ("Stopped on request.", [])
    assert_tables_go_forward(run)
