"""Training on a Dask cluster of real worker processes, with TLS."""

import asyncio
import os
import pickle
import socket
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support.clusters import dask_cluster, project, trains
from support.fmus import build_fmu, cart_env
from support.runs import is_alive, until, weights

import rlnb

pytestmark = pytest.mark.release
distributed = pytest.importorskip("distributed")

QUICK = {"files": ["data"], "show": False, "seed": 1}
PPO = rlnb.PPO(n_steps=20, batch_size=40, n_epochs=1)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with dask_cluster(2, 2, folder, distributed.Security.temporary()) as client:
        yield client


@pytest.fixture
def load(tmp_path):
    with project(tmp_path) as load:
        yield load


def assert_clean(client):
    until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    children = client.run(lambda: [child.cmdline() for child in psutil.Process().children()])
    assert not any(children.values())
    left = client.run(lambda dask_worker: [*Path(dask_worker.local_directory).glob("tmp*")])
    assert not any(left.values())
    assert client.submit(sum, [1, 2]).result() == 3


def test_a_sync_run_is_the_same_as_on_loky_and_uses_the_code_as_it_was(client, load):
    tank, where = load("tank").Tank, load("tank_report").where
    options = {"steps": 480, "workers": 3, "callbacks": [where], **QUICK}
    here = rlnb.train(tank, PPO, **options)
    there = rlnb.start(tank, PPO, cluster=client, **options)
    Path("tank_units.py").write_text("raise SystemExit('edited after submission')")
    Path("data/gain.txt").unlink()
    there.wait()

    ours, theirs = (run.episodes.drop(columns=["time", "folder"]) for run in (here, there))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    assert len(ours) == 48
    assert weights(here.policy()) == weights(there.policy())
    assert not any(folder.startswith(os.getcwd()) for folder in there.episodes.folder)
    assert there.logs().count("an episode has ended") == 48
    assert there.job is None
    assert there.settings["detach"] is False
    written = [path.read_bytes() for path in there.folder.rglob("*") if path.is_file()]
    assert not any(b"PRIVATE KEY" in data for data in written)
    assert_clean(client)


def test_runs_share_the_free_slots_and_lose_workers_as_on_error_says(client, load):
    options = {"env_kwargs": {"seconds": 0.005}, "n_envs": 2, "steps": 1e9, **QUICK}
    tank = load("tank").Tank
    tough = rlnb.start(tank, PPO, cluster=client, workers=2, on_error="continue", **options)
    frail = rlnb.start(tank, PPO, cluster=client, workers=1, **options)
    try:
        trains(tough), trains(frail)
        with pytest.raises(ValueError, match=r"workers=2 needs .* has 1 free of 4"):
            rlnb.start(tank, PPO, cluster=client, workers=2, folder="never", **options)
        assert not Path("never").exists()

        psutil.Process(frail.workers.pid[0]).kill()
        with pytest.raises(rlnb.TrainingError, match=r"Dask worker tls.*was killed by SIGKILL"):
            frail.wait()

        child = psutil.Process(tough.workers.pid[0])
        child.parent().kill()  # the whole Dask worker
        until(lambda: tough.workers.restarts[0] == 1)
        trains(tough, beyond=tough.steps + 100)
        assert "the connection to Dask worker" in tough.failures[0].message
        until(lambda: not is_alive(child))
    finally:
        tough.stop(), frail.stop()
    assert tough.state == "stopped"
    client.wait_for_workers(2)
    assert_clean(client)


def test_a_package_that_the_workers_lack_ends_the_run_before_training(client, tmp_path):
    files = {
        "site-packages/laptop_only.py": "",
        "needy.py": "import laptop_only\ndef make(): ...",
    }
    with project(tmp_path, files) as load, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path / "site-packages")
        with pytest.raises(rlnb.TrainingError) as caught:
            rlnb.train(load("needy").make, cluster=client, on_error="continue", show=False)
    failure = caught.value.run.failure
    assert failure.message.startswith("Dask worker tls://127.0.0.1")
    assert "No module named 'laptop_only'" in failure.message
    assert caught.value.run.settings["workers"] == 4

    client.run(exec, "import sys; sys.modules.update(hidden=sys.modules['joblib'], joblib=None)")
    try:
        with pytest.raises(rlnb.TrainingError, match=r"Dask worker \S+ cannot import joblib"):
            rlnb.train("CartPole-v1", cluster=client, folder=tmp_path / "run", show=False)
    finally:
        client.run(exec, "import sys; sys.modules['joblib'] = sys.modules.pop('hidden')")
    assert_clean(client)


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_fmu_is_found_by_its_relative_path_on_the_workers(client, load):
    with cart_env(build_fmu(Path("data").resolve()).relative_to(Path.cwd()), max_steps=10) as env:
        run = rlnb.start(env, PPO, steps=40, n_envs=2, workers=2, cluster=client, **QUICK)
    Path("data/cart.fmu").unlink()
    assert len(run.wait().episodes) == 4


def test_a_cluster_that_is_shut_down_ends_the_run_with_a_checkpoint(load, tmp_path_factory):
    with dask_cluster(1, 1, tmp_path_factory.mktemp("dask")) as own:
        options = {"cluster": own.scheduler.address, "on_error": "continue", **QUICK}
        run = trains(rlnb.start(load("tank").Tank, PPO, steps=1e9, n_envs=1, **options))
    with pytest.raises(rlnb.TrainingError, match="the Dask scheduler no longer answers"):
        run.wait()
    assert list((run.folder / "checkpoints").glob("*.json"))


def test_a_cluster_that_cannot_be_used_is_refused_at_once(load):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="needs TLS keys"):
            rlnb.train("CartPole-v1", cluster=f"tls://127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(ValueError, match=r"not a Dask scheduler's address.*rlnb.Slurm"):
        rlnb.train("CartPole-v1", cluster="slurm")
    with pytest.raises(TypeError, match="cluster must be"):
        rlnb.train("CartPole-v1", cluster=4)
    assert not Path("runs").exists()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_the_gate_unpickles_nothing_without_a_ticket_and_takes_each_once(tmp_path):
    from distributed.protocol.serialize import ToPickle

    from rlnb.cluster.dask.channel import Gate, enter

    async def visit():
        heard = []

        async def greet(comm):
            heard.append(await comm.read())

        await (gate := Gate()).open("tcp://127.0.0.1:0", {})
        ticket = gate.expect(greet)
        connector = distributed.comm.registry.get_backend("tcp").get_connector()
        place = ticket.address.removeprefix("tcp://")
        idle, stranger = await connector.connect(place), await connector.connect(place)
        await stranger.write(ToPickle(Touch(tmp_path / "ran")))
        with pytest.raises(distributed.comm.CommClosedError):
            await stranger.read()
        guest = await enter(pickle.loads(pickle.dumps(ticket)), {})
        await guest.write("hello")
        with pytest.raises(OSError, match="closed"):
            await enter(ticket, {})
        idle.abort(), guest.abort()
        await gate.close()
        return heard

    assert asyncio.run(visit()) == ["hello"]
    assert not (tmp_path / "ran").exists()
