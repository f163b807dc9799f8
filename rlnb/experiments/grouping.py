"""Which runs are the same experiment but for the seed, and what to call each such group."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlnb.config.algorithm import AlgorithmConfig
from rlnb.config.options import OPTIONS

Traits = dict[str, Any]  # settings as flat names and hashable values

DEFAULT = "default"  # stands for an argument that a run was not given

_CAUSES = {"workers": "mode", "learner": "algorithm"}  # a change in the second explains the first
_LONGEST_REPR = 60  # where `store.code.name_of` cuts a value


@dataclass
class Group:
    """Runs that differ only by seed. `values` are the settings that set them apart from others."""

    values: Traits
    folders: list[Path] = field(default_factory=list)

    @property
    def label(self) -> str:
        named = ("env", "algorithm", "group")  # Their values are clear without the key.
        parts = (str(v) if k in named else f"{short(k)}={v}" for k, v in self.values.items())
        return ", ".join(parts) or "all runs"


def short(key: str) -> str:
    return key.removeprefix("env_kwargs.")


def traits(
    settings: Mapping[str, Any], ambiguous: Collection[str] = (), tables: bool = False
) -> Traits:
    """All that can change a run's result, but for the seed; with `tables`, also what it records.

    Code goes by its name, since two pickles of one definition may differ. An `ambiguous` name
    gives way to its import path.
    """
    if settings.get("recorded"):
        theirs = {k: v for k, v in settings.items() if k not in ("created", "recorded", "seed")}
        return dict(_flat(theirs))

    def trait(value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            if all(map(_is_code, value)):
                return " + ".join(map(trait, value)) or None
            return " or ".join(map(rule_text, value))
        if not _is_code(value):
            return value
        name = value.get("import", value["name"]) if value["name"] in ambiguous else value["name"]
        return _without_address(name) or None

    named = {k: trait(v) if _is_code(v) else v for k, v in settings["algorithm"].items()}
    subclass = named.pop("class", None)
    algorithm = AlgorithmConfig.read(named, Path())  # This adds settings newer than the run.
    values = dict(algorithm.values)
    found = {
        "env": trait(settings["env"]),
        "algorithm": subclass or values.pop("learner", None) or algorithm.label,
        **{f"env_kwargs.{k}": v for k, v in arguments_of(settings.get("env_kwargs")).items()},
        **values,
    }
    for key, option in OPTIONS.items():
        wanted = option.affects == "result" or (tables and option.affects == "tables")
        if wanted and key not in ("env", "algorithm", "env_kwargs"):
            found[key] = trait(settings.get(key, option.default))
    if settings.get("mode") == "async":
        found["workers"] = settings["workers"]
    return {key: hashable(value) for key, value in found.items()}


def group(runs: Mapping[Path, Mapping[str, Any]]) -> list[Group]:
    """Group run folders by their settings, in the order in which they first appear."""
    ambiguous = _ambiguous(runs.values())
    experiments: dict[object, _Experiment] = {}
    for folder, settings in runs.items():
        recorded, own = bool(settings.get("recorded")), traits(settings, ambiguous)
        family = own.get("algorithm") if recorded else settings["algorithm"]["name"]
        fields = () if recorded else tuple(k for k in own if k.partition(".")[0] not in OPTIONS)
        key = (recorded, family, frozenset(own.items()))
        experiments.setdefault(key, _Experiment(recorded, family, fields, own)).folders.append(
            folder
        )
    everyone = list(experiments.values())
    groups = [Group(_differences(each, everyone), each.folders) for each in everyone]
    for each, label in zip(groups, numbered([g.label for g in groups]), strict=True):
        if label != each.label:  # Two values may read the same, such as 1 and "1".
            each.values["group"] = label.removeprefix(each.label).strip()
    return groups


@dataclass
class _Experiment:
    recorded: bool
    family: object  # the built-in algorithm, whatever the learner
    fields: tuple[str, ...]  # the algorithm's
    traits: Traits
    folders: list[Path] = field(default_factory=list)

    def tells_apart(self, other: "_Experiment", key: str) -> bool:
        """Whether `key` helps to tell the two apart, and does not just follow from another."""
        of_algorithm = key in self.fields or key in other.fields
        if self.recorded != other.recorded:
            return key in self.traits and key in other.traits and not of_algorithm
        if of_algorithm and (
            self.family != other.family or key not in {*self.fields} & {*other.fields}
        ):
            return False
        cause = "env" if key.startswith("env_kwargs.") else _CAUSES.get(key)
        return self.recorded or not cause or self.traits.get(cause) == other.traits.get(cause)


def _differences(each: _Experiment, everyone: Sequence[_Experiment]) -> Traits:
    keys = dict.fromkeys(key for other in everyone for key in other.traits)
    values = {
        key: each.traits.get(key, DEFAULT)
        for key in keys
        if any(
            each.tells_apart(other, key)
            and each.traits.get(key, DEFAULT) != other.traits.get(key, DEFAULT)
            for other in everyone
        )
    }
    if all(other.recorded == each.recorded for other in everyone):
        return values
    name = each.traits.get("algorithm")
    if each.recorded:
        name = f"{name} (recorded)" if name else "recorded"
    return {"algorithm": None, **values} | {"algorithm": name}


def _ambiguous(everyone: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names that stand for code from more than one module."""
    paths: dict[str, set[str]] = {}
    for settings in everyone:
        if not settings.get("recorded"):
            entries = [
                settings["env"],
                *settings["algorithm"].values(),
                *settings.get("callbacks", ()),
            ]
            for entry in filter(_is_code, entries):
                paths.setdefault(entry["name"], set()).add(entry.get("import", ""))
    return {name for name, found in paths.items() if len(found - {""}) > 1}


def arguments_of(entry: Mapping[str, Any] | None) -> dict[str, Any]:
    """A run's `env_kwargs`, without unpickling: what JSON cannot hold is read from their text."""
    if not entry or "value" in entry:
        return dict(entry["value"]) if entry else {}
    found, rest = {}, entry["name"]
    while rest:
        key, _, rest = rest.partition("=")
        ends = [m.start() for m in re.finditer(r", \w+=|$", rest) if m.start() <= _LONGEST_REPR]
        end = next((end for end in ends if _balanced(rest[:end])), max(ends, default=len(rest)))
        found[key], rest = _literal(rest[:end]), rest[end + 2 :]
    return found


def _balanced(text: str) -> bool:
    return sum(map(text.count, "([{")) == sum(map(text.count, ")]}"))


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _without_address(text)


def _without_address(text: str) -> str:
    return re.sub(r" at 0x\w*>?", ">", text)  # An address differs from kernel to kernel.


def _is_code(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value and "window" not in value


def rule_text(rule: Mapping[str, Any]) -> str:
    bound = f"≤ {rule['below']:g}" if rule["above"] is None else f"≥ {rule['above']:g}"
    return f"{rule['name']} {bound} over {rule['window']}"


def hashable(value: Any) -> Any:
    """A number, a string or None as it is, and anything else as text."""
    if isinstance(value, list | tuple):
        return str(tuple(value))
    if isinstance(value, dict):
        return str(dict(sorted(value.items(), key=str)))
    return value if isinstance(value, str | int | float | None) else str(value)


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with "#1", "#2" and so on after those that come more than once."""
    return [
        f"{name} #{names[: place + 1].count(name)}" if names.count(name) > 1 else name
        for place, name in enumerate(names)
    ]


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", hashable(value)
