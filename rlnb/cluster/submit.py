"""Starting a run: the checks that come first, then a trainer here or a batch job."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlnb._util.child import Orphan
from rlnb._util.processes import python_command
from rlnb.cluster.bundle.packing import FILES, Packing
from rlnb.cluster.bundle.paths import check_paths
from rlnb.cluster.local import start_trainer
from rlnb.cluster.scheduler import scheduler_for
from rlnb.cluster.ssh.agent import RUNS
from rlnb.cluster.ssh.remote import Remote
from rlnb.config.run import RunConfig
from rlnb.config.slurm import Slurm
from rlnb.store import files
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import JOB_RECORD, RunFolder, Status
from rlnb.store.lease import Lease

# Starts the run whose folder the caller holds. If it returns False, the status says why.
Submit = Callable[[RunFolder, Lease, Status], bool]


def prepare(config: RunConfig) -> Submit:
    """Raise for whatever is known to be wrong, before anything is written."""
    if isinstance(config.cluster, Slurm):
        return _BatchJob(config, config.cluster).submit
    packing = security = None
    if config.cluster:
        from rlnb.cluster.dask.client import check_cluster, security_for

        packing, security = Packing(config), security_for(config.cluster.address)
        if check_cluster(config.cluster, config, packing):
            from rlnb.cluster.dask import trial

            return partial(trial.submit, config, packing)

    def start_here(store: RunFolder, lease: Lease, status: Status) -> bool:
        if packing:
            packing.write(store.path)
        start_trainer(config, store, lease, security)
        return True

    return start_here


class _BatchJob:
    def __init__(self, config: RunConfig, request: Slurm) -> None:
        self._config, self._packing = config, Packing(config)
        self._remote = remote = Remote(request.host) if request.host else None
        self._scheduler = scheduler_for(request, remote)
        try:
            self._scheduler.check_installed()
        except ConnectionError as error:
            raise ConnectionError(
                f"ssh to {request.host} failed: {error}\n`ssh {request.host} python3 --version` "
                "must work in a terminal without asking anything: use a key, or a shared "
                "connection."
            ) from None
        missing = remote.missing if remote else lambda paths: []
        check_paths(config.env_kwargs, self._packing, missing, windows=False)

    def submit(self, store: RunFolder, lease: Lease, status: Status) -> bool:
        try:
            job = self._queue(store, replace(status, state="queued", workers=[]))
        except BaseException as error:
            failure = error.failure if isinstance(error, Failed) else _not_sent(error)
            store.write_status(
                replace(status, state="failed", reason=failure.summary, failure=failure)
            )
            if not isinstance(error, Failed | OSError):
                raise
            return False
        else:
            if not self._config.detach:
                watchdog = python_command("rlnb.cluster.watchdog")
                Orphan([*watchdog, str(store.path), job, str(os.getpid())], log=Path(os.devnull))
            return True
        finally:
            lease.note_exit(0)  # or this process would seem to be training
            if self._remote:
                self._remote.close()

    def _queue(self, store: RunFolder, queued: Status) -> str:
        config, remote = self._config, self._remote
        bundle = self._packing.write(store.path)
        options = self._scheduler.write_script(store.path, config.workers, config.threads)
        # The job may start at once, so the folder that it will see gets the status first.
        if remote:
            remote.folder = _remote_folder(store.path, config.created)
            folders = [path.name for path in store.path.iterdir() if path.is_dir()]
            folders += [f"{FILES}/{name}" for name in bundle.folders]
            remote.push(store.path, folders, json.dumps(asdict(queued)).encode())
        else:
            store.write_status(queued)
        try:
            job, cluster = self._scheduler.submit(store.path, options)
        except Failed:
            if remote:
                with suppress(OSError):
                    remote.discard(store.path)
            raise
        record: dict[str, Any] = {
            "id": job,
            "host": remote and remote.host,
            "folder": remote and remote.folder,
        }
        record |= {"cluster": cluster, "to_collect": bool(remote)}
        files.write_json(store.path / JOB_RECORD, record, durable=True)
        if remote:
            store.write_status(queued)
        return job


def _remote_folder(local: Path, created: str) -> str:
    """The same for each resume, and another for a copy of the folder."""
    name = re.sub(r"[^\w.]+", "-", local.name, flags=re.ASCII)[:80].strip("-.")
    mark = hashlib.sha256(created.encode() + os.fsencode(local)).hexdigest()[:8]
    return f"{RUNS}/{name or 'run'}-{mark}"


def _not_sent(error: BaseException) -> Failure:
    message = f"the job was not submitted: {str(error) or type(error).__name__}"
    return Failure("machine", message, "run.resume() tries again.")
