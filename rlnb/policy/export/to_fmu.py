"""An FMI 2.0 co-simulation unit: the exported C, with `unit.c` around it."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from importlib.resources import files as package_files
from importlib.util import find_spec
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rlnb._util.version import VERSION
from rlnb._util.warn import warn
from rlnb._util.wording import missing_extra
from rlnb.policy.export import text, to_c
from rlnb.policy.export.interface import (
    Signal,
    chosen,
    commanded,
    distinct,
    header,
    identifier,
    masked,
    observed,
    printable,
)
from rlnb.policy.export.lowering import lower
from rlnb.policy.spec import PolicySpec

_USAGE = (
    "The unit reads its inputs at the start time and then every sample_time, and holds its outputs "
    "in between. If the parameter sample_time is 0, it acts at every communication step."
)
_FAILURE = "every output is NaN for that sample, and the unit logs a warning."


def files(policy: PolicySpec, path: Path) -> dict[Path, bytes]:
    if not find_spec("fmpy"):  # It has the standard's headers.
        raise missing_extra("Export to an FMU", ["fmpy"], "fmu")
    name, about = identifier(path.stem), header(policy, _USAGE, _FAILURE)
    source = _source(policy, name, about)
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, ''.join(source))}}}"
    unit = package_files("rlnb.policy.export").joinpath("unit.c").read_text("utf-8")
    code = text.encode([*source, f'#define UNIT_GUID "{guid}"', "", unit.rstrip()])
    members = {
        "modelDescription.xml": _description(policy, name, guid, about),
        f"sources/{name}.c": code,
        **_binary(name, code, path),
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member, data in members.items():
            entry = zipfile.ZipInfo(member)  # whose date is fixed
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return {path: file.getvalue()}


def _start(signal: Signal) -> float:
    return min(max(0.0, signal.low), signal.high)


def _source(policy: PolicySpec, name: str, about: list[str]) -> list[str]:
    """The policy, and the macros by which `unit.c` knows it."""
    program, inputs, labels = lower(policy), observed(policy) + masked(policy), policy.labels
    macros = {
        "FMI2_FUNCTION_PREFIX": f"{name}_",
        "UNIT_INPUTS": len(inputs),
        "UNIT_OUTPUTS": len(commanded(policy) + chosen(policy)),
        "UNIT_STARTS": ", ".join(repr(_start(signal)) for signal in inputs),
        "UNIT_ARGUMENTS(x)": f"x, x + {len(observed(policy))}" if program.mask else "x",
        "UNIT_PERIOD": labels.sample_time or 0.0,
        "UNIT_ACT": f"{name}_policy_act",
    }
    if program.memory:
        macros["UNIT_STATE"] = f"{name}_policy_state"
    if labels.action_choices:
        macros["UNIT_FIRST_CHOICE"] = commanded(policy)[0].low
        macros["UNIT_CHOICES"] = ", ".join(repr(x) for row in labels.action_choices for x in row)
    return [
        *to_c.comment(about),
        "",
        *to_c.declarations(policy, program, f"{name}_policy"),
        *to_c.definitions(program, f"{name}_policy"),
        "",
        *(f"#define {macro} {value}" for macro, value in macros.items()),
    ]


def _description(policy: PolicySpec, name: str, guid: str, about: list[str]) -> bytes:
    inputs, outputs = observed(policy) + masked(policy), commanded(policy) + chosen(policy)
    period = policy.labels.sample_time or 0.0
    signals = [*inputs, *outputs, Signal("sample_time", "s", period, period, False)]
    roles = [("input", "continuous")] * len(inputs) + [("output", "discrete")] * len(outputs)
    roles.append(("parameter", "fixed"))

    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid)
    root.attrib |= {"description": "\n".join(about), "generationTool": f"rlnb {VERSION}"}
    abilities = ("canHandleVariableCommunicationStepSize", "canNotUseMemoryManagementFunctions")
    kind = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    SubElement(SubElement(kind, "SourceFiles"), "File", name=f"{name}.c")
    units = SubElement(root, "UnitDefinitions")
    for unit in dict.fromkeys(printable(signal.unit) for signal in signals if signal.unit):
        SubElement(units, "Unit", name=unit)
    if period:
        SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(period))

    variables, names = SubElement(root, "ModelVariables"), distinct(s.name for s in signals)
    for place, (signal, (causality, variability)) in enumerate(zip(signals, roles, strict=True)):
        variable = SubElement(variables, "ScalarVariable", name=names[place])
        variable.attrib |= {"valueReference": str(place), "description": printable(str(signal))}
        variable.attrib |= {"causality": causality, "variability": variability}
        real = SubElement(variable, "Real", {"unit": printable(signal.unit)} if signal.unit else {})
        if causality != "output":
            real.set("start", repr(_start(signal)))
    structure = SubElement(root, "ModelStructure")
    for unknowns in (SubElement(structure, tag) for tag in ("Outputs", "InitialUnknowns")):
        for index in range(len(inputs), len(inputs) + len(outputs)):
            SubElement(unknowns, "Unknown", index=str(index + 1))
    indent(root)
    return bytes(tostring(root, "UTF-8", xml_declaration=True))


def _binary(name: str, code: bytes, path: Path) -> dict[str, bytes]:
    import fmpy

    candidates = filter(None, [os.environ.get("CC"), "cc", "gcc", "clang"])
    if not (compiler := next(filter(None, map(shutil.which, candidates)), None)):
        warn(
            f"{path.name} has sources but no binary, since neither gcc nor clang was found. "
            "Put one on the PATH and export again. With Visual Studio or another compiler that "
            f'CMake knows, run: fmpy compile "{path}"'
        )
        return {}
    library, headers = name + fmpy.sharedLibraryExtension, Path(fmpy.__file__).parent / "c-code"
    # A DLL must need no other from its compiler, and must not hold the time of day.
    flags = ["-static", "-Wl,--no-insert-timestamp"] if sys.platform == "win32" else ["-fPIC"]
    command = [
        compiler,
        "-std=c99",
        "-O2",
        "-shared",
        "-fvisibility=hidden",
        *flags,
        f"-I{headers}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.c").write_bytes(code)
        done = subprocess.run(
            [*command, "unit.c", "-o", library, "-lm"],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise RuntimeError(
                f"{compiler} could not build the binary of {path.name}. Set the environment "
                f"variable CC to a gcc or clang that works.\n{done.stderr[-2000:]}"
            )
        return {f"binaries/{fmpy.platform}/{library}": Path(folder, library).read_bytes()}
