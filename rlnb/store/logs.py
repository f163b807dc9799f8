"""Logs of bounded size."""

import os
import sys
from contextlib import suppress
from pathlib import Path

LIMIT = 256 * 1024  # bytes; a log and its older half together stay near twice this


def print_to(path: Path) -> None:
    """Append all that this process prints to a log, also from C code and child processes."""
    with path.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    if sys.platform == "win32":  # Python's streams there may be a console's, or missing
        sys.stdout = sys.stderr = open(  # noqa: SIM115
            2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )


def tail(path: Path, size: int = LIMIT) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except FileNotFoundError:
        return b""


def trim(path: Path) -> None:
    """Move the end of an overgrown log aside. Its writer appends, so it need not know."""
    with suppress(OSError):
        if path.stat().st_size > LIMIT:
            end = tail(path)
            os.truncate(path, 0)
            path.with_suffix(".old").write_bytes(b"[earlier output dropped]\n" + end)


def read(path: Path) -> str:
    return (tail(path.with_suffix(".old"), 2 * LIMIT) + tail(path)).decode(errors="replace")
