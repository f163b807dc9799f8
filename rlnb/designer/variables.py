"""The notebook's variables, by which the Designer names the user's objects."""

import sys
from collections.abc import Mapping
from functools import partial
from types import FunctionType
from typing import Any

from rlnb.widgets.kernel import shell


def namespace() -> Mapping[str, Any]:
    return getattr(shell(), "user_ns", {})


def variable_of(thing: Any) -> str | None:
    """What the notebook calls this very object."""
    names = [k for k, v in list(namespace().items()) if v is thing and not k.startswith("_")]
    own = getattr(thing, "__name__", None)
    return own if own in names else next(iter(names), None)


def redefined(thing: Any) -> Any:
    """The class or function that has taken this one's name since, or else the thing itself."""
    if isinstance(thing, partial):
        function = redefined(thing.func)
        return thing if function is thing.func else partial(function, *thing.args, **thing.keywords)
    if not isinstance(thing, type | FunctionType):
        return thing
    module = thing.__module__
    home = namespace() if module == "__main__" else getattr(sys.modules.get(module), "__dict__", {})
    newer = home.get(thing.__qualname__)
    return newer if getattr(newer, "__qualname__", None) == thing.__qualname__ else thing


class Named:
    """An object of the user's, known by its variable, so that it follows the cells that are run."""

    def __init__(self, thing: Any) -> None:
        self._thing = thing
        self.variable = None if isinstance(thing, str) else variable_of(thing)

    def get(self) -> Any:
        """What the name means now."""
        if self.variable and self.variable in namespace():
            return namespace()[self.variable]
        self._thing = redefined(self._thing)
        return self._thing

    def warning(self) -> str:
        """A sentence if it was made from a class or function that has been redefined since."""
        thing = self.get()
        inner = getattr(thing, "unwrapped", thing)
        maker = thing.func if isinstance(thing, partial) else type(inner)
        if redefined(maker) is maker:
            return ""
        return (
            f"{self.variable or 'This object'} was made before {maker.__name__} was last defined, "
            "so this run has the older code. For the newer, run the cell that makes it again."
        )
