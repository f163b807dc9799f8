"""A run's tables and settings as TensorBoard's event files."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rlnb._util.wording import missing_extra
from rlnb.store.folder import RunFolder
from rlnb.store.rows import Row, means
from rlnb.store.tables import BOOKKEEPING, TableReader

_PREFIX = "events.out.tfevents"
_SECONDS = 1.0  # between looks at the tables


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise missing_extra("Writing for TensorBoard", ["tensorboard"], "tensorboard")


class EventWriter:
    """Copies a run's rows into an event file. `root` may hold the folders of many runs.

    An event file cannot take rows back as a resume does. So each writer begins a new file with
    all the rows that count, and empties the run's older files.
    """

    def __init__(self, store: RunFolder, root: Path | None = None) -> None:
        require_tensorboard()
        self._store, self._settings = store, store.settings()
        created = str(self._settings["created"])
        self._mark = hashlib.sha256(created.encode()).hexdigest()[:8]
        self._began = self._now = time.time()
        with suppress(ValueError):
            self._began = self._now = datetime.fromisoformat(created).timestamp()
        self.folder = self._own_folder(root) if root else store.path / "tensorboard"
        self._readers: dict[str, TableReader] = {}

    def catch_up(self, last: bool = False) -> None:
        """Write the rows that are new. Only the `last` call writes a partial evaluation."""
        from tensorboard.summary.writer.record_writer import RecordWriter

        rewound = [reader.rewound() for reader in self._readers.values()]
        opening = self._begin() if any(rewound) or not rewound else []
        with self._path.open("ab") as file:
            records = RecordWriter(file)
            for event in opening:
                records.write(event.SerializeToString())
            for table, row in self._rows(last):
                self._now = self._began + row["time"] if row.get("time") else self._now
                values = {f"{table}/{k}": v for k, v in row.items() if k not in BOOKKEEPING}
                step = row.get("step") or row.get("episode") or 0  # A recording may have no steps.
                records.write(self._event(int(step), summary=_summary(values)).SerializeToString())

    def _own_folder(self, root: Path) -> Path:
        folder = root / self._store.path.resolve().name
        taken = any(not path.name.endswith(self._mark) for path in folder.glob(f"{_PREFIX}.*"))
        return folder.with_name(f"{folder.name}-{self._mark}") if taken else folder

    def _begin(self) -> list[Any]:
        """Start on a new file, and return its first events."""
        self.folder.mkdir(parents=True, exist_ok=True)
        older = list(self.folder.glob(f"{_PREFIX}.*.{self._mark}"))
        for path in older:
            path.write_bytes(b"")  # A TensorBoard that is following it would trip if it went.
        tables = ("episodes", "updates", "evaluations", "stages")
        self._readers = {table: TableReader(self._store.tables, table) for table in tables}
        for reader in self._readers.values():
            reader.rewound()
        self._played: list[Row] = []  # the episodes of the newest evaluation
        self._path = self.folder / f"{_PREFIX}.{int(self._began)}.{len(older):04}.{self._mark}"
        return list(self._opening())

    def _opening(self) -> Iterator[Any]:
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        yield self._event(0, file_version="brain.Event:2")
        # This has a TensorBoard that is already running drop what it has read of older files.
        yield self._event(0, session_log=SessionLog(status=SessionLog.START))
        settings = dict(_flat(self._settings))
        yield self._event(0, summary=hparams_pb(settings, self.folder.name, self._began))
        yield self._event(0, summary=_summary({"settings": json.dumps(settings, indent=1)}))

    def _rows(self, last: bool) -> Iterator[tuple[str, Row]]:
        for table, reader in self._readers.items():
            for row in (row for block in reader.blocks() for row in block):
                if table != "evaluations":
                    kept = ("step", "changes", "replay") if table == "stages" else row
                    yield table, {name: row[name] for name in kept}
                    continue
                if self._played and self._played[0]["step"] != row["step"]:
                    yield self._evaluation()
                self._played.append(row)
        if self._played and (last or len(self._played) == self._settings.get("eval_episodes")):
            yield self._evaluation()

    def _evaluation(self) -> tuple[str, Row]:
        rows, self._played = self._played, []
        return "evaluations", means(rows)

    def _event(self, step: int, **contents: Any) -> Any:
        from tensorboard.compat.proto.event_pb2 import Event

        return Event(wall_time=self._now, step=step, **contents)


@contextmanager
def following(store: RunFolder, option: bool | str, warn: Callable[[str], None]) -> Iterator[None]:
    """Write as the option `tensorboard` says while the block runs. Trouble there ends no run."""
    done = threading.Event()

    def follow() -> None:
        try:
            writer = EventWriter(store, None if option is True else Path(str(option)))
            writer.catch_up()
            while not done.wait(_SECONDS):
                writer.catch_up()
            writer.catch_up(last=True)
        except Exception as error:
            warn(
                f"TensorBoard's files are no longer written: {error} The run goes on, and "
                "run.to_tensorboard() writes them afterwards."
            )

    thread = threading.Thread(target=follow if option else None, name="tensorboard", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _summary(values: dict[str, Any]) -> Any:
    """Numbers become curves, strings text, and arrays of numbers histograms."""
    from tensorboard.compat.proto.summary_pb2 import Summary

    summary = Summary()
    for tag, value in values.items():
        if isinstance(value, int | float):
            summary.value.add(tag=tag, simple_value=float(value))
        elif isinstance(value, str):
            from tensorboard.plugins.text.summary_v2 import text_pb

            # TensorBoard reads Markdown, in which an indented line stays as it is.
            summary.MergeFrom(text_pb(tag, "    " + value.replace("\n", "\n    ")))
        elif value:
            from tensorboard.plugins.histogram.summary_v2 import histogram_pb

            with suppress(ValueError, TypeError):  # ragged, or of strings
                # One gap would make every bucket's edges NaN, and its count 0.
                numbers = np.array(value, float)
                summary.MergeFrom(histogram_pb(tag, numbers[~np.isnan(numbers)]))
    return summary


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "env_kwargs" and isinstance(value, dict):
            value = value.get("value", value)
        if isinstance(value, dict) and not value.keys() & {"value", "import", "pickle"}:
            yield from _flat(value, f"{prefix}{key}.")
        elif prefix or key not in ("created", "directory", "paths"):
            yield prefix + key, value if isinstance(value, int | float) else _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    is_code = isinstance(value, dict) and value.keys() & {"value", "import", "pickle"}
    return str(value.get("name", value) if is_code else value)
