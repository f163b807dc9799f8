"""C99 with no allocation and no global state."""

from pathlib import Path

import numpy as np

from rlnb.policy.export import text
from rlnb.policy.export.interface import commanded, header, identifier, observed
from rlnb.policy.export.lowering import lower
from rlnb.policy.export.program import Program, Step
from rlnb.policy.spec import PolicySpec

# Each gives element i of its result. "$" is the "f" that ends the names of functions of floats.
STEPS = text.OPERATORS | {
    "absolute": "fabs$({0})",
    "maximum": "fmax$({0}, {1})",
    "minimum": "fmin$({0}, {1})",
    "rint": "rint$({0})",
    "sqrt": "sqrt$({0})",
    "tanh": "tanh$({0})",
    "expm1": "expm1$({0})",
    "where": "{0} ? {1} : {2}",
}
_TYPES = {"float32": "float", "float64": "double", "bool": "int"}
_WORDS = {"inf": "INFINITY", "nan": "NAN"}

_PREAMBLE = """
#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Compile this file without -ffast-math and -Ofast, which remove its check for NaN."
#endif

static inline float {name}_dot(const float *a, const float *b, long size)
{{
    float sum = 0.0f;
    for (long i = 0; i < size; i++) sum += a[i] * b[i];
    return sum;
}}
"""


def files(policy: PolicySpec, path: Path) -> dict[Path, bytes]:
    name, program = identifier(path.stem), lower(policy)
    usage = f"Call {name}_act." + (
        f" Keep a {name}_state for each plant, and clear it with {name}_reset before each episode."
        if program.memory
        else ""
    )
    about = header(policy, usage, "every element of the action is NaN. Test it with isnan().")
    top = [*comment(about), "", *declarations(policy, program, name)]
    # The source repeats the header, since not every file's name can stand in an #include.
    source = [*top, *definitions(program, name)]
    return {path: text.encode(source), path.with_suffix(".h"): text.encode(top)}


def comment(lines: list[str]) -> list[str]:
    """A backslash at the end, or its trigraph, would draw the next line into the comment."""
    return [x + " ." * x.endswith(("\\", "??/")) for x in text.comment("//", lines)]


def declarations(policy: PolicySpec, program: Program, name: str) -> list[str]:
    upper, sample_time = name.upper(), policy.labels.sample_time
    macros = [f"#define {upper}_OBSERVATIONS {len(observed(policy))}"]
    macros += [f"#define {upper}_MASK {program.mask.size}"] if program.mask else []
    macros += [f"#define {upper}_ACTIONS {len(commanded(policy))}"]
    macros += [f"#define {upper}_SAMPLE_TIME {sample_time!r}"] if sample_time else []
    functions = [f"{_signature(program, name)};"]
    if program.memory:
        functions[:0] = [
            f"typedef struct {{ float memory[{program.memory.size}]; }} {name}_state;",
            f"void {name}_reset({name}_state *state);",
        ]
    guard = [f"#ifndef RLNB_{name}_H", f"#define RLNB_{name}_H"]
    opening, closing = (["#ifdef __cplusplus", x, "#endif"] for x in ('extern "C" {', "}"))
    return [*guard, "", *macros, "", *opening, *functions, *closing, "", "#endif"]


def definitions(program: Program, name: str) -> list[str]:
    lines, body = [_PREAMBLE.format(name=name)], _Body(program, name)
    for step in program.constants:
        numbers = text.wrapped(_numbers(step.detail.T))  # a row of weights for each output
        lines += [f"static const {body.declare(step)} = {{", *numbers, "};"]
    code = [line for step in body.variables for line in body.statements(step)]
    code.append(_loop(program.action.size, f"action[i] = {body.names[program.action]}[i]"))
    if memory := program.memory:
        code.append(_loop(memory.size, f"state->memory[i] = {body.names[memory]}[i]"))
        clear = _loop(memory.size, "state->memory[i] = 0.0f")
        lines += _function(f"void {name}_reset({name}_state *state)", [clear])
    return lines + _function(_signature(program, name), code)


class _Body:
    """Every variable is an array, and every expression is of its element i."""

    def __init__(self, program: Program, name: str) -> None:
        self.variables, self._name = text.variables(program), name
        self.names = self.variables | {s: f"{name}_{x}" for s, x in program.constants.items()}
        for step in program.steps:
            if step.op == "input":
                self.names[step] = "state->memory" if step.detail == "memory" else step.detail

    def declare(self, step: Step) -> str:
        return f"{_TYPES[step.dtype.name]} {self.names[step]}[{step.size}]"

    def statements(self, step: Step) -> list[str]:
        x, first, declaration = self.names[step], step.operands[0], self.declare(step)
        match step.op:
            case "sum":
                loop = _loop(first.size, f"{x}[0] += {self._element(first)}")
                return [f"{declaration} = {{0}};", loop]
            case "all":
                loop = _loop(first.size, f"{x}[0] &= {self._element(first)}")
                return [f"{declaration} = {{1}};", loop]
            case "argmax":
                values = self.names[first]
                loop = _loop(
                    first.size, f"if ({values}[i] > {values}[(long){x}[0]]) {x}[0] = (double)i"
                )
                return [f"{declaration} = {{0}};", loop]
            case "take":
                taken = [f"{self.names[first]}[{place}]" for place in step.detail]
                return [f"const {declaration} = {{", *text.wrapped(taken), "};"]
            case "concatenate":
                lines, start = [f"{declaration};"], 0
                for part in step.operands:
                    lines.append(_loop(part.size, f"{x}[{start} + i] = {self._element(part)}"))
                    start += part.size
                return lines
        value = text.expression(step, self._template, self._known)
        return [f"{declaration};", _loop(step.size, f"{x}[i] = {value}")]

    def _element(self, step: Step) -> str:
        return self._known(step) or text.expression(step, self._template, self._known)

    def _known(self, step: Step) -> str | None:
        if step.op == "number":
            return _numbers(step.detail)[0]
        return f"{self.names[step]}[{'i' if step.size > 1 else 0}]" if step in self.names else None

    def _template(self, step: Step) -> str:
        first = step.operands[0]
        match step.op:
            case "astype":
                return f"({_TYPES[step.dtype.name]})({{0}})"
            case "slice":
                return f"{self.names[first]}[{step.detail} + i]"
            case "matmul":
                x, weights = (self.names[operand] for operand in step.operands)
                return f"{self._name}_dot(&{weights}[{first.size} * i], {x}, {first.size})"
        return STEPS[step.op].replace("$", "f" if first.dtype == np.float32 else "")


def _signature(program: Program, name: str) -> str:
    state = f"{name}_state *state, " if program.memory else ""
    mask = "const double *mask, " if program.mask else ""
    return f"void {name}_act({state}const double *observation, {mask}double *action)"


def _function(signature: str, body: list[str]) -> list[str]:
    return ["", signature, "{", *(f"    {line}" for line in body), "}"]


def _loop(size: int, statement: str) -> str:
    return f"for (long i = 0; i < {size}; i++) {{ {statement}; }}"


def _numbers(array: np.ndarray) -> list[str]:
    texts = text.numbers(array, _WORDS, "f" if array.dtype == np.float32 else "")
    if array.dtype == np.float64:  # The two words are floats.
        return [f"(double){x}" if x[-1].isalpha() else x for x in texts]
    return texts
