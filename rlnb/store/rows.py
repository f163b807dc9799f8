"""Rows as lines of strict JSON, and reading them from a file that may have been mishandled."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Callable, Sized
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

Row = dict[str, Any]
Block = TypeVar("Block", bound=Sized)
Parser = Callable[[bytes], tuple[Block, int]]

_BLOCK = 4 << 20  # bytes parsed at once
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)
_DECODER = msgspec.json.Decoder(dict)
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Position(NamedTuple):
    """How far a file has been read."""

    offset: int = 0
    size: int = 0  # the same, without the carriage returns and byte order mark that editors add
    last: bytes = b""  # what stands just before the offset
    damaged: int = 0  # lines so far that held no row

    def holds(self, path: Path) -> bool:
        """False if the file has been rewritten since."""
        return _read(path, self.offset - len(self.last), len(self.last)).startswith(self.last)


def encode(row: Row) -> bytes:
    """One line of strict JSON: NaN and infinity become null, and arrays become lists."""
    try:
        return _ENCODER.encode(row).encode() + b"\n"
    except (ValueError, TypeError):
        return _ENCODER.encode(sanitized(row)).encode() + b"\n"


def sanitized(value: Any) -> Any:
    """The value with only what JSON, pandas and fonts can hold: finite numbers and valid text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {sanitized(key): sanitized(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [sanitized(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    try:
        return None if isinstance(value, int | float) and not math.isfinite(value) else value
    except OverflowError:
        return None


def means(rows: list[Row]) -> dict[str, float]:
    """The mean of each column of numbers. A row that has a gap there does not count."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value):
                columns.setdefault(name, []).append(float(value))
    return {name: mean(values) for name, values in columns.items()}


def read_lines(
    path: Path, at: Position, size: int | None, parse: Parser[Block]
) -> tuple[Block | None, Position]:
    """The next block of rows within the first `size` bytes, if any, and the position after it."""
    raw = _read(path, at.offset, _BLOCK)
    end = raw.rfind(b"\n") + 1
    if raw[end:] and _parse(raw[end:]) is None:  # A half-written last line is not a row yet.
        raw = raw[:end]
    if not raw:
        return None, at
    lines = _as_written(raw)[: None if size is None else size - at.size]
    block, damaged = parse(lines)
    return block, Position(
        at.offset + len(raw), at.size + len(lines), raw[-64:], at.damaged + damaged
    )


def parse_rows(lines: bytes) -> tuple[list[Row], int]:
    """The rows, and the number of lines that hold none."""
    try:
        rows, damaged = _DECODER.decode_lines(lines), 0
    except (msgspec.DecodeError, ValueError):  # The rows around a damaged line still count.
        parsed = [_parse(line) for line in lines.splitlines() if line.strip()]
        rows, damaged = [row for row in parsed if row is not None], parsed.count(None)
    if b"\\ud" in lines or b"0" * 309 in lines.translate(_DIGITS_AS_ZEROS):
        rows = sanitized(rows)  # There may be a lone surrogate, or an integer beyond any float.
    return rows, damaged


def size_of(path: Path) -> int:
    """The bytes of a file's whole lines, counted as `Position.size` is."""
    offset = size = 0
    while raw := _read(path, offset, _BLOCK):
        offset += len(raw)
        whole, newline, rest = _as_written(raw).rpartition(b"\n")
        size += len(whole + newline) + (len(rest) if _parse(rest) is not None else 0)
    return size


def _read(path: Path, offset: int, size: int) -> bytes:
    """At least `size` bytes if there are that many, and on to the end of the line."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size) + file.readline()
    except FileNotFoundError:
        return b""


def _as_written(raw: bytes) -> bytes:
    return raw.removeprefix(BOM_UTF8).replace(b"\r", b"")


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None
