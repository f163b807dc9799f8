"""The batch script. It names no folder: it starts in the run's."""

import re
import shlex
import sys
from itertools import count
from pathlib import Path

from rlnb.config.slurm import Slurm, seconds_of

# What the script prints, so that its log tells how far it got.
BEGINS = "rlnb: beginning job"
SETUP = "rlnb: setup line"
TRAINER = "rlnb: starting the trainer"
LOG = "logs/slurm.log"


def cpus_per_node(slurm: Slurm, workers: int, threads: int) -> int:
    """The fewest with which the workers fit, beside the trainer on the first node."""
    each, others = slurm.cpus_per_worker, slurm.nodes - 1
    return next(
        cpus
        for cpus in count(threads)
        if (cpus - threads) // each + others * (cpus // each) >= workers
    )


def sbatch_options(slurm: Slurm, workers: int, threads: int, name: str) -> list[str]:
    limit = seconds_of(str(slurm.time)) if slurm.time else 0
    warning = min(max(limit // 10, 10), 300) if limit else 120
    options = {
        "job-name": re.sub(r"[^\w.]+", "-", f"rlnb-{name}", flags=re.ASCII)[:100],
        "nodes": slurm.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cpus_per_node(slurm, workers, threads),
        "time": slurm.time,
        "partition": slurm.partition,
        "account": slurm.account,
        "mem": slurm.memory_per_node,
        "gres": slurm.gpus and f"gpu:{slurm.gpus}",
        "output": LOG,
        "open-mode": "append",
        "signal": f"B:USR1@{warning}",
        "requeue" if slurm.max_requeues else "no-requeue": True,
        "no-kill": True,  # what a lost node means is for on_error to say
        **(slurm.options or {}),
    }
    return [f"--{k}" if v is True else f"--{k}={v}" for k, v in options.items() if v]


def output_option(folder: Path) -> str:
    """Slurm reads %j and the like in the whole path, unless there is a backslash to remove."""
    path = f"{folder}/{LOG}"
    return "--output=" + (path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%"))


def batch_script(slurm: Slurm, options: list[str]) -> str:
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_directive(option)}" for option in options),
        "",
        "rlnb_folder=$PWD",
        "trap '' USR1  # the warning of the time limit, until the trainer listens for it",
        f'echo "{BEGINS} $SLURM_JOB_ID"',
    ]
    for number, command in enumerate(slurm.setup, 1):
        lines += [f"echo '{SETUP} {number}'", f"eval {shlex.quote(command)} || exit"]
    lines += [
        f"echo '{TRAINER}'",
        "# With exec, Slurm's signals reach the trainer, and the job ends when the trainer does.",
        f'exec {_python(slurm)} -u -P -m rlnb.cluster.main "$rlnb_folder" \\',
        '    >>"$rlnb_folder/logs/trainer.log" 2>&1',
    ]
    return "\n".join(lines) + "\n"


def _directive(option: str) -> str:
    """Quoted for sbatch, which has rules of its own. To the shell the line is a comment."""
    name, _, value = option.partition("=")
    if re.fullmatch(r"[\w./:@,+-]*", value):
        return option
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'{name}="{escaped}"'


def _python(slurm: Slurm) -> str:
    python = str(slurm.python or ("python3" if slurm.host else sys.executable))
    home, rest = ('"$HOME"', python[1:]) if python.startswith("~/") else ("", python)
    return f"-- {home}{shlex.quote(rest)}"
