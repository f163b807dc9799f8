"""Which runs are the same experiment but for the seed, and what to call each such group."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlnb.algorithms.settings import DEFERS_TO, Algorithm
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.config.options import OPTIONS
from rlnb.store.identity import CODE, Identity

Settings = Mapping[str, Any]  # the contents of a run's settings.json
Traits = dict[str, Any]  # settings as flat names and hashable values

DEFAULT = "default"  # stands for an argument that a run was not given

# A change in the second explains one in the first.
_CAUSES = {"workers": "mode", "learner": "algorithm", "env_kwargs": "env"}
_MOST_SHOWN = 3  # values in a label
_LONGEST_REPR = 60  # where `store.code.name_of` cuts a value


@dataclass
class Group:
    """Runs that differ only by seed. `values` are the settings that set them apart from others."""

    values: Traits
    folders: list[Path] = field(default_factory=list)

    @property
    def label(self) -> str:
        named = ("env", "algorithm", "group")  # Their values are clear without the key.
        parts = (
            str(v) if k in named else f"no {k}" if v is None and k in OPTIONS else f"{short(k)}={v}"
            for k, v in self.values.items()
        )
        return ", ".join(parts) or "all runs"


def short(key: str) -> str:
    return key.removeprefix("env_kwargs.")


def traits(
    settings: Settings, labels: Mapping[Any, str] | None = None, tables: bool = False
) -> Traits:
    """All that can change a run's result, but for the seed; with `tables`, also what it records.

    Code goes by its name, unless `labels` has one for its version.
    """
    if settings.get("recorded"):
        theirs = {k: v for k, v in settings.items() if k not in ("created", "recorded", "seed")}
        return dict(_flat(theirs))
    labels = labels or {}

    def trait(key: str, value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            if all(map(_is_code, value)):
                return " + ".join(trait(key, item) for item in value) or None
            return " or ".join(map(rule_text, value))
        if not _is_code(value):
            return value
        return labels.get(_version(key, value), _without_address(value["name"])) or None

    named = {k: trait(k, v) if _is_code(v) else v for k, v in settings["algorithm"].items()}
    subclass = named.pop("class", None)
    algorithm = AlgorithmConfig.read(named, Path())  # This adds settings newer than the run.
    values = dict(algorithm.values)
    found = {
        "env": trait("env", _env_entry(settings)),
        "algorithm": subclass or values.pop("learner", None) or algorithm.label,
        **{f"env_kwargs.{k}": v for k, v in arguments_of(settings.get("env_kwargs")).items()},
        **values,
    }
    for key, entry in _argument_entries(settings):
        found[key] = labels.get(_version(key, entry), found[key])
    for key in _options(tables):
        found[key] = trait(key, settings.get(key, OPTIONS[key].default))
    if settings.get("mode") == "async":
        found["workers"] = settings["workers"]
    return {key: hashable(value) for key, value in found.items()}


def code_entries(settings: Settings, tables: bool = False) -> Iterator[tuple[str, Settings]]:
    """Each piece of a run's code, with the key of the setting that it is given for."""
    if settings.get("recorded"):
        return
    options = {"env": _env_entry(settings), **{k: settings.get(k) for k in _options(tables)}}
    for key, value in {**options, **settings["algorithm"]}.items():
        listed = value if isinstance(value, list) else [value]
        yield from ((key, entry) for entry in listed if _is_code(entry))
    yield from _argument_entries(settings)


def _env_entry(settings: Settings) -> Any:
    """The ids that a factory makes are part of it, if they are the user's."""
    entry = settings["env"]
    for each in settings.get("registrations", ()) if "holds" in entry else ():
        if not each.get("value", {}).get("entry_point", "").startswith("gymnasium."):
            ours, theirs = entry["holds"], each["holds"]
            holds = {"digest": ours["digest"] + theirs["digest"]}
            entry = {**entry, "holds": holds | {"values": theirs["values"] | ours["values"]}}
    return entry


def _options(tables: bool) -> list[str]:
    wanted = ("result", "tables") if tables else ("result",)
    apart = ("env", "algorithm", "env_kwargs")
    return [key for key, each in OPTIONS.items() if each.affects in wanted and key not in apart]


def _argument_entries(settings: Settings) -> Iterator[tuple[str, Settings]]:
    entry = settings.get("env_kwargs") or {}
    items = entry.get("holds", {}).get("items", {})
    for name, value in arguments_of(entry).items() if items else ():
        if name in items:
            yield f"env_kwargs.{name}", {"name": str(hashable(value)), "holds": items[name]}


def _version(key: str, entry: Settings) -> tuple[str, str, str | None, str | None]:
    digest = entry.get("holds", {}).get("digest")
    return key, _without_address(entry["name"]), entry.get("import"), digest


def _labels(everyone: Iterable[Settings]) -> dict[Any, str]:
    """A label for each version of the code that shares its name with other code."""
    namesakes: dict[Any, dict[Any, Identity]] = defaultdict(dict)
    for settings in everyone:
        for key, entry in code_entries(settings):
            version = _version(key, entry)
            namesakes[version[:2]][version] = entry.get("holds", {})
    labels: dict[Any, str] = {}
    for (_, name), versions in namesakes.items():
        several_modules = len({path for *_, path, _ in versions} - {None}) > 1
        by_module: dict[str, dict[Any, Identity]] = defaultdict(dict)
        for version, holds in versions.items():
            by_module[(several_modules and version[2]) or holds.get("name", name)][version] = holds
        for text, found in by_module.items():
            # Format 1 has no digests. Its code goes by name, and joins a sole known version.
            known = {version: holds for version, holds in found.items() if holds}
            labels |= dict.fromkeys(found, text) if several_modules else {}
            if len(known) > 1:
                labels |= zip(known, told_apart(text, list(known.values())), strict=True)
    return labels


def told_apart(name: str, versions: Sequence[Identity]) -> list[str]:
    """A label for each version: the name with the values that differ, or else the parts that do."""
    values = [each.get("values", {}) for each in versions]
    columns = {
        key: [each.get(key, DEFAULT) for each in values]
        for key in dict.fromkeys(key for each in values for key in each)
    }
    spread = {key: len(set(column)) for key, column in columns.items()}
    differing = sorted((key for key in columns if spread[key] > 1), key=lambda key: -spread[key])
    parts = [key for key in differing if any(text.startswith(CODE) for text in columns[key])]
    plain = [key for key in differing if key not in parts][:_MOST_SHOWN]
    words = [[f"{key}={text}" for text in columns[key]] for key in plain]
    for key in parts[:_MOST_SHOWN]:
        if len(set(zip(*words, strict=True))) < len(versions):
            numbers = {text: number for number, text in enumerate(dict.fromkeys(columns[key]), 1)}
            words.append([f"{key} #{numbers[text]}" for text in columns[key]])
    labels = [f"{name}({', '.join(each)})" for each in zip(*words, strict=True)]
    return numbered(labels or [name] * len(versions))


def group(runs: Mapping[Path, Settings]) -> list[Group]:
    """Group run folders by their settings, in the order in which they first appear."""
    labels = _labels(runs.values())
    experiments: dict[tuple[_Kind, frozenset[Any]], tuple[Traits, list[Path]]] = {}
    found = {folder: traits(settings, labels) for folder, settings in runs.items()}
    _spell_alike([own for folder, own in found.items() if not runs[folder].get("recorded")])
    for folder, own in found.items():
        key = _Kind.of(runs[folder], own), frozenset(own.items())
        experiments.setdefault(key, (own, []))[1].append(folder)
    # Experiments are compared kind by kind, since there may be thousands of one kind.
    keys = dict.fromkeys(key for own, _ in experiments.values() for key in own)
    seen = {kind: {name: set[Any]() for name in keys} for kind, _ in experiments}
    for (kind, _), (own, _) in experiments.items():
        for name in keys:
            seen[kind][name].add(own.get(name, DEFAULT))
    shown = {kind: _differences(kind, seen) for kind in seen}
    mixed = len({kind.recorded for kind in seen}) > 1
    groups = []
    for (kind, _), (own, folders) in experiments.items():
        values = {name: own.get(name, DEFAULT) for name in shown[kind]}
        if mixed:
            name = own.get("algorithm") or ""
            name = (f"{name} (recorded)" if name else "recorded") if kind.recorded else name
            values = {"algorithm": None, **values} | {"algorithm": name}
        groups.append(Group(values, folders))
    for each, label in zip(groups, numbered([g.label for g in groups]), strict=True):
        if label != each.label:  # Two values may read the same, such as 1 and "1".
            each.values["group"] = label.removeprefix(each.label).strip()
    return groups


def _spell_alike(everyone: Sequence[Traits]) -> None:
    """An "auto" that another setting has turned off means None, so beside a None it reads so."""
    for name, other in DEFERS_TO.items():
        usual = hashable(getattr(Algorithm, other))
        with_none = {own["algorithm"] for own in everyone if own.get(name, DEFAULT) is None}
        for own in everyone:
            if own["algorithm"] in with_none and own.get(name) == "auto" and own[other] != usual:
                own[name] = None


@dataclass(frozen=True)
class _Kind:
    """All that decides which settings of two experiments can be set against each other."""

    recorded: bool
    family: object  # the built-in algorithm, whatever the learner
    fields: frozenset[str]  # the algorithm's
    keys: frozenset[str]
    causes: frozenset[tuple[str, Any]]

    @classmethod
    def of(cls, settings: Settings, own: Traits) -> "_Kind":
        if settings.get("recorded"):
            return cls(True, own.get("algorithm"), frozenset(), frozenset(own), frozenset())
        fields = frozenset(key for key in own if key.partition(".")[0] not in OPTIONS)
        named = own | {"env": settings["env"]["name"]}  # Its versions take the same arguments.
        causes = frozenset((key, named.get(key)) for key in _CAUSES.values())
        return cls(False, settings["algorithm"]["name"], fields, frozenset(own), causes)

    def tells_apart(self, other: "_Kind", key: str) -> bool:
        """Whether `key` helps to tell the two apart, and does not just follow from another."""
        of_algorithm = key in self.fields or key in other.fields
        if self.recorded != other.recorded:
            return key in self.keys and key in other.keys and not of_algorithm
        if of_algorithm and (self.family != other.family or key not in self.fields & other.fields):
            return False
        cause = _CAUSES.get(key.partition(".")[0])
        return all(name != cause for name, _ in self.causes ^ other.causes)


def _differences(kind: _Kind, seen: Mapping[_Kind, Mapping[str, set[Any]]]) -> list[str]:
    return [
        key
        for key, own in seen[kind].items()
        if any(
            (len(own) > 1 or theirs[key] != own) and kind.tells_apart(other, key)
            for other, theirs in seen.items()
        )
    ]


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
    counts, so_far, labels = Counter(names), Counter[str](), []
    for name in names:
        so_far[name] += 1
        labels.append(f"{name} #{so_far[name]}" if counts[name] > 1 else name)
    return labels


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", hashable(value)
