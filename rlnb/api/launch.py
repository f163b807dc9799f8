"""Starting a trainer on a run folder, on this machine or through a cluster."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from rlnb.cluster.submit import Submit, prepare
from rlnb.config.run import RunConfig
from rlnb.store.failure import failure_to_json
from rlnb.store.folder import ENDED, JOB_RECORD, RunFolder, Status
from rlnb.store.tables import add_late_failure
from rlnb.worker.module_state import notebook_state


def free_slots(address: str) -> int:
    """How many workers the Dask cluster at this address has room for."""
    from rlnb.cluster.dask import client as dask

    with dask.connected(address) as client:
        return sum(dask.free_slots(client).values())


def launcher(config: RunConfig) -> Callable[[RunFolder], bool]:
    """Check the cluster before any folder is touched, and return what starts the trainer.

    That returns False if the job could not be submitted. The folder's status then says why.
    """
    return partial(_launch, config, prepare(config))


def _launch(config: RunConfig, submit: Submit, store: RunFolder) -> bool:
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
        store.write_modules(notebook_state(datetime.fromisoformat(config.created).timestamp()))
        store.write_settings(config.to_json(store.code))
        started = submit(store, lease, status)
    finally:
        if not started:
            with suppress(OSError):
                lease.path.unlink()  # Otherwise this process would seem to be training.
    return started
