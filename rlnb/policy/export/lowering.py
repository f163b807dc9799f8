"""From a raw observation to a legal action, as a `Program`.

The scaling and the layers are the policy's own NumPy code, run on a `Value`. So a new kind of layer
needs nothing here. A new head needs an entry in `BEST`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlnb.policy.actions import Actions, Choices, Mixed, groups
from rlnb.policy.exploration import Categorical, Gaussian, Greedy, Head, Hybrid, Noisy, Squashed
from rlnb.policy.export.program import Program, Value
from rlnb.policy.layers import FORWARD, Array
from rlnb.policy.masks import FORBIDDEN
from rlnb.policy.memory import remember
from rlnb.policy.observations import Layout, Part
from rlnb.policy.reading import leaves
from rlnb.policy.spaces import ABSURD
from rlnb.policy.spec import PolicySpec


def _largest(outputs: Array, actions: Actions) -> Array:
    return np.concatenate([outputs[:, group].argmax() for group in groups(actions.counts)])


# Each head's choice without exploration, from the network's outputs and the actions.
BEST: dict[type[Head], Callable[[Array, Any], Array]] = {
    Categorical: _largest,
    Greedy: _largest,
    Hybrid: lambda outputs, actions: np.concatenate(
        [_largest(outputs, actions), outputs[:, sum(actions.counts) :]]
    ),
    Gaussian: lambda outputs, _: outputs,
    Squashed: lambda outputs, actions: np.tanh(outputs[:, : actions.size]),
    Noisy: lambda outputs, _: np.tanh(outputs),
}


def in_order(layout: Layout) -> list[Part]:
    """The parts of an observation in the order of its space."""
    by_path = {part.path: part for part in layout.parts}
    return [by_path[path] for path, _ in leaves(layout.space)]


def lower(policy: PolicySpec, inputs: Sequence[Value] = ()) -> Program:
    """`inputs` has one for each part, `in_order`. Without it, "observation" is all in a row."""
    layout, parts = policy.layout, in_order(policy.layout)
    if not inputs:
        sizes = tuple(math.prod(part.shape) for part in parts)
        row = Value.input("observation", sum(sizes), np.float64)
        inputs = [row[:, group] for group in groups(sizes)]
    given = {part.path: value for part, value in zip(parts, inputs, strict=True)}
    vectors = [_read(p, given[p.path], layout.precision) for p in parts if p.kind != "image"]
    seen: list[Array] = [given[part.path].astype(np.float32) / 255 for part in layout.images]
    if vectors:
        x = np.concatenate([vector for vector, _ in vectors])
        seen.insert(0, (policy.scaling.apply(x) if policy.scaling else x).astype(np.float32))
    blank = policy.blank_memory(1)
    before: Array = None if blank is None else Value.input("memory", blank.size, blank.dtype)
    outputs, remembered = _network(policy, np.concatenate(seen), before)
    # Limits and argmax would turn a NaN into some legal action, and hide it.
    checks = [*(check for _, check in vectors), (abs(outputs) < np.inf).all()]
    if layout.masked:
        outputs, is_sound = _forbid(outputs, layout.masked)
        checks.append(is_sound)
    choices = BEST[type(policy.head)](outputs, policy.actions)
    action = _legal(choices, policy.actions)
    usable: Array = np.concatenate(checks).all()
    command: Array = np.where(usable, action, np.nan)
    if policy.memory:
        after = np.concatenate([policy.actions.encode(choices), *remembered])
        kept: Array = np.where(usable, after, before)
    return Program(command.step, kept.step if policy.memory else None, _array_names(policy))


def _read(part: Part, value: Array, precision: Any) -> tuple[Array, Array]:
    """A part as the network takes it, and whether the policy itself would accept it."""
    if part.counts is None or part.starts is None:
        value = value.astype(precision)
        return value, (abs(value) <= ABSURD).all()
    elements = np.repeat(np.arange(len(part.counts)), part.counts)
    options = [s + np.arange(n) for s, n in zip(part.starts, part.counts, strict=True)]
    hot = (value.astype(np.float64)[:, elements] == np.concatenate(options)).astype(precision)
    return hot, hot.sum() == len(part.counts)


def _network(policy: PolicySpec, x: Array, memory: Array) -> tuple[Array, tuple[Array, ...]]:
    """The outputs, and for a network with memory the LSTM's output and cells."""
    lstm, remembered = policy.memory, tuple[Array, ...]()
    if policy.encoder:
        width = len(lstm.biases) // 4 if lstm else 0
        x = x.then("encoder", len(policy.layers[0].weights) - width)
    if lstm:
        remembered = remember(lstm, x, memory)
        x = np.concatenate([x, remembered[0]])
    for kind, weights, biases in policy.layers:
        x = FORWARD[kind](x, weights, biases)
    return x, remembered


def _forbid(outputs: Array, counts: tuple[int, ...]) -> tuple[Array, Array]:
    """The outputs under the input "mask", and whether the policy itself would accept that."""
    mask: Array = Value.input("mask", size := sum(counts), np.float64)
    checks = [(mask * (1 - mask) == 0).all()]  # only zeros and ones
    checks += [np.less(0, mask[:, group].sum()) for group in groups(counts)]
    logits = np.where(mask == 1, outputs[:, :size], FORBIDDEN)
    means = [outputs[:, size:]] if outputs.shape[1] > size else []
    return np.concatenate([logits, *means]), np.concatenate(checks).all()


def _legal(choices: Array, actions: Actions) -> Array:
    """As `actions.legal`, but in float64 whatever the space's dtype."""
    if isinstance(actions, Mixed):
        return np.concatenate([_legal(choices[:, p.chosen], p.actions) for p in actions.pieces])
    if isinstance(actions, Choices):
        return choices + actions.starts if actions.starts.any() else choices
    values = actions.centre + actions.radius * choices
    if actions.dtype.kind != "f":
        values = np.rint(values)
    values = np.minimum(np.maximum(values, actions.low), actions.high)
    if actions.dtype == np.float16:  # C99 and MATLAB have no such type, so round to its grid.
        spacing: Array = np.float64(2**-24)
        for exponent in range(-13, 16):
            spacing = np.where(abs(values) < 2.0**exponent, spacing, 2.0 ** (exponent - 10))
        return np.rint(values / spacing) * spacing
    return values.astype(np.float32).astype(np.float64) if actions.dtype == np.float32 else values


def _array_names(policy: PolicySpec) -> dict[int, str]:
    owners = {f"layer_{number}": layer._asdict() for number, layer in enumerate(policy.layers)}
    owners |= {"scaling": vars(policy.scaling) if policy.scaling else {}}
    owners |= {"memory": policy.memory._asdict() if policy.memory else {}}
    owners |= {"action": vars(policy.actions)}
    return {id(x): f"{owner}_{name}" for owner, held in owners.items() for name, x in held.items()}
