"""A private Dask cluster on the nodes of a batch job, with TLS and keys that die with it."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rlnb._util.child import Child, in_thread
from rlnb._util.clock import awake
from rlnb._util.processes import python_command
from rlnb.cluster.dask.client import connected, dask
from rlnb.cluster.dask.node import without_http
from rlnb.cluster.scheduler import Scheduler
from rlnb.store import logs
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder

_JOIN_SECONDS = 300  # imports from a busy network disk can take minutes
_RESTARTS = 20


@contextmanager
def job_cluster(
    scheduler: Scheduler, folder: RunFolder, slots: int, check: Callable[[], None]
) -> Iterator[Any]:
    """A client, once every node has joined. Each has `slots`, to stand in for a lost one."""
    security = dask.Security.temporary()
    with ExitStack() as stack:
        address = _start_dask_scheduler(scheduler.this_address(), security)
        command = python_command("rlnb.cluster.dask.node")
        names, nodes = scheduler.node_names(), []
        # Two keep watch over the first node. Hundreds would overwhelm the scheduler with questions.
        standbys = [name for name in names if name != scheduler.this_node()][:2]
        for name in names:
            watch = (folder.path.resolve(), scheduler.this_job()) if name in standbys else None
            setup = address, security, name, slots, watch
            nodes.append(_Node(name, scheduler.on_node(name, command), setup, folder.logs))
        for node in nodes:
            stack.callback(node.close)
        client = stack.enter_context(connected(address, security))
        _wait_for(nodes, client, check)
        for node in nodes:
            in_thread(node.keep_running)
        yield client


class _Node:
    """A job step that runs one Dask worker."""

    def __init__(self, name: str, command: list[str], setup: Any, log_folder: Path) -> None:
        self.name, self._command, self._setup = name, command, setup
        self._log = log_folder / f"node-{name}.log"
        self._closing = threading.Event()
        self._start()

    def failure(self, what: str = "") -> Failure:
        said = logs.tail(self._log, 2000).decode(errors="replace").strip()
        own = [line for line in said.splitlines() if not line.startswith(f"{self._command[0]}:")]
        cause = "".join((own or said.splitlines())[-1:])
        return Failure(
            "machine",
            f"node {self.name} {what or 'could not start its workers'}: {cause or 'no output'}",
            "Every node needs the same Python with rlnb's 'cluster' extra, and must reach the "
            "job's first node.",
            traceback=said,
        )

    def keep_running(self) -> None:
        for _ in range(_RESTARTS):
            self.step.wait()
            if self._closing.wait(2):
                return
            self._start()

    def close(self) -> None:
        self._closing.set()
        self.step.send("end")
        self.step.close(grace=2)

    def _start(self) -> None:
        self.step = Child(self._command, log=self._log, apart=False)
        self.step.send(self._setup)  # the keys go by the scheduler's own channel, and touch no disk


def _wait_for(nodes: list[_Node], client: Any, check: Callable[[], None]) -> None:
    deadline = awake() + _JOIN_SECONDS
    while True:
        workers = client.sync(client.scheduler.identity)["workers"].values()
        joined = {worker["name"] for worker in workers}
        if not (absent := [node for node in nodes if node.name not in joined]):
            return
        check()
        for node in absent:
            if node.step.wait(0) is not None:
                raise Failed(node.failure())
        if awake() > deadline:
            raise Failed(absent[0].failure(f"did not reach the trainer in {_JOIN_SECONDS} s"))
        time.sleep(0.1)


def _start_dask_scheduler(host: str, security: Any) -> str:
    """In a thread that ends with the process: an orderly close would only take time."""

    async def start() -> Any:
        kind = without_http(dask.Scheduler)
        # After a suspension every worker would seem long dead. The links notice a real death.
        return await kind(host=host, port=0, protocol="tls", security=security, worker_ttl="52w")

    loop = asyncio.new_event_loop()
    in_thread(loop.run_forever)
    return str(asyncio.run_coroutine_threadsafe(start(), loop).result().address)
