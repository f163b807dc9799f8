"""A sweep's plan: a point for each combination of the grid's values, checked before any starts."""

import hashlib
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np

from rlnb._util import arguments
from rlnb._util.child import in_thread
from rlnb._util.wording import suggest
from rlnb.algorithms.fields import declared
from rlnb.algorithms.fit import check_fit
from rlnb.algorithms.settings import Algorithm, OffPolicy
from rlnb.api.check import ask_for_spaces
from rlnb.api.launch import free_slots
from rlnb.config.algorithm import as_algorithm
from rlnb.config.options import OPTIONS
from rlnb.config.run import RunConfig, new_config
from rlnb.config.when import When
from rlnb.experiments.grouping import DEFAULT, Group, Traits, rule_text, told_apart
from rlnb.store import code
from rlnb.store.folder import FORMAT
from rlnb.store.identity import identify

MOST_CHECKED = 100  # points that are checked as a whole, which takes milliseconds for each
MOST_BUILT = 3  # environments that are built to see whether the algorithm fits them

_PLAIN = str | int | float | None


@dataclass(frozen=True)
class Choice:
    """One of the values that are listed for a key."""

    key: str
    value: Any
    label: Any  # for people: what sets it apart from the others
    name: Any  # for folders: the same whatever else is listed
    former: tuple[str, str] = ("", "")  # its name in format 1, and its place, like " #1 of 2"

    def former_names(self) -> Iterator[str]:
        """What format 1 may have called it. That left out settings at their default of then."""
        name, place = self.former
        if not isinstance(self.value, Algorithm):
            yield name + place
            return
        named = _named_settings(self.value)
        for count in range(len(named), -1, -1):
            yield from (_call(self.value, some) + place for some in combinations(named, count))


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values."""

    base: dict[str, Any]  # the arguments of `train` that all points share
    choices: tuple[Choice, ...] = ()
    inherited: dict[str, Any] = field(default_factory=dict)  # settings of the algorithm
    first_format: int = FORMAT  # Runs that began in format 1 scale and read their inputs as then.

    @property
    def values(self) -> Traits:
        return {choice.key: choice.label for choice in self.choices}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Those of `train`, but for the seed and the folder."""
        given = self.base | {each.key: each.value for each in self.choices if each.key in OPTIONS}
        algorithm, settings = as_algorithm(given["algorithm"]), dict(self.inherited)
        for each in self.choices:
            if each.key.startswith("env_kwargs."):
                name = each.key.partition(".")[2]
                given["env_kwargs"] = {**(given.get("env_kwargs") or {}), name: each.value}
            elif is_setting(each.key, algorithm):
                settings[each.key] = each.value
        return {**given, "algorithm": algorithm.with_changes(**settings) if settings else algorithm}

    @cached_property
    def config(self) -> RunConfig:
        """Raises TypeError or ValueError if `train` would."""
        options = dict(self.arguments)
        config = new_config(options.pop("env"), options.pop("algorithm"), options, free_slots)
        return replace(config, first_format=self.first_format)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What the settings.json of its trials would hold."""
        return self.config.to_json()

    @cached_property
    def stem(self) -> str:
        """How its folders' names begin. A grid can thus grow around the trials that it has."""
        return _stem({choice.key: choice.name for choice in self.choices})

    def former_stems(self) -> Iterator[str]:
        keys = [choice.key for choice in self.choices]
        for names in product(*(choice.former_names() for choice in self.choices)):
            yield _stem(dict(zip(keys, names, strict=True)))


@dataclass(frozen=True)
class Trial:
    point: Point
    seed: int
    folder: Path

    @property
    def label(self) -> str:
        return Group({**self.point.values, "seed": self.seed}).label


def _stem(names: Traits) -> str:
    words = ",".join(f"{key}={name}" for key, name in sorted(names.items()))
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", words.lower())[:60]
    # Two values might now share a name, at least where case is ignored.
    return safe if safe == words else f"{safe}-{hashlib.sha256(words.encode()).hexdigest()[:6]}"


def is_setting(key: str, algorithm: Algorithm) -> bool:
    """Whether a key names a setting of the algorithm. Raises if it names nothing at all."""
    own = [each.name for each in fields(algorithm)]
    if key not in own and key not in OPTIONS and not key.startswith("env_kwargs."):
        raise ValueError(
            f"{key!r} is neither a setting of {type(algorithm).__name__} nor an option of train. "
            f"{suggest(key, [*own, *OPTIONS])} For an argument of the environment, write "
            f"'env_kwargs.{key}'."
        )
    return key in own


def check_seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        arguments.number("seeds", count := arguments.whole("seeds", seeds), 1, 100_000)
        return list(range(count))
    listed = [arguments.whole("each of seeds", seed, 0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list of different seeds, not {listed}.")
    return listed


def points(env: Any, algorithm: Any, grid: Any, options: dict[str, Any]) -> list[Point]:
    """Every combination. Raises TypeError or ValueError for a value that `train` would refuse."""
    if not isinstance(grid, Mapping | None):
        raise TypeError(f'grid must be a dict like {{"gamma": [0.9, 0.99]}}, not {grid!r:.80}.')
    grid = dict(grid or {})
    if "seed" in grid or "seed" in options:
        raise TypeError("A sweep takes seeds=, a count or a list, in place of seed.")
    for key in grid.keys() & options.keys():
        raise TypeError(f"{key} is given twice: in the grid and as an option. Drop one.")
    base = {"env": env, "algorithm": algorithm, "workers": 1, **options}
    axes = {key: axis("grid", key, values) for key, values in grid.items()}
    for each in [c.value for c in axes.get("algorithm", ())] or [as_algorithm(algorithm)]:
        for key, choices in axes.items():
            _check_values(key, choices, each)
    return [Point(base, choices) for choices in product(*axes.values())]


def _check_values(key: str, choices: list[Choice], algorithm: Algorithm) -> None:
    about = declared(type(algorithm), key) if is_setting(key, algorithm) else {}
    if check := about.get("check", OPTIONS[key].check if key in OPTIONS else None):
        for choice in choices:
            check(key, choice.value)


def checked(plan: Sequence[Point]) -> list[Point]:
    """The points whose values were checked together: all, or of a large plan a sample."""
    count = len(plan)
    places = {0, count - 1, *random.Random(0).sample(range(count), min(count, MOST_CHECKED))}
    return [plan[place] for place in sorted(places) if plan[place].config]


def check_algorithms_fit(plan: Sequence[Point]) -> None:
    """Raise if an algorithm cannot serve its environment's actions. That takes a worker to see."""
    by_env: dict[object, list[Point]] = defaultdict(list)
    for point in plan:
        kind = type(point.arguments["algorithm"])
        if issubclass(kind, OffPolicy) or kind.action_spaces != Algorithm.action_spaces:
            keys = ("env", "env_kwargs", "wrappers")
            by_env[*(c.label for c in point.choices if c.key.partition(".")[0] in keys)].append(
                point
            )

    def spaces_of(point: Point) -> Any:
        wanted = {k: v for k, v in point.arguments.items() if k in ("env_kwargs", "wrappers")}
        return ask_for_spaces(point.arguments["env"], wanted)

    some = list(by_env.values())[:MOST_BUILT]
    for alike, answer in [(each, in_thread(partial(spaces_of, each[0]))) for each in some]:
        for point in alike if (spaces := answer.result()) else ():
            check_fit(point.arguments["algorithm"], spaces[1])


def axis(owner: str, key: Any, values: Any) -> list[Choice]:
    """The values that the argument `owner` lists for a key."""
    if not isinstance(key, str):
        raise TypeError(f"The {owner}'s keys are names of settings, not {key!r:.80}.")
    entry = f"{owner}[{key!r}]"
    if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
        raise TypeError(f"{entry} must be a list of the values to try, not {values!r:.80}.")
    listed = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not listed:
        raise ValueError(f"{entry} is empty. List the values to try.")
    listed = list(map(as_algorithm, listed)) if key == "algorithm" else listed
    names, formers = ([_shown(value, former) for value in listed] for former in (False, True))
    labels, places = list(names), [""] * len(listed)
    for _, some in _namesakes(formers):
        for number, index in enumerate(some, 1):
            places[index] = f" #{number} of {len(some)}"
    for name, some in _namesakes(names):
        _check_different(entry, alike := [listed[index] for index in some])
        for index, label in zip(some, told_apart(name, list(map(identify, alike))), strict=True):
            labels[index] = label
            if isinstance(listed[index], _PLAIN):  # such as 1 and "1", which are no code
                names[index] = labels[index] = name + places[index]
    formerly = zip(map(str, formers), places, strict=True)
    return [Choice(key, *each) for each in zip(listed, labels, names, formerly, strict=True)]


def _namesakes(names: list[Any]) -> list[tuple[str, list[int]]]:
    """Each name that comes more than once, and where."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[str(name)].append(place)
    return [(name, some) for name, some in places.items() if len(some) > 1]


def _check_different(entry: str, values: list[Any]) -> None:
    seen = set()
    for value in values:
        by_value = isinstance(value, _PLAIN | Algorithm)
        if (mark := identify(value)["digest"] if by_value else id(value)) in seen:
            raise ValueError(f"{entry} lists {value!r:.80} twice. For repeats, raise seeds.")
        seen.add(mark)


def _shown(value: Any, former: bool = False) -> Any:
    """A short form that is the same in every kernel, and whatever the defaults."""
    shown = partial(_shown, former=former)
    if isinstance(value, float):  # This drops the rounding errors of np.linspace.
        return float(f"{value:.12g}") if math.isfinite(value) else str(value)
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Algorithm):
        return _call(value, _named_settings(value))
    if isinstance(value, partial):
        given = [*map(shown, value.args), *(f"{k}={shown(v)}" for k, v in value.keywords.items())]
        return f"{shown(value.func)}({', '.join(map(str, given))})"
    if isinstance(value, When):
        return rule_text(vars(value))
    if isinstance(value, list | tuple | np.ndarray):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return f"({', '.join(str(shown(item)) for item in items)})"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={shown(item)}" for key, item in value.items()) or DEFAULT
    if callable(value) or hasattr(value, "unwrapped") or " at 0x" in repr(value):
        # Format 1 unwrapped classes too, and so called each environment's class "property".
        whole = isinstance(value, type) and not former
        return code.name_of(value if whole else getattr(value, "unwrapped", value))
    return str(value)


def _named_settings(algorithm: Algorithm) -> list[str]:
    named = algorithm.given - {"learner"}
    return [each.name for each in fields(algorithm) if each.name in named]


def _call(algorithm: Algorithm, names: Iterable[str]) -> str:
    kind, values = type(algorithm), {name: getattr(algorithm, name) for name in names}
    own = kind if algorithm.learner is kind.learner else algorithm.learner or kind
    given = ", ".join(f"{k}={getattr(v, '__name__', None) or repr(v)}" for k, v in values.items())
    return code.name_of(own) + (given and f"({given})")
