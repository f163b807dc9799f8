"""A MATLAB function that needs no other file, and its arrays in a MAT-file."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from rlnb.policy.export import text
from rlnb.policy.export.interface import MARK, commanded, header, identifier, observed
from rlnb.policy.export.lowering import lower
from rlnb.policy.export.program import Program, Step
from rlnb.policy.spec import PolicySpec

# Every value is a column.
STEPS = text.OPERATORS | {
    "multiply": "{0} .* {1}",
    "divide": "{0} ./ {1}",
    "matmul": "{1} * {0}",
    "absolute": "abs({0})",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "rint": "round_to_even({0})",
    "sqrt": "sqrt({0})",
    "tanh": "tanh({0})",
    "expm1": "expm1({0})",
    "where": "where({all})",
    "sum": "sum({0})",
    "all": "all({0})",
    "argmax": "argmax({0})",
    "concatenate": "vertcat({all})",
}
_HELPERS = {
    "rint": """function y = round_to_even(x)
y = round(x) - sign(x) .* (mod(abs(x), 2) == 0.5);
end""",
    "argmax": """function place = argmax(x)
[~, index] = max(x);
place = index - 1;
end""",
    "where": """function y = where(condition, a, b)
y = zeros(size(condition + a + b), 'like', a + b);
taken = condition | y;
from_a = a + y;
y = b + y;
y(taken) = from_a(taken);
end""",
}
_TYPES = {"float32": "single", "float64": "double"}
_WORDS = {"inf": "Inf", "nan": "NaN"}
_KEYWORDS = (
    "break case catch classdef continue else elseif end for function global if otherwise parfor "
    "persistent return spmd switch try while"
)
_DESCRIPTION_BYTES = 116  # at the start of a MAT-file, where SciPy puts the time of day


def files(policy: PolicySpec, path: Path) -> dict[Path, bytes]:
    program = lower(policy)
    body = _body(program, len(observed(policy)))
    name = identifier(path.stem)
    if name in re.findall(r"\w+", " ".join([_KEYWORDS, "action", *body])):
        name += "_policy"  # or the function would call itself in place of MATLAB's
    usage = (
        "The observation is a row or a column, and the action is a column of doubles. This file "
        "needs no other, so it can be pasted into a MATLAB Function block."
    )
    if program.memory:
        usage += f" The policy has memory: run 'clear {name}' before each episode."
    about = header(policy, usage, "every element of the action is NaN.", first=1)
    inputs = "observation, mask" if program.mask else "observation"
    lines = [f"function action = {name}({inputs}) %#codegen", *text.comment("%", about), *body]
    return {path: _mat(policy, program, about), path.with_name(f"{name}.m"): text.encode(lines)}


def _body(program: Program, observations: int) -> list[str]:
    variables = text.variables(program)
    names = variables | {step: f"p.{name}" for step, name in program.constants.items()}

    def known(step: Step) -> str | None:
        if step.op == "number":
            number = text.numbers(step.detail, _WORDS)[0]
            return f"single({number})" if step.dtype == np.float32 else number
        if step.op == "input":  # Code generation wants a variable to keep its type and shape.
            return {"observation": "x0", "mask": "allowed", "memory": "memory"}[step.detail]
        return names.get(step)

    lines, memory = [""], program.memory
    if memory:
        start = f"    memory = zeros({memory.size}, 1, 'single');"
        lines += ["persistent memory", "if isempty(memory)", start, "end"]
    if mask := program.mask:
        lines += _column("allowed", "mask", mask.size)
    lines += [
        *_column("x0", "observation", observations),
        "p = arrays();",
        *(f"{x} = {text.expression(step, _template, known)};" for step, x in variables.items()),
        *([f"memory = {names[memory]};"] if memory else []),
        f"action = {names[program.action]};",
        "end",
    ]
    used = {step.op for step in program.steps}
    lines += [f"\n{helper}" for op, helper in _HELPERS.items() if op in used]
    lines += ["", "function p = arrays()"]
    for name, array in _arrays(program).items():
        rows = text.wrapped(text.numbers(array.T, _WORDS))  # MATLAB fills column by column.
        lines += [f"p.{name} = reshape({_TYPES[array.dtype.name]}([ ..."]
        lines += [*(f"{row} ..." for row in rows), f"]), {len(array)}, {array.shape[1]});"]
    return [*lines, "end"]


def _column(variable: str, argument: str, size: int) -> list[str]:
    """A matrix is refused, since MATLAB would read it by columns and the policy reads by rows."""
    return [
        f"assert(isvector({argument}) && numel({argument}) == {size}, ...",
        f"    'The {argument} must be a vector of {size} number(s).');",
        f"{variable} = double({argument}(:));",
    ]


def _template(step: Step) -> str:
    match step.op:
        case "astype":
            return f"{_TYPES[step.dtype.name]}({{0}})"
        case "slice":
            return f"{{0}}({step.detail + 1}:{step.detail + step.size})"
        case "take":
            return f"{{0}}([{'; '.join(map(str, step.detail + 1))}])"
    return STEPS[step.op]


def _arrays(program: Program) -> dict[str, np.ndarray]:
    """Vectors as columns, and weights with a row for each output."""
    return {
        name: step.detail.T if step.op == "matrix" else step.detail.reshape(-1, 1)
        for step, name in program.constants.items()
    }


def _mat(policy: PolicySpec, program: Program, about: list[str]) -> bytes:
    import scipy.io

    contents: dict[str, Any] = {"description": np.array(about, object)}
    contents["sample_time"] = policy.labels.sample_time or -1.0  # Simulink's word for "inherited"
    for side, signals in (("observation", observed(policy)), ("action", commanded(policy))):
        contents[f"{side}_names"] = np.array([signal.name for signal in signals], object)
        contents[f"{side}_units"] = np.array([signal.unit for signal in signals], object)
    if choices := policy.labels.action_choices:
        contents["action_choices"] = np.array(choices)
    scipy.io.savemat(file := io.BytesIO(), contents | _arrays(program), oned_as="column")
    description = f"MATLAB 5.0 MAT-file. {MARK}.".encode().ljust(_DESCRIPTION_BYTES)
    return description + file.getvalue()[_DESCRIPTION_BYTES:]
