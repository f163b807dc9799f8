"""Starting, watching and ending a child process, on any system."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any, TypeVar, cast

from rlnb._util import messages
from rlnb._util.exits import describe_exit
from rlnb._util.processes import child_environment

T = TypeVar("T")

if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    _GO_BETWEEN = (
        "import subprocess, sys; "
        f"print(subprocess.Popen(sys.argv[1:], stdin=0, stdout=2, stderr=2, **{_APART}).pid)"
    )
else:
    _APART = {"start_new_session": True}


class ChildEnded(Exception):
    """A child ended before it replied. The text completes the sentence "The process ..."."""


class Child:
    """A process whose standard input and output are a channel to us; see `messages.to_parent`."""

    def __init__(
        self, command: list[str], *, log: Path | None = None, apart: bool = True, **options: Any
    ) -> None:
        """Start it.

        Args:
            log: A file for all that it prints. Such a child gets messages, but sends none.
            apart: Whether to keep our interrupts from reaching it.
            options: More of `Popen`'s arguments.
        """
        options = {"stdout": subprocess.PIPE, "env": child_environment(), **options}
        options |= _APART if apart else {}
        with ExitStack() as files:
            if log:
                options["stdout"] = options["stderr"] = files.enter_context(log.open("ab"))
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, **options)
        self.pid = self._process.pid
        streams = self._process.stdout, self._process.stdin
        self.channel = messages.Pipes(*cast(tuple[IO[bytes], IO[bytes]], streams))

    def send(self, value: Any) -> None:
        """Send a value that needs no reply. If the child has ended, `wait` tells."""
        with suppress(OSError):
            self.channel.send_bytes(pickle.dumps(value))

    def call(self, method: str, *arguments: Any) -> messages.Reply:
        """Send a request and wait for the reply. Raises `ChildEnded`."""
        request = messages.request(method, *arguments)
        try:
            self.channel.send_bytes(request)
            return cast(messages.Reply, pickle.loads(self.channel.recv_bytes()))
        except (EOFError, OSError):
            self.wait(1)  # a process closes its pipes a moment before it has an exit code
            self.kill()
            raise ChildEnded(describe_exit(self.wait())) from None
        except BaseException:
            self.kill()  # after an interrupt, the late reply would answer the next request
            raise

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit code, or None if the child still runs after that many seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def kill(self) -> None:
        """End it now, from any thread."""
        self._process.kill()
        self._process.wait()

    def close_input(self) -> None:
        with suppress(OSError):
            self.channel.writer.close()

    def close(self, grace: float | None = 0) -> None:
        """Close its input, give it `grace` seconds to end by itself, and then kill it."""
        self.close_input()
        self.wait(grace)
        self.kill()
        if self._process.stdout:
            self._process.stdout.close()


class Orphan(Child):
    """A child that is to outlive us, and prints to a log. It has `send`, `close_input` and `wait`.

    On Windows a kernel that restarts kills all its descendants, which it finds through their
    parents. So there a go-between starts the child, and ends at once.
    """

    if sys.platform == "win32":

        def __init__(self, command: list[str], *, log: Path, **options: Any) -> None:
            import psutil

            with log.open("ab") as file:
                go_between = [sys.executable, "-I", "-S", "-c", _GO_BETWEEN]
                super().__init__([*go_between, *command], stderr=file, **options)
            with self.channel.reader as output:
                said = output.readline()
            if super().wait():
                raise OSError(f"{command[0]} did not start. {log} says why.")
            self.pid = int(said)
            self._orphan = psutil.Process(self.pid)

        def wait(self, seconds: float | None = None) -> int | None:
            import psutil

            with suppress(psutil.Error):
                return self._orphan.wait(seconds)
            return None


def liveness(pid: int) -> Callable[[], bool]:
    """A function that says whether a process still runs, even once its id has been reused."""
    import psutil  # not at the top, since a worker need not load it

    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return lambda: False

    def is_alive() -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return is_alive


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Wait for something in a thread that, unlike an executor's, does not hold up our exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
