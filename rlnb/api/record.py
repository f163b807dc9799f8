"""`record`: an ordinary run out of somebody else's training loop."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

from rlnb._util.warn import warn
from rlnb.api.log import Log
from rlnb.api.progress import check_show, following
from rlnb.api.run import control_of
from rlnb.stats.recorder import unknown_track
from rlnb.stats.values import check_count, column
from rlnb.store.failure import Failure, failure_to_json
from rlnb.store.folder import RunFolder, State, Status, new_folder, timestamp
from rlnb.store.inbox import Inbox
from rlnb.store.rows import Row
from rlnb.store.tables import TableWriter
from rlnb.worker.diagnosis import diagnose

_RESERVED = ("created", "recorded", "rlnb_format")


@contextmanager
def record(
    folder: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    show: Any = True,
) -> Iterator[Log]:
    """Record a loop of your own as a run, with the live dashboard.

    Use it as `with rlnb.record() as log:`, then `log.wrap(env)`, `log.episode(...)` and
    `log.update(step, ...)`. `log.run` is the run. An exception in the block marks it failed,
    and its rows stay.

    Args:
        folder: The run folder. By default a new one under `runs`.
        settings: What describes this run, for `rlnb.compare`. "steps" is the total for progress.
        show: False for silence, or a list of panels.
    """
    show, described = check_show("show", show), _describe(settings)
    with new_folder(folder, "recorded") as store:
        recording = _Recording(store, {"created": timestamp(), "recorded": True, **described})
    log = Log(store.path)
    with following(control_of(log.run), show):
        try:
            yield log
        except KeyboardInterrupt:
            recording.end("stopped", "Stopped by an interrupt.")
            raise
        except BaseException as error:
            failure = diagnose(error, "learner", "It was raised in the block of rlnb.record.")
            recording.end("failed", failure.summary, failure)
            raise
        recording.end("finished", "The recording has ended.")


def _describe(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise TypeError(f"settings must be a dict, not {settings!r:.80}.")
    if taken := [name for name in _RESERVED if name in (settings or {})]:
        raise ValueError(f"settings cannot hold {taken[0]!r}, which rlnb sets. Use another name.")

    def as_json(value: Any) -> Any:
        return (
            value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", repr(value))
        )

    text = json.dumps(dict(settings or {}), default=as_json)
    return dict(json.loads(text, parse_constant=str))


class _Recording:
    """Holds the folder in a trainer's place, and moves rows from the inbox to the tables."""

    def __init__(self, store: RunFolder, settings: dict[str, Any]) -> None:
        self._store, self._lease = store, store.claim()
        self._inbox, self._tables = Inbox(store.path), TableWriter(store.tables, self._lease.number)
        self._status = Status("running", lease=self._lease.number)
        self._began, self._lengths = time.time(), 0
        self._workers: dict[str, dict[str, Any]] = {}
        self._envs: dict[tuple[str, int], int] = {}
        self._names: set[str] = set()
        self._unseen: dict[str, str] = {}  # tracked names that some wrapper had not found
        self._error: Exception | None = None
        self._done = threading.Event()
        store.write_status(self._status)
        store.write_settings(settings)
        self._thread = threading.Thread(target=self._follow, name="rlnb-record", daemon=True)
        self._thread.start()

    def end(self, state: State, reason: str, failure: Failure | None = None) -> None:
        self._done.set()
        self._thread.join()
        self._inbox.seal()
        self._try_merging()
        if not self._error:  # After an error, the inbox holds rows that the tables lack.
            self._inbox.remove()
        own_error = None if failure else self._error
        if own_error:
            failure = diagnose(
                own_error, "machine" if isinstance(own_error, OSError) else "settings"
            )
            state, reason = "failed", failure.summary
        if failure:
            self._tables.add("failures", failure_to_json(failure))
        self._tables.close()
        ending = replace(self._status, state=state, reason=reason, failure=failure, speed=0.0)
        self._store.write_status(replace(ending, failures=int(bool(failure))))
        if own_error:
            raise own_error
        for name, hint in self._unseen.items():
            if not any(f"{known}.".startswith(f"{column(name)}.") for known in self._names):
                warn(str(unknown_track(name, hint)), RuntimeWarning)

    def _follow(self) -> None:
        while not self._done.wait(0.2):
            self._try_merging()

    def _try_merging(self) -> None:
        status = self._status
        if isinstance(self._error, OSError):  # The disk may be back, and the rows are still there.
            self._error, status.notes = None, {}
        try:
            self._lease.beat()
            for sender, entry in () if self._error else self._inbox.take():
                self._add(sender, entry)
            self._tables.flush()
            status.time = time.time() - self._began
            status.speed, status.workers = status.steps / status.time, list(self._workers.values())
            self._store.write_status(status)
            check_count(len(self._names))
        except (OSError, ValueError) as error:
            self._error = self._error or error
            status.notes = {"warning: recording": f"Rows are not being recorded: {error}"}

    def _add(self, sender: str, entry: Row) -> None:
        status, row = self._status, entry["row"]
        seconds = round(entry["posted"] - self._began, 4)
        if entry["table"] == "episodes":
            self._lengths += (length := row.get("length") or 0)
            worker = self._worker(sender)
            worker["steps"] += length
            worker.update(speed=worker["steps"] / max(seconds, 1e-3), last_heard=entry["posted"])
            row = {
                "episode": status.episodes,
                "step": self._lengths or status.steps,
                "worker": worker["worker"],
                "env_index": self._envs.setdefault((sender, entry.get("env", 0)), len(self._envs)),
                **row,
            }
            status.episodes += 1
        status.steps = max(status.steps, row["step"] or 0)
        self._names.update(entry["row"])
        self._unseen |= entry.get("unseen", {})
        self._tables.add(entry["table"], {**row, "time": seconds})

    def _worker(self, sender: str) -> dict[str, Any]:
        pid, _, host = sender.partition("@")
        new = {
            "worker": len(self._workers),
            "host": host,
            "pid": int(pid),
            "steps": 0,
            "restarts": 0,
        }
        return self._workers.setdefault(sender, new)
