"""A plant's sample time, names and units, which a policy carries from its environment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

_JITTER = 0.02  # by this share a log's clock may miss the sample time


@dataclass(frozen=True)
class Labels:
    """What an environment tells of itself, as plain values. What it does not tell is empty."""

    sample_time: float | None = None
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    action_choices: tuple[tuple[float, ...], ...] = ()  # a row for each choice
    units: dict[str, str] = field(default_factory=dict)

    def unit(self, name: str) -> str:
        """The unit of a name, or "". An array's unit serves its elements, such as `x[1]`."""
        return self.units.get(name) or self.units.get(name.partition("[")[0], "")

    @property
    def delay(self) -> int:
        """For how many samples the observation ends with the pending actions."""
        seen = self.observation_names
        for delay in range(sum("_pending_" in name for name in seen), 0, -1):
            pending = tuple(pending_names(self.action_names, delay))
            if seen[-len(pending) :] == pending:
                return delay
        return 0


def mismatch(subject: str, its: Labels, ours: Labels, other: str = "the environment") -> str:
    """One warning of all that is in another order or at another rate, or "".

    Names that only one side has say nothing, since the same signal may go by two.
    """
    found = [
        f"its {what} are {', '.join(a):.150} against {', '.join(b):.150}"
        for what, a, b in (
            ("observations", its.observation_names, ours.observation_names),
            ("actions", its.action_names, ours.action_names),
        )
        if len(a) == len(b) and any(x != y and x in b for x, y in zip(a, b, strict=True))
    ]
    choices = its.action_choices, ours.action_choices
    if choices[0] != choices[1] and sorted(choices[0]) == sorted(choices[1]):
        rows = ([f"({', '.join(f'{x:g}' for x in row)})" for row in each] for each in choices)
        found.append("its action_choices are {:.150} against {:.150}".format(*map(", ".join, rows)))
    advice = ["Values go by their place and not by name, so put them in one order."] * bool(found)
    times = its.sample_time, ours.sample_time
    if times[0] and times[1] and not math.isclose(times[0], times[1], rel_tol=_JITTER):
        found.append(f"its sample time is {times[0]:g} s against {times[1]:g} s")
        advice.append("What is learned at one sample time may fail at another, so make them equal.")
    return f"{subject} does not match {other}: {'; '.join(found)}. {' '.join(advice)}" * bool(found)


def pending_names(actions: Sequence[str], delay: int) -> dict[str, str]:
    """What the observation calls each action that is on its way, oldest first, and that action."""
    return {f"{name}_pending_{place + 1}": name for place in range(delay) for name in actions}


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each element, row by row. Indices count from 1, as in FMI, Modelica and MATLAB."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(str(i + 1) for i in index)}]" for index in np.ndindex(shape)]
