"""`Batch`: what a loss is given."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlnb._util.wording import suggest


class Batch:
    """Named tensors with a leading axis over steps. docs/own-code.md lists the names.

    A field is prepared when it is first read, so one that no loss uses costs nothing. A batch
    also acts as a named tuple of its first five fields.
    """

    def __init__(self, fields: Mapping[str, Any], prepare: Callable[[str, Any], Any]) -> None:
        self._raw, self._prepare = fields, prepare

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._raw:
            raise AttributeError(f"The batch has no field {name!r}. {suggest(name, self._raw)}")
        vars(self)[name] = value = self._prepare(name, self._raw[name])
        return value

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields[:5])

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(self._raw)

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._raw}

    def _replace(self, **changes: Any) -> "Batch":
        for name in changes.keys() - self._raw.keys():
            raise ValueError(f"The batch has no field {name!r}. {suggest(name, self._raw)}")
        return Batch(self._raw, lambda n, _: changes[n] if n in changes else getattr(self, n))
