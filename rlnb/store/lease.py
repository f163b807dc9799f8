"""One trainer holds a folder at a time.

Leases are numbered files. Creating the next one is exclusive, also on NFS, so of two claimants
one loses. The holder touches its file as a heartbeat, and gives way if a higher number appears.
"""

import os
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from rlnb._util.child import liveness
from rlnb.store.files import read_json, write_json

SILENCE = 45.0  # seconds without a heartbeat after which a holder on another host counts as dead


@dataclass(frozen=True)
class Holder:
    host: str
    machine: str
    pid: int
    started: float
    exit_code: int | None = None  # noted by the process that started it, if that saw it end
    out_of_memory: bool = False


@dataclass(frozen=True)
class Lease:
    directory: Path
    number: int

    @classmethod
    def newest(cls, directory: Path) -> "Lease | None":
        numbers = [int(path.stem) for path in directory.glob("*.json") if path.stem.isdigit()]
        return cls(directory, max(numbers)) if numbers else None

    @property
    def path(self) -> Path:
        return self.directory / f"{self.number}.json"

    def take(self) -> None:
        """Become the holder. Raises FileExistsError if another process was quicker."""
        self.path.touch(exist_ok=False)
        try:
            self.hand_to(os.getpid())
        except OSError:
            self.path.unlink()
            raise

    def hand_to(self, pid: int) -> None:
        holder = Holder(socket.gethostname(), _machine(), pid, psutil.Process(pid).create_time())
        write_json(self.path, asdict(holder))

    def note_exit(self, code: int, out_of_memory: bool = False) -> None:
        if holder := self.holder():
            ended = replace(holder, exit_code=code, out_of_memory=out_of_memory)
            write_json(self.path, asdict(ended))

    def beat(self) -> None:
        os.utime(self.path)

    def superseded(self) -> bool:
        return replace(self, number=self.number + 1).path.exists()

    def holder(self) -> Holder | None:
        try:
            return Holder(**read_json(self.path))
        except (ValueError, FileNotFoundError):  # just created, and not yet written
            return None

    def dead_holder(self) -> Holder | None:
        """The holder, with its exit code if that is being noted at this very moment."""
        deadline = time.monotonic() + 1
        while (holder := self.holder()) and holder.exit_code is None:
            if time.monotonic() > deadline or time.time() - self.path.stat().st_mtime > 5:
                break
            time.sleep(0.02)
        return holder

    def alive(self) -> bool:
        holder = self.holder()
        if holder and holder.exit_code is not None:
            return False
        if holder and holder.machine == _machine():
            try:
                if not liveness(holder.pid)():
                    return False
                if abs(psutil.Process(holder.pid).create_time() - holder.started) < 1:
                    return True
                # The id was reused, or the clock was set: the heartbeat decides.
            except psutil.NoSuchProcess:
                return False
            except psutil.AccessDenied:
                pass
        return time.time() - self.path.stat().st_mtime < (SILENCE if holder else 5)


def _machine() -> str:
    """Where a process id means the same process: containers can share a host name."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace}".strip()
