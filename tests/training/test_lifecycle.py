"""Stopping, pausing, dying and resuming."""

import asyncio
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support.forked import fresh_trainers
from support.runs import (
    KILLED,
    QUICK_SAC,
    assert_tables_go_forward,
    is_alive,
    start,
    train,
    trainer_of,
    until,
    weights,
)
from support.tasks import WINDOWS, Walk, WithSimulator

import rlnb
from rlnb.store.checkpoints import Checkpoints

TESTS = str(Path(__file__).parent.parent)
CELL = f"""
import sys; sys.path.insert(0, {TESTS!r})
import rlnb
from support.tasks import WithSimulator
rlnb.train(WithSimulator, rlnb.PPO(n_steps=16), env_kwargs=dict(notes="pids"), steps=1e9,
           workers=2, n_envs=2, folder="run", show=False)
"""


def processes_of(run, notes):
    trainer = trainer_of(run)
    simulators = [psutil.Process(int(pid)) for pid in notes.read_text().split()]
    assert len(simulators) == 4
    return [trainer, *trainer.children(recursive=True), *simulators]


@pytest.mark.parametrize(
    "event", ["interrupt", pytest.param("restart", marks=pytest.mark.windows), "kill"]
)
def test_nothing_outlives_the_kernel(tmp_path, event):
    manager, client = start_new_kernel(cwd=tmp_path)  # which listens on 127.0.0.1
    try:
        client.execute(CELL)
        until((tmp_path / "run" / "settings.json").exists)
        run = rlnb.open_run(tmp_path / "run")
        until(lambda: len(run.episodes))
        processes = processes_of(run, tmp_path / "pids")
        if event == "interrupt":
            manager.interrupt_kernel()
            raised = until(lambda: client.get_shell_msg(timeout=60)["content"].get("ename"))
            assert raised == "KeyboardInterrupt"
            printed = until(lambda: client.get_iopub_msg(timeout=10)["content"].get("text"))
            assert "rlnb.open_run('run')" in printed
        elif event == "restart":
            manager.restart_kernel()
        else:
            psutil.Process(manager.provisioner.pid).kill()
        until(lambda: not any(map(is_alive, processes)), seconds=10)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert run.state == "stopped"
    assert run.policy()([0.0, 0.0]) in (0, 1)
    assert Checkpoints(run.folder / "checkpoints").load(1).values["status"]["steps"] == run.steps


@pytest.mark.windows
def test_a_killed_trainer_is_reported_leaves_nothing_and_resumes(tmp_path):
    notes = tmp_path / "pids"
    options = {"env_kwargs": {"notes": str(notes)}, "n_envs": 2, "checkpoint_seconds": 0.5}
    with fresh_trainers():  # a forked one shares its resource trackers, and is not our child
        run = start(tmp_path, WithSimulator, **options)
    until(lambda: list(run.folder.glob("checkpoints/*.json")))
    seen = len(run.episodes)
    until(lambda: len(run.episodes) > seen)
    processes = processes_of(run, notes)
    processes[0].kill()
    until(lambda: not any(map(is_alive, processes)), seconds=10)
    with pytest.raises(rlnb.TrainingError, match=KILLED) as caught:
        run.wait(0)
    assert "memory" not in str(caught.value)
    run.resume(run.steps + 200, show=False)
    assert [failure.source for failure in run.failures] == ["machine"]
    assert_tables_go_forward(run)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_no_environment_steps_while_a_run_with_replay_is_paused(tmp_path, mode):
    tally = tmp_path / "tally"
    slow = {"actions": "box", "sleep": 0.02, "tally": str(tally)}
    run = start(tmp_path, Walk, QUICK_SAC, env_kwargs=slow, mode=mode)
    until(lambda: run.steps > 100)
    steps, ended = run.pause().steps, tally.read_text()
    with pytest.raises(TimeoutError):
        run.wait(0.8)
    assert tally.read_text() == ended
    run.resume(wait=False, show=False)
    until(lambda: run.steps > steps)
    assert_tables_go_forward(run.stop())


@pytest.mark.windows
def test_pause_resume_second_trainer_and_sigterm(tmp_path):
    run = start(tmp_path, Walk, env_kwargs={"sleep": 0.001})
    until(lambda: run.steps)
    with pytest.raises(TimeoutError):
        run.wait(0.01)
    with pytest.raises(RuntimeError, match="already working"):
        rlnb.open_run(run.folder).resume(show=False)

    assert run.pause().state == "paused"
    steps, pids = run.steps, run.workers.pid.tolist()
    heard = run.workers.last_heard
    with pytest.raises(TimeoutError):
        run.wait(0.6)
    assert run.steps == steps
    assert run.workers.last_heard.equals(heard)

    run.resume(wait=False, show=False)
    until(lambda: run.steps > steps)
    assert run.workers.pid.tolist() == pids

    if WINDOWS:  # where that signal cannot be caught
        run.stop()
    else:
        trainer_of(run).send_signal(signal.SIGTERM)

    async def awaited():
        return await run

    assert asyncio.run(awaited()) is run
    assert (run.state, run.reason) == (
        "stopped",
        f"Stopped {'on request' if WINDOWS else 'by SIGTERM'}.",
    )
    store = Checkpoints(run.folder / "checkpoints")
    assert [store.load(n).values["status"]["steps"] for n in store.numbers()] == [run.steps, steps]


def test_stop_does_not_wait_for_a_slow_round(tmp_path):
    run = start(tmp_path, Walk, "ppo", env_kwargs={"sleep": 1000})
    until(lambda: run.state == "running")
    assert run.stop().reason == "Stopped on request."


@pytest.mark.windows
@pytest.mark.release
def test_a_detached_run_outlives_a_restart_of_its_kernel(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    try:
        cell = (
            "import rlnb; rlnb.start('CartPole-v1', steps=1e9, workers=1, detach=True, show=False)"
        )
        assert client.execute(cell, reply=True, timeout=90)["content"]["status"] == "ok"
        manager.restart_kernel()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    (run,) = rlnb.list_runs(tmp_path / "runs")
    until(lambda: run.steps or run.failure)
    assert run.stop().reason == "Stopped on request."


def test_a_detached_run_outlives_its_script(tmp_path):
    (tmp_path / "signal.py").write_text("raise SystemExit('an unlucky name for a file')")
    code = "import rlnb; rlnb.start('CartPole-v1', steps=1e9, workers=1, detach=True)"
    subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, check=True)
    (run,) = rlnb.list_runs(tmp_path / "runs")
    try:
        until(lambda: run.steps or run.failure)
    finally:
        assert run.stop().reason == "Stopped on request."


@pytest.fixture(scope="module")
def twice_trained(tmp_path_factory):
    """A SAC run with two checkpoints, at 320 and 640 steps."""
    folder = tmp_path_factory.mktemp("twice")
    run = train(folder, Walk, QUICK_SAC, steps=320, env_kwargs={"actions": "box"}, track="ticket")
    return run.resume(640, workers=1, show=False)


@pytest.fixture
def moved(twice_trained, tmp_path):
    return rlnb.open_run(shutil.copytree(twice_trained.folder, tmp_path / "moved"))


def test_a_resume_has_no_second_warm_up_and_no_burst(twice_trained):
    updates = twice_trained.updates
    assert (updates.updates == updates.step - QUICK_SAC.learning_starts).all()
    assert updates.step.iloc[-1] == 640
    assert twice_trained.episodes.ticket.is_unique
    assert_tables_go_forward(twice_trained)
    chunks = Checkpoints(twice_trained.folder / "checkpoints").load(2).chunks
    assert [(chunk["first"], chunk["stop"]) for chunk in chunks] == [(0, 320), (320, 640)]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(moved):
    state = moved.folder / "checkpoints" / "2.state.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"x")
    with pytest.warns(RuntimeWarning, match="went on from the one before, at step 320"):
        moved.resume(700, show=False)
    assert_tables_go_forward(moved)


def test_a_damaged_replay_chunk_costs_only_its_rows(moved):
    (moved.folder / "checkpoints" / "1.replay-0.safetensors").unlink()
    with pytest.warns(RuntimeWarning, match="the rest of the buffer"):
        moved.resume(704, show=False)
    chunks = Checkpoints(moved.folder / "checkpoints").load(3).chunks
    assert sum(chunk["stop"] - chunk["first"] for chunk in chunks) == 704 - 320


def test_with_every_checkpoint_damaged_nothing_is_lost(moved):
    episodes, policy = moved.episodes, weights(moved.policy())
    for manifest in moved.folder.glob("checkpoints/*.json"):
        manifest.write_text("{")
    with pytest.raises(rlnb.TrainingError, match="every checkpoint is damaged"):
        moved.resume(700, show=False)
    assert moved.episodes.equals(episodes)
    assert weights(moved.policy()) == policy


def test_a_resume_refuses_other_spaces_and_takes_no_row(moved):
    episodes = moved.episodes
    (moved.folder / "checkpoints" / "2.json").unlink()  # so that rows lie past the checkpoint
    with pytest.raises(rlnb.TrainingError, match=r"(?s)for the checkpoint, but.*start_from=run"):
        moved.resume(700, env="Pendulum-v1", env_kwargs={}, show=False)
    assert moved.steps == 640
    assert moved.episodes.equals(episodes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 640}, "has 640 already"),
        ({"steps": 900, "seed": 1}, "cannot change seed"),
        ({"steps": 900, "n_envs": 4}, "cannot change n_envs"),
        ({"steps": 900, "algorithm": "td3"}, "cannot change the algorithm's name"),
        ({"steps": 900, "algorithm": rlnb.SAC(hidden=[3])}, "cannot change the algorithm's hidden"),
        ({"steps": 900, "workers": 9}, "at most 8 workers"),
    ],
)
def test_a_resume_refuses_what_cannot_change(twice_trained, options, message):
    settings = twice_trained.settings
    with pytest.raises(ValueError, match=message):
        twice_trained.resume(**options)
    assert (twice_trained.state, twice_trained.settings) == ("finished", settings)


def test_a_resume_reads_the_users_file_afresh(tmp_path, monkeypatch):
    source = "from support.tasks import Walk\nclass Mine(Walk):\n    edition = {}\n"
    (tmp_path / "beside.py").write_text(source.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    import beside

    run = train(tmp_path, beside.Mine, steps=128, track="edition")
    assert run.settings["env"]["import"] == "beside:Mine"
    (tmp_path / "beside.py").write_text(source.format(200))
    command = [sys.executable, "-m", "rlnb", "resume", run.folder, "--steps", "256", "--quiet"]
    subprocess.run(command, cwd=tmp_path.parent, check=True)
    assert run.episodes.groupby(run.episodes.step > 128).edition.mean().tolist() == [1, 200]
