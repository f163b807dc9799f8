"""The remote copy of a run folder, and commands that run in it."""

import inspect
import json
import os
import re
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlnb._util import messages
from rlnb._util.child import Child
from rlnb.cluster.ssh import agent

MIRRORED = ["tables", "policies", "logs", "leases", "tensorboard"]
_SENT = ["code", "cluster", "checkpoints", "tables", "policies", "logs", "settings.json"]
_SENT += ["tensorboard"]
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
        self._pipes: messages.Pipes | None = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def execute(self, command: list[str]) -> tuple[int, str]:
        code, output = self._ask("execute", command)
        return code, output

    def missing(self, paths: list[str]) -> list[str]:
        return list(self._ask("missing", paths))

    def push(self, local: Path, folders: list[str], status: bytes) -> None:
        """Send what the copy lacks, and give it this status."""
        theirs = self._ask("prepare", folders, _SENT)
        for header, data in agent.changes(local, _SENT, theirs):
            self._ask("store", header, data)
        self._ask("store", {"name": "status.json", "start": 0, "time": 0}, status)

    def pull(self, local: Path, parts: list[str], requests: dict[str, bool]) -> str | None:
        """Pass on requests, and fetch what is new. Returns the copy's status, if it is there."""

        def keep(header: agent.Header, data: bytes) -> None:
            if is_mirrored(local, header["name"], parts):
                agent.store(local, {**header, "executable": False}, data)

        ours = agent.inventory(local, parts)
        status: str | None = self._ask("pull", parts, requests, ours, on_file=keep)
        return status

    def discard(self, local: Path) -> list[str]:
        """Delete the copy, but for files that the job has made in the bundle, which are returned.

        The caller has fetched its tables, policies, logs and checkpoints.
        """
        own = [*MIRRORED, "checkpoints", "code", "requests"]
        return list(self._ask("discard", own, agent.inventory(local, ["cluster"])))

    def close(self) -> None:
        self._pipes = None
        self._resources.close()

    def _ask(
        self,
        method: str,
        *arguments: Any,
        on_file: Callable[[agent.Header, bytes], None] | None = None,
    ) -> Any:
        try:
            channel = self._pipes or self._connect()
            channel.send_bytes(messages.request(method, self.folder, *arguments))
            while True:
                value, error, header = json.loads(channel.recv_bytes())  # never a pickle
                if not (header and on_file):
                    break
                on_file(header, channel.recv_bytes())
        except (EOFError, BrokenPipeError, ValueError):
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().splitlines()[-2:]
            self.close()
            raise ConnectionError(" ".join(said) or "ssh has ended") from None
        except BaseException:  # an interrupt, say, which leaves half a message in the pipe
            self.close()
            raise
        if error is not None:
            raise OSError(f"on {self.host}: {error}")
        return value

    def _connect(self) -> messages.Pipes:
        self._errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS), "--", self.host, _COMMAND]
        try:
            ssh = Child(command, stderr=self._errors, env=os.environ)
        except FileNotFoundError:
            raise ConnectionError("this machine has no ssh; install OpenSSH's client") from None
        self._resources.callback(ssh.close)
        with suppress(OSError):  # if ssh has ended, the read below says so
            ssh.channel.send_bytes(agent_source().encode())
        if agent.READY not in ssh.channel.reader:
            raise EOFError
        self._pipes = ssh.channel
        return ssh.channel


def agent_source() -> str:
    """The agent as one program, which brings along the module that it imports."""
    return (
        "import sys, types\n"
        f"module = sys.modules[{messages.__name__!r}] = types.ModuleType('messages')\n"
        f"exec({inspect.getsource(messages)!r}, vars(module))\n{inspect.getsource(agent)}"
    )


def is_mirrored(local: Path, name: str, parts: list[str]) -> bool:
    """The other side chooses the names. Only plain ones directly in these parts are written."""
    part, _, file = name.partition("/")
    return (
        part in parts
        and bool(_PLAIN_NAME.fullmatch(file))
        and (local / name).resolve().is_relative_to(local.resolve())
    )
