"""Finding what the notebook has changed in modules, which a worker imports afresh.

Both sides describe the constants, functions and class attributes of the user's modules and of
those that define environments. A worker compares the modules that it has needed.
"""

import hashlib
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from rlnb._util.processes import is_users_module
from rlnb._util.wording import listing

ModuleState = dict[str, dict[str, str]]  # by module and name: a number, or a digest of the value

_DEEPEST, _MOST_PARTS = 8, 200_000  # of one value
_PATH = "path "  # marks the digest of an absolute path


def notebook_state(unedited_since: float = math.inf) -> ModuleState:
    """A file that was edited after that time is left out: a resume reads it afresh on purpose."""
    names = set(filter(is_users_module, list(sys.modules))) | set(_modules_of(gymnasium.Env))
    state = module_state(names)
    for name in list(state):
        with suppress(OSError):
            if os.path.getmtime(vars(sys.modules[name]).get("__file__") or "") > unedited_since:
                del state[name]
    return state


def module_state(names: Iterable[str]) -> ModuleState:
    """The state of those of the modules that this process has imported."""
    modules = {name: sys.modules.get(name) for name in names if name != "__main__"}
    return {name: dict(_describe(m)) for name, m in modules.items() if isinstance(m, ModuleType)}


def stale_modules(notebook: ModuleState, imported: ModuleState, built: ModuleState) -> list[str]:
    """Warnings about values that a worker has neither after its imports nor after building."""
    found = []
    for module, theirs in sorted(built.items()):
        ours, before = notebook[module], imported.get(module, {})
        moved = ours.get("__file__") != theirs.get("__file__")  # as on a cluster
        differing = [
            _difference(f"{module}.{name}", value, before.get(name, theirs.get(name, "")))
            for name, value in ours.items()
            if value not in (theirs.get(name), before.get(name))
            and not (moved and value.startswith(_PATH))
        ]
        if len(differing) > 10:
            differing[10:] = [f"{len(differing) - 10} more"]
        if differing:
            found.append(
                f"The workers do not see {listing(differing)} as this process does: they import "
                f"{module} afresh, and train on what its file says. If the file has been edited, "
                "reload it here. To train on a value that you set here, pass it in env_kwargs, or "
                "set it inside a factory."
            )
    return found


def _difference(name: str, ours: str, theirs: str) -> str:
    numbers = ours.startswith("=") and theirs.startswith("=")
    return f"{name} ({ours[1:]} here, {theirs[1:]} there)" if numbers else name


def _modules_of(kind: type[Any]) -> Iterator[str]:
    for subclass in kind.__subclasses__():
        yield subclass.__module__
        yield from _modules_of(subclass)


def _describe(owner: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The members of a module or a class, and those of the classes that it defines."""
    module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    # Another loader, such as pytest's, compiles the same file to other code.
    has_own_code = type(getattr(sys.modules.get(module), "__loader__", None)) is SourceFileLoader
    for name, value in list(vars(owner).items()):
        if name.startswith("__") and name != "__file__" and type(value) is not FunctionType:
            continue  # Python's own records
        if name == "metadata" or "cache" in name.lower():
            continue  # Using an environment fills these in.
        with suppress(Exception):  # A value that cannot be looked into is not compared.
            if summary := _summary(value, has_own_code):
                yield prefix + name, summary
            own = isinstance(value, type) and value.__module__ == module
            if own and value.__qualname__ == prefix + name and not issubclass(value, Enum):
                yield from _describe(value, f"{prefix}{name}.")


def _summary(value: Any, with_functions: bool) -> str:
    """Text is never kept as it is, since a module may hold a password."""
    parts = list(islice(_parts(value, _DEEPEST), _MOST_PARTS))
    if not parts or (not with_functions and "function" in parts):
        return ""
    if isinstance(value, Number):
        return f"={parts[0]}"
    is_path = isinstance(value, str | PurePath) and os.path.isabs(value)
    return _PATH * is_path + hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def _parts(value: Any, depth: int) -> Iterator[object]:
    """What a value consists of, the same in any process. Handles and generators yield nothing."""
    if isinstance(value, float | np.floating):
        yield float(f"{value:.12g}")  # Other processors round the last digits in their own way.
    elif isinstance(value, Number | str | bytes | PurePath | Enum | range | np.generic | None):
        yield str(value)
    elif isinstance(value, type):
        yield value.__module__, value.__qualname__
    elif isinstance(value, np.ndarray) and value.dtype != object:
        with np.errstate(all="ignore"):
            rounded = value.astype(np.float32) if value.dtype.kind == "f" else value
        yield value.shape, hashlib.sha256(rounded.tobytes()).hexdigest()
    elif isinstance(value, set | frozenset):
        yield sorted(ascii(list(_parts(item, depth - 1))) for item in value)
    elif depth and (inside := _inside(value)) is not None:
        yield type(value).__name__
        for item in inside:
            yield from _parts(item, depth - 1)


def _inside(value: Any) -> Iterable[Any] | None:
    """The values that make up this one, or None if it is not to be compared."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):  # The order of its keys may come from a set.
        return sorted(value.items(), key=lambda item: ascii(list(_parts(item[0], 2))))
    if isinstance(value, np.ndarray):
        return value.flat
    if isinstance(value, FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    package = (module := type(value).__module__).partition(".")[0]
    if package == "pandas" and hasattr(value, "to_numpy"):
        return [value.to_numpy()]
    members = {} if isinstance(value, ModuleType) else getattr(value, "__dict__", {})
    if is_dataclass(value):
        return [{name: getattr(value, name, None) for name in value.__dataclass_fields__}]
    if isinstance(value, gymnasium.Space | gymnasium.Env):
        # A Box keeps the text of its limits once it has been printed.
        return [{k: v for k, v in members.items() if k[0] != "_" and not k.endswith("_repr")}]
    if is_users_module(module) or type(value).__name__.endswith("Namespace"):
        return [members]
    # A library's object, such as an interpolator or a state-space model, is known by its arrays.
    return [member for member in members.values() if isinstance(member, np.ndarray)] or None
