"""A private Dask cluster on the nodes of a Slurm job, with TLS and keys that die with it."""

import asyncio
import os
import pickle
import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rlnb._util.processes import child_environment, python_command
from rlnb.cluster import clients, scheduler
from rlnb.cluster.node import without_http
from rlnb.store import logs
from rlnb.store.failure import Failed, Failure

_JOIN_SECONDS = 300  # imports from a busy network disk can take minutes
_RESTARTS = 20


@contextmanager
def private_cluster(log_folder: Path, slots: int, check: Callable[[], None]) -> Iterator[Any]:
    """A client, once every node has joined. Each has `slots`, to stand in for a lost one."""
    security = clients.dask.Security.temporary()
    with ExitStack() as stack:
        address = _start_scheduler(security)
        orders = pickle.dumps((address, security, slots))
        nodes = [_Node(name, orders, log_folder / f"node-{name}.log") for name in _node_names()]
        for node in nodes:
            stack.callback(node.close)
        client = stack.enter_context(clients.connected(address, security))
        _wait_for(nodes, client, check)
        for node in nodes:
            threading.Thread(target=node.keep_running, daemon=True).start()
        yield client


class _Node:
    """A job step that runs one Dask worker."""

    def __init__(self, name: str, orders: bytes, log: Path) -> None:
        self.name, self._orders, self._log = name, orders, log
        self._closing = threading.Event()
        self._start()

    def failure(self, what: str = "") -> Failure:
        said = logs.tail(self._log, 2000).decode(errors="replace").strip()
        own = [line for line in said.splitlines() if not line.startswith("srun:")]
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
        with suppress(OSError, subprocess.TimeoutExpired):
            self.step.communicate(timeout=2)  # it ends with its input; failing that, with the job

    def _start(self) -> None:
        cpus = os.environ["SLURM_CPUS_PER_TASK"]  # which a step does not inherit in every version
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={self.name}", f"--cpus-per-task={cpus}"]
        command = ["srun", "--overlap", "--export=ALL", "--mpi=none", *place]
        with self._log.open("ab") as log:
            self.step = subprocess.Popen(
                [*command, *python_command("rlnb.cluster.node")],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=child_environment(),
            )
        assert self.step.stdin
        with suppress(OSError):  # the keys travel inside Slurm's own channel, and touch no disk
            self.step.stdin.write(self._orders)
            self.step.stdin.flush()


def _wait_for(nodes: list[_Node], client: Any, check: Callable[[], None]) -> None:
    deadline = time.monotonic() + _JOIN_SECONDS
    while True:
        workers = client.sync(client.scheduler.identity)["workers"].values()
        joined = {worker["name"] for worker in workers}
        if not (absent := [node for node in nodes if node.name not in joined]):
            return
        check()
        for node in absent:
            if node.step.poll() is not None:
                raise Failed(node.failure())
        if time.monotonic() > deadline:
            raise Failed(absent[0].failure(f"did not reach the trainer in {_JOIN_SECONDS} s"))
        time.sleep(0.1)


def _start_scheduler(security: Any) -> str:
    """In a thread that ends with the process: an orderly close would only take time."""

    async def start() -> Any:
        kind = without_http(clients.dask.Scheduler)
        return await kind(host=_own_address(), port=0, protocol="tls", security=security)

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="dask-scheduler", daemon=True).start()
    return str(asyncio.run_coroutine_threadsafe(start(), loop).result().address)


def _own_address() -> str:
    """The one by which Slurm reaches this node, so the other nodes can too."""
    _, output = scheduler.here(["scontrol", "show", "node", os.environ["SLURMD_NODENAME"]])
    address = re.search(r"NodeAddr=(\S+)", output)
    return socket.gethostbyname(address[1] if address else socket.gethostname())


def _node_names() -> list[str]:
    code, output = scheduler.here(["scontrol", "show", "hostnames"])
    if code:
        raise Failed(Failure("machine", f"Slurm did not list the job's nodes: {output}"))
    return output.split()
