"""A run folder's twin on a login node, reached through the system's ssh."""

import inspect
import re
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from rlnb._util.processes import apart
from rlnb.cluster import desk

MIRRORED = ["tables", "policies", "logs", "leases"]
_SENT = ["code", "cluster", "checkpoints", "tables", "policies", "logs", "settings.json"]
_OPTIONS = (
    "BatchMode=yes",  # nobody would see a prompt
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "RemoteCommand=none",
)
# The one command that ssh is ever given. Names and paths follow as data on its input. A login
# shell has Slurm on its path and knows `module`.
_COMMAND = (
    "bash -lc 'exec python3 -I -c "
    '"import sys; i = sys.stdin.buffer; exec(i.read(int(i.readline())))"\''
)
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)\b)\w[\w.-]*", re.ASCII | re.IGNORECASE)


class Remote:
    """One connection, made when it is needed and again after it has dropped. For one thread."""

    def __init__(self, host: str, folder: str = "") -> None:
        self.host, self.folder = host, folder  # the folder is relative to the home there
        self._pipes: tuple[IO[bytes], IO[bytes]] | None = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def execute(self, command: list[str]) -> tuple[int, str]:
        code, output = self._ask({"action": "execute", "command": command})
        return code, output

    def missing(self, paths: list[str]) -> list[str]:
        return list(self._ask({"action": "missing", "paths": paths}))

    def push(self, local: Path, folders: list[str], status: bytes) -> None:
        """Send what the twin lacks, and give it this status."""
        theirs = self._ask({"action": "prepare", "parts": _SENT, "folders": folders})
        for header, data in desk.changes(local, _SENT, theirs):
            self._ask({"action": "store", **header}, data)
        self.write("status.json", status)

    def write(self, name: str, data: bytes) -> None:
        self._ask({"action": "store", "name": name, "start": 0, "time": 0}, data)

    def pull(self, local: Path, parts: list[str], requests: dict[str, bool]) -> str | None:
        """Pass on requests, and fetch what is new. Returns the twin's status, if it is there."""

        def keep(header: desk.Header, data: bytes) -> None:
            if is_mirrored(local, header["name"], parts):
                desk.store(local, {**header, "executable": False}, data)

        request = {"parts": parts, "requests": requests, "inventory": desk.inventory(local, parts)}
        status: str | None = self._ask({"action": "pull", **request}, on_file=keep)
        return status

    def close(self) -> None:
        self._pipes = None
        self._resources.close()

    def _ask(
        self,
        request: desk.Header,
        data: bytes = b"",
        on_file: Callable[[desk.Header, bytes], None] | None = None,
    ) -> Any:
        try:
            requests, replies = self._pipes or self._connect()
            desk.send(requests, {**request, "folder": self.folder}, data)
            while "name" in (reply := desk.receive(replies))[0] and on_file:
                on_file(*reply)
        except (EOFError, BrokenPipeError, ValueError):
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().splitlines()[-2:]
            self.close()
            raise ConnectionError(" ".join(said) or "ssh has ended") from None
        except BaseException:  # an interrupt, say, which leaves half a message in the pipe
            self.close()
            raise
        if "error" in reply[0]:
            raise OSError(f"on {self.host}: {reply[0]['error']}")
        return reply[0]["value"]

    def _connect(self) -> tuple[IO[bytes], IO[bytes]]:
        self._errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        options = [f"-o{option}" for option in _OPTIONS]
        try:
            process = subprocess.Popen(
                ["ssh", "-T", *options, "--", self.host, _COMMAND],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                **apart(),
            )
        except FileNotFoundError:
            raise ConnectionError("this machine has no ssh; install OpenSSH's client") from None
        self._resources.callback(_end, process)
        assert process.stdin and process.stdout  # noqa: PT018
        source = inspect.getsource(desk).encode()
        with suppress(OSError):  # if ssh has ended, the read below says so
            process.stdin.write(b"%d\n%s" % (len(source), source))
            process.stdin.flush()
        if desk.READY not in process.stdout:
            raise EOFError
        self._pipes = process.stdin, process.stdout
        return self._pipes


def is_mirrored(local: Path, name: str, parts: list[str]) -> bool:
    """The other side chooses the names. Only plain ones directly in these parts are written."""
    part, _, file = name.partition("/")
    return (
        part in parts
        and bool(_PLAIN_NAME.fullmatch(file))
        and (local / name).resolve().is_relative_to(local.resolve())
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
