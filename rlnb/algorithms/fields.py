"""Settings that check and explain themselves: each field carries its check and its help."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from textwrap import fill
from typing import Any, TypeVar, dataclass_transform

from rlnb._util import arguments

T = TypeVar("T")
Check = Callable[[str, Any], Any]  # takes a name and a value; returns the value, tidied

positive: Check = functools.partial(arguments.number, low=0, above=True)
not_negative: Check = functools.partial(arguments.number, low=0)
share: Check = functools.partial(arguments.number, low=0, high=1)
positive_share: Check = functools.partial(arguments.number, low=0, high=1, above=True)
count: Check = arguments.whole
count_or_zero: Check = functools.partial(arguments.whole, low=0)


def setting(*, default: Any, check: Check, help: str) -> Any:
    return field(default=default, metadata={"check": check, "help": help})


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def one_of(*choices: str) -> Check:
    return lambda name, value: arguments.choice(name, value, choices)


def widths(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list):
        raise TypeError(f"{name} must list the width of each layer, like (64, 64), not {value!r}.")
    return tuple(count(f"each width in {name}", width) for width in value)


def code(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a class or a function, not {value!r:.80}.")
    return value


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting,))
def settings_class(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass. A field given as a plain default keeps the check
    and the help that it inherits."""
    inherited: dict[str, Field[Any]] = getattr(cls, "__dataclass_fields__", {})
    for name in inspect.get_annotations(cls):
        if name in inherited and not isinstance(getattr(cls, name), Field):
            setattr(cls, name, field(default=getattr(cls, name), metadata=inherited[name].metadata))
    made: Any = dataclass(frozen=True, kw_only=True, repr=False)(cls)
    generated = made.__init__

    @functools.wraps(generated)
    def checked(self: Any, **given: Any) -> None:
        known = {f.name: f for f in fields(made)}
        arguments.only_known(given, known, made.__name__)
        generated(self, **{k: known[k].metadata["check"](k, v) for k, v in given.items()})

    made.__init__ = checked
    lines = (f"{f.name}: {f.metadata['help']}" for f in fields(made))
    wrapped = (fill(line, 92, initial_indent="    ", subsequent_indent=" " * 8) for line in lines)
    made.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Args:", *wrapped])
    return cls
