"""Where a trainer's workers are when its run has a cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from rlnb._util.child import in_thread
from rlnb._util.processes import import_from
from rlnb.cluster.bundle import versions
from rlnb.cluster.bundle.check import check_node
from rlnb.cluster.bundle.packing import FILES, Bundle
from rlnb.cluster.scheduler import Scheduler
from rlnb.config.cluster import Dask
from rlnb.config.run import RunConfig
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder
from rlnb.worker.supervisor import Link

OpenLink = Callable[[int], Link]


class Placement:
    def __init__(
        self,
        folder: RunFolder,
        check: Callable[[], None],
        scheduler: Scheduler | None,
        security: Any,
    ) -> None:
        """A batch job has a `scheduler`, and a run on the user's Dask cluster has `security`."""
        self._folder, self._check = folder, check
        self._scheduler, self._security = scheduler, security
        self._bundle, self._root = Bundle.read(folder.path), folder.path.resolve() / FILES

    @contextmanager
    def workers(self, config: RunConfig) -> Iterator[tuple[list[str], OpenLink | None]]:
        """Move into the bundle. Yields the workers' import paths, and how to start a worker, or
        None for the usual way."""
        paths, scheduler = self._bundle.paths_in(self._root), self._scheduler
        if scheduler:
            self._check_first_node(scheduler)
        os.chdir(self._root / self._bundle.directory)
        if scheduler and scheduler.request.nodes == 1:
            self._try_a_worker(replace(config, paths=paths), f"node {scheduler.this_node()}")
            yield paths, None
            return
        # Each relay knows where its own copy is, so its workers need no paths.
        with self._on_dask(replace(config, paths=[])) as open_link:
            import_from(paths)  # for a learner or an encoder of the user's
            yield [], open_link

    @contextmanager
    def _on_dask(self, config: RunConfig) -> Iterator[OpenLink]:
        from rlnb.cluster.dask.client import connected
        from rlnb.cluster.dask.job_cluster import job_cluster
        from rlnb.cluster.dask.workers import DaskWorkers

        logging.getLogger("distributed").setLevel(logging.ERROR)
        if scheduler := self._scheduler:
            cluster = job_cluster(scheduler, self._folder, config.workers, self._check)
        else:
            assert isinstance(config.cluster, Dask)
            cluster = connected(config.cluster.address, self._security)
        with ExitStack() as stack:
            try:
                client = stack.enter_context(cluster)
            except ConnectionError as error:
                raise Failed(Failure("machine", str(error))) from None
            workers = DaskWorkers(client, self._folder, config, self._check, scheduler)
            stack.enter_context(closing(workers)).reserve()
            yield workers.open_link

    def _check_first_node(self, scheduler: Scheduler) -> None:
        most, nodes = scheduler.request.max_requeues, scheduler.request.nodes
        if scheduler.restarts() > most:  # the scheduler requeues by itself too
            message = f"the job was requeued more often than max_requeues={most}."
            raise Failed(Failure("machine", message, "run.resume() submits a new one."))
        needed = ["torch", "joblib", *(["distributed", "cryptography"] if nodes > 1 else [])]
        found = {name: "any" for name in needed if find_spec(name)} | versions.loaded(versions.CORE)
        expected = {n: v for n, v in self._bundle.versions.items() if n not in needed}
        if failure := versions.mismatch(expected, found, f"node {scheduler.this_node()}", needed):
            raise Failed(failure)

    def _try_a_worker(self, config: RunConfig, node: str) -> None:
        log = self._folder.logs / "worker-0.log"
        with closing(self._bundle.start_worker(self._root, log, config.step_timeout)) as worker:
            job, expected = config.for_workers(), self._bundle.versions
            outcome = in_thread(lambda: check_node(worker, job, expected, node))
            try:
                while not wait([outcome], 0.1).done:
                    self._check()
            finally:
                worker.cancel()
                wait([outcome])
        self._check()
        if failure := outcome.result():
            raise Failed(failure)
