"""Why a job waits or has ended, from what Slurm says and from the job's logs."""

import re

from rlnb.cluster.report import FORGOTTEN, RESUME, Report, cut_short
from rlnb.cluster.slurm import script
from rlnb.config.slurm import Slurm
from rlnb.store.failure import Failure, dead_trainer

_WAITS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "it is next, once enough nodes are free",
    "BeginTime": "it may not begin yet",
    "JobHeldUser": "it is on hold",
    "JobHeldAdmin": "an administrator has put it on hold",
    "PartitionTimeLimit": "its time= is more than the partition allows, so it may never start",
    "PartitionNodeLimit": "its nodes= does not suit the partition, so it may never start",
    "PartitionConfig": "the partition cannot give what it asks for, so it may never start",
    "ReqNodeNotAvail": "nodes that it needs are down or reserved",
}
# The cause that slurmstepd writes into a job's log, and the state that it stands for.
_CAUSES = {
    "TIME LIMIT": "TIMEOUT",
    "PREEMPTION": "PREEMPTED",
    "NODE FAILURE": "NODE_FAIL",
    "JOB REQUEUE": "REQUEUED",
}


def waiting(job: str, report: Report) -> str:
    if report.state == "PENDING":
        words = _WAITS.get(report.reason.partition(",")[0])
        why = f": {words} ({report.reason})" if words else report.reason and f" ({report.reason})"
        return f"Job {job} is waiting in Slurm's queue{why}."
    if report.state == "RUNNING":
        return f"Job {job} is setting up on {report.nodes}."
    return f"Job {job} is {report.state.lower().replace('_', ' ')}, and has no trainer."


def _last_attempt(job: str, log: str) -> str:
    """A log holds every start of every job of the run."""
    _, began, rest = log.rpartition(f"{script.BEGINS} {job}\n")
    return rest if began else ""


def interruption(job: str, log: str) -> str:
    """The state that the job's log says Slurm ended it with, if any."""
    found = re.search(rf"\*\*\* JOB {job} ON \S+ CANCELLED AT (.*)\*\*\*", _last_attempt(job, log))
    if not found:
        return ""
    return next((state for words, state in _CAUSES.items() if words in found[1]), "CANCELLED")


def rejected(output: str) -> Failure:
    said = re.sub(r"(?m)^sbatch: (error: )?", "", output)
    advice = "Check partition, account, time, memory and CPUs against what `sinfo` offers."
    return Failure("settings", f"Slurm rejected the job: {said}", advice)


def ending(job: str, report: Report, slurm: Slurm, log: str, trainer_log: str) -> Failure | None:
    """For a job that ended with no last word from its trainer. None if it was cancelled."""
    state = report.state if report.state not in (FORGOTTEN, "FAILED") else interruption(job, log)
    log = _last_attempt(job, log)
    where = f" on {report.nodes}" if report.nodes else ""
    if state == "OUT_OF_MEMORY" or re.search(r"oom[-_]kill|Exceeded job memory limit", log):
        advice = (
            "Raise memory_per_node, use fewer workers or a smaller buffer_size, or look for what "
            f"grows in the environment. {RESUME}"
        )
        return Failure("machine", f"job {job} ran out of memory{where}.", advice)
    if state in ("CANCELLED", "REQUEUED"):  # the second was cancelled once back in the queue
        return None
    if state in ("TIMEOUT", "DEADLINE"):
        why = "reached its time limit before it could go back into the queue"
        return cut_short("Slurm", job, why)
    if state in ("NODE_FAIL", "BOOT_FAIL"):
        return Failure("machine", f"a node of job {job} failed{where}.", RESUME)
    if state == "PREEMPTED":
        return Failure("machine", f"job {job} was pre-empted, and not requeued.", RESUME)
    if script.TRAINER in log:
        return _dead_trainer(f"the trainer of job {job}{where}", report, trainer_log)
    if lines := re.findall(rf"{script.SETUP} (\d+)\n", log):
        command = "".join(slurm.setup[int(lines[-1]) - 1 :][:1])
        return Failure(
            "settings",
            f"setup line {lines[-1]} failed{where}: {command}",
            "Mend the line, and go on with run.resume(cluster=rlnb.Slurm(...)).",
            traceback=log.rpartition(f"{script.SETUP} {lines[-1]}\n")[2][-2000:],
        )
    return Failure(
        "machine",
        f"job {job} ended{where} before its script had begun (Slurm's state: {report.state}).",
        "Unless it was cancelled in the queue, the nodes may not see the run folder. Put it on a "
        "shared file system, such as your home.",
    )


def _dead_trainer(who: str, report: Report, log: str) -> Failure:
    end = log.rstrip()[-2000:]
    cause = re.search(
        r"No module named [^)\s]+|Unknown option: -P|exec: .*|.*: No such file or directory",
        "\n".join(end.splitlines()[-3:]),
    )
    if cause and (report.exit_code is None or report.exit_code > 0):
        said = "its Python is older than 3.11" if "-P" in cause[0] else cause[0]
        advice = "Give Slurm(...) a python= with this version of rlnb, or setup= lines to load one."
        return Failure("machine", f"{who} could not start: {said}", advice, traceback=end)
    return dead_trainer(who, report.exit_code, end)
