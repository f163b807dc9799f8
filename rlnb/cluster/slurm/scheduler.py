"""Slurm's commands, and the reading of their output."""

import os
import re
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

from rlnb._util.processes import child_environment
from rlnb.cluster.report import FORGOTTEN, OVER, NoAnswer, Report
from rlnb.cluster.slurm import diagnosis, script
from rlnb.cluster.ssh.agent import execute
from rlnb.config.slurm import Slurm
from rlnb.store import files, logs
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import JOB_SCRIPT

Execute = Callable[[list[str]], tuple[int, str]]  # a command's exit code and output


class SlurmScheduler:
    """A `Scheduler`. It runs its commands here, or else `on_host` in the run's remote copy."""

    name = "Slurm"

    def __init__(self, request: Slurm, on_host: Execute | None = None, cluster: str = "") -> None:
        """`cluster` is the one that has the job, if `sbatch` has named one."""
        self.request = request
        self._there = [f"--clusters={cluster}"] if cluster else []
        self._execute: Execute = on_host or execute

    def check_installed(self) -> None:
        if host := self.request.host:
            if self._execute(["sbatch", "--version"])[0] == 127:
                raise ValueError(f"host={host!r} has no sbatch. Name the cluster's login node.")
        elif not shutil.which("sbatch"):
            raise ValueError(
                "cluster is Slurm, but this machine has no sbatch. To submit through ssh, name "
                'the login node: rlnb.Slurm(host="me@login.example.org").'
            )

    def write_script(self, folder: Path, workers: int, threads: int) -> list[str]:
        options = script.sbatch_options(self.request, workers, threads, folder.name)
        files.replace(folder / JOB_SCRIPT, script.batch_script(self.request, options).encode())
        return options

    def submit(self, folder: Path, options: list[str]) -> tuple[str, str]:
        # The options are given again, since SBATCH_* variables in the shell outrank the script.
        command = ["sbatch", "--parsable", *options]
        if self.request.host:
            code, output = self._execute([*command, JOB_SCRIPT])
        else:
            command += [script.output_option(folder), JOB_SCRIPT]
            code, output = execute(command, str(folder), self._environment())
        if code or not (job := re.search(r"(?m)^(\d+)(?:;(\S+))?$", output)):
            raise Failed(diagnosis.rejected(output))
        return job[1], job[2] or ""

    def report(self, job: str) -> Report:
        code, output = self._execute(["scontrol", *self._there, "show", "job", job])
        if code == 0:
            return _from_scontrol(output)
        if "Invalid job id" not in output:  # scontrol knows an ended job for five minutes
            raise NoAnswer(output)
        columns = "State,ExitCode,NodeList"
        code, output = self._execute(["sacct", *self._there, "-nPX", "-j", job, "-o", columns])
        return _from_sacct(output if code == 0 else "")

    def has_lost_first_node(self, report: Report) -> bool:
        """With --no-kill, such a job keeps its other nodes, though nothing is left to use them."""
        if report.state != "RUNNING" or self.request.nodes == 1:
            return False
        code, output = self._execute(["scontrol", "show", "hostnames", report.nodes])
        left = output.split()
        return not code and len(left) < self.request.nodes and report.first_node not in left

    def requeue(self, job: str) -> str | None:
        code, output = self._execute(["scontrol", *self._there, "requeue", job])
        return (output or f"exit code {code}") if code else None

    def cancel(self, job: str) -> bool:
        return self._execute(["scancel", *self._there, job])[0] == 0

    def why_waiting(self, job: str, report: Report) -> str:
        return diagnosis.waiting(job, report)

    def why_interrupted(self, job: str, folder: Path) -> str:
        return diagnosis.interruption(job, logs.read(folder / script.LOG))

    def why_ended(self, job: str, report: Report, folder: Path) -> Failure | None:
        texts = logs.read(folder / script.LOG), logs.read(folder / "logs/trainer.log")
        return diagnosis.ending(job, report, self.request, *texts)

    def this_job(self) -> str:
        return os.environ["SLURM_JOB_ID"]

    def restarts(self) -> int:
        return int(os.environ.get("SLURM_RESTART_COUNT", 0))

    def this_node(self) -> str:
        return os.environ["SLURMD_NODENAME"]

    def this_address(self) -> str:
        _, output = self._execute(["scontrol", "show", "node", self.this_node()])
        address = re.search(r"NodeAddr=(\S+)", output)
        return socket.gethostbyname(address[1] if address else socket.gethostname())

    def node_names(self) -> list[str]:
        code, output = self._execute(["scontrol", "show", "hostnames"])
        if code:
            raise Failed(Failure("machine", f"Slurm did not list the job's nodes: {output}"))
        return output.split()

    def on_node(self, name: str, command: list[str]) -> list[str]:
        cpus = os.environ["SLURM_CPUS_PER_TASK"]  # which a step does not inherit in every version
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={name}", f"--cpus-per-task={cpus}"]
        return ["srun", "--overlap", "--export=ALL", "--mpi=none", *place, *command]

    def _environment(self) -> dict[str, str]:
        """Ours, without the variables of a job that the notebook itself may be running in."""
        ours = dict(os.environ) if self.request.python else child_environment()
        inherited = re.compile(r"SLURM_(?!CONF)|SLURMD_|SRUN_")
        return {name: value for name, value in ours.items() if not inherited.match(name)}


def _from_scontrol(output: str) -> Report:
    def value(name: str) -> str:
        match = re.search(rf"(?<!\S){name}=(\S*)", output)
        return match[1] if match and match[1] not in ("None", "(null)") else ""

    if not value("JobState"):
        raise NoAnswer(output)
    exit_code, preempted = _exit_code(value("ExitCode")), bool(value("PreemptTime"))
    described = value("JobState"), value("Reason"), value("NodeList"), exit_code, preempted
    return Report(*described, value("BatchHost"), int(value("Restarts") or 0))


def _from_sacct(output: str) -> Report:
    # The state may go on, as in "CANCELLED by 1000".
    if not (rows := re.findall(r"^([A-Z_]+)[^|]*\|(\d+:\d+)\|(.*)$", output, re.MULTILINE)):
        return Report(FORGOTTEN)
    state, exit_code, nodes = rows[-1]
    # A job that scontrol no longer knows has ended, even if the accounting has missed its end.
    state = state if state in OVER else FORGOTTEN
    return Report(state, "", "" if nodes == "None assigned" else nodes, _exit_code(exit_code))


def _exit_code(text: str) -> int | None:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    return (-int(match[2]) or int(match[1])) if match else None
