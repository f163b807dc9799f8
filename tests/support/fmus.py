"""Compile the C in fmu/ into real FMUs. `cart_env(build_fmu(folder))` is a plant to train on."""

import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlnb.envs import FMUEnv
from support.needs import require

SOURCES = Path(__file__).parent / "fmu"


class Declared(NamedTuple):
    name: str
    reference: int
    causality: str
    start: object = None
    kind: str = "Real"
    shape: tuple = ()
    attributes: str = ""
    tunable: bool = False


PLAIN = [
    Declared("force", 1, "input", 0, attributes='min="-2" max="3"'),
    Declared("position", 2, "output", attributes='unit="m"'),
    Declared("velocity", 3, "output"),
    Declared("mass", 4, "parameter", 1),
    Declared("stiffness", 5, "parameter", 1, tunable=True),
    Declared("damping", 6, "parameter", 0.1),
    Declared("position0", 7, "parameter", 1),
    Declared("velocity0", 8, "parameter", 0),
    Declared("fail_at", 9, "parameter", 1e9),
    Declared("stop_at", 10, "parameter", 1e9),
    Declared("crash_at", 11, "parameter", 1e9),
    Declared("steps", 30, "local"),
    Declared("log_force", 31, "local"),
]
RICH = [
    Declared("gear", 12, "input", 1, "Integer"),
    Declared("brake", 13, "input", "false", "Boolean"),
    Declared("moving_right", 14, "output", kind="Boolean"),
    Declared("label", 15, "parameter", "", "String"),
    Declared("label_length", 16, "local"),
    Declared("push", 17, "input", 0, shape=(2,), attributes='declaredType="Push"'),
    Declared("weights", 19, "parameter", 1, shape=(2,)),
    Declared("both", 21, "output", shape=(2,)),
    Declared("table", 23, "parameter", 0, shape=(2, 3)),
    Declared("corner", 29, "local"),
]


BALL = [
    Declared("thrust", 1, "input", 0, attributes='min="-3" max="3"'),
    Declared("height", 2, "output"),
    Declared("speed", 3, "output"),
    Declared("bounces", 4, "output"),
    Declared("kicks", 5, "output"),
    Declared("gravity", 6, "parameter", 9.81, tunable=True),
    Declared("fail_at", 7, "parameter", 1e9),
    Declared("most_bounces", 8, "parameter", 1e9),
    Declared("acceleration", 9, "local"),
]


def build_fmu(folder, version=2, *, faults=(), rich=False):
    """Write folder/cart.fmu. `faults` are cart.c's; `rich` adds arrays and other types."""
    xml = _xml(version, PLAIN + RICH if rich else PLAIN, "ONCE" in faults)
    return _build("cart", folder, version, xml, faults)


def cart_description():
    return _xml(2, PLAIN, False)


def build_ball(folder, version=2):
    """Write folder/ball.fmu, a model-exchange unit."""
    xml = re.sub(
        "<CoSimulation.*/>", '<ModelExchange modelIdentifier="ball"/>', _xml(version, BALL, False)
    )
    xml = xml.replace('startTime="0"', 'startTime="0" tolerance="1e-9"')
    if version == 2:
        states = '<Derivatives><Unknown index="3"/><Unknown index="9"/></Derivatives>'
        xml = xml.replace("modelName", 'numberOfEventIndicators="1" modelName')
    else:
        states = "".join(f'<ContinuousStateDerivative valueReference="{r}"/>' for r in (3, 9))
        states += '<EventIndicator valueReference="2"/>'
    xml = xml.replace("</ModelStructure>", f"{states}</ModelStructure>")
    return _build("ball", folder, version, xml, ())


def _build(name, folder, version, xml, faults):
    import fmpy

    compiler = shutil.which("cc")
    require(compiler, "building an FMU needs a C compiler")
    headers = Path(fmpy.__file__).parent / "c-code"
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    path = Path(folder) / f"{name}.fmu"
    with tempfile.TemporaryDirectory() as build:
        stubs, library = Path(build, "stubs.c"), Path(build, name + fmpy.sharedLibraryExtension)
        stubs.write_text(_stubs(headers / f"fmi{version}Functions.h"))
        flags = [f"-I{headers}", f"-DFMI={version}", *(f"-D{fault}" for fault in faults)]
        command = [
            compiler,
            "-shared",
            "-fPIC",
            *flags,
            SOURCES / f"{name}.c",
            stubs,
            "-o",
            library,
            "-lm",
        ]
        subprocess.run(command, check=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(library, f"binaries/{platform}/{library.name}")
            archive.writestr("modelDescription.xml", xml)
    return path


def cart_env(path, **options):
    """Bring the cart to rest at zero. Left alone, it swings through the whole episode."""
    defaults = {
        "start_values": lambda rng: {"position0": rng.uniform(-1, 1)},
        "sample_time": 0.25,
        "reward": lambda t, state, action: -abs(state["position"]),
        "max_steps": 40,
    }
    return FMUEnv(path, **defaults | options)


def edited_fmu(source, target, edit):
    """Copy an FMU, passing each (name, bytes) in it through `edit`."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(*edit(name, old.read(name)))
    return target


def _stubs(header):
    """A unit must export every function of the standard. Those that it lacks just fail."""
    names = set(re.findall(r"#define (fmi\d\w+) +fmi\dFullName", header.read_text()))
    return "".join(f"__attribute__((weak)) int {name}() {{ return 3; }}\n" for name in names)


def _xml(version, variables, once):
    interface = (
        '<CoSimulation modelIdentifier="cart" canHandleVariableCommunicationStepSize="true" '
        f'canBeInstantiatedOnlyOncePerProcess="{str(once).lower()}"/>'
    )
    if version == 2:
        token = "guid"
        types = '<SimpleType name="Push"><Real min="-1" max="4"/></SimpleType>'
        lines = [line for variable in variables for line in _fmi2(variable)]
        outputs = [i + 1 for i, line in enumerate(lines) if '"output"' in line]
        unknowns = "".join(f'<Unknown index="{index}"/>' for index in outputs)
        structure = f"<Outputs>{unknowns}</Outputs><InitialUnknowns>{unknowns}</InitialUnknowns>"
    else:
        token = "instantiationToken"
        types = '<Float64Type name="Push" min="-1" max="4"/>'
        lines = ['<Float64 name="time" valueReference="0" causality="independent"/>']
        lines += map(_fmi3, variables)
        outputs = [variable.reference for variable in variables if variable.causality == "output"]
        tags = ("Output", "InitialUnknown")
        structure = "".join(f'<{tag} valueReference="{r}"/>' for tag in tags for r in outputs)
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="{version}.0" modelName="cart" {token}="cart">
{interface}
<UnitDefinitions><Unit name="m"/></UnitDefinitions>
<TypeDefinitions>{types}</TypeDefinitions>
<DefaultExperiment startTime="0"/>
<ModelVariables>{"".join(lines)}</ModelVariables>
<ModelStructure>{structure}</ModelStructure>
</fmiModelDescription>"""


def _role(variable):
    varying = "continuous" if variable.kind == "Real" else "discrete"
    parameter = "tunable" if variable.tunable else "fixed"
    variability = parameter if variable.causality == "parameter" else varying
    return f'causality="{variable.causality}" variability="{variability}"'


def _fmi2(variable):
    start = "" if variable.start is None else f'start="{variable.start}"'
    for offset, index in enumerate(np.ndindex(variable.shape)):
        suffix = f"[{','.join(str(i + 1) for i in index)}]" if index else ""
        yield (
            f'<ScalarVariable name="{variable.name}{suffix}" {_role(variable)} '
            f'valueReference="{variable.reference + offset}">'
            f"<{variable.kind} {start} {variable.attributes}/></ScalarVariable>"
        )


def _fmi3(variable):
    tag = {"Real": "Float64", "Integer": "Int32"}.get(variable.kind, variable.kind)
    inside = "".join(f'<Dimension start="{size}"/>' for size in variable.shape)
    start = ""
    if tag == "String":
        inside += f'<Start value="{variable.start}"/>'
    elif variable.start is not None:
        start = f'start="{" ".join([str(variable.start)] * int(np.prod(variable.shape)))}"'
    return (
        f'<{tag} name="{variable.name}" valueReference="{variable.reference}" {_role(variable)} '
        f"{start} {variable.attributes}>{inside}</{tag}>"
    )
