"""A run's tables as NumPy columns, each row read once."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlnb._util.warn import warn
from rlnb._util.wording import suggest
from rlnb.figures.panels import XAxis
from rlnb.figures.series import Floats, GrowingArray, Indices, Series
from rlnb.store.columns import Columns, parse_columns
from rlnb.store.folder import ENDED, RunFolder
from rlnb.store.tables import BOOKKEEPING, COLUMNS, TableReader, is_of_evaluation, task_began

if TYPE_CHECKING:
    import pandas as pd

    from rlnb.store.frames import LiveFrame

Holds = Literal["numbers", "text", "arrays"]

X_LABELS = {"steps": "environment steps", "episodes": "episodes", "time": "training time (s)"}
_HOLDS: dict[type, Holds] = {str: "text", list: "arrays"}
_NUMBERS = {int, float, bool, type(None)}
_MOST_LABELS = 50  # further strings of one statistic share the last label
_LARGEST = 1e150
_X_COLUMNS = {"steps": "step", "episodes": "episode", "time": "time"}


class NothingToDraw(Exception):
    """Carries the sentence that a panel shows in place of a picture."""


class Column:
    """A float for each row: the value itself, or its place in `labels` or `arrays`. NaN is a gap.

    The first value decides what the column holds.
    """

    def __init__(self, first: Any, earlier_rows: int) -> None:
        self.holds = _HOLDS.get(type(first), "numbers")
        self.labels: dict[str, int] = {}
        self.arrays: list[Floats] = []
        self.cells = GrowingArray()
        self.cells.extend(np.full(earlier_rows, np.nan))

    def extend(self, values: list[Any] | Floats) -> None:
        if isinstance(values, np.ndarray) and self.holds != "numbers":
            values = [None if np.isnan(value) else value for value in values.tolist()]
        if isinstance(values, list) and (
            self.holds != "numbers" or {*map(type, values)} - _NUMBERS
        ):
            values = [None if value is None else self._cell(value) for value in values]
        self.cells.extend(_drawable(values))

    def _cell(self, value: Any) -> float | None:
        if self.holds == "numbers":
            return value if type(value) in _NUMBERS else None
        if self.holds == "text":
            # Where a block has numbers alone, even whole ones have become floats.
            text = f"{value:.15g}" if isinstance(value, int | float) else str(value)
            known = text in self.labels or len(self.labels) < _MOST_LABELS
            return self.labels.setdefault(text if known else "other", len(self.labels))
        with suppress(ValueError, TypeError):  # ragged, or of strings
            self.arrays.append(np.atleast_1d(_drawable(value)))
            return len(self.arrays) - 1
        return None


def _drawable(values: Any) -> Floats:
    """Numbers that stand for infinity are gaps as it is, since their sums and squares overflow."""
    numbers = np.array(values, dtype=float)
    return np.where(np.abs(numbers) <= _LARGEST, numbers, np.nan)


class Table:
    def __init__(self, directory: Path, name: str) -> None:
        self.reader = TableReader(directory, name)
        self._clear()

    def _clear(self) -> None:
        self.length = 0
        self.columns: dict[str, Column] = {}  # those with a value, as they first appeared
        self.workers: set[int] = set()
        self._series: dict[tuple[str, int | None], Series] = {}

    def refresh(self) -> None:
        if self.reader.rewound():
            self._clear()
        for rows in self.reader.blocks_from(parse_columns):
            self._add(rows)

    def cells(self, name: str) -> Floats:
        if name not in self.columns:
            return np.broadcast_to(np.nan, self.length)
        return self.columns[name].cells.values

    def series(self, name: str, worker: int | None = None) -> Series:
        if (name, worker) not in self._series:
            self._series[name, worker] = Series()
        self._series[name, worker].follow(self.cells(name), self.cells("worker"), worker)
        return self._series[name, worker]

    def _add(self, rows: Columns) -> None:
        for name in dict.fromkeys([*self.columns, *rows.values]):
            values = rows[name]
            if name not in self.columns:
                if (first := next((v for v in values if v is not None and v == v), None)) is None:
                    continue
                self.columns[name] = Column(first, self.length)
            self.columns[name].extend(values)
        self.length += len(rows)
        workers = self.cells("worker")[self.length - len(rows) :]
        self.workers.update(map(int, np.unique(workers[np.isfinite(workers)])))


class RunData:
    """A run's settings, status and tables, as of the last `refresh`."""

    def __init__(self, store: RunFolder) -> None:
        self._store = store
        self._frame: LiveFrame | None = None
        self._warned: set[str] = set()
        self.episodes = Table(store.tables, "episodes")
        self.updates = Table(store.tables, "updates")
        self.evaluations = Table(store.tables, "evaluations")
        self.baseline = Table(store.tables, "baseline")
        self.stages = Table(store.tables, "stages")  # a row for each after the first
        self.refresh()

    def refresh(self) -> None:
        self.settings = self._store.settings()
        self.status = self._store.status()
        for table in (self.episodes, self.updates, self.evaluations, self.baseline, self.stages):
            table.refresh()
            if (loss := table.reader.loss(self.status)) and loss not in self._warned:
                self._warned.add(loss)
                warn(loss, RuntimeWarning)

    def sources(self) -> dict[str, tuple[Table, str]]:
        """The table and column behind each name that has values."""
        sources = {name: (self.episodes, name) for name in self.episodes.columns}
        if "reward" in self.evaluations.columns:
            sources.setdefault("evaluation", (self.evaluations, "reward"))
        for name in self.evaluations.columns:
            if name != "step":
                sources.setdefault(f"evaluation.{name}", (self.evaluations, name))
        for name in self.updates.columns:
            if name not in COLUMNS["updates"]:
                sources[f"updates.{name}" if name in sources else name] = (self.updates, name)
        return sources

    def statistics(self) -> dict[str, Holds]:
        """What each name holds, but for those that only say when and where a row was made."""
        found = {name: table.columns[key].holds for name, (table, key) in self.sources().items()}
        hidden = (*BOOKKEEPING, "evaluation.reward")  # which is "evaluation"
        return {name: holds for name, holds in found.items() if name not in hidden}

    def find(self, name: str) -> tuple[Table, str]:
        sources = self.sources()
        if name in sources:
            return sources[name]
        if name in ("actor_loss", "critic_loss") and not self.updates.length:
            raise NothingToDraw(f"The learner has made no update{self.yet}.")
        if is_of_evaluation(name) and not self.evaluations.length:
            raise NothingToDraw(f"There has been no evaluation{self.yet}.")
        if not is_of_evaluation(name):
            self.require_episodes()
        hint = "" if name in COLUMNS["episodes"] else suggest(name, sources, 6)
        raise NothingToDraw(f"No values of {name!r}{self.yet}. {hint}")

    def require_episodes(self) -> None:
        if not self.episodes.length:
            raise NothingToDraw(f"No episode has ended{self.yet}.")

    @property
    def is_curriculum(self) -> bool:
        """Whether a resume has changed the task, other than to repair it."""
        return not self.stages.cells("repair").all()

    def task_began(self, name: str) -> int:
        """The step after which the values of this name compare."""
        return task_began(self._store.tables, is_of_evaluation(name))

    def stage_starts(self, axis: XAxis) -> Floats:
        """Where each stage after the first begins on the x axis."""
        return self.x(self.stages, np.arange(self.stages.length), axis)

    @property
    def yet(self) -> str:
        """The end of a sentence such as "No episode has ended", while that may still change."""
        return "" if self.status.state in ENDED else " yet"

    def x(self, table: Table, rows: Indices, axis: XAxis) -> Floats:
        """Where a table's rows lie on the x axis."""
        name = _X_COLUMNS[axis]
        if name in table.columns:
            return table.cells(name)[rows]
        if table is self.episodes:
            return rows.astype(float)
        if not self.episodes.length:
            return np.zeros(len(rows))
        # Updates and evaluations go by step: take the place of the episode that ended then.
        ended = np.searchsorted(self.episodes.cells("step"), table.cells("step")[rows], "right")
        return self.x(self.episodes, np.maximum(ended - 1, 0), axis)

    def x_limit(self, axis: XAxis) -> float:
        """How far the run has got on the x axis."""
        tables = [
            table for table in (self.episodes, self.updates, self.evaluations) if table.length
        ]
        ends = [self.x(table, np.array([table.length - 1]), axis)[0] for table in tables]
        return float(np.nanmax([0, *ends]))

    def frame(self) -> "pd.DataFrame":
        """`run.episodes`. Only a user's function needs it, and pandas with it."""
        from rlnb.store.frames import LiveFrame

        self._frame = self._frame or LiveFrame(self._store.tables, "episodes")
        return self._frame.read()
