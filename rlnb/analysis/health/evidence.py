"""A run's tables as arrays, and the comparisons of rewards that several findings share."""

import math
from array import array
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlnb.policy.file import from_bytes
from rlnb.policy.spec import PolicySpec
from rlnb.store.columns import parse_columns
from rlnb.store.files import read
from rlnb.store.folder import ENDED, RunFolder, Status
from rlnb.store.tables import COLUMNS, TableReader, read_table, task_began

FEWEST = 10  # episodes that make a mean
SURE = 3.0  # standard errors from which a difference is beyond the noise


@dataclass(frozen=True)
class Finding:
    """One reason why a run learns less than it could.

    Attributes:
        kind: A short name, such as "stuck action". docs/troubleshooting.md lists them.
        message: The evidence, in the run's own names and units.
        advice: One thing to try.
    """

    kind: str
    message: str
    advice: str

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}: {self.message}\nWhat to try: {self.advice}"


class Numbers:
    """The numbers of a growing table, by column. Each row is read once, and a gap is NaN."""

    def __init__(self, tables: Path, name: str) -> None:
        self._reader = TableReader(tables, name)
        self._only = None if name == "updates" else COLUMNS[name]
        self.columns: dict[str, array[float]] = {}
        self.length = self.skipped = 0

    def refresh(self) -> None:
        if self._reader.rewound():
            self.columns, self.length = {}, 0
        for rows in self._reader.blocks_from(parse_columns):
            for name in self._only or dict.fromkeys([*self.columns, *rows.values]):
                if name not in self.columns:
                    self.columns[name] = array("d", [math.nan]) * self.length
                if isinstance(values := rows[name], list):
                    values = np.array([v if isinstance(v, int | float) else None for v in values])
                self.columns[name].frombytes(values.astype(float).tobytes())
            self.length += len(rows)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.array(self.columns.get(name) or np.full(self.length, np.nan))[self.skipped :]


class Tables:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.episodes, self.updates, self.evaluations, self.baseline = self._all = [
            Numbers(folder.tables, name)
            for name in ("episodes", "updates", "evaluations", "baseline")
        ]

    def refresh(self) -> None:
        for table in self._all:
            table.refresh()


class Evidence:
    """A run at one moment. What an older or a recorded run lacks is NaN, and so shows nothing."""

    def __init__(self, tables: Tables, status: Status) -> None:
        tables.refresh()
        self.folder, self.status, self.ended = tables.folder, status, status.state in ENDED
        self.episodes, self.updates = tables.episodes, tables.updates
        self.evaluations, self.baseline = tables.evaluations, tables.baseline
        self.settings = tables.folder.settings()
        self.is_recorded = bool(self.settings.get("recorded"))
        self.algorithm: dict[str, Any] = {} if self.is_recorded else self.settings["algorithm"]
        self.began = task_began(tables.folder.tables)
        judged = task_began(tables.folder.tables, of_evaluation=True)
        for table in (self.episodes, self.updates, self.evaluations):
            # A recording may have every row at step 0.
            after = (judged if table is self.evaluations else self.began) or -1
            table.skipped = int(np.searchsorted(table.columns.get("step", []), after, "right"))
        self.is_warm = bool(self.began or self.settings.get("start_from"))
        self.rewards, self.steps = self.episodes["reward"], self.episodes["step"]
        self.count = len(self.rewards)

    @cached_property
    def policy(self) -> PolicySpec | None:
        """For its names, units and limits."""
        with suppress(OSError, ValueError):
            return from_bytes(read(self.folder.policy_path("last")), "the policy")
        return None

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The last row of `inputs` that rests on enough steps."""
        rows = read_table(self.folder.tables, "inputs")
        return next((row for row in reversed(rows) if row["steps_seen"] >= 1000), {})

    @property
    def has_had_time(self) -> bool:
        """Whether it is fair to expect progress. Many good runs begin with a flat stretch."""
        if self.ended:
            return True
        usual = 20_000 if "buffer_size" in self.algorithm else 100_000
        planned = math.inf if self.is_recorded else self.settings["steps"]
        return bool(self.status.steps >= min(usual, planned / 3))

    def last(self, share: float, stop: int | None = None) -> slice:
        """The episodes before `stop` that cover a share of the steps, but enough for a mean."""
        stop = self.count if stop is None else stop
        if stop <= 0:
            return slice(0, 0)
        span = share * (self.steps[-1] - self.began)
        first = np.searchsorted(self.steps, self.steps[stop - 1] - span, "right")
        return slice(max(0, min(int(first), stop - FEWEST)), stop)

    @cached_property
    def late(self) -> slice:
        late = self.last(0.2)
        return slice(max(late.start, self.count // 2), self.count)

    @cached_property
    def start(self) -> slice:
        """The first episodes: few if learning was quick, and many if they are noisy."""
        sizes = [FEWEST << i for i in range(30) if not i or FEWEST << i <= self.count // 3]
        late = self.rewards[self.late]
        scores = np.array([lead(late, self.rewards[:size]) for size in sizes])
        return slice(
            sizes[(scores > 2 * SURE).argmax() if scores.max() > 2 * SURE else scores.argmax()]
        )

    @cached_property
    def gain(self) -> float:
        return mean(self.rewards[self.late]) - mean(self.rewards[self.start])

    @cached_property
    def has_progressed(self) -> bool:
        return lead(self.rewards[self.late], self.rewards[self.start]) > SURE

    @property
    def can_judge(self) -> bool:
        return self.has_had_time and np.isfinite(self.rewards).sum() >= 2 * FEWEST

    @property
    def is_stalled(self) -> bool:
        """An agent that began from a trained one may have had nothing left to learn."""
        return self.can_judge and not self.has_progressed and not self.is_warm

    def recent(self, name: str) -> np.ndarray:
        """A column of `updates` over the last fifth of the run, without gaps."""
        values = self.updates[name]
        values = values[-max(3, len(values) // 5) :]
        return np.extract(np.isfinite(values), values)

    def quantity(self, name: str, *values: float) -> str:
        """A value or a range of a named signal, with its unit."""
        unit = self.policy.labels.unit(name) if self.policy else ""
        return f"{' to '.join(map(figure, values))} {unit}".strip()

    def change(self, **settings: float) -> str:
        """The argument that changes these settings."""
        name = (
            self.algorithm.get("class", {}).get("name") or f"rlnb.{self.algorithm['name'].upper()}"
        )
        return f"{name}({', '.join(f'{key}={value:.4g}' for key, value in settings.items())})"


def mean(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(values.mean()) if len(values) else math.nan


def median(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) else math.nan


def lead(these: np.ndarray, those: np.ndarray) -> float:
    """By how many standard errors the mean of these is above the mean of those."""
    these, those = these[np.isfinite(these)], those[np.isfinite(those)]
    if min(len(these), len(those)) < 3:
        return 0.0
    # A small sample may by chance lack the rare episodes that make most of the variance.
    few, many = sorted((these, those), key=len)
    variance = max(few.var(ddof=1), many.var(ddof=1)) / len(few) + many.var(ddof=1) / len(many)
    rounding = 1e-9 * abs(these.mean())
    return float((these.mean() - those.mean()) / (math.sqrt(variance) + rounding or 1e-300))


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
