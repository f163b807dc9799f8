"""`Slurm`: what to ask of a Slurm cluster."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

from rlnb._util import arguments

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
# Options of sbatch that an argument stands for, and those that the job depends on.
_ARGUMENTS = {
    "nodes": "nodes",
    "time": "time",
    "partition": "partition",
    "account": "account",
    "mem": "memory_per_node",
    "cpus-per-task": "cpus_per_worker",
    "requeue": "max_requeues",
    "no-requeue": "max_requeues",
}
_RESERVED = (
    *("array", "chdir", "error", "ntasks", "ntasks-per-node", "open-mode"),
    *("output", "signal", "test-only", "wait", "wrap"),
)


@dataclass(frozen=True)
class Slurm:
    """One Slurm job for the trainer and its workers. Pass it to `train` as `cluster=`.

    What is None is left to the cluster.

    Args:
        nodes: The nodes to spread the workers over.
        time: The job's time limit: "12:00:00", "2-00:00:00", minutes or a `timedelta`. A run that
            needs longer checkpoints and goes back into the queue.
        partition, account: As for sbatch.
        memory_per_node: Such as "16G".
        cpus_per_worker: For an environment that runs threads or programs of its own.
        gpus: GPUs on each node, or their type and number like "a100:1". See `train`'s `device`.
        setup: Shell commands that run first, such as "module load python".
        options: More of sbatch's, by their long names: `{"qos": "long", "exclusive": True}`.
        python: The cluster's Python, with rlnb installed. By default this one; with `host`, the
            `python3` that is on the path after `setup`.
        host: The login node as you would name it to ssh, if this machine is not on the cluster.
        max_requeues: How often the job may go back into the queue.
    """

    nodes: int = 1
    time: str | float | timedelta | None = None
    partition: str | None = None
    account: str | None = None
    memory_per_node: str | None = None
    cpus_per_worker: int = 1
    gpus: int | str = 0
    setup: str | Sequence[str] = ()
    options: Mapping[str, Any] | None = None
    python: str | os.PathLike[str] | None = None
    host: str | None = None
    max_requeues: int = 10

    def __post_init__(self) -> None:
        tidy: dict[str, Any] = {
            "nodes": arguments.whole("nodes", self.nodes),
            "cpus_per_worker": arguments.whole("cpus_per_worker", self.cpus_per_worker),
            "max_requeues": arguments.whole("max_requeues", self.max_requeues, low=0),
            "gpus": _gpus(self.gpus),
            "setup": _setup(self.setup),
        }
        optional = {"time": _time, "memory_per_node": _memory, "options": _options, "host": _host}
        optional |= dict.fromkeys(("partition", "account", "python"), _line)
        for name, check in optional.items():
            if (value := getattr(self, name)) is not None:
                tidy[name] = check(name, value)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)


def seconds_of(time: str) -> int:
    """Slurm reads "5" and "5:00" as minutes, but "1-5" and "1-5:00" as a day and hours."""
    match = _TIME.fullmatch(time)
    assert match
    days, *rest = match.groups()
    parts = [int(part) for part in rest if part is not None]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(n * unit for n, unit in zip(parts, units, strict=False))


def _line(name: str, value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{name} must be text, not {value!r:.80}.")
    if not text or not text.isprintable():
        raise ValueError(f"{name} must be one line of text, not {value!r:.80}.")
    return text


def _time(name: str, value: Any) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds() / 60
    if isinstance(value, Real):
        value = str(math.ceil(arguments.number(name, value, low=0, above=True)))
    if not _TIME.fullmatch(_line(name, value)):
        raise ValueError(
            f'{name} must be like "12:00:00" or "2-00:00:00", or minutes, not {value!r:.80}.'
        )
    return str(value)


def _memory(name: str, value: Any) -> str:
    match = re.fullmatch(r"(\d+) ?([KMGT])(I?B)?", str(value).upper())
    if not match:
        raise ValueError(f'{name} must be a whole number and a unit, like "16G", not {value!r}.')
    return match[1] + match[2]


def _gpus(value: Any) -> int | str:
    if not isinstance(value, str):
        return arguments.whole("gpus", value, low=0)
    if not re.fullmatch(r"([\w.-]+:)?\d+", value):
        raise ValueError(f'gpus must be a number, or like "a100:1", not {value!r:.80}.')
    return value


def _setup(value: Any) -> tuple[str, ...]:
    lines = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise TypeError(f"setup must be a list of shell commands, not {value!r:.80}.")
    return tuple(line.replace("\r\n", "\n") for line in lines)


def _options(name: str, value: Any) -> dict[str, str | bool]:
    if not isinstance(value, Mapping):
        raise TypeError(f'{name} must be a dict like {{"qos": "long"}}, not {value!r:.80}.')
    options: dict[str, str | bool] = {}
    for given, setting in value.items():
        option = str(given).removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", option):
            raise ValueError(f'{name} takes long names of sbatch, like "qos", not {given!r:.80}.')
        if option in _ARGUMENTS:
            raise ValueError(f"{name} cannot hold {given!r}. Use Slurm({_ARGUMENTS[option]}=...).")
        if option in _RESERVED:
            raise ValueError(f"{name} cannot hold {given!r}: rlnb's job depends on its own.")
        if setting is not None and setting is not False:
            options[option] = setting is True or _line(f"{name}[{given!r}]", str(setting))
    return options


def _host(name: str, value: Any) -> str:
    # ssh would take a leading dash for an option, and may hand the name to a ProxyCommand's shell.
    if not re.fullmatch(r"\w[\w.@:-]*", _line(name, value)):
        raise ValueError(
            f'{name} must be like "me@login.example.org", or a Host from ~/.ssh/config, '
            f"not {value!r:.80}. Ports, keys and jump hosts belong in that file."
        )
    return str(value)
