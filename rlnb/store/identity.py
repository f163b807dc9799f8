"""What code and values hold, as a digest that is the same in every kernel.

A pickle will not do for that, since it holds cell numbers, addresses and the order of sets.
"""

import dis
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypedDict

import cloudpickle

from rlnb.store.ezpickle import is_ezpickle, reduce_ezpickle
from rlnb.store.sources import source_of

CODE = "#"  # begins a value that is known only by its digest

_PLAIN = {str, int, float, bool, complex, type(None)}
_MOST_VALUES, _LONGEST_VALUE = 200, 40
_IMPORT_PATH = re.compile(r"([\w.]+):([\w.]+)")
# What Gymnasium and Python note in an object as it is used.
_NOTES = {"_np_random", "_np_random_seed", "_cached_spec", "_abc_impl", "close_called"}
_NOTES |= {"checked_reset", "checked_step", "checked_render", "checked_data_reuse"}
_NOTES |= {"_previous_data", "low_repr", "high_repr"}


class Identity(TypedDict, total=False):
    """As settings.json has it. Things with the same `digest` are the same."""

    digest: str
    values: dict[str, str]  # of the names within, by which to label namesakes
    name: str  # of an argument whose repr says no more than that
    defined: dict[str, str]  # the digests of the classes and functions in it from cells or a script
    items: dict[str, "Identity"]  # of a dict of arguments, those that are more than a number


def identify(thing: Any) -> Identity:
    walk = _Walk()
    try:
        return {"digest": walk.digest(thing), "values": walk.values}
    except RecursionError:  # This digest may differ in the next kernel, which is the safe error.
        return {"digest": digest_of(cloudpickle.dumps(thing)), "values": {}}


def identify_arguments(arguments: Mapping[Any, Any]) -> Identity:
    found = {str(name): identify(value) for name, value in arguments.items()}
    simple = {str(name) for name, value in arguments.items() if type(value) in _PLAIN - {str}}
    for name, value in arguments.items():
        if " at 0x" in repr(value) or isinstance(value, type):
            found[str(name)]["name"] = getattr(value, "__name__", type(value).__name__)
    return {
        "digest": digest_of(sorted((name, each["digest"]) for name, each in found.items())),
        "items": {name: each for name, each in found.items() if name not in simple},
    }


def digest_of(value: Any) -> str:
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def import_path(thing: Any) -> str | None:
    """The thing's "module:name", if another process would get it by importing that."""
    name = getattr(thing, "__qualname__", None)
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    if not isinstance(name, str) or not module or not _is_imported(module):
        return None
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{thing.__module__}:{name}" if found is thing else None


def _is_imported(module: ModuleType) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return bool(getattr(module, "__spec__", None)) and module.__name__ not in by_value


class _Walk:
    """Goes where a pickle of the thing would go."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._seen: dict[int, tuple[Any, str]] = {}  # This keeps each thing, so no id is reused.

    def digest(self, thing: Any) -> str:
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "a thing that holds this one"
            self._seen[id(thing)] = thing, digest_of(self._contents(thing))
        return self._seen[id(thing)][1]

    def _contents(self, thing: Any) -> Any:
        kind, library = type(thing), str(type(thing).__module__).partition(".")[0]
        if isinstance(thing, str | PurePath):
            return self._text(str(thing))
        if kind in _PLAIN or kind is bytes:
            return thing
        if kind in (list, tuple):
            return [item if type(item) in (int, float) else self.digest(item) for item in thing]
        if kind in (set, frozenset):
            return "set", sorted(map(self.digest, thing))
        if kind is dict:
            return "dict", list(map(self.digest, thing)), self._named(thing)
        if isinstance(thing, ModuleType):
            members = {} if _is_imported(thing) else _members(thing)
            return self._source(thing.__name__, None), self._named(members)
        if isinstance(thing, type | FunctionType) and (path := import_path(thing)):
            return self._text(path)
        if isinstance(thing, type):
            return list(map(self.digest, thing.__bases__)), self._named(_members(thing))
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, functools.partial):
            arguments = {"args": thing.args, **dict(sorted(thing.keywords.items()))}
            return self._named(arguments), self.digest(thing.func)
        if library in ("numpy", "random", "_random") and hasattr(thing, "random"):
            return "a generator"  # Its state is noise, and an unseeded one's is new in each kernel.
        if library == "numpy" and hasattr(thing, "tobytes") and not thing.dtype.hasobject:
            return thing.item() if thing.ndim == 0 else _array(thing)
        if library == "torch" and hasattr(thing, "detach"):  # Its pickle holds an address.
            return _array(thing.detach().cpu().numpy())
        if library == "numba" and hasattr(thing, "py_func"):  # Its pickle holds a random id.
            return self._contents(thing.py_func)
        # A space's text stands for its many attributes.
        return (_Walk() if _is_space(thing) else self)._instance(thing)

    def _text(self, text: str) -> Any:
        """Text may name a module of the user's or an FMU, whose contents then count."""
        if found := _IMPORT_PATH.fullmatch(text):
            return self._source(found[1], found[2])
        if text.lower().endswith(".fmu") and os.path.isfile(text):
            with open(text, "rb") as file:
                return "fmu", hashlib.file_digest(file, "sha256").hexdigest()
        return text

    def _source(self, module: str, name: str | None) -> Any:
        statements = source_of(module, name)
        for each in statements:
            if each.name:
                self._note(each.name, each.literal, each.text)
        return module, name, [each.text for each in statements]

    def _function(self, function: FunctionType) -> Any:
        code, defaults = function.__code__, function.__defaults__ or ()
        steps, names, imports = _bytecode(code)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        uses = {
            "closure": dict(_closure(function)),
            "defaults": dict(zip(parameters, reversed(defaults), strict=False)),
            "keywords": function.__kwdefaults__ or {},
            "globals": {n: function.__globals__[n] for n in names if n in function.__globals__},
            "attributes": _members(function),
        }
        inner = _submodules(names, imports, function.__globals__)
        sources = [self._source(module, None) for module in (*imports, *inner)]
        return steps, sources, list(map(self._named, uses.values()))

    def _instance(self, thing: Any) -> Any:
        kind: Any = type(thing)
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        reducer = reduce_ezpickle if is_ezpickle(thing) else reducer
        reduced: Any = reducer(thing) if reducer else thing.__reduce_ex__(4)
        if isinstance(reduced, str):  # a global name, as of a cached function
            return self._text(f"{getattr(thing, '__module__', '')}:{reduced}")
        make, arguments, state, *items = list[Any](reduced) + [None] * 3
        passing = _NOTES | _set_by_reset(kind)
        states = [  # Objects with slots have two.
            {name: each[name] for name in sorted(each, key=str) if name not in passing}
            if type(each) is dict
            else each
            for each in (state if type(state) is tuple else [state])
        ]
        parts = [states, make, arguments, *(list(each) for each in items[:2] if each)]
        return list(map(self.digest, parts))

    def _named(self, members: Mapping[Any, Any]) -> list[tuple[str, str]]:
        # The outer names are noted first, since they mean most to the user.
        names = [name for name in members if isinstance(name, str)]
        for name in names:
            if isinstance(value := members[name], FunctionType):
                self._note(name, None, _bytecode(value.__code__)[0])
            elif text := _short(value):
                self._note(name, text, text)
        digests = {name: self.digest(value) for name, value in members.items()}
        for name in names:
            self._note(name, None, digests[name])
        return [(name if isinstance(name, str) else "", digest) for name, digest in digests.items()]

    def _note(self, name: str, text: str | None, contents: str) -> None:
        if len(self.values) < _MOST_VALUES and not name.startswith("__"):
            readable = text if text and len(text) <= _LONGEST_VALUE else None
            self.values.setdefault(name.lstrip("_"), readable or CODE + digest_of(contents)[:6])


def _array(array: Any) -> Any:
    return str(array.dtype), array.shape, digest_of(array.tobytes())


def _is_space(thing: Any) -> bool:
    return type(thing).__module__.startswith("gymnasium.spaces")


def _short(value: Any) -> str | None:
    """The text of a plain value, or of a few."""
    if type(value).__module__ == "numpy" and getattr(value, "size", 9) < 9:
        value = value.tolist()
    if type(value) in (list, tuple) and len(value) < 9 and {*map(type, value)} <= _PLAIN:
        return repr(value)
    return repr(value) if type(value) in _PLAIN or _is_space(value) else None


def _members(owner: Any) -> dict[str, Any]:
    """Without what Python keeps for itself, such as docstrings and line numbers."""
    return {
        name: value
        for name, value in sorted(vars(owner).items())
        if name not in _NOTES and (isinstance(value, FunctionType) or not name.startswith("__"))
    }


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _submodules(names: list[str], imports: list[str], scope: Mapping[str, Any]) -> Iterator[str]:
    """The user's files that code reaches through their package, as in `lab.tank.flow()`."""
    for top, _, rest in (name.partition(".") for name in names if "." in name):
        if isinstance(scope.get(top), ModuleType):
            top = scope[top].__name__
        elif top not in (module.partition(".")[0] for module in imports):
            continue
        if source_of(f"{top}.{rest}", None):
            yield f"{top}.{rest}"


@functools.lru_cache(4096)
def _bytecode(code: CodeType) -> tuple[str, list[str], list[str]]:
    """A digest that ignores comments and layout, the names that it reads, and its imports.

    The names are its globals, and the dotted paths that begin at one of those or at an import.
    """
    steps: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    names, imports, path, module = set(), set(), "", ""
    for step in dis.get_instructions(code):
        # Python 3.11's dis does not look up the names of a call's keyword arguments.
        value = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
        before, path = path, path if step.opname == "EXTENDED_ARG" else ""
        if isinstance(value, CodeType):
            value, inner_names, inner_imports = _bytecode(value)
            names.update(inner_names)
            imports.update(inner_imports)
        elif isinstance(value, frozenset):
            value = sorted(map(ascii, value))
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(path := value)
        elif before and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names.add(path := f"{before}.{value}")
        elif step.opname == "IMPORT_NAME":
            imports.add(module := value)
        elif step.opname == "IMPORT_FROM":
            names.add(f"{module}.{value}")
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append((step.opname, value))
    return digest_of(steps), sorted(names), sorted(imports)


@functools.lru_cache(256)
def _set_by_reset(kind: type) -> set[str]:
    """The attributes that `reset` always sets before it reads them, which are an episode's state.

    An environment that has been stepped by hand is thus the one that it was.
    """
    first_uses: dict[str, bool] = {}  # whether it was a store that no branch can skip

    def follow(method: str, bases: list[type], surely: bool) -> None:
        owner, *above = [base for base in bases if method in vars(base)] or [object]
        code = getattr(vars(owner).get(method), "__code__", None)
        if not isinstance(code, CodeType):
            return
        branch_end, calls_super = 0, "super" in code.co_names
        for before, step in pairwise(dis.get_instructions(code)):
            branch_end = max(branch_end, step.argval if step.opcode in dis.hasjrel else 0)
            name, always = step.argval, surely and step.offset >= branch_end
            if not step.opname.endswith(("_ATTR", "_METHOD")):
                continue
            of = before.argval[-1:] if type(before.argval) is tuple else (before.argval,)
            if name == method and calls_super:
                follow(method, above, always)
            elif of == code.co_varnames[:1] and name not in first_uses:
                first_uses[name] = always and step.opname == "STORE_ATTR"
                follow(name, kind.mro(), always)

    if hasattr(kind, "step"):
        follow("reset", kind.mro(), True)
    return {name for name, stored in first_uses.items() if stored}
