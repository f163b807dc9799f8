"""A sweep's plan: a trial for each point of the grid and each seed, checked before any starts."""

import hashlib
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rlnb._util import arguments
from rlnb._util.wording import listing, suggest
from rlnb.algorithms.settings import Algorithm
from rlnb.api.launch import free_slots
from rlnb.api.run import Run, list_runs
from rlnb.config.algorithm import as_algorithm
from rlnb.config.options import OPTIONS
from rlnb.config.run import RunConfig, new_config
from rlnb.config.when import When
from rlnb.experiments.grouping import DEFAULT, Group, Traits, numbered, rule_text, traits
from rlnb.store import code
from rlnb.store.folder import RunFolder


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values."""

    values: Traits  # as shown
    arguments: dict[str, Any]  # of `train`, but for the seed and the folder
    config: RunConfig

    @classmethod
    def of(cls, values: Traits, given: dict[str, Any]) -> "Point":
        options = {k: v for k, v in given.items() if k not in ("env", "algorithm")}
        return cls(values, given, new_config(given["env"], given["algorithm"], options, free_slots))

    def folder_name(self, seed: int | str) -> str:
        """The same for the same values, so that a grid can grow around the trials it has."""
        words = ",".join(f"{key}={value}" for key, value in sorted(self.values.items()))
        safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", words.lower())[:60]
        if safe != words:  # Two values might now share a name, at least where case is ignored.
            safe += f"-{hashlib.sha256(words.encode()).hexdigest()[:6]}"
        return f"{safe},seed={seed}".lstrip(",")


@dataclass(frozen=True)
class Trial:
    point: Point
    seed: int
    folder: Path

    @property
    def label(self) -> str:
        return Group({**self.point.values, "seed": self.seed}).label


def check_seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(arguments.whole("seeds", seeds)))
    listed = [arguments.whole("each of seeds", seed, 0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list of different seeds, not {listed}.")
    return listed


def points(env: Any, algorithm: Any, grid: Any, options: dict[str, Any]) -> list[Point]:
    """Every combination. Raises TypeError or ValueError if `train` would for any of them."""
    if not isinstance(grid, Mapping | None):
        raise TypeError(f'grid must be a dict like {{"gamma": [0.9, 0.99]}}, not {grid!r:.80}.')
    grid = dict(grid or {})
    if "seed" in grid or "seed" in options:
        raise TypeError("A sweep takes seeds=, a count or a list, in place of seed.")
    for key in grid.keys() & options.keys():
        raise TypeError(f"{key} is given twice: in the grid and as an option. Drop one.")
    base = {"env": env, "algorithm": algorithm, "workers": 1, **options}
    axes = [_axis(key, values) for key, values in grid.items()]
    return [
        Point.of(
            {key: label for key, _, label in choices},
            _arguments(base, {key: value for key, value, _ in choices}),
        )
        for choices in product(*axes)
    ]


def _axis(key: Any, values: Any) -> list[tuple[str, Any, Any]]:
    """The key, each value, and how that value is shown."""
    if not isinstance(key, str):
        raise TypeError(f"The grid's keys are names of settings, not {key!r:.80}.")
    if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
        raise TypeError(f"grid[{key!r}] must be a list of the values to try, not {values!r:.80}.")
    listed = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not listed:
        raise ValueError(f"grid[{key!r}] is empty. List the values to try.")
    if key == "algorithm":
        listed = list(map(as_algorithm, listed))
    for place, value in enumerate(listed):
        plain = isinstance(value, str | int | float | Algorithm)
        if any(
            value is v or (plain and type(v) is type(value) and v == value) for v in listed[:place]
        ):
            raise ValueError(f"grid[{key!r}] lists {value!r:.80} twice. For repeats, raise seeds.")
    shown = list(map(_shown, listed))
    names = list(map(str, shown))
    # Values with the same name are numbered. The label also holds how many there are, so that a
    # value that is added later cannot take over the folders of another.
    labels = [
        own if name == text else f"{text} of {names.count(name)}"
        for own, name, text in zip(shown, names, numbered(names), strict=True)
    ]
    return [(key, value, label) for value, label in zip(listed, labels, strict=True)]


def _shown(value: Any) -> Any:
    """A short form that is the same in every kernel."""
    if isinstance(value, Algorithm):
        kind = type(value)
        call = Algorithm.__repr__(value.with_changes(learner=kind.learner)).removesuffix("()")
        name = code.name_of(kind if value.learner is kind.learner else value.learner or kind)
        return name + call.removeprefix(kind.__name__)
    if isinstance(value, partial):
        given = [*map(_shown, value.args), *(f"{k}={_shown(v)}" for k, v in value.keywords.items())]
        return f"{_shown(value.func)}({', '.join(map(str, given))})"
    if isinstance(value, When):
        return rule_text(vars(value))
    if isinstance(value, list | tuple | np.ndarray):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return f"({', '.join(str(_shown(item)) for item in items)})"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_shown(item)}" for key, item in value.items()) or DEFAULT
    if isinstance(value, float):
        return float(f"{value:.12g}")  # This drops the rounding errors of np.linspace.
    if isinstance(value, str | int | None):
        return value
    if callable(value) or hasattr(value, "unwrapped") or " at 0x" in repr(value):
        return code.name_of(getattr(value, "unwrapped", value))
    return str(value)


def _arguments(base: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    given = base | {k: v for k, v in chosen.items() if k in OPTIONS}
    algorithm = as_algorithm(given["algorithm"])
    own = [field.name for field in fields(algorithm)]
    for key, value in chosen.items():
        if key.startswith("env_kwargs."):
            given["env_kwargs"] = {**(given.get("env_kwargs") or {}), key.partition(".")[2]: value}
        elif key in own:
            algorithm = algorithm.with_changes(**{key: value})
        elif key not in OPTIONS:
            raise ValueError(
                f"The grid's {key!r} is neither a setting of {type(algorithm).__name__} nor an "
                f"option of train. {suggest(key, [*own, *OPTIONS])} For an argument "
                f"of the environment, write 'env_kwargs.{key}'."
            )
    return {**given, "algorithm": algorithm}


def inherit_settings(folder: Path, plan: list[Point]) -> list[Point]:
    """The plan, with the folder's own values for the algorithm's settings that were not named.

    Defaults may have changed since the folder's trials began, and new seeds must match the old.
    """
    runs = [run for run in list_runs(folder) if not run.settings.get("recorded")]
    changes = [_inherited(point, runs) for point in plan]
    remarks = dict.fromkeys(f"{k}={v!r}" for each in changes for k, v in each.items())
    if remarks:
        warnings.warn(
            f"The trials in {folder} have {listing(remarks)}, which this call does not name. The "
            "sweep goes on with those values. For the defaults, choose a new folder.",
            stacklevel=3,
        )
    return [
        Point.of(p.values, {**p.arguments, "algorithm": p.arguments["algorithm"].with_changes(**c)})
        if c
        else p
        for p, c in zip(plan, changes, strict=True)
    ]


def _inherited(point: Point, runs: list[Run]) -> dict[str, Any]:
    """Where an earlier trial of the point, or else of its algorithm, differs from the defaults."""
    algorithm, ours = point.arguments["algorithm"], point.config.algorithm
    own = (base for base in type(algorithm).__mro__ if base.__module__ != Algorithm.__module__)
    named = {*algorithm.given, *(name for base in own for name in vars(base))}
    same = [run for run in runs if run.folder.name.rstrip("0123456789") == point.folder_name("")]
    for run in same or ([] if "algorithm" in point.values else runs):
        theirs = RunConfig.read(RunFolder(run.folder)).algorithm
        if theirs.label == ours.label:
            return {
                name: value
                for name, value in theirs.values.items()
                if name in ours.values.keys() - named
                and not isinstance(value, code.Code)
                and value != ours.values[name]
            }
    return {}


def check_folder(folder: Path, trials: Sequence[Trial]) -> None:
    """Raise unless the folder is free, or holds trials of this sweep, whatever the grid's size."""
    if folder.is_file() or (folder / "settings.json").exists():
        raise ValueError(f"folder={str(folder)!r} is a file or a single run. Choose a new folder.")
    planned = {trial.folder.name: trial.point for trial in trials}
    for run in list_runs(folder):
        point = planned.get(run.folder.name, trials[0].point)
        theirs, ours = (traits(s, tables=True) for s in (run.settings, point.config.to_json()))
        free = set() if run.folder.name in planned else _varied(point, {*theirs, *ours})
        for key in {**ours, **theirs}:
            was, wanted = theirs.get(key, DEFAULT), ours.get(key, DEFAULT)
            if was != wanted and key not in free:
                raise ValueError(
                    f"folder={str(folder)!r} holds another sweep: its trial {run.folder.name} has "
                    f"{key}={was!r}, where this sweep has {wanted!r}. Choose a new folder, or give "
                    "the same settings to finish that one."
                )


def _varied(point: Point, keys: set[str]) -> set[str]:
    """Those of the traits that other values of the grid could change."""
    varied = set(point.values)
    if "env_kwargs" in varied:
        varied |= {key for key in keys if key.startswith("env_kwargs.")}
    if varied & {"algorithm", "learner"}:
        varied |= {"algorithm", *(key for key in keys if key.partition(".")[0] not in OPTIONS)}
    return varied | ({"workers", "n_envs"} if varied & {"workers", "mode"} else set())
