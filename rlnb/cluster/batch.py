"""The trainer as a batch job: taking the folder, and going back into the queue."""

import signal
import sys
from contextlib import suppress
from dataclasses import replace

from rlnb.cluster.report import cancelled, cut_short
from rlnb.cluster.scheduler import Scheduler
from rlnb.store.failure import Failure, failure_to_json
from rlnb.store.folder import ENDED, RunFolder, State
from rlnb.store.lease import Lease
from rlnb.store.tables import add_late_failure
from rlnb.trainer.heartbeat import Heartbeat

_WARNED = "The scheduler warned of the job's end."


def _take_over(folder: RunFolder, scheduler: Scheduler) -> Lease:
    """A job never runs twice at once, so the last trainer is dead, whatever its lease says."""
    status, held = folder.written_status(), folder.lease()
    if status.state in ENDED or not (status.state == "queued" or scheduler.restarts()):
        sys.exit(f"The run is {status.state}, so this job has nothing to do.")
    lease = Lease(folder.path / "leases", max(held.number if held else 0, status.lease) + 1)
    lease.take()
    return lease


class JobHeartbeat(Heartbeat):
    """Ends a run that the scheduler interrupts as "queued", and has its job requeued."""

    def __init__(self, folder: RunFolder, scheduler: Scheduler) -> None:
        super().__init__(folder, _take_over(folder, scheduler), None)
        self._scheduler, self._job = scheduler, scheduler.this_job()
        if sys.platform != "win32":
            signal.signal(signal.SIGUSR1, lambda *_: self.stop(_WARNED))

    def end(self, state: State, reason: str, failure: Failure | None = None) -> None:
        # A signal to the whole job may reach a worker first, which looks like a machine's failure.
        by_signal = state == "stopped" and not self._folder.requested("stop")
        if not by_signal and not (failure and failure.source == "machine"):
            return super().end(state, reason, failure)
        name = self._scheduler.name
        cause = self._scheduler.why_interrupted(self._job, self._folder.path)
        if cause == "CANCELLED":
            return super().end("stopped", cancelled(name))
        if cause:  # whether the job comes back is up to the scheduler, which `Watcher` asks
            return super().end("queued", f"{name} interrupted the job {self._progress()}.")
        if self._is_preempted():
            return self._requeue("was pre-empted")
        if reason == _WARNED:
            return self._requeue("reached its time limit")
        return super().end(state, reason, failure)

    def _requeue(self, event: str) -> None:
        if self.pause_wanted:
            return super().end("stopped", f"Stopped because the job {event} during a pause.")
        if self._scheduler.restarts() >= (most := self._scheduler.request.max_requeues):
            return self._give_up(f"{event}, and max_requeues={most} is used up")
        super().end("queued", f"The job {event} {self._progress()}.")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # or the requeue would kill its own command
        if complaint := self._scheduler.requeue(self._job):
            self._give_up(f"{event}, and {self._scheduler.name} would not requeue it ({complaint})")
        return None

    def _give_up(self, why: str) -> None:
        failure = cut_short(self._scheduler.name, self._job, why)
        failure = replace(failure, run_step=self.status.steps)
        with suppress(OSError):
            add_late_failure(self._folder.tables, failure_to_json(failure))
        super().end("failed", failure.summary, failure)

    def _is_preempted(self) -> bool:
        try:
            report = self._scheduler.report(self._job)
        except OSError:
            return False
        return report.preempted and report.state == "RUNNING"  # in its time of grace

    def _progress(self) -> str:
        return f"after {self.status.steps:,} steps"
