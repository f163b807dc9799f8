"""Training on a real two-node Slurm, from its own machine and through ssh."""

import json
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.clusters import command, login_node, node_down, project, slurm_cluster, trains
from support.runs import assert_tables_go_forward, is_alive, trainer_of, until

import rlnb

pytestmark = pytest.mark.release
AWKWARD = """it's a "run" $(touch pwned) `touch pwned` %j; #"""
QUICK = {"files": ["data"], "show": False, "seed": 1}
ENDLESS = {"steps": 1e9, "env_kwargs": {"seconds": 0.005}, "n_envs": 2, "workers": 1, **QUICK}
PPO = rlnb.PPO(n_steps=20, batch_size=40, n_epochs=1)


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster():
        yield


@pytest.fixture
def load(slurm, tmp_path):
    (folder := tmp_path / "my project's").mkdir()
    with project(folder) as load:
        yield load
    command("scancel", "--user=root")
    assert not list(tmp_path.rglob("pwned"))


def assert_the_allocation_is_free():
    until(lambda: not command("squeue", "--noheader"), seconds=30)


def in_a_new_process(run, expression):
    code = (
        f"import sys, json, rlnb; run = rlnb.open_run(sys.argv[1]); print(json.dumps({expression}))"
    )
    return json.loads(command(sys.executable, "-P", "-c", code, run.folder))


def comes_back(run, restarts):
    """Wait for a requeue, and spare the job the two minutes for which Slurm holds it."""
    until(lambda: run.state == "queued" and run.job.state == "PENDING")
    reason, steps = run.reason, run.steps
    assert f"Restarts={restarts}" in command("scontrol", "show", "job", run.job.id)
    command("scontrol", "update", f"JobId={run.job.id}", "StartTime=now")
    kept = run.episodes
    trains(run, beyond=steps)
    assert run.episodes.head(len(kept)).equals(kept)
    return reason


def ports_of(job):
    """Where the job's processes listen. srun's ports are Slurm's own, guarded by munge."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("SLURM_JOB_ID") == job and process.name() != "srun":
                yield from (c.laddr for c in process.net_connections() if c.status == "LISTEN")


def answer_to_a_stranger(address, tls):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address, timeout=30) as plain:
        try:
            with context.wrap_socket(plain) if tls else plain as connection:
                connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                return connection.recv(1000)
        except (ssl.SSLError, ConnectionError):
            return b""


def test_sac_on_eleven_workers_and_two_nodes(load):
    learner = load("tank_learner").MySAC
    run = rlnb.start(
        load("tank").Tank,
        rlnb.SAC(learner=learner, learning_starts=100, batch_size=16, updates_per_step=0.1),
        steps=1100,
        workers=11,
        callbacks=[load("tank_report").where],
        on_error="continue",
        cluster=rlnb.Slurm(
            nodes=2, time="0:30:00", setup=["cd /", "echo set up"], options={"comment": AWKWARD}
        ),
        folder=AWKWARD,
        **QUICK,
    )
    run.pause()
    Path("tank_units.py").write_text("LITRE = 5")
    Path("tank_learner.py").unlink()
    until(lambda: run.state in ("paused", "failed"), seconds=200)
    assert run.state == "paused", f"{run.failure}\n{run.logs()}"

    job = run.job
    described = command("scontrol", "show", "job", job.id)
    assert f"Comment={AWKWARD}" in described
    assert "NumCPUs=12" in described
    assert "--nodes=2" in job.script
    assert in_a_new_process(run, "[run.state, run.job.id, run.job.state, run.job.nodes]") == [
        *("paused", job.id, "RUNNING", "n[1-2]")
    ]
    ports = list(ports_of(job.id))
    assert len(ports) == 4  # the scheduler, the trainer and two Dask workers
    for address in ports:
        assert address.ip == "127.0.0.1"
        assert answer_to_a_stranger(address, tls=True) == b""
        assert answer_to_a_stranger(address, tls=False)[:1] in (b"", b"\x15")  # a TLS alert

    psutil.Process(run.workers.pid[3]).kill()
    episodes = run.resume(show=False).episodes
    assert run.state == "finished"
    assert sorted(episodes.dropna().worker.unique()) == list(range(11))
    assert episodes.groupby("node").worker.nunique().to_dict() == {"n1": 5, "n2": 6}
    assert set(episodes.litre) == {0.1}
    assert set(run.updates.mine.dropna()) == {7}
    assert [(f.worker, "SIGKILL" in f.message) for f in run.failures] == [(3, True)]
    assert "set up" in run.logs()
    assert not list(run.folder.rglob("unrelated.py"))
    written = [path.read_bytes() for path in run.folder.rglob("*") if path.is_file()]
    assert not any(b"PRIVATE KEY" in data for data in written)
    assert_the_allocation_is_free()
    until(lambda: run.job.state == "COMPLETED")


def test_a_run_moves_to_slurm_is_requeued_and_cancelled_and_comes_home(load):
    options = {**ENDLESS, "steps": 80, "callbacks": [load("tank_report").where]}
    run = rlnb.train(load("tank").Tank, PPO, **options)
    run.resume(1e9, wait=False, cluster=rlnb.Slurm(max_requeues=2), show=False)
    assert run.settings["detach"] is True
    with pytest.raises(RuntimeError, match="already, as Slurm job"):
        run.resume()
    trains(run, beyond=80)

    assert "--signal=B:USR1@" in run.job.script
    command("scancel", "--batch", "--signal=USR1", run.job.id)  # as before the time limit
    assert "reached its time limit" in comes_back(run, restarts=1)

    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    command("sbatch", *urgent, "--wrap=true")
    assert "interrupted" in comes_back(run, restarts=2)

    command("scancel", "--batch", "--signal=USR1", run.job.id)
    with pytest.raises(rlnb.TrainingError, match="time limit, and max_requeues=2 is used up"):
        run.wait()

    trains(run.resume(wait=False, show=False), beyond=run.steps)
    command("scancel", run.job.id)
    assert (run.wait().state, run.reason) == (
        "stopped",
        "Stopped because the Slurm job was cancelled.",
    )
    assert_the_allocation_is_free()

    run.resume(run.steps + 80, cluster=None, show=False)
    assert (run.state, run.job, run.settings["detach"]) == ("finished", None, False)
    nodes = run.episodes.node
    assert (nodes.iloc[0], nodes.iloc[-1], len(nodes)) == ("none", "none", run.steps // 10)
    assert set(nodes) & {"n1", "n2"}
    assert_tables_go_forward(run)


def test_a_lost_node_is_survived_and_a_killed_trainer_frees_the_allocation(load):
    options = {**ENDLESS, "workers": 2, "callbacks": [load("tank_report").where]}
    cluster = rlnb.Slurm(nodes=2)
    run = trains(
        rlnb.start(load("tank").Tank, PPO, on_error="continue", cluster=cluster, **options)
    )
    assert set(run.episodes.node) == {"n1", "n2"}
    command("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        until(lambda: run.workers.restarts.sum())
        trains(run, beyond=run.steps + 100)
        assert "node n2" in run.failures[0].message
        assert run.episodes.groupby("worker").node.last().tolist() == ["n1", "n1"]
    finally:
        subprocess.run(["scontrol", "update", "NodeName=n2", "State=RESUME"], check=False)

    workers = [psutil.Process(pid) for pid in run.workers.pid]
    trainer_of(run).kill()
    with pytest.raises(rlnb.TrainingError, match=r"the trainer of job \d+ .*killed by SIGKILL"):
        run.wait()
    assert_the_allocation_is_free()
    until(lambda: not any(map(is_alive, workers)))
    assert in_a_new_process(run, "[run.state, len(run.failures)]") == ["failed", len(run.failures)]


def test_the_loss_of_the_trainers_node_requeues_the_job_as_often_as_allowed(load):
    cluster = rlnb.Slurm(nodes=2, max_requeues=1)
    options = {**ENDLESS, "workers": 2, "checkpoint_seconds": 0.2}
    run = trains(rlnb.start(load("tank").Tank, PPO, cluster=cluster, **options))
    until(lambda: list(run.folder.glob("checkpoints/*.json")))
    first, job = run.episodes.head(1), run.job.id
    with node_down("n1"):
        until(
            lambda: "Restarts=1" in command("scontrol", "show", "job", job)
        )  # with nobody looking
        until(lambda: run.state == "queued" and run.job.state == "PENDING")
        assert "Node n1 was lost" in run.reason
    command("scontrol", "update", f"JobId={run.job.id}", "StartTime=now")
    trains(run, beyond=run.steps)
    assert run.episodes.head(1).equals(first)  # with its time, so it did not begin again
    assert_tables_go_forward(run)

    with node_down("n1"):
        until(lambda: "RUNNING" not in command("scontrol", "show", "job", job))
        with pytest.raises(rlnb.TrainingError, match=r"a node of job \d+ failed.*n1"):
            run.wait(60)
    assert run.failure.source == "machine"
    assert_the_allocation_is_free()


def test_a_package_that_one_node_lacks_ends_the_job_at_once(load):
    Path("picky.py").write_text(
        "import os, tank\n"
        "def make():\n"
        "    if os.environ['SLURMD_NODENAME'] == 'n2':\n"
        "        import licensed_solver\n"
        "    return tank.Tank()\n"
    )
    options = {"workers": 2, "on_error": "continue", **QUICK}
    with pytest.raises(rlnb.TrainingError, match=r"node n2 .*No module named 'licensed_solver'"):
        rlnb.train(load("picky").make, cluster=rlnb.Slurm(nodes=2), **options)
    assert_the_allocation_is_free()


@pytest.mark.parametrize(
    ("cluster", "diagnosis"),
    [
        (rlnb.Slurm(partition="no; touch pwned"), "Slurm rejected the job: invalid partition"),
        (
            rlnb.Slurm(setup=["true # fine", "modul load python", "echo never"]),
            r"(?s)setup line 2 failed on n\d: modul load python.*modul: command not found",
        ),
        (rlnb.Slurm(python="/no/py thon; touch pwned"), "could not start: .*/no/py thon; touch"),
    ],
    ids=["rejected", "setup", "python"],
)
def test_a_job_that_cannot_start_says_why(load, cluster, diagnosis):
    with pytest.raises(rlnb.TrainingError, match=diagnosis) as caught:
        rlnb.train(load("tank").Tank, cluster=cluster, **ENDLESS)
    assert caught.value.run.state == "failed"


def test_other_versions_on_a_node_are_named(load, monkeypatch):
    monkeypatch.setattr("gymnasium.__version__", "0.26.2")
    with pytest.raises(rlnb.TrainingError, match=r"node n\d has .* gymnasium \S+ \(not 0.26.2\)"):
        rlnb.train(load("tank").Tank, cluster=rlnb.Slurm(), **ENDLESS)


def test_a_queued_job_says_why_it_waits_and_can_be_ended_in_three_ways(load):
    held = rlnb.Slurm(options={"hold": True})
    run = rlnb.start(load("tank").Tank, cluster=held, **ENDLESS)
    assert (run.state, run.job.state, run.job.reason) == ("queued", "PENDING", "JobHeldUser")
    assert "on hold" in run.reason
    copy = rlnb.open_run(shutil.copytree(run.folder, "copy")).stop()
    assert (copy.state, copy.job) == ("stopped", None)
    assert "PENDING" in command("scontrol", "show", "job", run.job.id)
    assert (run.stop().state, run.reason) == ("stopped", "Stopped on request.")
    assert run.job.state == "CANCELLED"

    command("scancel", run.resume(wait=False, show=False).job.id)
    assert "cancelled" in run.wait().reason

    assert in_a_new_process(run, "run.resume(wait=False, detach=False).state") == "queued"
    assert_the_allocation_is_free()
    assert run.wait().state == "stopped"


def test_slurm_is_asked_gently(load, monkeypatch):
    from rlnb.cluster.slurm.scheduler import SlurmScheduler

    asked, ask = [], SlurmScheduler.report
    monkeypatch.setattr(SlurmScheduler, "report", lambda *given: asked.append(1) or ask(*given))
    run = rlnb.start(load("tank").Tank, cluster=rlnb.Slurm(options={"hold": True}), **ENDLESS)
    with pytest.raises(TimeoutError, match="still queued"):
        run.wait(timeout=2)
    assert 1 <= len(asked) <= 3


def test_a_laptop_follows_a_job_through_ssh(load, tmp_path):
    with login_node(tmp_path) as sshd:
        this_rlnb = f"export PYTHONPATH={shlex.quote(str(Path(rlnb.__file__).parents[1]))}"
        cluster = rlnb.Slurm(host="login", python=sys.executable, setup=this_rlnb)
        options = {**ENDLESS, "callbacks": [load("tank_report").where], "folder": AWKWARD}
        run = trains(rlnb.start(load("tank").Tank, PPO, cluster=cluster, **options))
        assert all(Path(folder).is_relative_to(sshd.home) for folder in run.episodes.folder)
        assert run.policy()([0.5]).shape == (1,)
        assert in_a_new_process(run, "[run.state, run.job.state]") == ["running", "RUNNING"]

        mirrored = run._store.written_status().steps
        until(lambda: rlnb.compare(run.folder) and run._store.written_status().steps > mirrored)

        sshd.stop()
        until(
            lambda: (
                "connection to login is down" in run._control.status().notes.get("connection", "")
            )
        )
        assert run.state == "running"
        steps = run.steps
        with pytest.raises(ConnectionError, match="passed on once that has mended"):
            run.pause()
        with pytest.raises(ConnectionError, match="ssh to login failed"):
            rlnb.start(load("tank").Tank, cluster=cluster, **ENDLESS)
        sshd.start()
        until(lambda: run.state == "paused")
        assert "connection" not in run._control.status().notes
        assert run.steps > steps

        (copy,) = (sshd.home / "rlnb-runs").iterdir()
        episodes = rlnb.open_run(copy).episodes
        result = Path(run.episodes.folder[0], "result.csv")
        result.write_text("written by the environment")
        with pytest.warns(RuntimeWarning, match=r"result\.csv, are only on the cluster"):
            assert run.stop().wait().state == "stopped"
        assert [path for path in copy.rglob("*") if path.is_file()] == [result]
        result.unlink()
        assert run.episodes.equals(episodes)
        assert "an episode has ended" in run.logs()
        assert_the_allocation_is_free()

        steps = run.steps
        run.resume(steps + 80, cluster=None, show=False)
        run.resume(steps + 160, cluster=cluster, show=False)
        assert (run.state, len(run.episodes)) == ("finished", steps // 10 + 16)
        assert run.episodes.node.tail(16).tolist().count("none") == 8
        assert not list((sshd.home / "rlnb-runs").iterdir())
        assert_tables_go_forward(run)


def test_a_study_runs_its_trials_as_jobs_side_by_side(load):
    options = {"steps": 200, "n_envs": 2, "eval_episodes": 1, "finalists": 0, "show": False}
    space, cluster = {"gamma": [0.5, 0.9]}, rlnb.Slurm()
    result = rlnb.tune("CartPole-v1", PPO, space, 2, cluster=cluster, **options)
    assert result.table().state.tolist() == ["complete"] * 2
    assert len({run.job.id for run in result.runs}) == 2
