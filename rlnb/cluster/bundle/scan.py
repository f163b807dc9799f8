"""The modules and strings that the user's code mentions, found without running any of it."""

import dis
import marshal
import pickle
import pickletools
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import CodeType
from typing import Any

from rlnb.store.code import Code

_ENTRY_POINT = re.compile(r"([\w.]+):[\w.]+")
_IMPORTERS = {"import_module", "__import__"}
_ABOUT_ITSELF = ("__file__", "__path__", "__doc__")  # keys that cloudpickle stores with a function


@dataclass
class Mentions:
    modules: set[str] = field(default_factory=set)
    texts: set[str | PurePath] = field(default_factory=set)  # any of which may be a path

    def add(self, value: Any) -> None:
        """Take a constant, such as a string or a piece of bytecode."""
        if isinstance(value, str):
            self.texts.add(value)
            if entry_point := _ENTRY_POINT.fullmatch(value):
                self.modules.add(entry_point[1])
        elif isinstance(value, tuple | frozenset):
            for item in value:
                self.add(item)
        elif isinstance(value, CodeType):
            self.add(value.co_consts)
            self.modules.update(_imports(value))

    def add_pickle(self, data: bytes) -> None:
        values, before = iter(_values(data)), None
        for value in values:
            if before == ("marshal", "loads"):  # how `Code` pickles bytecode
                self.add(marshal.loads(value))
            elif before == ("cloudpickle.cloudpickle", "subimport"):  # and a module
                self.modules.add(value)
            elif isinstance(value, tuple) and value[0].startswith("pathlib"):
                kind = PureWindowsPath if "Windows" in value[1] else PurePosixPath
                self.texts.add(kind(*takewhile(lambda part: isinstance(part, str), values)))
            elif isinstance(value, tuple):
                self.modules.add(value[0])
            elif before not in _ABOUT_ITSELF:
                self.add(value)
            before = before if before == "__path__" and value is None else value  # it is a list


def in_code(code: Code) -> Mentions:
    found = Mentions()
    if code.path:
        found.add(code.path)
    elif code.pickled is None:
        found.add_pickle(pickle.dumps(code.value))
    else:
        with suppress(Exception):  # what is damaged is reported by the worker that loads it
            python, *rest = _values(code.pickled)
            if python in (None, "{}.{}".format(*sys.version_info)):  # or its bytecode is foreign
                found.add_pickle(next(value for value in rest if isinstance(value, bytes)))
    return found


def in_file(path: Path) -> Mentions:
    found = Mentions()
    with suppress(SyntaxError, ValueError):
        found.add(compile(path.read_bytes(), path, "exec"))
    return found


def _imports(code: CodeType) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and not level.argval:  # a relative one stays in its package
            yield step.argval
    if _IMPORTERS & set(code.co_names):
        yield from (value for value in code.co_consts if isinstance(value, str))


def _values(data: bytes) -> list[Any]:
    """What a pickle builds, in order: strings and numbers as they are, a class or function as the
    pair of its module and name, and anything else as None."""
    values: list[Any] = []
    memo: list[Any] = []
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MEMOIZE":
            memo.append(values[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            values.append(memo[argument or 0])
        elif opcode.name == "STACK_GLOBAL":
            values[-2:] = [tuple(values[-2:])]
        elif opcode.name not in ("PROTO", "FRAME", "MARK"):
            values.append(argument)
    return values
