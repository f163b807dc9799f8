"""The trainer as a Slurm job: taking the folder, and going back into the queue."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace

from rlnb.cluster import diagnosis, scheduler
from rlnb.config.slurm import Slurm
from rlnb.store import logs
from rlnb.store.failure import Failure, failure_to_json
from rlnb.store.folder import ENDED, RunFolder, State
from rlnb.store.lease import Lease
from rlnb.store.tables import add_late_failure
from rlnb.trainer.heartbeat import Heartbeat

_WARNED = "Slurm warned of the job's end."


def take_over(folder: RunFolder) -> Lease:
    """Slurm runs a job once at a time, so the last trainer is dead, whatever its lease says."""
    status, held = folder.written_status(), folder.lease()
    if status.state in ENDED or not (status.state == "queued" or scheduler.restarts()):
        sys.exit(f"The run is {status.state}, so this job has nothing to do.")
    lease = Lease(folder.path / "leases", max(held.number if held else 0, status.lease) + 1)
    lease.take()
    return lease


class JobHeartbeat(Heartbeat):
    """Ends a run that Slurm interrupts as "queued", and sees that the job is."""

    def __init__(self, folder: RunFolder, lease: Lease, slurm: Slurm) -> None:
        super().__init__(folder, lease, None)
        self._slurm, self._job = slurm, os.environ["SLURM_JOB_ID"]
        if sys.platform != "win32":
            signal.signal(signal.SIGUSR1, lambda *_: self.stop(_WARNED))

    def end(self, state: State, reason: str, failure: Failure | None = None) -> None:
        # A signal to the whole job may reach a worker first, which looks like a machine's failure.
        by_signal = state == "stopped" and not self._folder.requested("stop")
        if not by_signal and not (failure and failure.source == "machine"):
            return super().end(state, reason, failure)
        log = logs.read(self._folder.logs / "slurm.log")
        cause = diagnosis.interruption(self._job, log)
        if cause == "CANCELLED":
            return super().end("stopped", diagnosis.CANCELLED)
        if cause:  # whether the job comes back is up to Slurm, which `Watcher` asks
            return super().end("queued", f"Slurm interrupted the job {self._progress()}.")
        if self._is_preempted():
            return self._requeue("was pre-empted")
        if reason == _WARNED:
            return self._requeue("reached its time limit")
        return super().end(state, reason, failure)

    def _requeue(self, event: str) -> None:
        if self.pause_wanted:
            return super().end("stopped", f"Stopped because the job {event} during a pause.")
        if scheduler.restarts() >= self._slurm.max_requeues:
            return self._give_up(f"{event}, and max_requeues={self._slurm.max_requeues} is used up")
        super().end("queued", f"The job {event} {self._progress()}.")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # or the requeue would kill scontrol
        code, output = scheduler.here(["scontrol", "requeue", self._job])
        if code:
            self._give_up(f"{event}, and Slurm would not requeue it ({output})")
        return None

    def _give_up(self, why: str) -> None:
        failure = replace(diagnosis.cut_short(self._job, why), run_step=self.status.steps)
        with suppress(OSError):
            add_late_failure(self._folder.tables, failure_to_json(failure))
        super().end("failed", failure.summary, failure)

    def _is_preempted(self) -> bool:
        try:
            report = scheduler.ask(scheduler.here, self._job)
        except OSError:
            return False
        return report.preempted and report.state == "RUNNING"  # in its time of grace

    def _progress(self) -> str:
        return f"after {self.status.steps:,} steps"
