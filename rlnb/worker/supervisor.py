"""A worker process seen from outside: its channel, its time limit and the cause of its death."""

import concurrent.futures
import math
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
from rlnb._util.child import Child, liveness
from rlnb._util.clock import awake
from rlnb._util.exits import describe_exit, killed_for_memory, last_error, memory_kills, was_killed
from rlnb._util.processes import child_environment, python_command
from rlnb.store import logs
from rlnb.store.failure import KILLED, LEAK, OUT_OF_MEMORY, Failed, Failure, Source
from rlnb.worker import handshake
from rlnb.worker.activity import GRACE, Activity, Doing, Entry
from rlnb.worker.diagnosis import is_ours, shorten_paths
from rlnb.worker.launchers import Launcher
from rlnb.worker.reaper import MARK, wait_for_close

START_SECONDS = 600.0  # the least that starting, importing and building may take
_PLACES = {
    Doing.BUILDING: "while building the environment",
    Doing.RESET: "in reset()",
    Doing.STEP: "in step()",
    Doing.CALLBACK: "in a callback",
    Doing.CLOSE: "in close()",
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

    def close(self) -> str:
        """From any thread, and more than once: end the worker and all that it started.

        Returns what kept its environments from closing, if anything.
        """


def ask(link: Link, method: str, *arguments: Any) -> Any:
    """Call a method of the `Worker`, and return or raise its answer."""
    reply = pickle.loads(link.call(messages.request(method, *arguments)))
    if reply.error:
        raise Failed(reply.error)
    return reply.value


class Supervised:
    """A `Link` to a worker on this machine."""

    def __init__(self, launch: Launcher, log: Path, step_timeout: float | None) -> None:
        self._log, self._timeout = log, step_timeout or math.inf
        self._scratch = _private_folder()
        self._activity = Activity(self._scratch / "activity")
        reaper = python_command("rlnb.worker.reaper")
        self._reaper = Child([*reaper, str(self._scratch), str(self._timeout)])
        self._memory_kills, self._unclosed = memory_kills(), ""
        self._key = secrets.token_bytes(32)
        self._address = str(self._scratch / "channel")
        if sys.platform == "win32":
            self._address = rf"\\.\pipe\rlnb-{secrets.token_hex(16)}"
        self._channel: Any = None
        self._seen: Entry | None = None
        self._closing = threading.Lock()
        environment = {**child_environment(), MARK: str(self._scratch)}
        self._exit = launch((self._address, self._key, self._scratch, log), environment)

    def call(self, request: bytes) -> bytes:
        self._seen, self._since = None, awake()
        try:
            self._channel = self._channel or self._connect()
            self._channel.send_bytes(request)
            while not self._channel.poll(0.2):
                self._watch()
            return self._channel.recv_bytes()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            self._died()

    def cancel(self) -> None:
        self._activity.cancel()

    def close(self) -> str:
        self._end(in_order=True)
        return self._unclosed

    def _connect(self) -> Any:
        while (channel := handshake.connect(self._address, self._key)) is None:
            self._watch()
            time.sleep(0.01)
        return channel

    def _is_alive(self) -> bool:
        # A child of the environment's may hold the channel open, so a death need not close it.
        pid = self._activity.pid
        return not self._exit.done() and (not pid or liveness(pid)())

    def _watch(self) -> None:
        if not self._is_alive():
            self._died()
        if self._activity.cancelled:
            self.close()
            raise Lost(Failure("machine", "the worker was told to stop."))
        entry, now = self._activity.read(), awake()
        in_episode = entry.doing in (Doing.RESET, Doing.STEP, Doing.CALLBACK)
        limit = self._timeout if in_episode else max(self._timeout, START_SECONDS)
        if entry != self._seen:
            self._seen, self._since = entry, now
        elif now - self._since > limit:
            self._stuck(entry, limit)

    def _stuck(self, entry: Entry, limit: float) -> NoReturn:
        if sys.platform != "win32" and self._activity.pid:
            with suppress(OSError):
                os.kill(self._activity.pid, signal.SIGUSR2)  # needs no interpreter lock
                time.sleep(0.3)
        stack = self._stack()
        self._end()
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
        self._end()
        try:
            code = self._exit.result(timeout=2)
        except Exception as error:
            stack = stack or str(error)
        output = logs.tail(self._log, 1000).decode(errors="replace")
        message = f"the worker {describe_exit(code)} {_PLACES[Doing(entry.doing)]}."
        killed = not stack and (code is None or was_killed(code))
        if uncaught := last_error(code, output):
            killed, advice = False, f"Its last words were: {uncaught}."
        elif killed_for_memory(code, self._memory_kills):
            advice = f"{OUT_OF_MEMORY} {LEAK}"
        elif killed:
            advice = KILLED
        else:
            advice = "Compiled code crashed or called exit; run.logs() has what it printed."
        advice += ' on_error="continue" replaces a lost worker.'
        raise Lost(_failure(entry, message, advice, stack or output, killed))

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

    def _end(self, in_order: bool = False) -> None:
        with self._closing:
            if self._reaper.wait(0) is not None:
                return
            if self._channel:
                self._channel.close()
                if in_order:
                    self._unclosed = wait_for_close(self._scratch, self._is_alive, self._timeout)
                    concurrent.futures.wait([self._exit], timeout=0 if self._unclosed else GRACE)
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
