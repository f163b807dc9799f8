"""Settings that check and explain themselves: each field carries its check and its help."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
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


def setting(
    *, default: Any, check: Check, help: str, fixed: bool = False, formerly: Any = MISSING
) -> Any:
    """Declare a setting.

    Args:
        fixed: Whether a checkpoint depends on it, so that a resume cannot change it.
        formerly: Its value for runs that are older than the setting, if not the default.
    """
    about = {"check": check, "help": help, "fixed": fixed}
    older = {} if formerly is MISSING else {"formerly": formerly}
    return field(default=default, metadata=about | older)


def declared(kind: type, name: str) -> Mapping[str, Any]:
    """What `setting` said of a field, even if a subclass has given it another default."""
    found = (vars(base).get("__dataclass_fields__", {}).get(name) for base in kind.__mro__)
    return next((f.metadata for f in found if f and "check" in f.metadata), {})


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


def rate(name: str, value: Any) -> Any:
    """A positive number, or a function that gives one for the share of the run that is left."""
    if not callable(value):
        return positive(name, value)
    not_negative(f"{name}(1.0)", value(1.0))
    return value


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting,))
def settings_class(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass, whose docstring explains every setting."""
    made: Any = dataclass(frozen=True, kw_only=True, repr=False)(cls)
    for each in fields(made):
        each.metadata = declared(made, each.name)  # type: ignore[assignment]
    lines = (f"{f.name}: {f.metadata['help']}" for f in fields(made))
    wrapped = (fill(line, 92, initial_indent="    ", subsequent_indent=" " * 8) for line in lines)
    made.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Args:", *wrapped])
    return cls
