"""Append-only tables in JSON Lines.

Each trainer writes a segment of its own. `index.json` names the live segment and says how many
bytes of the earlier ones count, so that a resume supersedes rows without deleting any.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlnb._util.wording import listing
from rlnb.store.checkpoints import Checkpoints
from rlnb.store.files import read_json, write_json
from rlnb.store.folder import ENDED, Status
from rlnb.store.rows import Block, Parser, Position, Row, encode, parse_rows, read_lines, size_of

Spans = list[tuple[int, int | None]]  # segments with their bytes that count; None for all
Marks = dict[str, list[list[int]]]  # table -> [segment, bytes that count] in order

TABLES = ("episodes", "updates", "evaluations", "baseline", "inputs", "stages", "failures")
COLUMNS = {
    "episodes": (
        *("episode", "step", "time", "worker", "env_index"),
        *("reward", "length", "terminated", "q0", "discounted_reward"),
    ),
    "updates": ("step", "time"),
    "evaluations": ("step", "reward", "length"),
    "failures": (),
}
BOOKKEEPING = COLUMNS["episodes"][:5]  # these only say when and where a row was made
COLUMNS["baseline"] = COLUMNS["episodes"]


def is_of_evaluation(name: str) -> bool:
    """Whether a rule or a panel means `evaluations`: "evaluation", or "evaluation.COLUMN"."""
    return name.partition(".")[0] == "evaluation"


def _segment(directory: Path, table: str, number: int) -> Path:
    return directory / f"{table}.{number}.jsonl"


def _spans(directory: Path, table: str) -> Spans:
    return _indexed(directory, table) or _without_index(directory, table)


def _indexed(directory: Path, table: str) -> Spans:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        index = read_json(directory / "index.json")
        return [*map(tuple, index["kept"].get(table, [])), (index["segment"], None)]
    return []


def _without_index(directory: Path, table: str) -> Spans:
    """What the newest checkpoint counts, and then the last segment with rows, whole."""
    paths = [path for path in directory.glob(f"{table}.*.jsonl") if path.stat().st_size]
    numbers = sorted(int(text) for path in paths if (text := path.suffixes[-2][1:]).isdecimal())
    if table == "failures" or not (marks := _checkpointed(directory, table)):
        return [(number, None) for number in numbers]
    last = max([marks[-1][0], *numbers])
    return [*((number, length) for number, length in marks if number < last), (last, None)]


def _checkpointed(directory: Path, table: str) -> list[list[int]]:
    marks: Marks = Checkpoints(directory.parent / "checkpoints").newest_values().get("tables", {})
    return marks.get(table, [])


def _least(directory: Path, table: str, number: int) -> int:
    """The bytes that the live segment is known to have had, at its close or a checkpoint."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if (index := read_json(directory / "index.json"))["segment"] == number:
            return int(index["closed"][table])
    return next((length for n, length in _checkpointed(directory, table) if n == number), 0)


def _extent(directory: Path, table: str) -> list[list[int]]:
    """Rows that are lost still count, so that readers go on missing them."""

    def whole(number: int) -> int:
        return max(size_of(_segment(directory, table, number)), _least(directory, table, number))

    return [[n, whole(n) if length is None else length] for n, length in _spans(directory, table)]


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
        self._write_index()

    def _write_index(self, **more: object) -> None:
        write_json(
            self._index, {"segment": self._segment, "kept": self._kept, **more}, durable=True
        )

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
            with suppress(OSError):  # On a full disk the status needs the room more.
                self._write_index(closed={table: f.tell() for table, f in self._files.items()})
        finally:
            for file in self._files.values():
                file.close()


class TableReader:
    """Follows one table, reading each row once."""

    def __init__(self, directory: Path, table: str) -> None:
        self._directory, self._table = directory, table
        self._spans: Spans = []
        self._read: dict[int, Position] = {}
        self._rows = 0

    def rewound(self) -> bool:
        """True after a resume or an edit of a file: drop the rows so far, and read anew."""
        spans = _spans(self._directory, self._table)
        intact = all(at.holds(self._path(number)) for number, at in self._read.items())
        if rewound := bool(self._spans) and (spans != self._spans or not intact):
            self._read, self._rows = {}, 0
        self._spans = spans
        return rewound

    def blocks(self) -> Iterator[list[Row]]:
        """The rows that are new since the last call, in blocks. Call `rewound` first."""
        return self.blocks_from(parse_rows)

    def blocks_from(self, parse: Parser[Block]) -> Iterator[Block]:
        for number, length in self._spans:
            while (at := self._read.get(number, Position())).size != length:
                rows, self._read[number] = read_lines(self._path(number), at, length, parse)
                if rows is None:
                    break
                self._rows += len(rows)
                if rows:
                    yield rows

    def loss(self, status: Status) -> str:
        """What is wrong with the rows that were read, if anything. `status` is from before that."""
        ended, said = status.state in ENDED, []
        found = list(self._damage(ended))
        if ended and self._table == "episodes" and self._rows < status.episodes:
            found.insert(0, f"only {self._rows:,} of its {status.episodes:,} rows could be read")
        if found:
            said.append(
                f"The {self._table} table in {self._directory} is incomplete: {listing(found)}."
            )
        if self._rows and not _indexed(self._directory, self._table):
            said.append(
                f"{self._directory / 'index.json'} is missing or damaged, so the tables were read "
                "without it. They may hold rows that a resume had superseded."
            )
        return " ".join(said)

    def _damage(self, ended: bool) -> Iterator[str]:
        for number, length in self._spans:
            path, at = self._path(number), self._read.get(number, Position())
            if length is None:  # A copy of a live segment may lag behind without being damaged.
                length = _least(self._directory, self._table, number) if ended else 0
            if at.damaged:
                yield f"{path.name} has {at.damaged:,} unreadable line{'s' * (at.damaged > 1)}"
            if at.size < length - 1:  # An editor may have dropped the last newline.
                cut = f"has only {at.size:,} of its {length:,} bytes"
                yield f"{path.name} {cut if path.exists() else 'is missing'}"

    def _path(self, number: int) -> Path:
        return _segment(self._directory, self._table, number)


def read_table(directory: Path, table: str) -> list[Row]:
    reader = TableReader(directory, table)
    reader.rewound()
    return [row for block in reader.blocks() for row in block]


def task_began(directory: Path, of_evaluation: bool = False) -> int:
    """The step of the last stage with another task, or 0. Earlier rewards do not compare."""
    harmless = {"best_by", "eval_every"}
    if not of_evaluation:
        harmless |= {"eval_env", "eval_env_kwargs", "eval_deterministic", "eval_episodes"}
    stages = (row for row in read_table(directory, "stages") if not row["repair"])
    steps = (row["step"] for row in stages if {*row.get("changes", "").split(", ")} - harmless)
    return int(max(steps, default=0))
