"""`train`'s arguments: checked in the caller, and turned into a run's settings."""

import math
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from datetime import UTC, datetime
from importlib import import_module
from types import ModuleType
from typing import Any

import rlnb
from rlnb._util import arguments
from rlnb._util.processes import user_paths
from rlnb.algorithms.fields import count, count_or_zero, one_of, optional, positive
from rlnb.algorithms.settings import ALGORITHMS, Algorithm, check_fit, name_of
from rlnb.config.when import When
from rlnb.stats.recorder import check_callbacks, check_track
from rlnb.store.code import Code
from rlnb.worker.building import Unsendable, check_env_kwargs, is_instance, pack_env

Settings = dict[str, Any]  # as in settings.json, with `Code` in place of its entries

N_ENVS = 8
_SHAPING = ("name", "hidden", "normalize", "gamma")  # what a checkpoint's contents depend on


def _pack(name: str, value: Any) -> Code:
    try:
        return Code.of(value)
    except Exception as error:
        raise Unsendable(
            f"{name} cannot be pickled, so it cannot reach a worker: {error}. Open files, locks "
            "and connections where they are used, not before."
        ) from None


def _env_kwargs(name: str, value: Any) -> Code:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{name} must be a dict of the environment's arguments, not {value!r:.80}.")
    return _pack(name, dict(value or {}))


def _rules(name: str, value: Any) -> list[dict[str, Any]]:
    rules = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(rule, When) for rule in rules):
        raise TypeError(
            f'{name} takes a rule like rlnb.When("reward", above=475), or a list of them, '
            f"not {value!r:.80}."
        )
    return [asdict(rule) for rule in rules]


def _workers(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if (workers := arguments.whole(name, value, low=-math.inf)) == 0:
        raise ValueError("workers must be at least 1, or -1 for every CPU.")
    return workers if workers > 0 else max(1, usable_cpus() + 1 + workers)


def _device(name: str, value: Any) -> str:
    if not re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d+)?", str(value)):
        raise ValueError(
            f'{name} must be "cpu", "cuda", "cuda:1", "mps" or the like, not {value!r}.'
        )
    return "cpu" if str(value).startswith("cpu") else str(value)


def _clusters() -> ModuleType:
    return import_module("rlnb.cluster.choosing")


# Each option's default and its check. `folder` and `show` concern the call, not the run.
OPTIONS: dict[str, tuple[Any, Callable[[str, Any], Any]]] = {
    "env_kwargs": (None, _env_kwargs),
    "steps": (100_000, count),
    "workers": (None, _workers),
    "n_envs": (None, optional(count)),
    "mode": ("sync", one_of("sync", "async")),
    "seed": (None, optional(count_or_zero)),
    "track": (None, lambda _, value: check_track(value)),
    "callbacks": (None, lambda name, value: [_pack(name, c) for c in check_callbacks(value)]),
    "stop_when": (None, _rules),
    "save_when": (None, _rules),
    "eval_every": (None, optional(count)),
    "eval_episodes": (10, count),
    "checkpoint_seconds": (60, positive),
    "on_error": ("stop", one_of("stop", "continue")),
    "step_timeout": (600, optional(positive)),
    "cluster": (None, optional(lambda _, value: _clusters().cluster_entry(value))),
    "files": (None, optional(lambda _, value: _clusters().files_entry(value))),
    "detach": (None, optional(arguments.flag)),
    "device": ("cpu", _device),
    "threads": (1, count),
}


def usable_cpus() -> int:
    import joblib

    return int(joblib.cpu_count())


def as_algorithm(algorithm: Any) -> Algorithm:
    if isinstance(algorithm, str):
        return ALGORITHMS[arguments.choice("algorithm", algorithm.lower(), ALGORITHMS)]()
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        algorithm = algorithm()
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            f'algorithm must be a name like "ppo", or rlnb.PPO(...), not {algorithm!r:.80}.'
        )
    return algorithm


def new_settings(env: Any, algorithm: Any, options: dict[str, Any]) -> Settings:
    """Every setting of a new run. Raises TypeError or ValueError for a wrong argument."""
    algorithm = as_algorithm(algorithm)
    defaults = {name: default for name, (default, _) in OPTIONS.items()}
    settings: Settings = {
        "created": timestamp(),
        "version": rlnb.__version__,
        **_checked({"env": env, "algorithm": algorithm, **defaults, **options}),
        "directory": os.getcwd(),
        "paths": user_paths(),
    }
    check_env_kwargs(env, dict(options.get("env_kwargs") or {}))
    if is_instance(env) and hasattr(env, "action_space"):
        check_fit(algorithm, env.action_space)
    if settings["seed"] is None:
        settings["seed"] = secrets.randbelow(2**31)
    if settings["cluster"]:
        settings["workers"] = _clusters().workers_on_cluster(settings, options.get("workers"))
    if settings["n_envs"] is None:
        n_envs = max(N_ENVS, settings["workers"] or 0)
        settings |= {"n_envs": n_envs, "n_envs_raised": n_envs > N_ENVS}
    return _resolved(settings)


def changed_settings(old: Settings, options: dict[str, Any]) -> Settings:
    """A run's settings for a resume with these options."""
    same_name = str(options.get("algorithm")).lower() == old["algorithm"]["name"]
    changes = _checked({k: v for k, v in options.items() if not (k == "algorithm" and same_name)})
    settings = {**old, **changes}
    fixed = {name: (old[name], settings[name]) for name in ("n_envs", "seed")}
    before, after = old["algorithm"], settings["algorithm"]
    fixed |= {f"the algorithm's {name}": (before[name], after[name]) for name in _SHAPING}
    fixed["having an encoder"] = bool(before["encoder"]), bool(after["encoder"])
    for name, (was, wanted) in fixed.items():
        if was != wanted:
            raise ValueError(
                f"A resume cannot change {name} from {was!r} to {wanted!r}, since the checkpoint "
                "depends on it. Start a new run with rlnb.train instead."
            )
    if _on_slurm(settings) != _on_slurm(old):
        settings["detach"] = changes.get("detach")
    if settings["cluster"]:
        asked = options.get("workers", old["workers"])
        settings["workers"] = _clusters().workers_on_cluster(settings, asked)
    if "env" in options:
        if is_instance(options["env"]) and "env_kwargs" not in options:
            settings["env_kwargs"] = Code.of({})
        elif "env_kwargs" in options:
            check_env_kwargs(options["env"], dict(options["env_kwargs"] or {}))
    if "env" in options and settings["env"].path:  # which stays the same when the file is mended
        settings["env_revision"] = old.get("env_revision", 0) + 1
    if "env" in options or not os.path.isdir(old["directory"]):
        settings["directory"] = os.getcwd()
    kept = [path for path in old["paths"] if os.path.exists(path)]
    order = [*user_paths(), *kept] if "env" in options else [*kept, *user_paths()]
    return _resolved({**settings, "paths": list(dict.fromkeys(order))})


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _checked(given: dict[str, Any]) -> Settings:
    checks = {name: check for name, (_, check) in OPTIONS.items()}
    checks |= {"env": lambda _, env: pack_env(env), "algorithm": _algorithm}
    for name in given.keys() - checks.keys():
        kinds = [kind for kind in ALGORITHMS.values() if name in kind.__dataclass_fields__]
        if kinds:
            kind = (
                type(given.get("algorithm")) if type(given.get("algorithm")) in kinds else kinds[0]
            )
            raise TypeError(
                f"{name} is a setting of the algorithm. "
                f"Pass it as algorithm=rlnb.{kind.__name__}({name}={given[name]!r:.60})."
            )
    arguments.only_known(given, [*checks, "folder", "show"], "train")
    return {name: checks[name](name, value) for name, value in given.items()}


def _algorithm(_: str, value: Any) -> dict[str, Any]:
    algorithm = as_algorithm(value)
    if algorithm.learner is not None:
        from rlnb.algorithms.overrides import check_learner

        check_learner(algorithm)
    entry = {f.name: getattr(algorithm, f.name) for f in fields(algorithm)}
    code = {n: _pack(n, entry[n]) for n in ("encoder", "learner") if entry[n] is not None}
    return {"name": name_of(algorithm), **entry, "hidden": list(algorithm.hidden), **code}


def _resolved(settings: Settings) -> Settings:
    """Fill in what depends on other settings, and check those that depend on each other."""
    workers, n_envs = settings["workers"], settings["n_envs"]
    if workers is not None and workers > n_envs:
        raise ValueError(
            f"workers={workers} is more than n_envs={n_envs}, so some would have no environment. "
            f"Use at most {n_envs} workers, or for a new run leave n_envs out."
        )
    for option in ("stop_when", "save_when"):
        if not settings["eval_every"] and any(r["name"] == "evaluation" for r in settings[option]):
            raise ValueError(f"{option} names 'evaluation', which needs eval_every= as well.")
    workers = workers or min(usable_cpus(), n_envs)
    detach = _on_slurm(settings) if settings["detach"] is None else settings["detach"]
    return {**settings, "workers": workers, "detach": detach}


def _on_slurm(settings: Settings) -> bool:
    return bool(settings["cluster"] and settings["cluster"]["kind"] == "slurm")
