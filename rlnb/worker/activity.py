"""A few shared bytes that say what a worker is doing. They can be read when it cannot answer."""

import mmap
import struct
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

GRACE = 2.0  # seconds for a step to end once it is cancelled, and again once it is interrupted
CLOSED = "closed"  # the file in which a worker says that it has closed its copies, and any error

_ENTRY = struct.Struct("4q")
_PID, _CANCELLED, _SIZE = slice(32, 40), 40, 41


class Doing(IntEnum):
    OUR_WORK = 0
    BUILDING = 1
    RESET = 2
    STEP = 3
    CALLBACK = 4
    CLOSE = 5


class Entry(NamedTuple):
    doing: int
    env_index: int  # -1 for an evaluation's environment
    episode: int
    step: int


class Activity:
    def __init__(self, path: Path | None = None) -> None:
        """Share the file at `path`. Without one, nobody else is looking."""
        self._memory: mmap.mmap | bytearray = bytearray(_SIZE)
        if path is not None:
            with path.open("a+b") as file:
                if not file.tell():
                    file.write(self._memory)
                    file.flush()
                self._memory = mmap.mmap(file.fileno(), _SIZE)

    def note(self, doing: int, env_index: int = 0, episode: int = 0, step: int = 0) -> None:
        _ENTRY.pack_into(self._memory, 0, doing, env_index, episode, step)

    def read(self) -> Entry:
        return Entry(*_ENTRY.unpack_from(self._memory))

    @property
    def pid(self) -> int:
        return int.from_bytes(self._memory[_PID], "little")

    @pid.setter
    def pid(self, pid: int) -> None:
        self._memory[_PID] = pid.to_bytes(8, "little")

    @property
    def cancelled(self) -> bool:
        return bool(self._memory[_CANCELLED])

    def cancel(self) -> None:
        """Ask the worker to drop what it is doing."""
        self._memory[_CANCELLED] = 1

    def close(self) -> None:
        memory, self._memory = self._memory, bytearray(self._memory)
        if isinstance(memory, mmap.mmap):
            memory.close()
