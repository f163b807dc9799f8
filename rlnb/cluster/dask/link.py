"""The trainer's end of a worker on Dask."""

import asyncio
import pickle
import queue
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from rlnb._util import messages
from rlnb._util.child import in_thread
from rlnb.cluster.dask.channel import Gate
from rlnb.cluster.dask.relay import Setup, rlnb_worker
from rlnb.store.failure import Failure
from rlnb.worker.launchers import as_joblib_task
from rlnb.worker.supervisor import Lost

_TICK = 0.2
# Waits are counted in ticks, not by the clock: Slurm may suspend a whole job for hours.
_SILENT_TICKS = 600
_CANCEL_TICKS = 25
_CLOSE_SECONDS = 10
_BLOCK = 4 << 20


class DaskLink:
    """A `Link` to a relay task, which this starts on the Dask worker at `address`."""

    def __init__(
        self, client: Any, gate: Gate, address: str, node: str, setup: Setup, log: Path
    ) -> None:
        self.address, self.node = address, node
        self.prepare: Callable[[], None] | None = None  # runs before the first call
        self.connected = threading.Event()
        self.hung_up = False
        self._client, self._setup, self._log = client, setup, log
        self._comm: Any = None
        self._future: Any = None
        self._inbox: queue.SimpleQueue[messages.Reply | None] = queue.SimpleQueue()  # None ends it
        self._cancelled = self._closed = False
        self._ticket = gate.expect(self._listen)
        self.task = in_thread(lambda: as_joblib_task(self._submit, rlnb_worker, self._ticket))

    def call(self, request: bytes) -> bytes:
        if prepare := self.prepare:
            self.prepare = None
            prepare()
        return self._ask("call", request)

    def cancel(self) -> None:
        self._cancelled = True
        self.send("cancel")

    def close(self) -> str:
        """Return once the task has ended, so that its slot is free for the next."""
        was_closed, self._closed = self._closed, True
        if was_closed:
            return ""
        self.send("close")
        connected = self._comm and not self.hung_up
        with suppress(queue.Empty):  # signs of life keep coming while the environments close
            while connected and self._inbox.get(timeout=_CLOSE_SECONDS):
                pass
        wait([self.task], _CLOSE_SECONDS if connected else 0.5)
        if not self.task.done():
            with suppress(Exception):  # the scheduler may be gone too
                self._future.cancel()
            return ""
        return str(self.task.result()) if connected and not self.task.exception() else ""

    def send(self, method: str, *arguments: Any) -> None:
        async def write() -> None:
            with suppress(OSError):  # `_listen` reports it
                await self._comm.write(messages.request(method, *arguments))

        if self._comm:
            asyncio.run_coroutine_threadsafe(write(), self._client.loop.asyncio_loop)

    def send_file(self, root: Path, name: str) -> None:
        mode = (root / name).stat().st_mode & 0o777
        with (root / name).open("rb") as file:
            while True:
                self._ask("write_file", name, mode, block := file.read(_BLOCK))
                if len(block) < _BLOCK:
                    return

    def wait_for_connection(self) -> None:
        for tick in range(1, _SILENT_TICKS):
            if self.connected.wait(_TICK):
                return
            if self._cancelled or self.task.done():
                break
            if tick % 25 == 0 and self.address not in self._client.nthreads():
                raise _lost(f"{self.node} left the cluster before its worker had started.")
        raise _lost(
            f"{self.node} did not reach the trainer at {self._ticket.address}{self._cause()}.",
            "Workers connect to the machine that runs the trainer, so no firewall or NAT may be "
            "in between, and the scheduler needs rlnb and joblib as the workers do.",
        )

    def _ask(self, method: str, *arguments: Any) -> bytes:
        if self._cancelled:
            raise _lost("the worker was told to stop.")
        self.send(method, *arguments)
        silent = 0
        while silent < (_CANCEL_TICKS if self._cancelled else _SILENT_TICKS):
            try:
                reply = self._inbox.get(timeout=_TICK)
            except queue.Empty:
                silent += 1
                continue
            if reply is None:
                break
            if failure := reply.error:
                raise Lost(replace(failure, message=f"on {self.node}, {failure.message}"))
            if reply.value is not None:
                return bytes(reply.value)
            silent = 0
        self.hung_up = True
        wait([self.task], 0.5)
        raise _lost(
            f"the connection to {self.node} was lost{self._cause()}.",
            "The node went down, or its Dask worker was ended; Dask's log may say why. "
            'on_error="continue" moves its workers elsewhere.',
        )

    async def _listen(self, comm: Any) -> None:
        if self._closed:
            return
        await comm.write(pickle.dumps(self._setup))
        self._comm = comm
        self.connected.set()
        try:
            while True:
                reply: messages.Reply = pickle.loads(await comm.read())
                # Mere signs of life must not pile up while nobody waits for a reply.
                if reply.value is not None or reply.error or self._inbox.empty():
                    self._inbox.put(reply)
                if reply.notes:
                    with suppress(OSError), self._log.open("ab") as log:
                        log.write(reply.notes)
        finally:
            self._inbox.put(None)

    def _submit(self, task: Any) -> Any:
        key = f"rlnb_worker-{uuid4().hex}"
        self._future = self._client.submit(task, key=key, workers=[self.address])
        return self._future

    def _cause(self) -> str:
        if not self.task.done():
            return ""
        error = self.task.exception()
        trouble = f"{type(error).__name__}: {error}" if error else self.task.result()
        return f" ({trouble})" if trouble else ""


def _lost(message: str, advice: str = "") -> Lost:
    return Lost(Failure("machine", message, advice))
