"""A run's workers on a Dask cluster: finding each a slot, and making it ready."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from rlnb._util.clock import awake
from rlnb.cluster.bundle.check import check_node
from rlnb.cluster.bundle.packing import FILES, Bundle
from rlnb.cluster.dask.channel import Gate, comms
from rlnb.cluster.dask.client import free_slots, mismatch, shortage, slots_locked
from rlnb.cluster.dask.link import DaskLink
from rlnb.cluster.dask.relay import Setup
from rlnb.cluster.scheduler import Scheduler
from rlnb.config.run import RunConfig
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder

_RETURN_SECONDS = 60  # for a slot to come back, as when a nanny restarts its Dask worker


@dataclass
class _NodeCheck:
    """A Dask worker's check before training, made by the first of our workers that it gets."""

    lock: Lock = field(default_factory=Lock)
    done: bool = False
    failure: Failure | None = None


class DaskWorkers:
    def __init__(
        self,
        client: Any,
        folder: RunFolder,
        config: RunConfig,
        check: Callable[[], None],
        scheduler: Scheduler | None,
    ) -> None:
        """With a `scheduler` the cluster is our own, and all its nodes see the run folder."""
        self._client, self._folder, self._config = client, folder, config
        self._check, self._shared = check, scheduler is not None
        self._trainer_slots: dict[str, float] = {}  # by node
        if scheduler:
            slots = config.threads / scheduler.request.cpus_per_worker
            self._trainer_slots[f"node {scheduler.this_node()}"] = slots
        self._bundle = Bundle.read(folder.path)
        self._gates: dict[str, Gate] = {}
        self._links: list[DaskLink] = []
        self._reserved: dict[int, DaskLink] = {}
        self._node_checks: dict[str, _NodeCheck] = {}
        self._lock = Lock()

    def reserve(self) -> None:
        """Take a slot for every worker, or none."""
        workers = self._config.workers
        with self._slots_locked():
            if too_few := shortage(self._client, workers):
                advice = "Use fewer workers, add Dask workers, or wait for other work to end."
                raise Failed(Failure("settings", too_few, advice))
            self._reserved = dict(enumerate(self._place(list(range(workers)))))

    def open_link(self, worker: int) -> DaskLink:
        if link := self._reserved.pop(worker, None):
            return link
        deadline = awake() + _RETURN_SECONDS
        while awake() < deadline:
            with self._slots_locked():
                if not shortage(self._client, 1):
                    return self._place([worker])[0]
            time.sleep(0.5)
        message = f"a worker was lost, and no slot came free for it in {_RETURN_SECONDS} s."
        advice = "Add Dask workers, or go on with fewer by run.resume(workers=...)."
        raise Failed(Failure("machine", message, advice, worker=worker))

    def close(self) -> None:
        for link in self._links:
            link.close()
        for gate in self._gates.values():
            with suppress(Exception):
                self._client.sync(gate.close)

    @contextmanager
    def _slots_locked(self) -> Iterator[None]:
        with self._lock, self._needing_scheduler(), slots_locked(self._client, self._check):
            yield

    @contextmanager
    def _needing_scheduler(self) -> Iterator[None]:
        advice = "run.resume(cluster=...) goes on with another cluster, or with None at home."
        gone = Failed(Failure("machine", "the Dask scheduler no longer answers.", advice))
        self._check()
        if self._client.status != "running":
            raise gone
        try:
            yield
        except OSError:
            self._check()
            raise gone from None

    def _place(self, workers: list[int]) -> list[DaskLink]:
        """Start their tasks, and return once the scheduler counts them."""
        free, nodes = free_slots(self._client), self._nodes()
        suspect = {link.address for link in self._links if link.hung_up}
        placed: Counter[str] = Counter()

        def room(address: str) -> tuple[bool, float, int]:
            left = free[address] - placed[address] - self._trainer_slots.get(nodes[address], 0)
            return address not in suspect, left, -placed[address]

        chosen = []
        for _ in workers:
            chosen.append(max((a for a in nodes if free.get(a, 0) > placed[a]), key=room))
            placed[chosen[-1]] += 1
        untried = {address: nodes[address] for address in placed.keys() - self._node_checks}
        if untried and (failure := mismatch(self._client, self._bundle.versions, untried)):
            raise Failed(failure)
        links = [self._start(w, a, nodes[a]) for w, a in zip(workers, chosen, strict=True)]
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if all(link.connected.is_set() or link.task.done() for link in links):
                break
            time.sleep(0.02)
        return links

    def _nodes(self) -> dict[str, str]:
        """What to call each Dask worker."""
        workers = self._client.sync(self._client.scheduler.identity)["workers"]
        if self._shared:
            return {address: f"node {worker['name']}" for address, worker in workers.items()}
        return {address: f"Dask worker {address}" for address in workers}

    def _start(self, worker: int, address: str, node: str) -> DaskLink:
        shared = str(self._folder.path.resolve() / FILES) if self._shared else None
        setup = Setup(self._bundle, shared, self._config.step_timeout)
        log = self._folder.logs / f"worker-{worker}.log"
        link = DaskLink(self._client, self._gate_for(address), address, node, setup, log)
        link.prepare = partial(
            self._prepare, link, self._node_checks.setdefault(address, _NodeCheck())
        )
        self._links.append(link)
        return link

    def _prepare(self, link: DaskLink, node: _NodeCheck) -> None:
        link.wait_for_connection()
        for name in () if self._shared else self._bundle.files:
            link.send_file(self._folder.path / FILES, name)
        with node.lock:  # the node's other workers wait, or they might fail without naming it
            if not node.done:
                config = self._config.for_workers()
                node.failure = check_node(link, config, self._bundle.versions, link.node)
                node.done = True
                link.send("end_worker")
        if node.failure:
            raise Failed(node.failure)

    def _gate_for(self, worker: str) -> Gate:
        """A listener on the one interface that leads to this Dask worker."""
        address, security = comms.get_local_address_for(worker), self._client.security
        if address not in self._gates:
            role = "worker" if _has_keys(security.tls_worker_cert) else "client"
            self._client.sync((gate := Gate()).open, address, security.get_listen_args(role))
            self._gates[address] = gate
        return self._gates[address]


def _has_keys(certificate: str | None) -> bool:
    return bool(certificate and ("\n" in certificate or Path(certificate).exists()))
