"""A plant's sample time, names and units, which a policy carries from its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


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


def pending_names(actions: Sequence[str], delay: int) -> dict[str, str]:
    """What the observation calls each action that is on its way, oldest first, and that action."""
    return {f"{name}_pending_{place + 1}": name for place in range(delay) for name in actions}


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each element, row by row. Indices count from 1, as in FMI, Modelica and MATLAB."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(str(i + 1) for i in index)}]" for index in np.ndindex(shape)]
