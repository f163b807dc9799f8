"""Sending a run off to a cluster: the checks that come first, and the submission."""

import hashlib
import json
import os
import pickle
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from rlnb._util.processes import apart, child_environment, python_command
from rlnb.cluster import desk, diagnosis, script
from rlnb.cluster.paths import check_paths
from rlnb.cluster.shipment import FILES, Packing, Shipment
from rlnb.cluster.ssh import Remote
from rlnb.cluster.watcher import SCRIPT
from rlnb.config.run import RunConfig
from rlnb.config.slurm import Slurm
from rlnb.store import files
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import JOB_RECORD, RunFolder, Status
from rlnb.store.lease import Lease

_TWINS = "rlnb-runs"  # in the home folder on the host


Spawn = Callable[[str, bytes], None]  # starts a trainer here: its module, and its standard input


class Departure(Protocol):
    def leave(self, store: RunFolder, lease: Lease, status: Status, spawn: Spawn) -> bool:
        """Start the run whose folder the caller holds. If not, the status says why."""


def prepare(settings: RunConfig) -> Departure:
    """Raise for whatever is known to be wrong before anything is written."""
    cluster = settings.cluster
    return ToSlurm(settings, cluster) if isinstance(cluster, Slurm) else ToDask(settings)


class ToDask:
    """The trainer stays on this machine, and is started like any other."""

    def __init__(self, settings: RunConfig) -> None:
        from rlnb.cluster import clients

        self._packing, address = Packing(settings), settings["cluster"]["address"]
        self._security = clients.security_for(address)
        with clients.connected(address, self._security) as client:
            if shortage := clients.shortage(client, settings["workers"]):
                raise ValueError(f"{shortage} Use fewer workers, or add Dask workers.")

            def missing(paths: list[str]) -> list[str]:
                return [p for p in paths if not all(client.run(_exists(), p).values())]

            hosts = (report["host"] for report in client.get_versions()["workers"].values())
            windows = all(host["OS"] == "Windows" for host in hosts)
            check_paths(settings["env_kwargs"], self._packing, missing, windows)

    def leave(self, store: RunFolder, lease: Lease, status: Status, spawn: Spawn) -> bool:
        self._packing.write(store.path)
        spawn("rlnb.cluster.head", pickle.dumps(self._security))  # a pipe shows the keys to nobody
        return True


def _exists() -> Any:
    # A lambda travels by value. os.path.exists would travel as this system's, such as ntpath's.
    return lambda path: __import__("os").path.exists(path)


class ToSlurm:
    def __init__(self, settings: RunConfig, slurm: Slurm) -> None:
        self._settings, self._slurm, self._packing = settings, slurm, Packing(settings)
        self._remote = remote = Remote(slurm.host) if slurm.host else None
        if remote:
            _check_host(remote)
        elif not shutil.which("sbatch"):
            raise ValueError(
                "cluster is Slurm, but this machine has no sbatch. To submit through ssh, name "
                'the login node: rlnb.Slurm(host="me@login.example.org").'
            )
        missing = remote.missing if remote else lambda paths: []
        check_paths(settings["env_kwargs"], self._packing, missing, windows=False)

    def leave(self, store: RunFolder, lease: Lease, status: Status, spawn: Spawn) -> bool:
        try:
            record = self._submit(store, replace(status, state="queued", workers=[]))
            files.write_json(store.path / JOB_RECORD, record, durable=True)
            if self._remote:
                store.write_status(replace(status, state="queued", workers=[]))
        except BaseException as error:
            failure = error.failure if isinstance(error, Failed) else _not_sent(error)
            store.write_status(
                replace(status, state="failed", reason=failure.summary, failure=failure)
            )
            if not isinstance(error, Failed | OSError):
                raise
            return False
        else:
            if not self._settings["detach"]:
                _tie_to_this_process(store, record["id"])
            return True
        finally:
            lease.note_exit(0)  # or this process would seem to be training
            if self._remote:
                self._remote.close()

    def _submit(self, store: RunFolder, queued: Status) -> dict[str, Any]:
        shipment = self._packing.write(store.path)
        options = script.sbatch_options(self._slurm, self._settings, store.path.name)
        files.replace(store.path / SCRIPT, script.batch_script(self._slurm, options).encode())
        # Given here too, since SBATCH_* variables in the user's shell outrank the script.
        command = ["sbatch", "--parsable", *options]
        if remote := self._remote:
            remote.folder = _twin(store.path, self._settings["created"])
            remote.push(store.path, _folders(store, shipment), json.dumps(asdict(queued)).encode())
            code, output = remote.execute([*command, SCRIPT])
        else:
            store.write_status(queued)  # first, since the job may start at once
            command += [script.output_option(store.path), SCRIPT]
            code, output = desk.execute(command, str(store.path), self._environment())
        if code or not (job := re.search(r"(?m)^(\d+)(;\S+)?$", output)):
            raise Failed(diagnosis.rejected(output))
        return {"id": job[1], "host": self._slurm.host, "folder": remote and remote.folder}

    def _environment(self) -> dict[str, str]:
        """Without the variables of a job that the notebook itself may be running in."""
        ours = dict(os.environ) if self._slurm.python else child_environment()
        inherited = re.compile(r"SLURM_(?!CONF)|SLURMD_|SRUN_")
        return {name: value for name, value in ours.items() if not inherited.match(name)}


def _check_host(remote: Remote) -> None:
    try:
        code, _ = remote.execute(["sbatch", "--version"])
    except ConnectionError as error:
        raise ConnectionError(
            f"ssh to {remote.host} failed: {error}\n`ssh {remote.host} python3 --version` must "
            "work in a terminal without asking anything: use a key, or a shared connection."
        ) from None
    if code == 127:
        raise ValueError(f"host={remote.host!r} has no sbatch. Name the cluster's login node.")


def _twin(local: Path, created: str) -> str:
    """The same for each resume, and another for a copy of the folder."""
    name = re.sub(r"[^\w.]+", "-", local.name, flags=re.ASCII)[:80].strip("-.")
    mark = hashlib.sha256(created.encode() + os.fsencode(local)).hexdigest()[:8]
    return f"{_TWINS}/{name or 'run'}-{mark}"


def _folders(store: RunFolder, shipment: Shipment) -> list[str]:
    parts = [path.name for path in store.path.iterdir() if path.is_dir()]
    return [*parts, *(f"{FILES}/{name}" for name in shipment.folders)]


def _not_sent(error: BaseException) -> Failure:
    message = f"the job was not submitted: {str(error) or type(error).__name__}"
    return Failure("machine", message, "run.resume() tries again.")


def _tie_to_this_process(store: RunFolder, job: str) -> None:
    subprocess.Popen(
        [*python_command("rlnb.cluster.minder"), str(store.path), job, str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=child_environment(),
        **apart(),
    )
