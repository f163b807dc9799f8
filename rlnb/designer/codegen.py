"""The `rlnb.train` call that repeats a run, as text."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from types import FunctionType
from typing import Any

from rlnb.algorithms.settings import ALGORITHMS
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.config.options import OPTIONS
from rlnb.config.run import RunConfig
from rlnb.config.start import pack_start
from rlnb.config.when import When
from rlnb.designer.variables import namespace, variable_of
from rlnb.experiments.grouping import arguments_of
from rlnb.store.code import Code
from rlnb.store.identity import identify, identify_arguments

_PINNED = ("steps", "seed", "n_envs", "workers")  # their defaults are drawn, or the machine's
_ENVS = ("env", "eval_env")
_LEFT_OUT = ("env", "algorithm", "env_kwargs", "cluster", "files", "detach")


def call(config: RunConfig, objects: Mapping[str, Any] | None = None) -> str:
    """The code for a run.

    `objects` are those behind its pickles, where they are known: by the name of an option or of an
    algorithm's setting, and for a list like "callbacks 0" onwards.
    """
    writer = _Writer(objects or {})
    lines = [writer.env(config.env), writer.algorithm(config.algorithm)]
    if config.env_kwargs.value != {}:
        lines.append(f"env_kwargs={writer.env_kwargs(config.env_kwargs)}")
    lines += [f"{name}={getattr(config, name):_}" for name in _PINNED]
    for name, option in OPTIONS.items():
        value = getattr(config, name)
        if name not in (*_PINNED, *_LEFT_OUT) and value != option.check(name, option.default):
            lines.append(f"{name}={writer.value(value, name)}")
    if config.mode == "async":
        writer.remarks.append("In async mode timing matters, so no two runs are quite the same.")
    top = ["import rlnb", *sorted(writer.imports), "", *(f"# {r}" for r in writer.remarks)]
    return "\n".join([*top, "run = rlnb.train(", *(f"    {line}," for line in lines), ")"])


class _Writer:
    """Writes arguments, and collects the imports and remarks that they need."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects = objects
        self.imports: set[str] = set()
        self.remarks: list[str] = []

    def env(self, code: Code, role: str = "env") -> str:
        known = self._objects.get(role)
        if isinstance(known, str):
            return repr(known)
        if known is None and (code.value or re.search(r"-v\d+$", code.name)):
            return repr(code.name)
        return self._code(code, role)

    def env_kwargs(self, code: Code) -> str:
        """Pickled ones are read from their text, which serves only if it gives the same values."""
        if code.pickled and code.holds:
            read = arguments_of({"name": code.name})
            if identify_arguments(read)["digest"] == code.holds["digest"]:
                return repr(read)
        return self.value(code, "env_kwargs")

    def algorithm(self, config: AlgorithmConfig) -> str:
        built_in = ALGORITHMS.get(config.name)
        # A subclass may have other defaults, so all its settings are written out.
        defaults = {f.name: f.default for f in fields(built_in)} if built_in else {}
        given = []
        for name, value in config.values.items():
            value = tuple(value) if isinstance(value, list) and name in defaults else value
            if config.subclass or value != defaults[name]:
                text = self.value(value, name) if isinstance(value, Code) else repr(value)
                given.append(f"{name}={text}")
        kind = config.subclass and self.value(config.subclass, "algorithm")
        return f"{kind or f'rlnb.{config.label}'}({', '.join(given)})"

    def value(self, value: Any, role: str) -> str:
        if isinstance(value, When):
            bound = f"below={value.below!r}" if value.above is None else f"above={value.above!r}"
            return f"rlnb.When({value.name!r}, {bound}, window={value.window})"
        if isinstance(value, tuple):
            items = [self.value(item, f"{role} {place}") for place, item in enumerate(value)]
            one_rule = len(value) == 1 and isinstance(value[0], When)
            return items[0] if one_rule else f"[{', '.join(items)}]"
        write = self.env if role in _ENVS else self._code
        return write(value, role) if isinstance(value, Code) else repr(value)

    def _code(self, code: Code, role: str) -> str:
        if code.path:
            module, _, name = code.path.partition(":")
            module = "rlnb.envs" if module.startswith("rlnb.envs.") else module
            self.imports.add(f"from {module} import {name.partition('.')[0]}")
            return name
        if code.pickled is None and role not in _ENVS:
            return repr(code.value)
        known = self._objects.get(role)
        if isinstance(known, dict | str):  # typed into the form, and so of plain values
            return repr(known)
        namesake = namespace().get(code.name.partition(" (")[0]) if code.holds else None
        for thing in (known, namesake):
            text = thing is not None and (variable_of(thing) or _partial(thing))
            if text and (not code.holds or _digest(thing, known, role) == code.holds["digest"]):
                if text.startswith("partial("):
                    self.imports.add("from functools import partial")
                return text
        # The code must fail to run rather than run with something else of the same name. That
        # could be a newer version, or the class where the run had an instance or a partial.
        name = code.name
        exact = role not in _ENVS or isinstance(known, type | FunctionType)
        if not exact or not name.isidentifier() or name in namespace():
            name = "this_runs_" + role.replace(" ", "_")
        what = role.split()[0] + f" ({code.name!r})" * (name != code.name)
        self.remarks.append(f"First let {name} be what this run had as its {what}.")
        return name


def _digest(thing: Any, known: Any, role: str) -> str:
    """Of a policy, a run or a dataset, a run holds the contents and not the object."""
    holds = pack_start(role, thing).holds if role == "start_from" and thing is known else None
    return str((holds or identify(thing))["digest"])


def _partial(thing: Any) -> str | None:
    """The expression for a partial, if its function has a name and its arguments are plain."""
    if not isinstance(thing, partial) or not (function := variable_of(thing.func)):
        return None
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr((thing.args, thing.keywords)))
        keywords = (f"{name}={value!r}" for name, value in thing.keywords.items())
        return f"partial({', '.join([function, *map(repr, thing.args), *keywords])})"
    return None
