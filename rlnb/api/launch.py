"""Starting a trainer on a run folder, on this machine or through a cluster."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from rlnb.cluster.submit import Submit, prepare
from rlnb.config.run import RunConfig
from rlnb.store.failure import Failure, failure_to_json
from rlnb.store.folder import ENDED, JOB_RECORD, RunFolder, Status, explaining_a_full_disk
from rlnb.store.tables import add_late_failure
from rlnb.worker.module_state import notebook_state


def free_slots(address: str) -> int:
    """How many workers the Dask cluster at this address has room for."""
    from rlnb.cluster.dask import client as dask

    with dask.connected(address) as client:
        return sum(dask.free_slots(client).values())


def launcher(
    config: RunConfig, waits: bool = False, keep_replay: bool | None = None
) -> Callable[[RunFolder], bool]:
    """Check the cluster before any folder is touched, and return what starts the trainer.

    That returns False if the job could not be submitted. The folder's status then says why.
    With `workers=0`, a caller that `waits` is the trainer, and only takes the folder here.
    """
    is_trainer = waits and not config.workers
    return partial(
        _launch, config, (lambda *_: True) if is_trainer else prepare(config), keep_replay
    )


@explaining_a_full_disk()
def _launch(config: RunConfig, submit: Submit, keep_replay: bool | None, store: RunFolder) -> bool:
    resuming = (store.path / "settings.json").exists()
    before = store.status() if resuming else Status(checkpoint_step=0)
    unrecorded = before.failure if store.written_status().state not in ENDED else None
    settings = config.to_json(store.code)
    former = before.settings_before or (store.settings() if resuming else settings)
    lease = store.claim()
    status = replace(
        before, state="starting", reason="", lease=lease.number, failure=None, notes={}
    )
    status.settings_before = None if former == settings else former
    if keep_replay is not None or before.failure:  # A resume that failed to start is undone.
        status.keep_replay = keep_replay
    if before.failure and not before.settings_before:
        status.after_failure = before.failure.source != "learner"
    started = False
    try:
        if unrecorded:  # A trainer that was killed could not write down its own death.
            add_late_failure(store.tables, failure_to_json(unrecorded))
        store.write_modules(notebook_state(datetime.fromisoformat(config.created).timestamp()))
        (store.path / JOB_RECORD).unlink(missing_ok=True)
        store.request("stop", wanted=False)
        store.request("pause", wanted=False)
        store.write_status(status)
        store.write_settings(settings)
        started = submit(store, lease, status)
    except OSError as error:
        with suppress(OSError):
            if store.written_status().state == "starting":
                failure = Failure(
                    "machine", f"no trainer was started: {error}", "run.resume() tries again."
                )
                store.write_status(
                    replace(status, state="failed", reason=failure.summary, failure=failure)
                )
        raise
    finally:
        if not started:
            with suppress(OSError):
                lease.path.unlink()  # Otherwise this process would seem to be training.
    return started
