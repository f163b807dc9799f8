"""What goes into an exported policy and what comes out, as data and as the text at its top."""

import math
import re
import textwrap
from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rlnb._util.version import VERSION
from rlnb.policy.actions import Ranges, simple_actions
from rlnb.policy.export.lowering import in_order
from rlnb.policy.labels import Labels, element_names
from rlnb.policy.observations import Part
from rlnb.policy.reading import leaves
from rlnb.policy.spaces import ABSURD, Space
from rlnb.policy.spec import PolicySpec

MARK = "A policy exported by rlnb"


class Signal(NamedTuple):
    """One element of the observation or of the action."""

    name: str
    unit: str
    low: float
    high: float
    is_whole: bool

    def __str__(self) -> str:
        low, high = (f"{limit:.9g}" for limit in (self.low, self.high))
        limits = f"{low} to {high}" * (min(-self.low, self.high) <= ABSURD)
        facts = [f"in {self.unit}" * bool(self.unit), "a whole number" * self.is_whole, limits]
        return ", ".join(filter(None, [self.name, *facts]))


def part_name(part: Part) -> str:
    return ".".join(map(str, ("observation", *part.path)))


def observed(policy: PolicySpec) -> list[Signal]:
    """The elements of the observation, part by part and row by row. An image counts as one."""
    signals = []
    for part, (_, space) in zip(in_order(policy.layout), leaves(policy.layout.space), strict=True):
        if part.kind == "image":
            signals.append(Signal(f"{part_name(part)}, an image of {part.shape}", "", 0, 255, True))
        else:
            signals += _signals(
                space, part_name(part), policy.labels.observation_names, policy.labels
            )
    return signals


def masked(policy: PolicySpec) -> list[Signal]:
    """The elements of the action mask, if the policy takes one."""
    names = element_names("mask", (sum(policy.layout.masked),))
    return [Signal(name, "", 0, 1, True) for name in names]


def commanded(policy: PolicySpec) -> list[Signal]:
    """The elements of the action. With `action_choices`, the names go to what is `chosen`."""
    labels = policy.labels
    names = () if labels.action_choices else labels.action_names
    parts = ((".".join(map(str, ("action", *path))), x) for path, x in leaves(policy.action_space))
    return [signal for stem, space in parts for signal in _signals(space, stem, names, labels)]


def _signals(space: Space, stem: str, names: tuple[str, ...], labels: Labels) -> list[Signal]:
    values = simple_actions(space)
    if isinstance(values, Ranges):
        lows, highs = values.low, values.high
    else:
        lows, highs = values.starts, values.starts + np.array(values.counts) - 1
    rows = zip(names or element_names(stem, values.shape), lows, highs, strict=True)
    is_whole = values.dtype.kind != "f"
    return [Signal(n, labels.unit(n), float(low), float(high), is_whole) for n, low, high in rows]


def chosen(policy: PolicySpec) -> list[Signal]:
    """The values that a Discrete action stands for, if the environment tells them."""
    labels = policy.labels
    if not labels.action_choices:
        return []
    choices = np.array(labels.action_choices)
    box = spaces.Box(choices.min(axis=0), choices.max(axis=0), dtype=np.float64)
    return _signals(box, "value", labels.action_names, labels)


def header(policy: PolicySpec, usage: str, failure: str, first: int = 0) -> list[str]:
    """Printable lines. `failure` is what a bad observation does; indices start at `first`."""
    labels = policy.labels
    period = f"{labels.sample_time!r} s" if labels.sample_time else "not told by the environment"

    def numbered(signals: list[Signal]) -> list[str]:
        return [f"  {place:3}  {signal}" for place, signal in enumerate(signals, first)]

    lines = [
        f"{MARK} {VERSION}.",
        "",
        f"Run: {policy.origin or 'not recorded'}",
        f"Sample time: {period}. Act once a sample, and hold the action in between.",
        "",
        *_paragraph(usage),
        "The observation is raw, as the environment gives it, with arrays row by row:",
        *numbered(observed(policy)),
        *_pending(policy),
        "The action is the deterministic one, within its limits:",
        *numbered(commanded(policy)),
        *_choices(policy),
        *_mask(policy),
        "",
        *_paragraph(
            f"If an observed value is NaN, beyond {ABSURD:g} in size, or none of the values of its "
            f"discrete space, {failure}"
        )[:-1],
    ]
    return [printable(line) for line in lines]


def _paragraph(text: str) -> list[str]:
    return [*textwrap.wrap(text, 92), ""]


def _pending(policy: PolicySpec) -> list[str]:
    if not (delay := policy.labels.delay):
        return [""]
    signals = chosen(policy) or commanded(policy)
    if choices := policy.labels.action_choices:
        idle = min(choices, key=lambda values: math.hypot(*values))
    else:
        idle = tuple(min(max(0, signal.low), signal.high) for signal in signals)
    return _paragraph(
        f"The plant has a delay of {delay} sample(s). The last {delay * len(signals)} value(s) are "
        f"the pending actions: those of the last {delay} sample(s), which have not yet reached the "
        f"plant, oldest first. Keep them yourself. Each starts as {_values(signals, idle)}. "
        "Under a wrapper that repeats actions, these are the plant's own, shorter samples."
    )


def _mask(policy: PolicySpec) -> list[str]:
    if not (counts := policy.layout.masked):
        return []
    about = (
        f"The mask has {' + '.join(map(str, counts))} numbers: for each value of each discrete "
        "action in turn, 1 if it is allowed and 0 if not. Any other number, or a mask that allows "
        "nothing, counts as a bad observation."
    )
    return ["", *_paragraph(about)[:-1]]


def _choices(policy: PolicySpec) -> list[str]:
    first, rows = commanded(policy)[0].low, enumerate(policy.labels.action_choices)
    return [f"       {first + i:.0f} means {_values(chosen(policy), row)}" for i, row in rows]


def _values(signals: list[Signal], values: tuple[float, ...]) -> str:
    pairs = zip(signals, values, strict=True)
    return ", ".join(f"{s.name} = {value:.15g} {s.unit}".rstrip() for s, value in pairs)


def printable(text: str) -> str:
    """With line breaks and other control characters written as Python writes them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def identifier(text: str) -> str:
    """A name that C, MATLAB and FMI all accept, with room for an ending."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    name = name if name[:1].isalpha() else f"policy_{name}".rstrip("_")
    return name if len(name) <= 56 else f"{name[:27]}_{name[-28:]}"


def distinct(names: Iterable[str]) -> list[str]:
    """The names made printable, and numbered where they repeat."""
    found: dict[str, None] = {}
    for name in (printable(name) or "unnamed" for name in names):
        options = chain([name], (f"{name}_{number}" for number in count(2)))
        found[next(option for option in options if option not in found)] = None
    return list(found)
