"""What a batch scheduler says about a job. The states of every scheduler go by Slurm's names."""

from dataclasses import dataclass

from rlnb.store.failure import Failure

FORGOTTEN = "UNKNOWN"  # the job has ended, and the scheduler no longer knows how
OVER = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT", FORGOTTEN),
)
RESUME = "run.resume() goes on from the last checkpoint."


class NoAnswer(OSError):
    """The scheduler could not be asked. That says nothing about the job."""


@dataclass(frozen=True)
class Report:
    state: str
    reason: str = ""
    nodes: str = ""
    exit_code: int | None = None  # negative for a signal
    preempted: bool = False
    first_node: str = ""  # where the batch script runs
    restarts: int = 0

    @property
    def over(self) -> bool:
        return self.state in OVER


def cancelled(scheduler: str) -> str:
    return f"Stopped because the {scheduler} job was cancelled."


def cut_short(scheduler: str, job: str, why: str) -> Failure:
    advice = f"Give {scheduler}(...) a longer time= or more max_requeues=. {RESUME}"
    return Failure("machine", f"job {job} {why}.", advice)
