"""Rows from the user's own processes. Each appends to a file of its own; one reader merges them."""

import os
import shutil
import socket
from pathlib import Path

from rlnb.store.rows import Position, Row, encode, parse_rows, read_lines


def post(folder: Path, row: Row) -> None:
    """Write at once and keep nothing open, since the process may be forked or killed any time."""
    path = folder / "inbox" / f"{os.getpid()}@{socket.gethostname()}.jsonl"
    try:
        with path.open("ab", buffering=0) as file:
            line = encode(row)
            while line:
                line = line[file.write(line) :]
    except FileNotFoundError:
        raise RuntimeError(
            f"The log for {folder} takes no rows: its `with rlnb.record(...)` block has ended, or "
            "this machine does not see that folder."
        ) from None


class Inbox:
    def __init__(self, folder: Path) -> None:
        self._directory = folder / "inbox"
        self._directory.mkdir()
        self._read: dict[str, Position] = {}

    def take(self) -> list[tuple[str, Row]]:
        """The new rows in order of their "posted" time, each with its sender as "pid@host"."""
        # The positions change only at the end, so that no row is skipped after an error.
        taken, read = [], dict(self._read)
        for path in self._directory.glob("*.jsonl"):
            while True:
                at = read.get(path.stem, Position())
                rows, read[path.stem] = read_lines(path, at, None, parse_rows)
                if rows is None:
                    break
                taken += [(path.stem, row) for row in rows]
        self._read = read
        return sorted(taken, key=lambda entry: entry[1]["posted"])

    def seal(self) -> None:
        """From now on a sender gets an error, rather than writing a row that nobody reads."""
        self._directory = self._directory.rename(self._directory.with_name("inbox.sealed"))

    def remove(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
