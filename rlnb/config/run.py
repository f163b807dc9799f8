"""`RunConfig`: all that a run was asked to be, checked once and with its defaults filled in."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from rlnb._util.arguments import only_known
from rlnb._util.memory import process_memory
from rlnb._util.other_names import ours_for
from rlnb._util.processes import user_paths
from rlnb._util.version import VERSION
from rlnb._util.warn import warn
from rlnb._util.wording import listing
from rlnb.algorithms.fit import check_fit
from rlnb.algorithms.settings import ALGORITHMS
from rlnb.config.algorithm import AlgorithmConfig, as_algorithm
from rlnb.config.cluster import Cluster, Dask, cluster_to_json
from rlnb.config.env import check_env_kwargs, check_eval_env_kwargs, registrations_for
from rlnb.config.limits import LARGEST_NODE, check_counts, check_memory, check_workers
from rlnb.config.options import OPTIONS, Options, usable_cpus
from rlnb.config.slurm import Slurm
from rlnb.config.start import check_steps, is_controller
from rlnb.config.when import When
from rlnb.store.code import Code
from rlnb.store.folder import FORMAT, RunFolder, Status, timestamp
from rlnb.store.tables import is_of_evaluation
from rlnb.worker.config import WorkerConfig
from rlnb.worker.env_factory import is_instance

N_ENVS = 8
FreeSlots = Callable[[str], int]  # asks the Dask scheduler at an address


@dataclass(frozen=True, kw_only=True)
class RunConfig(Options):
    """The typed form of settings.json: the options, and these facts about where they were given."""

    created: str
    version: str
    directory: str  # the trainer's working folder
    paths: list[str]  # where the user's modules are
    first_format: int = 1  # of the folder when the run began, since a resume raises its format
    n_envs_raised: bool | None = None  # None if the user gave n_envs
    env_revision: int | None = None  # how often a resume was given an importable env again
    registrations: tuple[Code, ...] | None = None  # of the ids that the environment's code names
    mended: list[str] | None = None  # the names of the code that a resume has changed

    @classmethod
    def read(cls, folder: RunFolder, status: Status | None = None) -> "RunConfig":
        """This loads none of the user's code."""
        stored = folder.settings(status)
        values = {f.name: stored[f.name] for f in fields(cls) if f.name in stored}
        for name, option in OPTIONS.items():
            if name not in stored:
                values[name] = option.check(name, option.default)
            elif stored[name] is not None:
                values[name] = option.read(stored[name], folder.code)
        if "eval_callbacks" not in stored:  # The run began when evaluation had no callbacks.
            values["eval_callbacks"] = ()
        if entries := stored.get("registrations"):
            values["registrations"] = tuple(Code.read(entry, folder.code) for entry in entries)
        return cls(**values)

    def to_json(self, code: Path | None = None) -> dict[str, Any]:
        """The contents of settings.json. Pickles are written into the folder `code`, if given."""
        return {
            name: _to_json(value, code)
            for name, value in vars(self).items()
            if name in OPTIONS or value is not None
        }

    @property
    def cores(self) -> int:
        """How many the run keeps busy. In sync mode, learner or workers mostly wait."""
        counts: list[int] = [self.workers, self.threads]
        return sum(counts) if self.mode == "async" else max(counts)

    def codes(self) -> list[Code]:
        """All of the user's code and values that the run holds."""
        return list(_codes(tuple(vars(self).values())))

    def for_workers(self) -> WorkerConfig:
        return WorkerConfig(
            self.env,
            self.env_kwargs,
            self.wrappers,
            self.reset_options,
            self.registrations or (),
            self.n_envs,
            self.callbacks,
            self.track,
            self.algorithm.values["gamma"],
            self.seed,
            self.on_error,
            self.paths,
            hindsight=self.algorithm.values.get("hindsight", False),
            eval_env=self.eval_env,
            eval_env_kwargs=self.eval_env_kwargs,
            eval_deterministic=self.eval_deterministic,
            eval_callbacks=self.eval_callbacks,
            start_from=self.start_from,
        )


def new_config(
    env: Any, algorithm: Any, options: Mapping[str, Any], free_slots: FreeSlots | None = None
) -> RunConfig:
    """The config of a new run. Raises TypeError or ValueError for a wrong argument."""
    algorithm = as_algorithm(algorithm)
    given = {"env": env, "algorithm": algorithm, **options}
    check_names(given)
    values = {
        name: each.check(name, given.get(name, each.default)) for name, each in OPTIONS.items()
    }
    check_env_kwargs(env, dict(options.get("env_kwargs") or {}))
    check_eval_env_kwargs({"env_kwargs": None, **given}, bool(values["eval_env"]))
    if is_instance(env) and hasattr(env, "action_space"):
        check_fit(algorithm, env.action_space)
    check_steps(values["steps"], options.get("start_from"))
    if values["seed"] is None:
        values["seed"] = secrets.randbelow(2**31)
    values |= {"directory": os.getcwd(), "paths": user_paths(), "first_format": FORMAT}
    values["registrations"] = _registrations(values)
    return _resolved({**values, "created": timestamp(), "version": VERSION}, free_slots)


def resumed_config(
    old: RunConfig, options: Mapping[str, Any], free_slots: FreeSlots | None = None
) -> RunConfig:
    """The config for a resume with these options."""
    check_names(options)
    values = dict(vars(old))
    for name, value in options.items():
        if name == "algorithm":
            values[name] = old.algorithm.resumed_with(value)
            continue
        values[name] = OPTIONS[name].check(name, value)
        teacher = old.start_from if name == "start_from" and is_controller(value) else None
        if teacher and teacher.name == values[name].name:
            continue  # It has been mended.
        if OPTIONS[name].fixed and _differ(values[name], was := getattr(old, name)):
            was, wanted = (getattr(each, "name", each) for each in (was, values[name]))
            raise ValueError(
                f"A resume cannot change {name} from {was!r} to {wanted!r}, since the "
                "checkpoint depends on it. Start a new run with rlnb.train instead."
            )
    if isinstance(values["cluster"], Slurm) != isinstance(old.cluster, Slurm):
        values["detach"] = options.get("detach")
    paths = [path for path in old.paths if os.path.exists(path)] + user_paths()
    if "env" in options:
        if "env_kwargs" in options:
            check_env_kwargs(options["env"], dict(options["env_kwargs"] or {}))
        elif is_instance(options["env"]):
            values["env_kwargs"] = Code.of({})
        if values["env"].path:  # An import path stays the same when its file is mended.
            values["env_revision"] = (old.env_revision or 0) + 1
        paths = user_paths() + paths
    if "eval_env" in options and "eval_env_kwargs" not in options:
        values["eval_env_kwargs"] = None  # They were meant for another environment.
    check_eval_env_kwargs(options, bool(values["eval_env"]))
    if options.keys() & {"env", "env_kwargs", "wrappers", "eval_env", "eval_env_kwargs"}:
        values["registrations"] = _registrations(values)
    if "env" in options or not os.path.isdir(old.directory):
        values["directory"] = os.getcwd()
    config = _resolved({**values, "paths": list(dict.fromkeys(paths))}, free_slots)
    return replace(config, mended=sorted({*(old.mended or ()), *_mended(old, config)}) or None)


def _differ(new: Any, old: Any) -> bool:
    """Two pickles may differ and yet hold the same, as of a log with and without its labels."""
    holds = getattr(new, "holds", None)
    return bool(new != old and not (holds and holds == getattr(old, "holds", None)))


def _mended(old: RunConfig, new: RunConfig) -> Iterator[str]:
    before = [code.holds and code.holds["digest"] for code in old.codes()]
    for code in new.codes() if all(before) else ():
        if code.name and (now := code.identity()) and now["digest"] not in before:
            yield code.name


def warn_of_redefined(config: RunConfig, method: str) -> None:
    """A run holds a copy of what was defined in a cell, and so misses a later mending."""
    for option in OPTIONS:
        codes = _codes(getattr(config, option))
        if changed := sorted({name for code in codes for name in code.redefined()}):
            warn(
                f"{listing(changed)} changed here after the run took its copy, and the run uses "
                f"the old one. For the new one, pass it again: run.{method}({option}=...)."
            )


def check_names(given: Mapping[str, Any]) -> None:
    """Raise for a name that is no argument of `train`, and say where it may belong."""
    for other in given.keys() - OPTIONS.keys():
        name, remark = ours_for(other)
        for kind in (type(given.get("algorithm")), *ALGORITHMS.values()):
            if name in getattr(kind, "__dataclass_fields__", ()):
                prefix = "rlnb." if kind in ALGORITHMS.values() else ""
                value = "..." if remark else f"{given[other]!r:.60}"
                raise TypeError(
                    f"{other} is a setting of the algorithm. Pass it as "
                    f"algorithm={prefix}{kind.__name__}({name}={value}). {remark}".strip()
                )
    only_known(given, [*OPTIONS, "folder", "show"], "train")


def _registrations(values: dict[str, Any]) -> tuple[Code, ...] | None:
    """A resume keeps those that this process does not have."""
    found = {code.name: code for code in values.get("registrations") or ()}
    others = [values[name] for name in ("env_kwargs", "eval_env", "eval_env_kwargs")]
    found |= registrations_for(values["env"], [*filter(None, others), *values["wrappers"]])
    return tuple(found.values()) or None


def _resolved(values: dict[str, Any], free_slots: FreeSlots | None) -> RunConfig:
    """Fill in the options that depend on others, and check those that must agree."""
    check_counts(values)
    workers = _workers(values["workers"], values["n_envs"], values["cluster"], free_slots)
    config = RunConfig(**{**values, "workers": workers})
    if values["n_envs"] is None:
        config = replace(config, n_envs=max(N_ENVS, workers), n_envs_raised=workers > N_ENVS)
    if values["detach"] is None:
        config = replace(config, detach=isinstance(config.cluster, Slurm))
    if workers > config.n_envs:
        raise ValueError(
            f"workers={workers} is more than n_envs={config.n_envs}, so some would have no "
            f"environment. Use at most {config.n_envs} workers, or for a new run leave n_envs out."
        )
    if isinstance(config.tensorboard, str) and getattr(config.cluster, "host", None):
        raise ValueError(
            "tensorboard names a folder on this machine, which a job behind ssh cannot reach. Pass "
            "tensorboard=True: the event files then come here with the run's folder."
        )
    if not config.cluster:
        check_workers(workers)
    is_remote = isinstance(config.cluster, Slurm) or (config.cluster and config.cluster.whole)
    memory = LARGEST_NODE if is_remote else process_memory()
    check_memory(config.algorithm.values, config.n_envs, memory)
    for use in () if config.eval_every else _uses_of_evaluation(config):
        raise ValueError(f"{use}, which needs eval_every= as well.")
    return config


def _uses_of_evaluation(config: RunConfig) -> Iterator[str]:
    named = [("best_by", config.best_by.removeprefix("-"))]
    named += [(key, rule.name) for key in ("stop_when", "save_when") for rule in vars(config)[key]]
    yield from (f"{option} names {name!r}" for option, name in named if is_of_evaluation(name))
    for option in () if config.baseline else ("eval_env", "eval_env_kwargs"):
        if vars(config)[option]:
            yield f"{option} is for the evaluation"


def _workers(
    asked: int | None, n_envs: int | None, cluster: Cluster | None, free_slots: FreeSlots | None
) -> int:
    """As in joblib, -1 stands for every CPU or free slot, and -2 for all but one."""
    if asked == 0 and cluster:
        raise ValueError("workers=0 trains in this process, so it needs cluster=None.")
    if isinstance(cluster, Slurm):
        if asked is None or asked < 0:
            raise ValueError("workers must be given on Slurm, since the job asks for their CPUs.")
        if cluster.nodes > asked:
            raise ValueError(
                f"nodes={cluster.nodes} is more than workers={asked}. Use fewer nodes."
            )
    if asked is not None and asked >= 0:
        return asked
    free = (
        free_slots(cluster.address) if free_slots and isinstance(cluster, Dask) else usable_cpus()
    )
    if asked is None:
        return max(1, min(free, n_envs or N_ENVS))
    return max(1, min(free + 1 + asked, n_envs if cluster and n_envs else free))


def _to_json(value: Any, code: Path | None) -> Any:
    if isinstance(value, Code | AlgorithmConfig):
        return value.write(code)
    if isinstance(value, tuple):
        return [_to_json(item, code) for item in value]
    if isinstance(value, Cluster):
        return cluster_to_json(value)
    return asdict(value) if isinstance(value, When) else value


def _codes(value: Any) -> Iterator[Code]:
    if isinstance(value, Code):
        yield value
    elif isinstance(value, AlgorithmConfig):
        yield from value.codes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _codes(item)
