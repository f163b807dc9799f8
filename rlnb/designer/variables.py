"""The notebook's variables, by which the Designer names the user's objects."""

from collections.abc import Mapping
from typing import Any

from rlnb.widgets.kernel import shell


def namespace() -> Mapping[str, Any]:
    return getattr(shell(), "user_ns", {})


def variable_of(thing: Any) -> str | None:
    """What the notebook calls this very object."""
    names = [k for k, v in list(namespace().items()) if v is thing and not k.startswith("_")]
    own = getattr(thing, "__name__", None)
    return own if own in names else next(iter(names), None)
