"""Following a batch job: its folder, the scheduler and the mirror, as one status."""

import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlnb.cluster.report import FORGOTTEN, Report, cancelled
from rlnb.cluster.scheduler import scheduler_for
from rlnb.cluster.ssh.remote import MIRRORED, Remote
from rlnb.config.cluster import slurm_of
from rlnb.config.slurm import Slurm
from rlnb.store import files, home
from rlnb.store.failure import failure_to_json
from rlnb.store.folder import ENDED, JOB_RECORD, JOB_SCRIPT, RunFolder, Status
from rlnb.store.tables import add_late_failure

_SILENCE = 5.0  # seconds without a heartbeat after which the scheduler is asked
_WINDING_UP = 20  # looks at a job that has written its last status, half a second apart


@dataclass(frozen=True)
class SlurmJob:
    """A run's job, as Slurm last described it.

    Attributes:
        id: Slurm's job id.
        state: Such as "PENDING", "RUNNING" or "COMPLETED"; "UNKNOWN" if Slurm cannot tell.
        nodes: Its nodes in Slurm's notation, such as "n[1-2]".
        reason: Why it waits, in Slurm's words.
        script: The batch script.
        cluster: Which cluster has the job, on a site with several. Otherwise empty.
    """

    id: str
    state: str
    nodes: str
    reason: str
    script: str = field(repr=False)
    cluster: str = field(default="", repr=False)


class _Backoff:
    """Says when to try again: often at first, and then ever more rarely."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self.restart()

    def restart(self) -> None:
        self._next, self._gap = 0.0, 1.0

    def due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next, self._gap = now + self._gap, min(1.3 * self._gap, self._longest)
        return True


class Watcher:
    """Follows one job. It works only when asked, so an idle notebook asks nothing."""

    def __init__(self, store: RunFolder, record: dict[str, Any]) -> None:
        self.id: str = record["id"]
        self._store, self._cluster = store, record.get("cluster", "")
        self._remote = Remote(record["host"], record["folder"]) if record["host"] else None
        # The settings name no batch job if another process has just resumed the run elsewhere.
        request = slurm_of(store.settings()) or Slurm()
        self._scheduler = scheduler_for(request, self._remote, self._cluster)
        self._report = Report(**record.get("last", {"state": "PENDING"}))
        self._lock = threading.RLock()
        self._polls, self._pulls, self._retries = _Backoff(30), _Backoff(1), _Backoff(15)
        self._asked_at = float("-inf")
        self._mirrored = ""
        self._to_collect = bool(record.get("to_collect"))
        self._troubles: dict[str, str] = {}

    def status(self) -> Status:
        with self._lock:
            if self._remote and self._store.written_status().state not in ENDED:
                self._mirror(self._remote)
            status = self._store.written_status()
            if status.state not in ENDED and "connection" not in self._troubles:
                status = self._with_report(status)
            if status.state in ENDED:
                return self._collected(self._remote) if self._remote else status
            return replace(status, notes={**status.notes, **self._troubles})

    def job(self) -> SlurmJob:
        with self._lock:
            if not self._report.over and time.monotonic() - self._asked_at > 2:
                self._poll()
            report, script = self._report, (self._store.path / JOB_SCRIPT).read_text("utf-8")
            if "scheduler" in self._troubles:
                report = Report(FORGOTTEN)
        reason = report.reason if report.state == "PENDING" else ""
        return SlurmJob(self.id, report.state, report.nodes, reason, script, self._cluster)

    def deliver(self) -> None:
        """See that a request has arrived, or raise rather than let the caller wait for nothing."""
        with self._lock:
            for backoff in (self._polls, self._pulls, self._retries):
                backoff.restart()
            if (status := self.status()).state in ENDED:
                return
            if trouble := self._troubles.get("connection") or (
                status.state == "queued" and self._troubles.get("scheduler")
            ):
                raise ConnectionError(f"{trouble} The request is passed on once that has mended.")

    def busy(self, state: str) -> RuntimeError:
        return RuntimeError(
            f"The run is {state} already, as {self._scheduler.name} job {self.id}. Follow it with "
            "run.show() or run.wait(), or end it with run.stop()."
        )

    def take_back(self) -> None:
        """Before a resume: see that the job has ended, and that its checkpoints are here."""
        if (state := self.status().state) not in ENDED:
            raise self.busy(state)
        if not self._remote or (_record(self._store) or {}).get("collected"):
            return
        with self._lock:
            place = f"{self._remote.host}:{self._remote.folder}"
            try:
                found = self._remote.pull(self._store.path, ["checkpoints"], {})
                self._to_collect = found is not None
                self._collected(self._remote)
            except ConnectionError as error:
                raise ConnectionError(f"The checkpoints are in {place}, but: {error}") from None
            finally:
                self._remote.close()
            if found is None and not any(self._store.checkpoints.glob("*.json")):
                raise RuntimeError(
                    f"The run cannot go on: its checkpoints were in {place}, which is gone."
                )

    def _collected(self, remote: Remote) -> Status:
        """The last status, after one try to bring the run home and delete its remote copy."""
        if self._to_collect and not _is_copy(self._store):
            self._to_collect = False
            with suppress(OSError):  # The next process that opens the run tries again.
                self._collect(remote)
        remote.close()
        return self._store.written_status()

    def _collect(self, remote: Remote) -> None:
        for _ in range(_WINDING_UP):  # A job prints for a moment after its last status.
            if self._report.over or self._scheduler.report(self.id).over:
                break
            time.sleep(0.5)
        else:
            return
        found = remote.pull(self._store.path, ["checkpoints", "logs"], {}) is not None
        if not self._is_current():
            return
        if left := remote.discard(self._store.path):
            status = self._store.written_status()
            status.notes["warning: remote"] = (
                f"{len(left):,} file(s) that the job wrote, such as {left[0]}, are only on the "
                f"cluster, so they were left in {remote.host}:{remote.folder}."
            )
            self._store.write_status(status)
        self._remember(to_collect=False, collected=found)

    def _mirror(self, remote: Remote) -> None:
        if not (self._retries if "connection" in self._troubles else self._pulls).due():
            return
        requests = {"pause": self._store.requested("pause")}
        requests |= {"stop": True} if self._store.requested("stop") else {}
        try:
            self._pull(remote, requests)
        except OSError as error:
            self._troubles["connection"] = (
                f"The connection to {remote.host} is down ({error}). The job is not affected, and "
                "what is shown catches up by itself."
            )
        else:
            self._troubles.pop("connection", None)
            self._retries.restart()

    def _pull(self, remote: Remote, requests: dict[str, bool]) -> None:
        text, path = remote.pull(self._store.path, MIRRORED, requests), self._store.path
        if text and text != self._mirrored and self._is_current():
            files.replace(path / "status.json", text.encode())
            self._mirrored = text

    def _with_report(self, status: Status) -> Status:
        if status.state != "queued" and self._is_heard():
            self._polls.restart()
            self._troubles.pop("scheduler", None)
            if self._report.state != "RUNNING":
                self._report, self._asked_at = Report("RUNNING"), float("-inf")
            return status
        if self._polls.due():
            self._poll()
            if status.state == "queued" and self._store.requested("stop"):
                self._cancel()
        if self._report.over:
            return self._settle()
        if "scheduler" in self._troubles and status.state != "queued":
            return self._store.status()  # the lease is all that there is to go by
        if status.state != "queued" and self._report.state in ("RUNNING", "SUSPENDED"):
            return status
        before = status.reason if status.state == "queued" else ""
        reason = f"{before} {self._scheduler.why_waiting(self.id, self._report)}".strip()
        return replace(status, state="queued", reason=reason, speed=0.0)

    def _is_heard(self) -> bool:
        lease = self._store.lease()
        return bool(lease and time.time() - lease.path.stat().st_mtime < _SILENCE and lease.alive())

    def _poll(self) -> None:
        self._asked_at, before = time.monotonic(), self._report
        try:
            self._report = self._rescued(self._scheduler.report(self.id))
        except OSError as error:
            name = self._scheduler.name
            self._troubles["scheduler"] = f"{name} cannot be asked about job {self.id}: {error}."
            return
        self._troubles.pop("scheduler", None)
        if self._report.state != before.state:
            self._polls.restart()
            self._polls.due()
        if self._report.over:
            self._remember(last=asdict(self._report))  # the scheduler soon forgets

    def _remember(self, **facts: Any) -> None:
        with suppress(OSError):
            if (record := _record(self._store)) and record["id"] == self.id:
                files.write_json(self._store.path / JOB_RECORD, {**record, **facts})

    def _rescued(self, report: Report) -> Report:
        """Requeue a job whose trainer went down with its node, or else end it."""
        scheduler = self._scheduler
        if not scheduler.has_lost_first_node(report):
            return report
        # Each status comes before its command, which ends this process if it is part of the job.
        used_up = report.restarts >= scheduler.request.max_requeues
        status = self._store.written_status()
        if not used_up and not self._store.requested("stop") and status.state not in ENDED:
            why = f"Node {report.first_node} was lost."
            self._store.write_status(replace(status, state="queued", reason=why, speed=0.0))
            scheduler.requeue(self.id)  # which is refused if another watcher was quicker
            if not scheduler.has_lost_first_node(report := scheduler.report(self.id)):
                return report
        self._report = Report("NODE_FAIL", nodes=report.first_node)
        self._settle()
        return self._report if scheduler.cancel(self.id) else report

    def _cancel(self) -> None:
        if not self._report.over and self._report.state != "COMPLETING":
            with suppress(OSError):
                self._scheduler.cancel(self.id)
                self._poll()

    def _settle(self) -> Status:
        """The job is over. Write the last status, if its trainer has not."""
        if self._remote:
            try:
                self._pull(self._remote, {})
            except OSError:
                return self._store.written_status()
        # Listing the folder makes NFS look again at what the trainer wrote last.
        list(self._store.path.iterdir())
        status = self._store.written_status()
        if status.state in ENDED or not self._is_current():
            return status
        failure = self._scheduler.why_ended(self.id, self._report, self._store.path)
        lease = self._store.lease()
        status = replace(status, speed=0.0, lease=max(status.lease, lease.number if lease else 0))
        if self._store.requested("stop") and (status.state == "queued" or not failure):
            status = replace(status, state="stopped", reason="Stopped on request.")
        elif failure:
            failure = replace(failure, run_step=status.steps)
            status = replace(status, state="failed", reason=failure.summary, failure=failure)
        else:
            status = replace(status, state="stopped", reason=cancelled(self._scheduler.name))
        with suppress(OSError):  # the folder may be someone else's
            self._store.write_status(status)
            if status.failure:
                add_late_failure(self._store.tables, failure_to_json(status.failure))
        return status

    def _is_current(self) -> bool:
        """False once another process has resumed the run."""
        return (record := _record(self._store)) is not None and record["id"] == self.id


def current(store: RunFolder, known: Watcher | None) -> Watcher | None:
    """A watcher of the run's present job: the `known` one, unless there is a newer job."""
    if (record := _record(store)) is None:
        return None
    if _is_copy(store) and store.written_status().state not in ENDED:
        return None  # The job is the original's.
    return known if known and known.id == record["id"] else Watcher(store, record)


def _is_copy(store: RunFolder) -> bool:
    """A move to another disk makes a copy too, but leaves no original to follow the job."""
    return (original := home.copied_from(store.path)) is not None and Path(original).exists()


def _record(store: RunFolder) -> dict[str, Any] | None:
    try:
        return dict(files.read_json(store.path / JOB_RECORD))
    except FileNotFoundError:
        return None
