"""An algorithm's settings in the form that a run stores, and that loads none of the user's code."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rlnb._util import arguments
from rlnb._util.warn import warn
from rlnb._util.wording import listing
from rlnb.algorithms.fields import declared
from rlnb.algorithms.settings import (
    ALGORITHMS,
    BUILT_IN,
    Algorithm,
    OffPolicy,
    OnPolicy,
    deferred,
    name_of,
    own_names,
)
from rlnb.store.code import Code
from rlnb.worker.env_factory import Unsendable


def pack(name: str, value: Any, label: str | None = None) -> Code:
    """The argument `name`, ready to travel to another process."""
    try:
        return Code.of(value, label)
    except Exception as error:
        raise Unsendable(
            f"{name} cannot be pickled, so it cannot reach a worker: {error}. Open files, locks "
            "and connections where they are used, not before."
        ) from None


def as_algorithm(algorithm: Any) -> Algorithm:
    if isinstance(algorithm, str):
        return ALGORITHMS[arguments.choice("algorithm", algorithm.lower(), ALGORITHMS)]()
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        algorithm = algorithm()
    if not isinstance(algorithm, OnPolicy | OffPolicy):
        raise TypeError(
            f'algorithm must be a name like "ppo", or rlnb.PPO(...), not {algorithm!r:.80}.'
        )
    return algorithm


@dataclass(frozen=True)
class AlgorithmConfig:
    name: str  # of the built-in algorithm that it derives from, if any
    values: dict[str, Any]  # each is plain JSON, or `Code`
    subclass: Code | None = None  # the user's dataclass

    @classmethod
    def of(cls, given: Any) -> "AlgorithmConfig":
        """From a name or settings. Raises TypeError or ValueError for what could not train."""
        algorithm = as_algorithm(given)
        Algorithm.__post_init__(algorithm)  # a subclass's own may not have called it
        kind = next(
            base for base in type(algorithm).__mro__ if "__dataclass_fields__" in vars(base)
        )
        if algorithm.learner is not None or not isinstance(algorithm, BUILT_IN):
            from rlnb.algorithms.overrides import check_learner  # which loads torch

            check_learner(algorithm)
        values = {
            f.name: _stored(f.name, getattr(algorithm, f.name), f.default)
            for f in fields(kind)
            if f.init
        }
        return cls(
            name_of(algorithm), values, None if kind in BUILT_IN else pack("algorithm", kind)
        )

    @classmethod
    def read(cls, entry: dict[str, Any], directory: Path) -> "AlgorithmConfig":
        """From settings.json. A setting that is newer than the run takes its former value."""
        values: dict[str, Any] = {
            k: Code.read(v, directory) if isinstance(v, dict) else v for k, v in entry.items()
        }
        name, subclass = values.pop("name"), values.pop("class", None)
        for each in fields(ALGORITHMS[name]) if name in ALGORITHMS else ():
            former = each.metadata.get("formerly", each.default)
            values.setdefault(each.name, _stored(each.name, former, each.default))
        return cls(name, values, subclass)

    def write(self, directory: Path | None) -> dict[str, Any]:
        """The entry for settings.json."""
        entry = {"name": self.name, **({"class": self.subclass} if self.subclass else {})}
        entry |= self.values
        return {k: v.write(directory) if isinstance(v, Code) else v for k, v in entry.items()}

    @property
    def label(self) -> str:
        return self.subclass.name if self.subclass else self.name.upper()

    def codes(self) -> list[Code]:
        return [v for v in (self.subclass, *self.values.values()) if isinstance(v, Code)]

    def load(self, load_code: Callable[[Code], Any] = Code.load) -> Algorithm:
        """The settings themselves. This runs the user's code."""
        kind = load_code(self.subclass) if self.subclass else ALGORITHMS[self.name]
        tuples = {f.name for f in fields(kind) if isinstance(f.default, tuple)}
        values = {k: load_code(v) if isinstance(v, Code) else v for k, v in self.values.items()}
        for name in tuples & values.keys():
            if isinstance(self.values[name], list):
                values[name] = tuple(values[name])
        algorithm: Algorithm = kind(**values)
        return algorithm

    def resumed_with(self, given: Any) -> "AlgorithmConfig":
        """These settings, with the values that `given` names. The rest stay as the run has them."""
        algorithm = as_algorithm(given)
        new = AlgorithmConfig.of(algorithm)
        _check_unchanged("the algorithm's name", self.name, new.name)
        taken = {
            *algorithm.given,
            *(n for n in deferred(algorithm) if self.values.get(n) == "auto"),
        }
        if new.subclass and new.label != self.label:  # another class brings its own defaults
            taken |= own_names(algorithm)
        for name, value in new.values.items():  # a default that is code may have been mended
            old = self.values.get(name)
            if isinstance(value, Code) and isinstance(old, Code) and value.name == old.name:
                taken.add(name)
        changes = {k: v for k, v in new.values.items() if k in taken or k not in self.values}
        kept = {k: v for k, v in self.values.items() if k in new.values or not new.subclass}
        values = kept | changes
        for name, value in changes.items():
            if declared(type(algorithm), name).get("fixed"):
                _check_unchanged(f"the algorithm's {name}", self.values.get(name, value), value)
        _check_unchanged("having an encoder", bool(self.values["encoder"]), bool(values["encoder"]))
        if isinstance(values["learning_rate"], Code) and values["final_learning_rate"] is not None:
            raise ValueError(
                "With the run's own settings, learning_rate would be a function beside a "
                "final_learning_rate. Give a number for the first, or None for the second."
            )
        if differing := [name for name, value in new.values.items() if values[name] != value]:
            held = listing(f"{n}={getattr(values[n], 'name', values[n])}" for n in differing)
            warn(
                f"The run keeps its {held}, which the algorithm that you passed does not name. "
                "A resume changes only the settings that are named."
            )
        return AlgorithmConfig(self.name, values, new.subclass or self.subclass)


def _stored(name: str, value: Any, default: Any) -> Any:
    """Plain JSON where that brings back the same value, and otherwise `Code`."""
    if name in ("name", "class"):
        raise TypeError(f"A setting cannot be called {name!r}, which rlnb uses. Rename the field.")
    is_widths = name in ("hidden", "critic_hidden")
    if isinstance(value, tuple) and (isinstance(default, tuple) or is_widths):
        as_list = pack(name, list(value))
        if as_list.pickled is None:
            return as_list.value
    code = pack(name, value, None if callable(value) else f"{value!r:.200}")
    return code if code.path or code.pickled or isinstance(value, dict) else code.value


def _check_unchanged(what: str, was: Any, wanted: Any) -> None:
    if was != wanted:
        raise ValueError(
            f"A resume cannot change {what} from {was!r} to {wanted!r}, since the checkpoint "
            "depends on it. Start a new run with rlnb.train instead."
        )
