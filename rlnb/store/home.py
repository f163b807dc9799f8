"""Telling a run folder that was moved from a copy of one, and following one that moves."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from rlnb.store.files import read_json, write_json

_FILE = "home.json"


def settle(folder: Path) -> None:
    """Note which folder the next trainer belongs to. A rename keeps the inode; a copy does not."""
    home = {"path": str(folder.resolve()), "inode": folder.stat().st_ino}
    write_json(folder / _FILE, {**home, "host": socket.gethostname()})


def copied_from(folder: Path) -> str | None:
    """The folder that the last trainer belongs to, if that is known to be another one."""
    try:
        home = read_json(folder / _FILE)
        if home["inode"] == folder.stat().st_ino:
            return None
        if os.path.exists(home["path"]):  # Some network disks number their files anew each time.
            return None if folder.samefile(home["path"]) else str(home["path"])
        return str(home["path"]) if home["host"] == socket.gethostname() else None
    except (OSError, ValueError, KeyError):
        return None


def pinned(folder: Path) -> Path:
    """A path that leads to this folder for as long as we live, whatever it is renamed to.

    Windows needs none, since it refuses to rename a folder in which files are open.
    """
    if sys.platform != "win32":
        with suppress(OSError):
            stat = os.fstat(descriptor := os.open(folder, os.O_RDONLY))
            linux, macos = (
                f"/proc/{os.getpid()}/fd/{descriptor}",
                f"/.vol/{stat.st_dev}/{stat.st_ino}",
            )
            if (path := Path(macos if sys.platform == "darwin" else linux)).samefile(folder):
                return path
    return folder
