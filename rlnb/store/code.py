"""The user's code and values, in a form that another process can load.

What can be imported is kept as an import path, and plain values as JSON. The rest, such as a
class defined in a cell, is pickled together with the cell's source, for tracebacks.
"""

import hashlib
import importlib
import io
import json
import linecache
import marshal
import os
import pickle
import re
import sys
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from rlnb.store.ezpickle import is_ezpickle, reduce_ezpickle
from rlnb.store.files import replace
from rlnb.store.identity import Identity, identify, identify_arguments, import_path

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
cell_names: dict[str, str] = {}  # what tracebacks call the sources that came along in pickles


@dataclass(frozen=True)
class Code:
    """One of an import path, a plain value and a pickle."""

    name: str  # for people
    path: str | None = None  # "module:name"
    value: Any = None  # plain JSON
    pickled: bytes | None = None
    holds: Identity | None = field(default=None, repr=False, compare=False)  # None in format 1

    @classmethod
    def of(cls, thing: Any, name: str | None = None) -> "Code":
        """A dict that is given no name is taken to be a function's arguments."""
        know = identify_arguments if name is None and isinstance(thing, dict) else identify
        name = name or name_of(thing)
        if _is_json(thing):
            return cls(name, value=thing, holds=know(thing))
        if path := import_path(thing):
            return cls(name, path=path, holds=identify(path))
        (pickled, defined), holds = _dumps(thing), know(thing)
        if defined:
            holds["defined"] = {each.__name__: identify(each)["digest"] for each in defined}
        return cls(name, pickled=pickled, holds=holds)

    def redefined(self) -> list[str]:
        """The classes and functions in it that the notebook or script now defines otherwise."""
        now, then = vars(sys.modules["__main__"]), (self.holds or {}).get("defined", {})
        return [
            name
            for name, digest in then.items()
            if isinstance(now.get(name), type | FunctionType)
            and identify(now[name])["digest"] != digest
        ]

    def identity(self) -> Identity | None:
        """What it would hold if it were loaded now: a file may have been edited since."""
        now = identify(self.path) if self.path else None
        return now if now and now["values"] else self.holds  # The file may be out of our reach.

    def load(self) -> Any:
        """A fresh copy, where the thing was pickled or plain. This runs the user's code."""
        if self.path:
            return import_object(self.path)
        if self.pickled is None:
            return json.loads(json.dumps(self.value))
        python, sources, payload = pickle.loads(self.pickled)
        if python not in (None, _PYTHON):  # Another version's bytecode would crash this one.
            raise pickle.UnpicklingError(f"it was pickled by Python {python}; this is {_PYTHON}")
        for filename, (label, lines) in sources.items():
            linecache.cache.setdefault(filename, (sum(map(len, lines)), None, lines, filename))
            cell_names[filename] = label
        return pickle.loads(payload)

    def write(self, directory: Path | None) -> dict[str, Any]:
        """The entry for settings.json. A pickle goes into a file in `directory`, if given."""
        entry = {"name": self.name, **({"holds": holds} if (holds := self.identity()) else {})}
        if self.path:
            return entry | {"import": self.path}
        if self.pickled is None:
            return entry | {"value": self.value}
        file = f"{hashlib.sha256(self.pickled).hexdigest()[:16]}.pickle"
        if directory:
            replace(directory / file, self.pickled, durable=True)
        return entry | {"pickle": file}

    @classmethod
    def read(cls, entry: dict[str, Any], directory: Path) -> "Code":
        name, holds = entry["name"], entry.get("holds")
        if "pickle" not in entry:
            return cls(name, entry.get("import"), entry.get("value"), holds=holds)
        try:
            pickled = (directory / Path(entry["pickle"]).name).read_bytes()
        except FileNotFoundError:  # This fails only when loaded, so a resume can still replace it.
            pickled = b""
        return cls(name, pickled=pickled, holds=holds)


def import_object(path: str) -> Any:
    module, _, name = path.partition(":")
    return reduce(getattr, name.split("."), importlib.import_module(module))


def name_of(thing: Any) -> str:
    if isinstance(thing, str):
        return thing
    if isinstance(thing, dict):
        return ", ".join(f"{key}={value!r:.60}" for key, value in thing.items())
    thing = getattr(thing, "func", thing)  # functools.partial
    return str(getattr(thing, "__name__", type(thing).__name__))


def _is_json(thing: Any) -> bool:
    """Whether JSON would bring back the very same types: a tuple, for one, does not survive."""
    if type(thing) is dict:
        return all(type(key) is str and _is_json(item) for key, item in thing.items())
    if type(thing) is list:
        return all(map(_is_json, thing))
    if type(thing) is float:
        return abs(thing) < float("inf")
    return thing is None or type(thing) in (str, int, bool)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.filenames: set[str] = set()
        self.defined: list[Any] = []  # at the top of a cell or a script

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            self.filenames.add(thing.co_filename)
            return marshal.loads, (marshal.dumps(thing),)  # cloudpickle would drop the file name
        is_definition = isinstance(thing, type | FunctionType) and thing.__qualname__.isidentifier()
        if is_definition and thing.__module__ == "__main__":
            self.defined.append(thing)
        if is_ezpickle(thing):
            return reduce_ezpickle(thing)
        reduced = super().reducer_override(thing)
        if not isinstance(thing, type) or reduced is NotImplemented:
            return reduced
        # Loading a class under the id of a live one rewrites the live one, whose methods then
        # stop seeing the notebook's variables. So the copy gets an id of its own.
        make, arguments, *rest = reduced
        return make, tuple(f"{a}-copy" if _is_class_id(a) else a for a in arguments), *rest


def _is_class_id(argument: Any) -> bool:
    return isinstance(argument, str) and re.fullmatch("[0-9a-f]{32}", argument) is not None


def _dumps(thing: Any) -> tuple[bytes, list[Any]]:
    payload = io.BytesIO()
    pickler = _Pickler(payload)
    pickler.dump(thing)
    sources = {
        filename: (_cell_name(filename), lines)
        for filename in sorted(pickler.filenames)
        if not os.path.exists(filename) and (lines := linecache.getlines(filename))
    }
    python = _PYTHON if pickler.filenames else None
    return pickle.dumps((python, sources, payload.getvalue())), pickler.defined


def _cell_name(filename: str) -> str:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name = shell and getattr(shell.compile, "format_code_name", None)  # It came with IPython 8.7.
    parts = name(filename) if name else None
    return " ".join(parts) if parts else filename
