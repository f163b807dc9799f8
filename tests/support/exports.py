"""Run an exported policy in the tool that it is for. A runner gives a row of numbers a step.

For a policy with masks, each observation is a pair of that and its mask.
"""

import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rlnb.policy.export.interface import identifier
from support.needs import require

STRICT = [
    "-std=c99",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-pedantic",
    "-Wconversion",
    "-Wdouble-promotion",
]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

_MAIN = """#include <stdio.h>
int main(void) {{
    double observation[{upper}_OBSERVATIONS + {mask_size}], action[{upper}_ACTIONS];
    {state}
    while (fread(observation, sizeof observation, 1, stdin)) {{
        {name}_act({first}observation, {mask}action);
        fwrite(action, sizeof action, 1, stdout);
    }}
    return 0;
}}
"""


def program(name):
    require(shutil.which(name), f"this needs {name}")
    return name


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout


def pieces(observation):
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [piece for part in parts for piece in pieces(part)]
    return [observation]


def rows(observations):
    return np.array(
        [np.hstack([np.ravel(x) for x in pieces(each)], dtype=float) for each in observations]
    )


def in_c(paths, observations, flags=()):
    source, header = paths
    name, main = identifier(source.stem), source.with_name("main.c")
    has_memory = f"{name}_state" in header.read_text("utf-8")
    state = f"{name}_state state; {name}_reset(&state);" * has_memory
    upper = name.upper()
    has_mask = f"{upper}_MASK" in header.read_text("utf-8")
    mask = {"mask": f"observation + {upper}_OBSERVATIONS, " * has_mask}
    mask["mask_size"] = f"{upper}_MASK" if has_mask else 0
    main.write_text(
        _MAIN.format(name=name, upper=upper, state=state, first="&state, " * has_memory, **mask)
    )
    shutil.copy(header, included := main.with_suffix(".h"))
    binary = main.with_suffix("")
    call(program("gcc"), *STRICT, *flags, "-include", included, source, main, "-o", binary, "-lm")
    output = call(
        binary, input=rows(observations).tobytes(), env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    return np.frombuffer(output).reshape(len(observations), -1)


def module_of(path):
    exec(compile(path.read_bytes(), "policy.py", "exec"), names := {})
    return names


def in_python(paths, observations):
    act = module_of(paths[0])["act"]
    return rows(act(*each) if act.takes_mask else act(each) for each in observations)


def in_bare_python(paths, observations):
    """In an interpreter that can import nothing but NumPy."""
    site = paths[0].with_name("site")
    site.mkdir()
    for folder in (numpy := Path(np.__file__).parent).parent.glob(f"{numpy.name}*"):
        (site / folder.name).symlink_to(folder)
    code = (
        "import importlib.util, pickle, runpy, sys; sys.path.append(sys.argv[2]);"
        "assert not importlib.util.find_spec('rlnb'); act = runpy.run_path(sys.argv[1])['act'];"
        "pickle.dump([act(x) for x in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    command = sys.executable, "-I", "-S", "-c", code, paths[0], site
    return rows(pickle.loads(call(*command, input=pickle.dumps(observations))))


def in_onnx(paths, observations):
    import onnx
    import onnxruntime

    onnx.checker.check_model(model := onnx.load(paths[0]), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(paths[0], options), {}
    for declared, values in zip(
        model.graph.input, zip(*map(pieces, observations), strict=True), strict=False
    ):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        feed[declared.name] = np.array(values, dtype)
    if len(feed) == len(model.graph.input):
        return rows(session.run(["action"], feed)[0])
    memory, actions = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), []
    for step in range(len(observations)):
        now = {name: values[step : step + 1] for name, values in feed.items()}
        action, memory = session.run(["action", "next_memory"], now | {"memory": memory})
        actions.append(action)
    return rows(actions)


def octave(code, folder):
    command = program("octave-cli"), "--norc", "--no-history", "--quiet", "--eval", code
    return call(*command, cwd=folder).decode()


def in_octave(paths, observations):
    (given := rows(observations)).tofile(paths[1].with_name("rows"))
    inputs = "x'"
    if "(observation, mask)" in paths[1].read_text("utf-8"):
        size = len(observations[0][1])
        inputs = f"x(1:end-{size}), x(end-{size - 1}:end)"
    code = (
        # Octave's own assert, which is loaded first, is written in what MATLAB would refuse.
        "assert(true); warning('error', 'Octave:language-extension');"
        f"for x = fread(fopen('rows'), [{given.shape[1]}, Inf], 'double'),"
        f"fprintf('%.17g ', {paths[1].stem}({inputs})); end"
    )
    return np.array(octave(code, paths[1].parent).split(), float).reshape(len(given), -1)


class Unit:
    """An FMU's instance, with its inputs and outputs in order."""

    def __init__(self, fmu, description):
        self.fmu, self.time = fmu, 0.0
        self.inputs, self.outputs, self.parameters = (
            [v.valueReference for v in description.modelVariables if v.causality == causality]
            for causality in ("input", "output", "parameter")
        )

    def write(self, observation):
        self.fmu.setReal(self.inputs, rows([observation])[0].tolist())

    def read(self):
        return self.fmu.getReal(self.outputs)

    def step(self, observation, seconds):
        self.write(observation)
        self.fmu.doStep(self.time, seconds)
        self.time += seconds
        return self.read()


@contextmanager
def started(path, start=0.0, sample_time=None):
    import fmpy
    from fmpy.validation import validate_fmu

    program("cc")
    assert validate_fmu(str(path)) == []
    description, folder = fmpy.read_model_description(path), fmpy.extract(path)
    unit = Unit(fmpy.instantiate_fmu(folder, description), description)
    if sample_time is not None:
        unit.fmu.setReal(unit.parameters, [sample_time])
    unit.time = start
    unit.fmu.setupExperiment(startTime=start)
    unit.fmu.enterInitializationMode()
    unit.fmu.exitInitializationMode()
    try:
        yield unit
    finally:
        unit.fmu.terminate()
        unit.fmu.freeInstance()
        shutil.rmtree(folder)


def in_fmu(paths, observations):
    with started(paths[0], sample_time=1) as unit:
        return np.array([unit.step(observation, 1) for observation in observations])


RUNNERS = {".c": in_c, ".fmu": in_fmu, ".onnx": in_onnx, ".mat": in_octave, ".py": in_python}


def assert_same_actions(policy, observations, actions):
    """To 1e-5 of the range, or where there is none, of the largest action."""
    expected, space = rows(map(policy, observations)), policy.action_space
    tolerance = 0
    if isinstance(space, spaces.Box):
        span = (space.high.astype(float) - space.low).ravel()
        tolerance = 1e-5 * np.where(np.isfinite(span), span, np.abs(expected).max() + 2)
    assert actions.shape == expected.shape
    assert (np.abs(actions - expected) <= tolerance).all(), np.abs(actions - expected).max()


def check(policy, path, observations):
    assert_same_actions(
        policy, observations, RUNNERS[path.suffix](policy.export(path), observations)
    )
