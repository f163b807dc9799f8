"""One Python file that needs only NumPy."""

from pathlib import Path

from gymnasium import spaces

from rlnb.policy.actions import Actions, Mixed
from rlnb.policy.export import text
from rlnb.policy.export.interface import header
from rlnb.policy.export.lowering import in_order, lower
from rlnb.policy.export.program import Step
from rlnb.policy.reading import leaves, nested
from rlnb.policy.spaces import Space
from rlnb.policy.spec import PolicySpec

# Any other step is the NumPy function of its name.
STEPS = text.OPERATORS | {"matmul": "{0} @ {1}", "concatenate": "np.hstack([{all}])"}
_WORDS = {"inf": "np.inf", "nan": "np.nan"}

_MODULE = '''
import numpy as np


def act(observation{mask}):
    """The action for one raw observation."""
    row = np.hstack([{parts}])
    with np.errstate(all="ignore"):
        action = _calculate(row{flat_mask})
    if np.isnan(action).any():
        raise ValueError(f"The policy has no action for the observation {{observation!r}}.")
    return {result}


def reset():
    """Call this before each episode."""{forget}


act.reset, act.takes_mask = reset, {takes_mask}  # for rlnb.evaluate


def _flat(values, shape):
    array = np.asarray(values, np.float64)
    if array.shape != shape and not array.size == np.prod(shape) == 1:
        raise ValueError(f"The observation has an array of shape {{array.shape}}, not {{shape}}.")
    return array.ravel()


def _calculate(observation{mask}):'''


def files(policy: PolicySpec, path: Path) -> dict[Path, bytes]:
    program = lower(policy)
    variables = text.variables(program)
    names = variables | {step: name.upper() for step, name in program.constants.items()}

    def known(step: Step) -> str | None:
        if step.op == "number":
            return text.numbers(step.detail, _WORDS)[0]
        return step.detail if step.op == "input" else names.get(step)

    module = _MODULE.format(
        parts=", ".join(f"_flat({part.name}, {part.shape})" for part in in_order(policy.layout)),
        result=_result(policy.actions, policy.action_space),
        forget="\n    memory[:] = 0" if program.memory else "",
        takes_mask=bool(program.mask),
        mask=", mask" if program.mask else "",
        flat_mask=f", _flat(np.hstack(mask), ({program.mask.size},))" if program.mask else "",
    )
    usage = f"Call act(observation{', mask' * bool(program.mask)})."
    usage += " It has memory: call reset() before each episode." * bool(program.memory)
    lines = text.comment("#", header(policy, usage, "act raises ValueError."))
    lines.append(module)
    lines += [f"    {x} = {text.expression(s, _template, known)}" for s, x in variables.items()]
    if program.memory:
        lines.append(f"    memory[:] = {names[program.memory]}")
    lines += [f"    return {names[program.action]}", "", ""]
    if program.memory:
        lines.append(f"memory = np.zeros({program.memory.size}, np.float32)")
    for step in program.constants:
        shape = f".reshape{step.detail.shape}" if step.op == "matrix" else ""
        numbers = text.wrapped(text.numbers(step.detail, _WORDS))
        lines += [f"{names[step]} = np.array([", *numbers, f"], np.{step.dtype}){shape}"]
    return {path: text.encode(lines)}


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def _result(actions: Actions, space: Space, flat: str = "action") -> str:
    """The expression that gives the flat action the form of its space."""
    if isinstance(actions, Mixed):
        parts = {
            path: _Source(_result(each, leaf, f"action[{place.start}:{place.stop}]"))
            for (path, each, _, place), (_, leaf) in zip(actions.pieces, leaves(space), strict=True)
        }
        return repr(nested(space, parts))
    if isinstance(space, spaces.Discrete):
        return f"int({flat}.item())"
    return f"{flat}.astype(np.{actions.dtype}).reshape({actions.shape})"


def _template(step: Step) -> str:
    match step.op:
        case "astype":
            return f"np.asarray({{0}}, np.{step.dtype})"
        case "slice":
            return f"{{0}}[{step.detail}:{step.detail + step.size}]"
        case "take":
            return f"{{0}}[{step.detail.tolist()}]"
        case "sum" | "all" | "argmax":
            return f"np.{step.op}({{0}}, keepdims=True)"
    return STEPS.get(step.op, f"np.{step.op}({{all}})")
