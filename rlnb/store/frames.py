"""Tables as DataFrames. Apart from `tables`, because workers load no pandas."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlnb.store.rows import Row
from rlnb.store.tables import COLUMNS, TableReader


def to_frame(rows: Sequence[Row], columns: Sequence[str]) -> pd.DataFrame:
    """The built-in `columns` first, then the others as they first appear. Gaps are NaN."""
    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=list(dict.fromkeys([*columns, *frame.columns])))
    for name in _of_objects(frame):
        frame[name] = _column(frame[name].tolist())
    return frame


def _of_objects(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)]


def _column(values: list[Any]) -> "pd.Series[Any]":
    if all(value is None or isinstance(value, int | float) for value in values):
        return pd.Series(values, dtype=float)  # booleans with gaps, or nothing but gaps
    cells = np.empty(len(values), dtype=object)
    for position, value in enumerate(values):
        cells[position] = _array(value) if isinstance(value, list) else value
    return pd.Series(cells).fillna(np.nan)


def _array(values: list[Any]) -> np.ndarray:
    array = np.array(values)
    return array.astype(float) if array.dtype == object else array  # null stands for NaN


class LiveFrame:
    """A table's DataFrame, brought up to date on each read."""

    def __init__(self, directory: Path, table: str) -> None:
        self.reader = TableReader(directory, table)
        self._columns = COLUMNS[table]
        self._frame = to_frame([], self._columns)
        self._lock = threading.Lock()

    def read(self) -> pd.DataFrame:
        with self._lock:
            if self.reader.rewound():
                self._frame = to_frame([], self._columns)
            if blocks := [to_frame(rows, self._columns) for rows in self.reader.blocks()]:
                self._frame = _join([part for part in (self._frame, *blocks) if len(part)])
            return self._frame.copy()


def _join(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, with the dtypes that reading all rows at once would give."""
    frame = pd.concat(parts, ignore_index=True)
    for name in _of_objects(frame):
        if not any(name in part and part[name].dtype == object for part in parts):
            frame[name] = _column(frame[name].tolist()).infer_objects()
    return frame
