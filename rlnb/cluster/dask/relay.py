"""The task on a Dask worker. It supervises a worker process and passes its bytes on.

A task's thread cannot be killed and may share its process, so the environment runs in a child.
"""

import asyncio
import os
import pickle
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed

from rlnb._util import messages
from rlnb.cluster.bundle.packing import Bundle
from rlnb.cluster.dask.channel import Ticket, enter
from rlnb.store import logs
from rlnb.worker.supervisor import Lost, Supervised

_PULSE = 0.5  # seconds between signs of life, which carry what the child has printed


@dataclass(frozen=True)
class Setup:
    bundle: Bundle
    shared: str | None  # the bundle's place if every node sees it; otherwise it is sent
    step_timeout: float | None


def rlnb_worker(ticket: Ticket) -> str:
    """Serve the trainer until it hangs up. Returns what went wrong, if anything."""
    worker = distributed.get_worker()

    async def serve(scratch: Path) -> str:
        comm = await enter(ticket, worker.connection_args)
        try:
            return await _Relay(comm, pickle.loads(await comm.read()), scratch).run()
        finally:
            comm.abort()

    home = worker.local_directory  # Dask clears it after a worker that was killed
    with tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True) as scratch:
        try:
            return asyncio.run(serve(Path(scratch)))
        except OSError as error:
            return f"{type(error).__name__}: {error}"


class _Relay:
    """Its methods are the trainer's requests. Only `write_file` and `call` get a reply."""

    def __init__(self, comm: Any, setup: Setup, scratch: Path) -> None:
        self._comm, self._setup, self._dask_worker = comm, setup, distributed.get_worker()
        self._root = Path(setup.shared) if setup.shared else scratch / "files"
        self._log, self._log_read = scratch / "worker.log", 0
        self._child: Supervised | None = None
        self._call: asyncio.Task[None] | None = None
        self._closed = False

    async def run(self) -> str:
        self._setup.bundle.make_folders(self._root)
        pulse = asyncio.create_task(self._pulse())
        try:
            while not self._closed:
                await messages.dispatch(self, await self._comm.read())
        finally:
            unclosed = await self.end_worker()
            pulse.cancel()
        await self._send_log()
        await self._comm.close()
        return unclosed

    async def write_file(self, name: str, mode: int, data: bytes) -> None:
        with (self._root / name).open("ab") as file:
            file.write(data)
        (self._root / name).chmod(mode | 0o600)
        await self._send(b"")

    async def call(self, request: bytes) -> None:
        if self._child is None:
            bundle, timeout = self._setup.bundle, self._setup.step_timeout
            self._child = bundle.start_worker(self._root, self._log, timeout)
        # In the background, so that a cancel is heard meanwhile.
        self._call = asyncio.create_task(self._answer(self._child, request))

    async def cancel(self) -> None:
        if self._child:
            self._child.cancel()

    async def end_worker(self) -> str:
        """A later call gets a new one."""
        await self.cancel()
        if self._call:
            await self._call
        child, self._child = self._child, None
        return await asyncio.to_thread(child.close) if child else ""

    async def close(self) -> None:
        self._closed = True

    async def _answer(self, child: Supervised, request: bytes) -> None:
        with suppress(OSError):
            try:
                await self._send(await asyncio.to_thread(child.call, request))
            except Lost as lost:
                await self._send(error=lost.failure)

    async def _send(self, value: Any = None, error: Any = None, output: bytes = b"") -> None:
        """With no value and no error, it is a sign of life."""
        await self._comm.write(messages.pickled(messages.Reply(value, error, output)))

    async def _pulse(self) -> None:
        with suppress(OSError):
            while self._dask_worker.status.name not in ("closing", "closed"):
                await self._send_log()
                await asyncio.sleep(_PULSE)
            self._comm.abort()  # a Dask worker that is closing waits for its tasks

    async def _send_log(self) -> None:
        size = self._log.stat().st_size if self._log.exists() else 0
        start = max(self._log_read, size - logs.LIMIT)
        data = b""
        if size > start:
            with self._log.open("rb") as file:
                file.seek(start)
                data = file.read(size - start)
        self._log_read = size
        if size > logs.LIMIT:
            os.truncate(self._log, 0)  # the child appends, so it need not know
            self._log_read = 0
        await self._send(output=data)
