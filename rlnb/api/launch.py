"""Starting a trainer on a run folder, on this machine or through a cluster."""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rlnb._util.processes import apart, child_environment, python_command
from rlnb.config.run import RunConfig
from rlnb.store.failure import failure_to_json
from rlnb.store.folder import ENDED, JOB_RECORD, RunFolder, Status
from rlnb.store.lease import Lease
from rlnb.store.tables import add_late_failure

if TYPE_CHECKING:
    from rlnb.cluster.departure import Departure


def free_slots(address: str) -> int:
    """How many workers the Dask cluster at this address has room for."""
    from rlnb.cluster import clients

    with clients.connected(address) as client:
        return sum(clients.free_slots(client).values())


def launcher(config: RunConfig) -> Callable[[RunFolder], bool]:
    """Check the cluster before any folder is touched, and return what starts the trainer.

    That returns False if the job could not be submitted. The folder's status then says why.
    """
    if config.cluster is None:
        return partial(_launch, config, None)
    from rlnb.cluster.departure import prepare

    return partial(_launch, config, prepare(config))


def _launch(config: RunConfig, departure: "Departure | None", store: RunFolder) -> bool:
    before = store.status() if store.lease() else Status()
    unrecorded = before.failure if store.written_status().state not in ENDED else None
    lease = store.claim()
    status = replace(
        before, state="starting", reason="", lease=lease.number, failure=None, notes={}
    )
    started = False
    try:
        if unrecorded:  # A trainer that was killed could not write down its own death.
            add_late_failure(store.tables, failure_to_json(unrecorded))
        (store.path / JOB_RECORD).unlink(missing_ok=True)
        store.request("stop", wanted=False)
        store.request("pause", wanted=False)
        store.write_status(status)
        store.write_settings(config.to_json(store.code))
        if departure is None:
            _spawn(store, lease, config)
            started = True
        else:
            started = departure.leave(store, lease, status, partial(_spawn, store, lease, config))
    finally:
        if not started:
            with suppress(OSError):
                lease.path.unlink()  # Otherwise this process would seem to be training.
    return started


def _spawn(
    store: RunFolder,
    lease: Lease,
    config: RunConfig,
    module: str = "rlnb.trainer",
    secret: bytes = b"",
) -> None:
    parent = [] if config.detach else [f"--parent={os.getpid()}"]
    with (store.logs / "trainer.log").open("ab") as log:
        trainer = subprocess.Popen(
            [*python_command(module), str(store.path), f"--lease={lease.number}", *parent],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=config.directory,
            env=child_environment(config.threads),
            **apart(),
        )
    lease.hand_to(trainer.pid)
    assert trainer.stdin
    with suppress(OSError), trainer.stdin:  # a trainer that is dead already is reported below
        trainer.stdin.write(secret)

    def note_exit() -> None:
        with suppress(OSError):  # the folder may have been moved since
            if exit_code := trainer.wait():
                lease.note_exit(exit_code)

    threading.Thread(target=note_exit, name="rlnb-trainer-exit", daemon=True).start()
