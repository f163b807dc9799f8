"""A whole run on one Dask worker, its learner too, as sweeps place their trials.

The trainer works in a copy of the run folder there. A thread here holds the folder's lease, and
mirrors the copy as ssh does for a remote Slurm job.
"""

import asyncio
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from rlnb._util.child import in_thread
from rlnb.cluster.bundle.packing import FILES, Bundle, Packing
from rlnb.cluster.dask.client import connected, dask, free_slots, hosts, mismatch, slots_locked
from rlnb.cluster.local import start_trainer
from rlnb.cluster.ssh import agent
from rlnb.cluster.ssh.remote import is_mirrored
from rlnb.config.cluster import Dask
from rlnb.config.run import RunConfig
from rlnb.store import events
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import ENDED, Request, RunFolder, Status
from rlnb.store.lease import Lease

_TICK = 0.3  # seconds between pulls
_SILENT_TICKS = 400  # after which the Dask worker gives the run up; counted, as a laptop may sleep
_REQUESTS: tuple[Request, ...] = ("stop", "pause")
_PULLED = ["checkpoints", "tables", "policies", "logs"]  # No checkpoint is ahead of the tables.
_NOT_SENT = ("leases", "requests", "status.json", "ending.json", "home.json", "tensorboard")


def submit(config: RunConfig, packing: Packing, store: RunFolder, lease: Lease, _: Status) -> bool:
    mirror = _Mirror(config, packing.write(store.path), store, lease)
    in_thread(mirror.follow)
    return True


class _Mirror:
    def __init__(self, config: RunConfig, bundle: Bundle, store: RunFolder, lease: Lease) -> None:
        self._config, self._bundle, self._store, self._lease = config, bundle, store, lease
        self._key, self._status = f"rlnb_trial-{uuid4().hex}", store.written_status()
        self._notes: dict[str, str] = {}

    def follow(self) -> None:
        """The last status is written once the slots are free again."""
        assert isinstance(self._config.cluster, Dask)
        warn = partial(self._notes.__setitem__, "warning: tensorboard")
        try:
            with (
                events.following(self._store, self._config.tensorboard, warn),
                connected(self._config.cluster.address) as client,
                self._holding_slots(client) as ask,
            ):
                self._send(ask)
                while not self._pull(ask):
                    time.sleep(_TICK)
        except _Withdrawn:
            self._status = replace(self._status, state="stopped", reason="Stopped on request.")
        except Exception as error:
            failure = error.failure if isinstance(error, Failed) else _lost(error)
            ending: Any = {"state": "failed", "reason": failure.summary, "failure": failure}
            self._status = replace(self._status, speed=0.0, **ending)
        self._write_status()

    @contextmanager
    def _holding_slots(self, client: Any) -> Iterator[Callable[..., Any]]:
        """Yields what calls a method of the run's `_Copy`."""
        while not (taken := self._take_slots(client)):
            time.sleep(_TICK)
        address, tasks = taken

        def ask(*call: Any) -> Any:
            self._lease.beat()
            if address not in client.nthreads():  # A call to it would wait for a time-out.
                raise ConnectionError(f"{address} has left the cluster")
            return client.run(_answer, self._key, *call, workers=[address])[address]

        try:
            yield ask
        finally:
            with suppress(Exception):  # The Dask worker may be gone.
                ask("release")
                for task in tasks:
                    task.result(timeout=15)

    def _take_slots(self, client: Any) -> tuple[str, list[Any]] | None:
        """A Dask worker and the tasks that hold slots of it, or None while none has room."""
        self._check()
        count, able = self._config.cores, hosts(client, self._config)
        with slots_locked(client, self._check):
            if not (free := {a: n for a, n in free_slots(client).items() if a in able}):
                raise ConnectionError("none is left that could hold the run")
            if free[address := max(free, key=free.__getitem__)] < count:
                return None
            node = {address: f"Dask worker {address}"}
            if failure := mismatch(client, self._bundle.versions, node):
                raise Failed(failure)
            keys = {f"{self._key}-{slot}" for slot in range(count)}
            tasks = [client.submit(_hold, self._key, key=key, workers=[address]) for key in keys]
            while not keys <= set(client.processing()[address]):  # Only then do others count them.
                if any(task.done() for task in tasks):
                    raise ConnectionError(f"{node[address]} did not take the task")
                time.sleep(0.02)
        return address, tasks

    def _check(self) -> None:
        self._lease.beat()
        if self._store.requested("stop"):
            raise _Withdrawn

    def _send(self, ask: Callable[..., Any]) -> None:
        parts = [path.name for path in self._store.path.iterdir() if path.name not in _NOT_SENT]
        for header, data in agent.changes(self._store.path, parts, {}):
            self._check()
            ask("store", header, data)
        ask("start", self._lease.number, self._status)

    def _pull(self, ask: Callable[..., Any]) -> bool:
        """True once the run has ended."""
        path, requests = self._store.path, {r: self._store.requested(r) for r in _REQUESTS}
        status, changes, checkpoints = ask("pull", requests, agent.inventory(path, _PULLED))
        for header, data in changes:
            if is_mirrored(path, header["name"], _PULLED):
                agent.store(path, header, data)
        for file in sorted(self._store.checkpoints.iterdir(), key=lambda f: f.suffix != ".json"):
            if file.name not in checkpoints:
                file.unlink()
        self._status = status
        if status.state not in ENDED:
            self._write_status()
        return status.state in ENDED

    def _write_status(self) -> None:
        self._store.write_status(replace(self._status, notes=self._status.notes | self._notes))


class _Withdrawn(Exception):
    """A stop was asked for before the trainer began."""


def _lost(error: Exception) -> Failure:
    return Failure(
        "machine",
        f"the Dask worker with the trainer was lost ({type(error).__name__}: {error}).",
        "Calling the sweep again, or run.resume(), goes on from the last checkpoint.",
    )


# The rest runs on the Dask worker.

_copies: dict[str, "_Copy"] = {}
_making = threading.Lock()


class _Copy:
    def __init__(self, path: Path) -> None:
        self._store = RunFolder.create(path)
        self.calls = 0
        self.released = threading.Event()

    def store(self, header: agent.Header, data: bytes) -> None:
        agent.store(self._store.path, header, data)

    def start(self, number: int, status: Status) -> None:
        store = self._store
        bundle, root = Bundle.read(store.path), store.path / FILES
        bundle.make_folders(root)
        here: Any = {"directory": str(root / bundle.directory), "paths": bundle.paths_in(root)}
        config = replace(RunConfig.read(store), cluster=None, tensorboard=False, **here)
        store.write_settings(config.to_json())
        store.write_status(status)
        (lease := Lease(store.path / "leases", number)).take()  # Its number names table segments.
        start_trainer(config, store, lease)

    def pull(self, requests: dict[Request, bool], theirs: agent.Inventory) -> Any:
        for name, wanted in requests.items():
            self._store.request(name, wanted)
        status = self._store.status()  # first, so that no table is behind it
        # Listed before and after, so that the notebook drops no file that it has just been sent.
        kept = {file.name for file in self._store.checkpoints.iterdir()}
        changes = list(agent.changes(self._store.path, _PULLED, theirs))
        return status, changes, kept | {file.name for file in self._store.checkpoints.iterdir()}

    def release(self) -> None:
        self.released.set()

    def remove(self) -> None:
        with suppress(OSError):  # Each of the run's tasks does this.
            self._store.request("stop")
            while self._store.lease() and self._store.status().state not in ENDED:
                time.sleep(_TICK)
        shutil.rmtree(self._store.path, ignore_errors=True)


def _copy(key: str, dask_worker: Any) -> _Copy:
    with _making:
        if key not in _copies:
            _copies[key] = _Copy(Path(dask_worker.local_directory, key))
        return _copies[key]


async def _answer(key: str, method: str, *arguments: Any, dask_worker: Any) -> Any:
    copy = _copy(key, dask_worker)
    copy.calls += 1
    return await asyncio.to_thread(getattr(copy, method), *arguments)


def _hold(key: str) -> None:
    """A task that takes up a slot until the run is over, or its notebook has fallen silent."""
    dask_worker = dask.get_worker()
    copy, calls, silent = _copy(key, dask_worker), 0, 0
    while not copy.released.wait(_TICK) and silent < _SILENT_TICKS:
        calls, silent = copy.calls, silent + 1 if calls == copy.calls else 0
        if dask_worker.status.name in ("closing", "closed"):  # It would wait for us.
            break
    copy.remove()
