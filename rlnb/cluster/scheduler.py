"""What rlnb needs of a batch scheduler. Another one is a class with these members."""

from pathlib import Path
from typing import Protocol

from rlnb.cluster.report import Report
from rlnb.cluster.slurm.scheduler import SlurmScheduler
from rlnb.cluster.ssh.remote import Remote
from rlnb.config.slurm import Slurm
from rlnb.store.failure import Failure


class Scheduler(Protocol):
    name: str
    request: Slurm  # what the user has asked for

    def check_installed(self) -> None:
        """Raise ValueError if its commands are missing."""

    def write_script(self, folder: Path, workers: int, threads: int) -> list[str]:
        """Write the script that runs `rlnb.cluster.main`. Returns the options to submit it with."""

    def submit(self, folder: Path, options: list[str]) -> tuple[str, str]:
        """The new job's id, and its cluster where a site has several. Raises `Failed`."""

    def report(self, job: str) -> Report:
        """Raises OSError if there is no answer."""

    def has_lost_first_node(self, report: Report) -> bool: ...

    def requeue(self, job: str) -> str | None:
        """Returns the scheduler's complaint, if it refuses."""

    def cancel(self, job: str) -> bool: ...

    def why_waiting(self, job: str, report: Report) -> str: ...

    def why_interrupted(self, job: str, folder: Path) -> str:
        """The state that the scheduler is ending the job with, if any."""

    def why_ended(self, job: str, report: Report, folder: Path) -> Failure | None:
        """For a job that ended before its trainer wrote a last status. None if it was cancelled."""

    # The rest is for the trainer, inside its job.

    def this_job(self) -> str: ...

    def restarts(self) -> int: ...

    def this_node(self) -> str: ...

    def this_address(self) -> str:
        """The IP address at which the other nodes reach this one."""

    def node_names(self) -> list[str]: ...

    def on_node(self, name: str, command: list[str]) -> list[str]:
        """The command that runs `command` on a node, and passes our standard streams through."""


def scheduler_for(request: Slurm, remote: Remote | None = None, cluster: str = "") -> Scheduler:
    return SlurmScheduler(request, remote.execute if remote else None, cluster)
