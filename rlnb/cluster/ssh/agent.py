"""The login node's side of ssh, and the copying of files that both sides do.

This file and `messages` are sent over as text, and run on whatever python3 the login node has. So
they use the standard library alone, and nothing newer than Python 3.6. Replies are JSON, since the
notebook must not unpickle what another machine sends.
"""

# ruff: noqa: UP006, UP035, UP045

import errno
import json
import os
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Dict, Iterator, List, Optional, Tuple

from rlnb._util.messages import Pipes, Reply, dispatch, serve

Header = Dict[str, Any]
Inventory = Dict[str, List[int]]  # by name: size, time in milliseconds, checksum of the end

READY = b"rlnb is ready\n"
RUNS = "rlnb-runs"  # where the remote copies are, in the home folder
_BLOCK = 64 << 20
_END = 4096  # bytes that must agree for a file to count as the beginning of another


def inventory(folder: Path, parts: List[str]) -> Inventory:
    found = {}
    for name, file in _opened(folder, parts):
        size, time = _stamp(file)
        found[name] = [size, time, _checksum(file, size) if _grows(name) else 0]
    return found


def changes(folder: Path, parts: List[str], theirs: Inventory) -> Iterator[Tuple[Header, bytes]]:
    """What the other side lacks: the new ends of tables and logs, and other files whole."""
    for name, file in _opened(folder, parts):
        size, time = _stamp(file)
        had, their_time, checksum = theirs.get(name, (-1, 0, 0))
        begun = _grows(name) and 0 <= had <= size and _checksum(file, had) == checksum
        if had != size or not (begun if _grows(name) else time == their_time):
            executable = bool(os.fstat(file.fileno()).st_mode & 0o100)
            for start in range(file.seek(had if begun else 0), max(size, 1), _BLOCK):
                header = {"name": name, "start": start, "time": time, "executable": executable}
                yield header, file.read(min(size - start, _BLOCK))


def store(folder: Path, header: Header, data: bytes) -> None:
    path = folder / header["name"]
    path.parent.mkdir(parents=True, exist_ok=True)
    times = (header["time"] * 10**6, header["time"] * 10**6)
    if header["start"]:
        with path.open("r+b") as file:  # not appended, in case two notebooks mirror at once
            file.seek(header["start"])
            file.write(data)
        os.utime(str(path), ns=times)
        return
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(data)
        if header.get("executable"):
            draft.chmod(draft.stat().st_mode | 0o100)
        os.utime(str(draft), ns=times)
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


def execute(
    command: List[str],
    directory: Optional[str] = None,
    environment: Optional[Dict[str, str]] = None,
) -> Tuple[int, str]:
    """The exit code and the output of a program, with no shell in between."""
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=120,
        )
    except FileNotFoundError:
        return 127, f"{command[0]} was not found"
    except subprocess.TimeoutExpired:
        return 124, f"{command[0]} did not answer"
    return done.returncode, done.stdout.decode(errors="replace").strip()


def _opened(folder: Path, parts: List[str]) -> Iterator[Tuple[str, IO[bytes]]]:
    """In the order of the parts, and in each its JSON last, since that names the other files."""
    for part in parts:
        paths = list((folder / part).rglob("*")) if (folder / part).is_dir() else [folder / part]
        for path in sorted(paths, key=lambda path: (path.suffix == ".json", path)):
            try:
                file = path.open("rb")
            except (FileNotFoundError, IsADirectoryError, PermissionError):
                continue  # a folder, or a file that has just been replaced
            with file:
                yield path.relative_to(folder).as_posix(), file


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:  # On NFS, a file that another host has just replaced is "stale".
        if error.errno != errno.ESTALE:
            raise
        return path.read_bytes()


def _grows(name: str) -> bool:
    is_text = name.startswith(("tables/", "logs/")) and name.endswith((".jsonl", ".log"))
    return is_text or name.startswith("tensorboard/")


def _stamp(file: IO[bytes]) -> Tuple[int, int]:
    stat = os.fstat(file.fileno())
    return stat.st_size, stat.st_mtime_ns // 10**6


def _checksum(file: IO[bytes], size: int) -> int:
    return zlib.crc32(file.read(size - file.seek(max(0, size - _END))))


class _Agent:
    """Each method is a request about a run's folder, which is named relative to the home."""

    def __init__(self, channel: Pipes) -> None:
        self._channel, self._home = channel, Path.home()

    def execute(self, run: str, command: List[str]) -> Tuple[int, str]:
        folder = self._home / run
        return execute(command, str(folder) if folder.is_dir() else None)

    def missing(self, run: str, paths: List[str]) -> List[str]:
        return [path for path in paths if not os.path.exists(path)]

    def prepare(self, run: str, folders: List[str], parts: List[str]) -> Inventory:
        for name in folders:
            (self._home / run / name).mkdir(parents=True, exist_ok=True)
        self._set_requests(run, {"stop": False, "pause": False})
        return inventory(self._home / run, parts)

    def store(self, run: str, header: Header, data: bytes) -> None:
        store(self._home / run, header, data)

    def pull(
        self, run: str, parts: List[str], requests: Dict[str, bool], theirs: Inventory
    ) -> Optional[str]:
        """Returns the status. Each change goes ahead: a reply with its header, then its bytes."""
        folder = self._home / run
        if not folder.is_dir():
            return None
        self._set_requests(run, requests)
        status = _read(folder / "status.json")  # first, so that no table is behind it
        for header, data in changes(folder, parts, theirs):
            self._channel.send_bytes(_as_json(Reply(None, None, header)))
            self._channel.send_bytes(data)
        return status.decode()

    def discard(self, run: str, own: List[str], theirs: Inventory) -> List[str]:
        """Delete rlnb's own files, and those that the other side has. Returns the rest."""
        folder, left = self._home / run, []
        if folder.parent != self._home / RUNS or folder.name == "..":
            raise OSError(f"{run} is not a run's remote copy")
        for place, folders, files in os.walk(str(folder), topdown=False):
            links = [name for name in folders if Path(place, name).is_symlink()]
            for path in (Path(place, name) for name in files + links):
                name, stat = path.relative_to(folder).as_posix(), path.lstat()
                same = theirs.get(name, [])[:2] == [stat.st_size, stat.st_mtime_ns // 10**6]
                if same or "/" not in name or name.split("/")[0] in own or "/__pycache__/" in name:
                    path.unlink()
                else:
                    left.append(name)
            with suppress(OSError):  # it is not empty
                os.rmdir(place)
        return sorted(left)

    def answer(self, request: bytes) -> Reply:
        try:
            return Reply(dispatch(self, request), None, None)
        except OSError as error:
            return Reply(None, str(error), None)

    def _set_requests(self, run: str, requests: Dict[str, bool]) -> None:
        for name, wanted in requests.items():
            path = self._home / run / "requests" / name
            if wanted != path.exists():
                path.touch() if wanted else path.unlink()


def _as_json(reply: Reply) -> bytes:
    return json.dumps(reply).encode()


if __name__ == "__main__":
    pipes = Pipes(sys.stdin.buffer, sys.stdout.buffer)
    pipes.writer.write(b"\n" + READY)  # after whatever the login shell has printed
    pipes.writer.flush()
    serve(pipes, _Agent(pipes).answer, _as_json)
