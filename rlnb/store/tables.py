"""Append-only tables in JSON Lines.

Each trainer writes a segment of its own. `index.json` names the live segment and says how many
bytes of the earlier ones count, so that a resume supersedes rows without deleting any.
"""

import json
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlnb.store.files import read_json, write_json

Row = dict[str, Any]
Marks = dict[str, list[list[int]]]  # table -> [segment, bytes that count] in order

TABLES = ("episodes", "updates", "evaluations", "baseline", "inputs", "failures")
COLUMNS = {
    "episodes": (
        *("episode", "step", "time", "worker", "env_index"),
        *("reward", "length", "terminated", "q0", "discounted_reward"),
    ),
    "updates": ("step", "time"),
    "evaluations": ("step", "reward", "length"),
    "failures": (),
}
COLUMNS["baseline"] = COLUMNS["episodes"]

_BLOCK = 4 << 20  # bytes parsed at once


def encode(row: Row) -> bytes:
    """One line of strict JSON: NaN and infinity become null, and arrays become lists."""
    try:
        return _ENCODER.encode(row).encode() + b"\n"
    except (ValueError, TypeError):
        return _ENCODER.encode(_plain(row)).encode() + b"\n"


_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_lines(path: Path, start: int, stop: int | None = None) -> tuple[list[Row], int]:
    """A block of whole rows from byte `start`, and where the next begins."""
    try:
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(_BLOCK) + file.readline()
    except FileNotFoundError:
        return [], start
    if stop is not None:
        data = data[: stop - start]
    data = data[: data.rfind(b"\n") + 1]  # A half-written last line is not a row yet.
    try:
        rows = json.loads(b"[" + data[:-1].replace(b"\n", b",") + b"]")
    except ValueError:
        rows = [row for line in data.splitlines() if (row := _parse(line)) is not None]
    return rows, start + len(data)


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except ValueError:  # A power cut can damage a line. The rows around it still count.
        return None
    return row if isinstance(row, dict) else None


def _segment(directory: Path, table: str, number: int) -> Path:
    return directory / f"{table}.{number}.jsonl"


def _spans(directory: Path, table: str) -> list[tuple[int, int | None]]:
    """The table's segments, each with its length; None for the one that may still grow."""
    try:
        index = read_json(directory / "index.json")
    except FileNotFoundError:
        return []
    return [*map(tuple, index["kept"].get(table, [])), (index["segment"], None)]


def _extent(directory: Path, table: str) -> list[list[int]]:
    return [
        [number, path.stat().st_size if length is None else length]
        for number, length in _spans(directory, table)
        if (path := _segment(directory, table, number)).exists()
    ]


def segments(directory: Path, table: str) -> int:
    """How many trainers have written to the table."""
    return len(_spans(directory, table))


def add_late_failure(directory: Path, row: Row) -> None:
    """Add to the failures of a trainer that is dead."""
    for number, _ in _spans(directory, "failures")[-1:]:
        with _segment(directory, "failures", number).open("ab") as file:
            file.write(b"\n" + encode(row))  # The newline ends a half-written last line.


class TableWriter:
    """Writes all tables of one trainer. Any thread may call it."""

    def __init__(self, directory: Path, segment: int) -> None:
        """Open a segment after all the rows so far."""
        self._kept = {table: _extent(directory, table) for table in TABLES}
        self._index, self._segment = directory / "index.json", segment
        self._lock = threading.Lock()
        self._pending = {table: bytearray() for table in TABLES}
        self._files = {t: _segment(directory, t, segment).open("ab", buffering=0) for t in TABLES}
        self.go_back_to(self._kept)

    def go_back_to(self, marks: Marks) -> None:
        """Supersede the earlier segments' rows after the marks, but never a failure."""
        self._kept = {**marks, "failures": self._kept["failures"]}
        write_json(self._index, {"segment": self._segment, "kept": self._kept}, durable=True)

    def add(self, table: str, row: Row) -> None:
        line = encode(row)
        with self._lock:
            self._pending[table] += line

    def flush(self) -> None:
        with self._lock:
            for table, pending in self._pending.items():
                while pending:  # A full disk takes only a part, and the rest waits for a later try.
                    del pending[: self._files[table].write(bytes(pending))]

    def flush_what_fits(self) -> None:
        """Drop the rows that cannot be written, but for failures."""
        try:
            self.flush()
        except OSError:
            with self._lock:
                self._pending |= {table: bytearray() for table in TABLES if table != "failures"}

    def marks(self) -> Marks:
        """Put every row on disk, and say how far each table has got."""
        self.flush()
        for file in self._files.values():
            os.fsync(file.fileno())
        return {
            table: [*self._kept.get(table, []), [self._segment, file.tell()]]
            for table, file in self._files.items()
        }

    def close(self) -> None:
        try:
            self.flush()
        finally:
            for file in self._files.values():
                file.close()


class TableReader:
    """Follows one table, reading each row once."""

    def __init__(self, directory: Path, table: str) -> None:
        self._directory, self._table = directory, table
        self._spans: list[tuple[int, int | None]] = []
        self._read: dict[int, int] = {}

    def rewound(self) -> bool:
        """Look at the index. True if a resume has begun: drop the rows so far, and read anew."""
        spans = _spans(self._directory, self._table)
        rewound = bool(self._spans) and spans != self._spans
        if rewound:
            self._read.clear()
        self._spans = spans
        return rewound

    def blocks(self) -> Iterator[list[Row]]:
        """The rows that are new since the last call, in blocks. Call `rewound` first."""
        for number, length in self._spans:
            path = _segment(self._directory, self._table, number)
            while (start := self._read.get(number, 0)) != length:
                rows, self._read[number] = read_lines(path, start, length)
                if self._read[number] == start:
                    break
                yield rows


def read_table(directory: Path, table: str) -> list[Row]:
    reader = TableReader(directory, table)
    reader.rewound()
    return [row for block in reader.blocks() for row in block]
