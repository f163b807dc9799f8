"""`When`: a condition on a statistic, for `stop_when` and `save_when`."""

from dataclasses import dataclass

from rlnb._util.arguments import number, whole
from rlnb.store.tables import is_of_evaluation

COUNTERS = ("episode", "step", "time")


@dataclass(frozen=True)
class When:
    """Holds once the mean of a full window of values reaches a bound.

    `When("reward", above=475)` holds when 20 episodes in a row average 475 or more.

    Args:
        name: A column of `run.episodes`, or "evaluation" for an evaluation's mean reward, or
            one like "evaluation.success" for its mean of a column of `run.evaluations`.
        above, below: The bound. Give one of the two.
        window: How many values are averaged: 20, but 1 for "episode", "step", "time" and
            evaluations. An episode without the statistic does not count.
    """

    name: str
    above: float | None = None
    below: float | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"When's name must be a statistic's name, not {self.name!r:.80}.")
        if (self.above is None) == (self.below is None):
            raise ValueError(f"When({self.name!r}) needs one bound: above= or below=.")
        side = "below" if self.above is None else "above"
        object.__setattr__(self, side, number(side, getattr(self, side)))
        usual = 1 if self.name in COUNTERS or is_of_evaluation(self.name) else 20
        window = usual if self.window is None else whole("window", self.window)
        object.__setattr__(self, "window", window)
