"""What the formats that are source code share: steps joined into expressions, and numbers."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rlnb.policy.export.program import LEAVES, Program, Step

# These operators are the same in C and NumPy, and most also in MATLAB.
OPERATORS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
}
_INDEXING = ("matmul", "slice", "take", "argmax")  # They need their operand as a whole array.
_LOOPING = ("sum", "all", "argmax", "concatenate", "take")  # C cannot write them as an expression.
_INFIX = re.compile(r"\{\d\} ")


def variables(program: Program) -> dict[Step, str]:
    """The steps that get a variable, in order. Every other is written out where it is used."""
    uses = Counter(operand for step in program.steps for operand in step.operands)
    needed = set(program.results)
    for step in program.steps:
        if uses[step] > 1 or step.op in _LOOPING:
            needed.add(step)
        repeats = step.op != "concatenate"  # Any other step repeats an operand that is smaller.
        needed.update(
            x for x in step.operands if step.op in _INDEXING or (repeats and x.size < step.size)
        )
    steps = [step for step in program.steps if step in needed and step.op not in LEAVES]
    return {step: f"x{number}" for number, step in enumerate(steps, 1)}


def expression(
    step: Step, template: Callable[[Step], str], known: Callable[[Step], str | None]
) -> str:
    """Fill in a step's template. `known` gives the text of an operand that is not written out."""

    def operand(x: Step) -> str:
        if text := known(x):
            return text
        text = expression(x, template, known)
        return f"({text})" if _INFIX.match(template(x)) and _INFIX.match(template(step)) else text

    operands = list(map(operand, step.operands))
    return template(step).format(*operands, all=", ".join(operands))


def numbers(array: np.ndarray, words: Mapping[str, str], suffix: str = "") -> list[str]:
    """The shortest texts that read back as the same numbers. `words` spells "inf" and "nan"."""

    def text(number: np.generic) -> str:
        digits = str(number)
        word = digits.lstrip("-")
        return digits.replace(word, words[word]) if word in words else digits + suffix

    with np.printoptions(legacy=False):
        return list(map(text, array.ravel()))


def wrapped(items: Sequence[str], indent: str = "    ") -> list[str]:
    text = ", ".join(items)
    return textwrap.wrap(
        text, 96, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def comment(mark: str, lines: Sequence[str]) -> list[str]:
    return [f"{mark} {line}".rstrip() for line in lines]


def encode(lines: Sequence[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()
