"""What an FMU says about itself, as plain values that can be pickled."""

import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlnb._util.wording import listing, missing_extra, suggest
from rlnb.envs.arguments import vector

ELEMENT = re.compile(r"(.+)\[(\d+(?:, ?\d+)*)\]")
_FOR_LINUX = re.compile(r"binaries/(linux64|\w+64-linux)/[^/]+\.so")
FLOATS = ("Real", "Float32", "Float64")
NOT_NUMBERS = ("String", "Binary", "Clock")
EXPORT_AGAIN = "Export it again as an FMI 2.0 or 3.0 co-simulation or model-exchange unit."


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str  # As in the names of FMI's getters and setters: Real, Float64, Boolean, ...
    causality: str
    settable: bool  # Whether it takes a start value.
    references: tuple[int, ...]
    shape: tuple[int, ...]
    low: tuple[float, ...]  # One limit for each reference.
    high: tuple[float, ...]
    tunable: bool = False  # Whether it is a parameter that may change during a simulation.
    unit: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def drivable(self) -> bool:
        """Whether an action or a signal may set it."""
        return self.causality == "input" or self.tunable

    def encode(self, numbers: Iterable[float]) -> list[Any]:
        """Numbers in the type that the unit's setter takes."""
        return [float(number) if self.kind in FLOATS else round(number) for number in numbers]

    def decode(self, numbers: Any) -> Any:
        """What the user's functions see: a float, or an array of this variable's shape."""
        return np.array(numbers, dtype=np.float64).reshape(self.shape)[()]

    def encode_start(self, value: Any) -> list[Any]:
        """A user's start value, checked, in the type that the unit's setter takes."""
        subject = f"The start value of {self.name!r}"
        if self.causality == "structuralParameter":
            raise ValueError(
                f"{subject} cannot be set: it is a structural parameter, which may resize the "
                "unit's arrays. Export the unit with the value that you want."
            )
        if not self.settable:
            raise ValueError(
                f"{subject} cannot be set: the unit fixes or calculates this variable "
                f"(causality {self.causality!r}). Set a parameter that it depends on."
            )
        if self.kind == "String":
            values = np.ravel(value).tolist()
            valid = all(isinstance(text, str) for text in values)
        else:
            values = vector(subject, value).tolist()
            valid = not np.isnan(values).any() and (
                self.kind in FLOATS or all(number.is_integer() for number in values)
            )
        # A flat array is accepted, but a transposed matrix would be scrambled.
        shapes = (self.shape, (self.size,), (self.size, 1), (1, self.size), ())
        if not valid or len(values) != self.size or np.shape(value) not in shapes:
            shape = f"an array of shape {self.shape}" if self.shape else "one value"
            raise ValueError(f"{subject} must be {shape} of type {self.kind}, not {value!r}.")
        return values if self.kind == "String" else self.encode(values)


@dataclass(frozen=True)
class Description:
    name: str
    version: int
    token: str
    identifier: str
    once_per_process: bool
    start_time: float
    tolerance: float | None
    fixed_step: float | None  # What a sample time must be a multiple of.
    variables: dict[str, Variable]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    internal_step: float | None = None  # What it should be a multiple of, by the unit's word.
    model_exchange: bool = False
    n_states: int = 0
    n_event_indicators: int = 0
    needs_completed_step: bool = False

    def find(self, name: str, argument: str) -> Variable:
        if name not in self.variables:
            raise ValueError(
                f"{argument} names {name!r}, but {self.name} has no such variable. "
                + suggest(name, self.variables)
            )
        return self.variables[name]

    def merged(self, *layers: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Values by name, of which later ones win, also under an element's name or an alias."""

        def places(name: str) -> list[tuple[str, int, int]]:
            variable = self.variables[name]
            each = range(variable.size // len(variable.references))
            return [(variable.kind, ref, index) for ref in variable.references for index in each]

        latest: dict[tuple[str, int, int], Any] = {}
        for layer in layers:
            for name, values in layer.items():
                latest.update(zip(places(name), values, strict=True))
        return {name: [latest[at] for at in places(name)] for layer in layers for name in layer}

    def members(self, name: str, causality: str) -> list[str]:
        """The names in the bus `name`, or else that name alone."""
        if name in self.variables:
            return [name]
        ports = self.inputs if causality == "input" else self.outputs
        return [port for port in ports if port.startswith(f"{name}.")] or [name]


def describe(path: Path, to_run: bool = False) -> Description:
    """Read an FMU's description. Unless it is `to_run` here, a binary for a cluster will do."""
    try:
        import fmpy
    except ImportError as error:
        raise missing_extra("FMUEnv", ["fmpy"], "fmu") from error
    files = _files(path)
    try:
        # Real exporters bend the schema in harmless ways, so only what is used must be right.
        model = fmpy.read_model_description(str(path), validate=False)
    except Exception as error:  # FMPy raises plain Exceptions.
        raise ValueError(
            f"The modelDescription.xml in {path} cannot be read: {error}. {EXPORT_AGAIN}"
        ) from error
    _check_interface(path, model)
    version, interface = int(model.fmiVersion[0]), model.coSimulation or model.modelExchange
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    if to_run or not any(map(_FOR_LINUX.fullmatch, files)):
        library = interface.modelIdentifier + fmpy.sharedLibraryExtension
        _check_binary(path, files, platform, library)
    declared = [_variable(entry, version) for entry in model.modelVariables]
    # An FMI 3.0 alias is a second name for a variable, not a second variable.
    originals = {entry.name for entry in model.modelVariables if not entry.alias}
    signals = [v for v in declared if v.name in originals and v.kind not in NOT_NUMBERS]
    step, takes_any_step = _solver_step(model)
    return Description(
        name=path.name,
        version=version,
        token=model.guid,
        identifier=interface.modelIdentifier,
        once_per_process=bool(interface.canBeInstantiatedOnlyOncePerProcess),
        start_time=_number(model.defaultExperiment, "startTime") or 0.0,
        tolerance=_number(model.defaultExperiment, "tolerance"),
        fixed_step=None if takes_any_step else step,
        variables=_arrays(declared) | {variable.name: variable for variable in declared},
        inputs=_names(signals, "input"),
        outputs=_names(signals, "output"),
        internal_step=step if takes_any_step else None,
        model_exchange=model.coSimulation is None,
        n_states=model.numberOfContinuousStates,
        n_event_indicators=model.numberOfEventIndicators,
        needs_completed_step=bool(getattr(interface, "needsCompletedIntegratorStep", False)),
    )


def _solver_step(model: Any) -> tuple[float | None, bool]:
    """The fixed step of the unit's solver, and whether the unit may also take other steps."""
    interface = model.coSimulation
    step = _number(interface, "fixedInternalStepSize")
    if interface is None or interface.canHandleVariableCommunicationStepSize:
        return step, True
    # Simulink gives its step as the default experiment's. From other tools, that is only a hint.
    is_binding = bool(step) or "simulink" in (model.generationTool or "simulink").lower()
    return step or _number(model.defaultExperiment, "stepSize"), not is_binding


def _files(path: Path) -> list[str]:
    if not path.exists():
        others = [str(other) for other in path.parent.glob("*.fmu")]
        hint = suggest(path, others) if others else f"The working folder is {Path.cwd()}."
        raise FileNotFoundError(f"There is no file {path}. {hint}")
    fix = "Pass the .fmu file that your modelling tool exports."
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an FMU: it is not a zip archive. {fix}")
    with zipfile.ZipFile(path) as archive:
        files = archive.namelist()
    if "modelDescription.xml" not in files:
        raise ValueError(f"{path} is not an FMU: it has no modelDescription.xml at its top. {fix}")
    return files


def _check_interface(path: Path, model: Any) -> None:
    if model.fmiVersion.startswith("1"):
        raise ValueError(f"{path} follows FMI {model.fmiVersion}, which is too old. {EXPORT_AGAIN}")
    if model.coSimulation is None and model.modelExchange is None:
        raise ValueError(f"{path} is for scheduled execution only. {EXPORT_AGAIN}")


def _check_binary(path: Path, files: list[str], platform: str, library: str) -> None:
    if f"binaries/{platform}/{library}" in files:
        return
    binaries = [name for name in files if re.fullmatch(r"binaries/[^/]+/.*[^/]", name)]
    others = sorted({name.split("/")[1] for name in binaries} - {platform})
    fix = "Export it again on, or for, this platform"
    if any(name.startswith("sources/") for name in files):
        fix += f', or compile the sources in it with: fmpy compile "{path}"'
    if any(map(_FOR_LINUX.fullmatch, files)):
        fix += ". As it is, it can train on a Linux cluster: see train's cluster=."
    raise ValueError(
        f"{path} has no binary for this platform (binaries/{platform}/{library}). "
        + (f"It has binaries for {listing(others)}. " if others else "")
        + fix
    )


def _number(element: Any, attribute: str) -> float | None:
    text = getattr(element, attribute, None)
    return None if text is None else float(text)


def _limit(entry: Any, attribute: str, otherwise: float) -> float:
    limits = (_number(owner, attribute) for owner in (entry, entry.declaredType))
    return next((limit for limit in limits if limit is not None), otherwise)


def _variable(entry: Any, version: int) -> Variable:
    enumeration = "Integer" if version == 2 else "Int64"
    low, high = (0.0, 1.0) if entry.type == "Boolean" else (-math.inf, math.inf)
    has_start = entry.variability != "constant" and entry.initial in ("exact", "approx")
    return Variable(
        name=entry.name,
        kind=enumeration if entry.type == "Enumeration" else entry.type,
        causality=entry.causality,
        settable=(entry.causality == "input" or has_start)
        and entry.type not in ("Binary", "Clock"),
        references=(entry.valueReference,),
        shape=tuple(entry.shape or ()),
        low=(_limit(entry, "min", low),),
        high=(_limit(entry, "max", high),),
        tunable=(entry.causality, entry.variability) == ("parameter", "tunable"),
        unit=entry.unit or getattr(entry.declaredType, "unit", None) or "",
    )


def _arrays(variables: list[Variable]) -> dict[str, Variable]:
    """Join the scalars x[1], x[2], ... into x: that is how FMI 2.0 spells an array."""
    groups: dict[str, dict[tuple[int, ...], Variable]] = defaultdict(dict)
    for variable in variables:
        if not variable.shape and (match := ELEMENT.fullmatch(variable.name)):
            groups[match[1]][tuple(map(int, match[2].split(",")))] = variable
    arrays = {}
    for name, group in groups.items():
        elements = [group[index] for index in sorted(group)]
        shape = tuple(len(set(axis)) for axis in zip(*group, strict=False))
        alike = len({(element.kind, element.causality) for element in elements}) == 1
        if alike and math.prod(shape) == len(elements):
            arrays[name] = replace(
                elements[0],
                name=name,
                shape=shape,
                settable=all(element.settable for element in elements),
                tunable=all(element.tunable for element in elements),
                unit=elements[0].unit if len({element.unit for element in elements}) == 1 else "",
                references=tuple(element.references[0] for element in elements),
                low=tuple(element.low[0] for element in elements),
                high=tuple(element.high[0] for element in elements),
            )
    return arrays


def _names(variables: list[Variable], causality: str) -> tuple[str, ...]:
    """The names in the order declared, with the elements of an array under its one name."""
    chosen = [variable for variable in variables if variable.causality == causality]
    arrays = _arrays(variables)
    matches = ((variable.name, ELEMENT.fullmatch(variable.name)) for variable in chosen)
    return tuple(dict.fromkeys(m[1] if m and m[1] in arrays else name for name, m in matches))
