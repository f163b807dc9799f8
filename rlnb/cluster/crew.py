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

from rlnb.cluster import clients, trial
from rlnb.cluster.channel import Gate, comms
from rlnb.cluster.links import DaskLink
from rlnb.cluster.relay import Order
from rlnb.cluster.shipment import FILES, Shipment
from rlnb.config.run import RunConfig
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder

_RETURN_SECONDS = 60  # for a slot to come back, as when a nanny restarts its Dask worker


@dataclass(frozen=True)
class Layout:
    """What is known of a cluster that is our own."""

    shared: bool = False  # whether every node sees the run folder
    taken: dict[str, float] = field(default_factory=dict)  # slots that the trainer uses, by node


@dataclass
class _Trial:
    """A Dask worker's check before training, made by the first of our workers that it gets."""

    lock: Lock = field(default_factory=Lock)
    done: bool = False
    failure: Failure | None = None


class Crew:
    def __init__(
        self,
        client: Any,
        folder: RunFolder,
        settings: RunConfig,
        check: Callable[[], None],
        layout: Layout,
    ) -> None:
        self._client, self._folder, self._settings = client, folder, settings
        self._check, self._layout = check, layout
        self._shipment = Shipment.read(folder.path)
        self._gates: dict[str, Gate] = {}
        self._links: list[DaskLink] = []
        self._reserved: dict[int, DaskLink] = {}
        self._trials: dict[str, _Trial] = {}
        self._lock = Lock()

    def reserve(self) -> None:
        """Take a slot for every worker, or none."""
        workers = self._settings["workers"]
        with self._alone():
            if shortage := clients.shortage(self._client, workers):
                advice = "Use fewer workers, add Dask workers, or wait for other work to end."
                raise Failed(Failure("settings", shortage, advice))
            self._reserved = dict(enumerate(self._place(list(range(workers)))))

    def open_link(self, worker: int) -> DaskLink:
        if link := self._reserved.pop(worker, None):
            return link
        deadline = time.monotonic() + _RETURN_SECONDS
        while time.monotonic() < deadline:
            with self._alone():
                if not clients.shortage(self._client, 1):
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
    def _alone(self) -> Iterator[None]:
        """Runs that start side by side must not count the same free slots."""
        client = self._client
        with self._lock, self._needing_scheduler():
            lock = clients.dask.Lock("rlnb-slots", scheduler_rpc=client.scheduler, loop=client.loop)
            while not lock.acquire(timeout=1):
                self._check()
            try:
                yield
            finally:
                lock.release()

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
        free, nodes = clients.free_slots(self._client), self._nodes()
        suspect = {link.address for link in self._links if link.hung_up}
        placed: Counter[str] = Counter()

        def room(address: str) -> tuple[bool, float, int]:
            left = free[address] - placed[address] - self._layout.taken.get(nodes[address], 0)
            return address not in suspect, left, -placed[address]

        chosen = []
        for _ in workers:
            chosen.append(max((a for a in nodes if free.get(a, 0) > placed[a]), key=room))
            placed[chosen[-1]] += 1
        untried = {address: nodes[address] for address in placed.keys() - self._trials}
        if untried and (
            failure := clients.mismatch(self._client, self._shipment.versions, untried)
        ):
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
        ours = self._layout.shared
        return {a: f"node {w['name']}" if ours else f"Dask worker {a}" for a, w in workers.items()}

    def _start(self, worker: int, address: str, node: str) -> DaskLink:
        shared = str(self._folder.path / FILES) if self._layout.shared else None
        order = Order(self._shipment, shared, self._settings["step_timeout"])
        log = self._folder.logs / f"worker-{worker}.log"
        link = DaskLink(self._client, self._gate_for(address), address, node, order, log)
        link.prepare = partial(self._prepare, link, self._trials.setdefault(address, _Trial()))
        self._links.append(link)
        return link

    def _prepare(self, link: DaskLink, node: _Trial) -> None:
        link.wait_for_connection()
        for name in () if self._layout.shared else self._shipment.files:
            link.send_file(self._folder.path / FILES, name)
        with node.lock:  # the node's other workers wait, lest they fail without naming it
            if not node.done:
                job = self._settings.for_workers()
                node.failure = trial.failure_of(link, job, self._shipment.versions, link.node)
                node.done = True
                link.send(("renew",))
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
