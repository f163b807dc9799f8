"""The checks of `cluster=` and `files=`, and how a cluster is stored."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from rlnb.config.slurm import Slurm

# A run stores only the address. The TLS keys stay with the user's own client or cluster.
_clients: "WeakValueDictionary[str, Any]" = WeakValueDictionary()


@dataclass(frozen=True)
class Dask:
    address: str
    whole: bool = False  # whether the learner goes there too if it can, as that of a trial does

    @property
    def client(self) -> Any:
        """The client or cluster that this process was given for the address, or None."""
        return _clients.get(self.address)


Cluster = Slurm | Dask


def check_cluster(name: str, cluster: Any) -> Cluster:
    if isinstance(cluster, Cluster):
        return cluster
    if not isinstance(cluster, str) and not hasattr(cluster, "scheduler_info"):
        raise TypeError(
            f"{name} must be a Dask Client, a scheduler's address or rlnb.Slurm(...), "
            f"not {cluster!r:.80}."
        )
    address = _address_of(cluster)
    if address.startswith("inproc:"):
        raise ValueError(
            f"{name} lives inside this process, where the trainer cannot reach it. "
            "Make it with processes=True."
        )
    if not address.rpartition(":")[2].isdigit():
        raise ValueError(
            f'{name}={address!r} is not a Dask scheduler\'s address like "tcp://10.0.0.5:8786". '
            "For Slurm, pass rlnb.Slurm(...)."
        )
    if not isinstance(cluster, str):
        _clients[address] = cluster
    return Dask(address)


def _address_of(cluster: Any) -> str:
    if isinstance(cluster, str):
        return cluster
    if hasattr(cluster, "scheduler_address"):
        return str(cluster.scheduler_address)
    if cluster.scheduler is None:
        raise ValueError("cluster is a Dask Client that has been closed. Make a new one.")
    return str(cluster.scheduler.address)


def cluster_to_json(cluster: Cluster) -> dict[str, Any]:
    values = {k: v for k, v in asdict(cluster).items() if v or k != "whole"}
    return {"kind": type(cluster).__name__.lower(), **values}


def cluster_from_json(entry: dict[str, Any]) -> Cluster:
    values = dict(entry)
    return Slurm(**values) if values.pop("kind") == "slurm" else Dask(**values)


def slurm_of(settings: dict[str, Any]) -> Slurm | None:
    """From the contents of settings.json, for those who need nothing else of a run's config."""
    cluster = settings.get("cluster") and cluster_from_json(settings["cluster"])
    return cluster if isinstance(cluster, Slurm) else None


def check_files(name: str, files: Any) -> list[str]:
    """Absolute paths, so that a resume finds them from any working folder."""
    given = [files] if isinstance(files, str | os.PathLike) else files
    if not isinstance(given, list | tuple) or not all(
        isinstance(path, str | os.PathLike) for path in given
    ):
        raise TypeError(f"{name} must be a list of files and folders, not {files!r:.80}.")
    for path in given:
        if not Path(path).expanduser().exists():
            raise ValueError(f"{name} names {os.fspath(path)!r}, which is not in {Path.cwd()}.")
    return [os.path.abspath(Path(path).expanduser()) for path in given]
