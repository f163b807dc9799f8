"""A worker process seen from outside: its channel, its time limit and the cause of its death."""

import concurrent.futures
import os
import pickle
import secrets
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Protocol

from rlnb._util import messages
from rlnb._util.child import Child, describe_exit, liveness
from rlnb._util.processes import child_environment, python_command
from rlnb.store import logs
from rlnb.store.failure import Failed, Failure, Source
from rlnb.worker import handshake
from rlnb.worker.activity import Activity, Doing, Entry
from rlnb.worker.diagnosis import is_ours, shorten_paths
from rlnb.worker.launchers import Launcher
from rlnb.worker.reaper import MARK

START_SECONDS = 600.0  # the least that starting, importing and building may take
_GRACE = 2.0  # seconds to leave a step and close the environments
_PLACES = {
    Doing.BUILDING: "while building the environment",
    Doing.RESET: "in reset()",
    Doing.STEP: "in step()",
    Doing.CALLBACK: "in a callback",
    Doing.OUR_WORK: "outside the environment",
}


class Lost(Failed):
    """The worker's process is gone, or has been given up on."""


class Link(Protocol):
    """The trainer's end of a worker, on this machine or another."""

    def call(self, request: bytes) -> bytes:
        """Send a request and wait for the reply. Raises `Lost`."""

    def cancel(self) -> None:
        """From any thread: make a `call` end within seconds."""

    def close(self) -> None:
        """From any thread, and more than once: end the worker and all that it started."""


def ask(link: Link, method: str, *arguments: Any) -> Any:
    """Call a method of the `Worker`, and return or raise its answer."""
    reply = pickle.loads(link.call(messages.request(method, *arguments)))
    if reply.error:
        raise Failed(reply.error)
    return reply.value


class Supervised:
    """A `Link` to a worker on this machine."""

    def __init__(self, launch: Launcher, log: Path, step_timeout: float | None) -> None:
        self._log, self._timeout = log, step_timeout
        self._scratch = _private_folder()
        self._activity = Activity(self._scratch / "activity")
        self._reaper = Child([*python_command("rlnb.worker.reaper"), str(self._scratch)])
        self._key = secrets.token_bytes(32)
        self._address = str(self._scratch / "channel")
        if sys.platform == "win32":
            self._address = rf"\\.\pipe\rlnb-{secrets.token_hex(16)}"
        self._channel: Any = None
        self._cancelled_at = float("inf")
        self._seen: Entry | None = None
        self._closing = threading.Lock()
        environment = {**child_environment(), MARK: str(self._scratch)}
        self._exit = launch((self._address, self._key, self._scratch, log), environment)

    def call(self, request: bytes) -> bytes:
        self._seen, self._since = None, time.monotonic()
        try:
            self._channel = self._channel or self._connect()
            self._channel.send_bytes(request)
            while not self._channel.poll(0.2):
                self._watch()
            return self._channel.recv_bytes()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            self._died()

    def cancel(self) -> None:
        self._cancelled_at = min(self._cancelled_at, time.monotonic())
        self._activity.cancel()

    def close(self) -> None:
        self._end(_GRACE if self._channel else 0)

    def _connect(self) -> Any:
        while (channel := handshake.connect(self._address, self._key)) is None:
            self._watch()
            time.sleep(0.01)
        return channel

    def _watch(self) -> None:
        # A child of the environment's may hold the channel open, so a death need not close it.
        if self._exit.done() or (self._activity.pid and not liveness(self._activity.pid)()):
            self._died()
        entry, now = self._activity.read(), time.monotonic()
        if now > self._cancelled_at + _GRACE or (self._activity.cancelled and not self._channel):
            self._end(0)
            raise Lost(Failure("machine", "the worker was told to stop."))
        if entry != self._seen:
            self._seen, self._since = entry, now
        elif self._timeout is not None:
            in_episode = entry.doing in (Doing.RESET, Doing.STEP, Doing.CALLBACK)
            limit = self._timeout if in_episode else max(self._timeout, START_SECONDS)
            if now - self._since > limit:
                self._stuck(entry, limit)

    def _stuck(self, entry: Entry, limit: float) -> NoReturn:
        if sys.platform != "win32" and self._activity.pid:
            with suppress(OSError):
                os.kill(self._activity.pid, signal.SIGUSR2)  # needs no interpreter lock
                time.sleep(0.3)
        stack = self._stack()
        self._end(0)
        message = f"the worker was stuck {_PLACES[Doing(entry.doing)]} for more than {limit:g} s."
        advice = (
            "Look for an endless loop, or a wait on something that has gone. If a step may take "
            'this long, raise step_timeout; on_error="continue" replaces a stuck worker.'
        )
        raise Lost(_failure(entry, message, advice, stack, killed=False))

    def _died(self) -> NoReturn:
        entry, code = self._activity.read(), None
        concurrent.futures.wait([self._exit], timeout=1)
        stack = self._stack()
        self._end(0)
        try:
            code = self._exit.result(timeout=2)
        except Exception as error:
            stack = stack or str(error)
        # Windows has no signals to tell a kill from a crash, but only a crash leaves a stack.
        unclear = code is None or sys.platform == "win32"
        killed = code in (-9, -15, -1, -2) or (unclear and not stack)
        advice = (
            "Something outside ended it: most often the system, for lack of memory. Use fewer "
            "workers, or find what grows in the environment."
            if killed
            else "Compiled code crashed or called exit; run.logs() has what it printed."
        )
        raise Lost(
            _failure(
                entry,
                f"the worker {describe_exit(code)} {_PLACES[Doing(entry.doing)]}.",
                f'{advice} on_error="continue" replaces a lost worker.',
                stack or logs.tail(self._log, 1000).decode(errors="replace"),
                killed,
            )
        )

    def _stack(self) -> str:
        """The frames that faulthandler wrote, from the innermost out to our own."""
        lines = logs.tail(self._scratch / "stack").decode(errors="replace").splitlines()
        kept = []
        for line in lines:
            if line.startswith("Extension modules") or (
                line.startswith('  File "') and is_ours(line.split('"')[1])
            ):
                break
            kept.append(line)
        return shorten_paths("\n".join(filter(None, kept)))

    def _end(self, grace: float) -> None:
        with self._closing:
            if self._reaper.wait(0) is not None:
                return
            if self._channel:
                self._channel.close()
            concurrent.futures.wait([self._exit], timeout=grace)
            self._activity.close()
            self._reaper.send("now")
            self._reaper.close(grace=None)


def _failure(entry: Entry, message: str, advice: str, stack: str, killed: bool) -> Failure:
    sources: dict[int, Source] = {Doing.CALLBACK: "callback", Doing.OUR_WORK: "machine"}
    source = "machine" if killed else sources.get(entry.doing, "environment")
    if entry.doing in (Doing.OUR_WORK, Doing.BUILDING):
        return Failure(source, message, advice, traceback=stack)
    index = entry.env_index if entry.env_index >= 0 else None
    return Failure(source, message, advice, None, index, entry.episode, entry.step, traceback=stack)


def _private_folder() -> Path:
    """Mode 0700, with a path short enough for a Unix socket."""
    too_long = sys.platform != "win32" and len(os.fsencode(tempfile.gettempdir())) > 70
    return Path(tempfile.mkdtemp(prefix="rlnb-", dir="/tmp" if too_long else None))
