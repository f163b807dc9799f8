"""Rules at work: they watch episodes and evaluations go by."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rlnb.config.run import RunConfig
from rlnb.config.when import COUNTERS, When
from rlnb.store.rows import Row
from rlnb.store.tables import is_of_evaluation


@dataclass
class RuleWindow:
    """One rule's window, and its best mean so far."""

    rule: When
    values: deque[float] = field(init=False)
    seen: bool = False
    record: float | None = None  # signed, so that more is better

    def __post_init__(self) -> None:
        self.values = deque(maxlen=self.rule.window)

    def see(self, row: dict[str, Any]) -> bool:
        """Take a row's value, if it has one. True if the rule now holds, and better than ever."""
        value = row.get(self.rule.name)
        if not isinstance(value, int | float) or not math.isfinite(value):
            return False
        self.seen = True
        self.values.append(value)
        if len(self.values) != self.rule.window:
            return False
        sign, bound = (1, self.rule.above) if self.rule.above is not None else (-1, self.rule.below)
        score = sign * self.mean
        # A counter only ever grows, which is no improvement.
        beaten = self.record is not None and (score <= self.record or self.rule.name in COUNTERS)
        if bound is None or score < sign * bound or beaten:
            return False
        self.record = score
        return True

    @property
    def mean(self) -> float:
        try:
            return math.fsum(self.values) / len(self.values)
        except OverflowError:
            return sum(value / len(self.values) for value in self.values)

    def verdict(self) -> str:
        rule = self.rule
        what = rule.name if rule.window == 1 else f"the mean of {rule.window} values of {rule.name}"
        bound = f"at least {rule.above:g}" if rule.above is not None else f"at most {rule.below:g}"
        return f"{what} reached {self.mean:.6g}, and stop_when asks for {bound}"


class Rules:
    """A run's rules: those that stop it, those that save a policy, and the one for "best"."""

    def __init__(self, config: RunConfig) -> None:
        self.stop_when = [RuleWindow(rule) for rule in config.stop_when]
        self.save_when = [RuleWindow(rule) for rule in config.save_when]
        reward = "evaluation" if config.eval_every else "reward"
        name = config.best_by.removeprefix("-")
        if config.eval_every and not is_of_evaluation(name):
            name = reward if name == "reward" else f"evaluation.{name}"
        lowest = config.best_by.startswith("-")
        self._best = RuleWindow(When(name, below=1e300) if lowest else When(name, above=-1e300))
        self._tie = RuleWindow(When(reward, above=-1e300))

    def is_best(self, row: Row) -> bool:
        """Of evaluations with the same score, such as all successes, the higher reward wins."""
        if better := self._best.see(row):
            self._tie.record = None
        if "evaluation" not in row or row.get(self._best.rule.name) is None:
            return better
        score = self._best.mean if self._best.rule.above else -self._best.mean
        return (score == self._best.record and self._tie.see(row)) or better

    def unseen(self) -> Iterator[tuple[str, str]]:
        """The option and the name of each rule that has had no number yet."""
        groups = {"stop_when": self.stop_when, "save_when": self.save_when, "best_by": [self._best]}
        for option, windows in groups.items():
            for window in windows:
                if not window.seen and window.rule.name not in ("evaluation", *COUNTERS):
                    yield option, window.rule.name

    def state(self) -> dict[str, Any]:
        return {key: [list(w.values), w.seen, w.record] for key, w in self._by_key().items()}

    def restore(self, state: dict[str, Any]) -> None:
        """A rule starts afresh if a resume has changed it."""
        # Format 1 began each key with a hash of the environment.
        state = {re.sub("^[0-9a-f]{12} ", "", key): saved for key, saved in state.items()}
        for key, window in self._by_key().items():
            values, window.seen, window.record = state.get(key, [[], False, None])
            window.values.extend(values)
        for window in self.stop_when:
            window.record = None  # it stops the run whenever it holds

    def _by_key(self) -> dict[str, RuleWindow]:
        groups = {"stop": self.stop_when, "save": self.save_when, "best": [self._best]}
        groups["tie"] = [self._tie]
        return {
            " ".join(map(str, [role, *vars(window.rule).values()])): window
            for role, windows in groups.items()
            for window in windows
        }
