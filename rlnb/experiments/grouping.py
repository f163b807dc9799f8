"""Which runs are the same experiment but for the seed, and what to call each such group."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Traits = dict[str, Any]  # settings as flat names and hashable values

DEFAULT = "default"  # stands for an argument that a run was not given

_SHAPING = ("steps", "n_envs", "mode", "on_error", "device", "threads")
_LONGEST_REPR = 60  # where `store.code.name_of` cuts a value


@dataclass
class Group:
    """Runs that differ only by seed. `values` are the settings that set them apart from others."""

    values: Traits
    folders: list[Path] = field(default_factory=list)

    @property
    def label(self) -> str:
        named = ("env", "algorithm", "group")  # their values speak for themselves
        parts = (str(v) if k in named else f"{short(k)}={v}" for k, v in self.values.items())
        return ", ".join(parts) or "all runs"


def short(key: str) -> str:
    return key.removeprefix("env_kwargs.")


def traits(settings: Mapping[str, Any], ambiguous: Collection[str] = ()) -> Traits:
    """All that can change a run's result, but for the seed.

    Code goes by its name, since two pickles of one definition may differ. An `ambiguous` name
    gives way to its import path.
    """
    if settings.get("recorded"):
        theirs = {k: v for k, v in settings.items() if k not in ("created", "recorded", "seed")}
        return dict(_flat(theirs))

    def name(entry: Mapping[str, Any]) -> str:
        own: str = entry["name"]
        return str(entry.get("import", own)) if own in ambiguous else own

    algorithm = dict(settings["algorithm"])
    kind, learner = algorithm.pop("name").upper(), algorithm.pop("learner", None)
    if algorithm.get("encoder"):
        algorithm["encoder"] = name(algorithm["encoder"])
    found = {
        "env": name(settings["env"]),
        "algorithm": name(learner) if learner else kind,
        **{f"env_kwargs.{k}": v for k, v in arguments_of(settings.get("env_kwargs")).items()},
        **algorithm,
        **{key: settings[key] for key in _SHAPING if key in settings},
        "callbacks": " + ".join(map(name, settings.get("callbacks", ()))) or None,
        "stop_when": " or ".join(map(rule_text, settings.get("stop_when", ()))) or None,
    }
    if settings.get("mode") == "async":
        found["workers"] = settings["workers"]
    return {key: hashable(value) for key, value in found.items()}


def group(runs: Mapping[Path, Mapping[str, Any]]) -> list[Group]:
    """Group run folders by their settings, in the order in which they first appear."""
    ambiguous = _ambiguous(runs.values())
    kinds: dict[object, _Kind] = {}
    for folder, settings in runs.items():
        recorded, own = bool(settings.get("recorded")), traits(settings, ambiguous)
        family = own.get("algorithm") if recorded else settings["algorithm"]["name"]
        fields = () if recorded else tuple(settings["algorithm"])
        key = (recorded, family, frozenset(own.items()))
        kinds.setdefault(key, _Kind(recorded, family, fields, own)).folders.append(folder)
    everyone = list(kinds.values())
    groups = [Group(_differences(kind, everyone), kind.folders) for kind in everyone]
    for each, label in zip(groups, numbered([g.label for g in groups]), strict=True):
        if label != each.label:  # such as 1 and "1"
            each.values["group"] = label.removeprefix(each.label).strip()
    return groups


@dataclass
class _Kind:
    recorded: bool
    family: object  # the built-in algorithm, whatever the learner
    fields: tuple[str, ...]  # the algorithm's
    traits: Traits
    folders: list[Path] = field(default_factory=list)

    def answers_to(self, other: "_Kind", key: str) -> bool:
        """Whether a difference in `key` is news, and not just a consequence of another one."""
        of_algorithm = key in self.fields or key in other.fields
        if self.recorded != other.recorded:
            return key in self.traits and key in other.traits and not of_algorithm
        if of_algorithm:
            return self.family == other.family
        cause = "env" if key.startswith("env_kwargs.") else "mode" if key == "workers" else None
        return self.recorded or not cause or self.traits.get(cause) == other.traits.get(cause)


def _differences(kind: _Kind, everyone: Sequence[_Kind]) -> Traits:
    keys = dict.fromkeys(key for other in everyone for key in other.traits)
    values = {
        key: kind.traits.get(key, DEFAULT)
        for key in keys
        if any(
            kind.answers_to(other, key)
            and kind.traits.get(key, DEFAULT) != other.traits.get(key, DEFAULT)
            for other in everyone
        )
    }
    if all(other.recorded == kind.recorded for other in everyone):
        return values
    name = kind.traits.get("algorithm")
    if kind.recorded:
        name = f"{name} (recorded)" if name else "recorded"
    return {"algorithm": None, **values} | {"algorithm": name}


def _ambiguous(everyone: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names that stand for code from more than one module."""
    paths: dict[str, set[str]] = {}
    for settings in everyone:
        if not settings.get("recorded"):
            own = [settings["algorithm"].get(name) for name in ("learner", "encoder")]
            for entry in filter(None, [settings["env"], *own, *settings.get("callbacks", ())]):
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
        return re.sub(r" at 0x\w*>?", ">", text)  # an address differs from kernel to kernel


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
