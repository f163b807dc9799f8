"""Lines of a table as columns. Rows of numbers alone never become dicts."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from rlnb.store.rows import parse_rows


@dataclass(frozen=True)
class Columns:
    length: int
    values: dict[str, list[Any] | np.ndarray]  # a gap is None in a list, and NaN in an array

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, name: str) -> list[Any] | np.ndarray:
        return self.values[name] if name in self.values else np.full(self.length, np.nan)


def parse_columns(lines: bytes) -> tuple[Columns, int]:
    """As `parse_rows`, and quicker where the first row has every name."""
    try:
        names = tuple(msgspec.json.decode(lines.partition(b"\n")[0], type=dict))
        records = _decoder(names).decode_lines(lines)
    except (msgspec.DecodeError, ValueError):  # text, arrays, a new name, or damage
        rows, damaged = parse_rows(lines)
        names = tuple(dict.fromkeys(chain.from_iterable(rows)))
        return Columns(len(rows), {n: [row.get(n) for row in rows] for n in names}), damaged
    cells = chain.from_iterable(map(msgspec.structs.astuple, records))
    table = np.fromiter(cells, float, len(records) * len(names)).reshape(len(records), len(names))
    return Columns(len(records), dict(zip(names, table.T, strict=True))), 0


@lru_cache(32)
def _decoder(names: tuple[str, ...]) -> "msgspec.json.Decoder[Any]":
    keys = {f"field{place}": name for place, name in enumerate(names)}  # any text may be a name
    fields: list[Any] = [(field, float | bool | None, None) for field in keys]
    record = msgspec.defstruct("Row", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record)
