"""Where a trainer's workers are when its run has a cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from rlnb._util.processes import import_from
from rlnb.cluster import scheduler, trial, versions
from rlnb.cluster.shipment import FILES, Shipment
from rlnb.config.run import RunConfig
from rlnb.config.slurm import Slurm
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder
from rlnb.worker.supervisor import Link

OpenLink = Callable[[int], Link]


class Site:
    def __init__(self, folder: RunFolder, check: Callable[[], None], security: Any) -> None:
        self._folder, self._check, self._security = folder, check, security
        self._shipment, self._root = Shipment.read(folder.path), folder.path / FILES

    @contextmanager
    def workers(self, settings: RunConfig) -> Iterator[tuple[list[str], OpenLink | None]]:
        """Move into the shipped files, and say how to start a worker; None for the usual way."""
        paths = self._shipment.paths_in(self._root)
        slurm = settings.cluster if isinstance(settings.cluster, Slurm) else None
        if slurm:
            self._check_first_node(slurm)
        os.chdir(self._root / self._shipment.directory)
        if slurm and slurm.nodes == 1:
            self._try_here(replace(settings, paths=paths))
            yield paths, None
            return
        # Each relay knows where its own copy is, so the workers get no paths.
        with self._on_dask(replace(settings, paths=[]), slurm) as open_link:
            import_from(paths)  # for a learner or an encoder of the user's
            yield [], open_link

    @contextmanager
    def _on_dask(self, settings: RunConfig, slurm: Slurm | None) -> Iterator[OpenLink]:
        from rlnb.cluster import allocation, clients
        from rlnb.cluster.crew import Crew, Layout

        logging.getLogger("distributed").setLevel(logging.ERROR)
        if slurm:
            taken = {_this_node(): settings["threads"] / slurm.cpus_per_worker}
            layout = Layout(shared=True, taken=taken)
            cluster = allocation.private_cluster(
                self._folder.logs, settings["workers"], self._check
            )
        else:
            layout = Layout()
            cluster = clients.connected(settings["cluster"]["address"], self._security)
        with ExitStack() as stack:
            try:
                client = stack.enter_context(cluster)
            except ConnectionError as error:
                raise Failed(Failure("machine", str(error))) from None
            crew = Crew(client, self._folder, settings, self._check, layout)
            stack.enter_context(closing(crew)).reserve()
            yield crew.open_link

    def _check_first_node(self, slurm: Slurm) -> None:
        if scheduler.restarts() > slurm.max_requeues:  # Slurm requeues by itself too
            message = f"the job was requeued more often than max_requeues={slurm.max_requeues}."
            raise Failed(Failure("machine", message, "run.resume() submits a new one."))
        needed = ["torch", "joblib", *(["distributed", "cryptography"] if slurm.nodes > 1 else [])]
        found = {name: "any" for name in needed if find_spec(name)} | versions.loaded(versions.CORE)
        expected = {n: v for n, v in self._shipment.versions.items() if n not in needed}
        if failure := versions.mismatch(expected, found, _this_node(), needed):
            raise Failed(failure)

    def _try_here(self, settings: RunConfig) -> None:
        directory, log = self._root / self._shipment.directory, self._folder.logs / "worker-0.log"
        child = trial.start_child(directory, settings["paths"], log, settings["step_timeout"])
        with closing(child), ThreadPoolExecutor(1) as thread:
            job, expected = settings.for_workers(), self._shipment.versions
            proof = thread.submit(trial.failure_of, child, job, expected, _this_node())
            try:
                while not wait([proof], 0.1).done:
                    self._check()
            finally:
                child.cancel()
        self._check()
        if failure := proof.result():
            raise Failed(failure)


def _this_node() -> str:
    return f"node {os.environ['SLURMD_NODENAME']}"
