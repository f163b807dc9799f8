"""The `rlnb.train` call that repeats a run, as text."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from IPython.core.getipython import get_ipython

from rlnb.algorithms.settings import ALGORITHMS
from rlnb.config.options import OPTIONS
from rlnb.config.when import When
from rlnb.experiments.grouping import arguments_of

_PINNED = ("steps", "seed", "n_envs", "workers")  # their defaults are drawn, or the machine's
_PLAIN = (
    "mode",
    "track",
    "eval_every",
    "eval_episodes",
    "on_error",
    "step_timeout",
    "device",
    "threads",
)


def namespace() -> Mapping[str, Any]:
    return getattr(get_ipython(), "user_ns", {})


def variable_of(thing: Any) -> str | None:
    """What the notebook calls this very object."""
    names = [k for k, v in list(namespace().items()) if v is thing and not k.startswith("_")]
    own = getattr(thing, "__name__", None)
    return own if own in names else next(iter(names), None)


def call(settings: Mapping[str, Any], things: Mapping[str, Any] | None = None) -> str:
    """The code for a run's settings.

    `things` are the objects behind its pickles, where they are known: by "env", "env_kwargs",
    "encoder", "learner" and "callback 0" onwards.
    """
    writer = _Writer(things or {})
    lines = [writer.env(settings["env"]), writer.algorithm(settings["algorithm"])]
    known = writer.things.get("env_kwargs")
    if env_kwargs := known or arguments_of(settings["env_kwargs"]):
        lines.append(f"env_kwargs={env_kwargs!r}")
        if "pickle" in settings["env_kwargs"] and not known:
            writer.remarks.append("Check env_kwargs: the run keeps only the start of long values.")
    lines += [f"{name}={settings[name]:_}" for name in _PINNED]
    for name in _PLAIN:
        if (settings[name] or None) != OPTIONS[name].default:
            lines.append(f"{name}={settings[name]!r}")
    if names := [writer.code(c, f"callback {n}") for n, c in enumerate(settings["callbacks"])]:
        lines.append(f"callbacks=[{', '.join(names)}]")
    for name in ("stop_when", "save_when"):
        if rules := [_rule(When(**rule)) for rule in settings[name]]:
            lines.append(f"{name}=[{', '.join(rules)}]" if rules[1:] else f"{name}={rules[0]}")
    if settings["mode"] == "async":
        writer.remarks.append("In async mode timing matters, so no two runs are quite the same.")
    top = ["import rlnb", *sorted(writer.imports), "", *(f"# {r}" for r in writer.remarks)]
    return "\n".join([*top, "run = rlnb.train(", *(f"    {line}," for line in lines), ")"])


class _Writer:
    def __init__(self, things: Mapping[str, Any]) -> None:
        self.things = things
        self.imports: set[str] = set()
        self.remarks: list[str] = []

    def env(self, entry: Mapping[str, Any]) -> str:
        known = self.things.get("env")
        if isinstance(known, str) or "value" in entry or re.search(r"-v\d+$", entry["name"]):
            return repr(known if isinstance(known, str) else entry["name"])
        return self.code(entry, "env")

    def algorithm(self, entry: Mapping[str, Any]) -> str:
        kind, given = ALGORITHMS[entry["name"]], []
        for field in fields(kind):
            value = entry.get(field.name, field.default)
            value = tuple(value) if isinstance(value, list) else value
            if value != field.default:
                shown = self.code(value, field.name) if isinstance(value, dict) else repr(value)
                given.append(f"{field.name}={shown}")
        return f"rlnb.{kind.__name__}({', '.join(given)})"

    def code(self, entry: Mapping[str, Any], role: str) -> str:
        if "import" in entry:
            module, _, name = str(entry["import"]).partition(":")
            module = "rlnb.envs" if module.startswith("rlnb.envs.") else module
            self.imports.add(f"from {module} import {name.partition('.')[0]}")
            return name
        if role in self.things and (variable := variable_of(self.things[role])):
            return variable
        name = str(entry["name"])
        name = name if name.isidentifier() else role.replace(" ", "_")
        self.remarks.append(f"First let {name} be what this run had as its {role.split()[0]}.")
        return name


def _rule(rule: When) -> str:
    bound = f"below={rule.below!r}" if rule.above is None else f"above={rule.above!r}"
    return f"rlnb.When({rule.name!r}, {bound}, window={rule.window})"
