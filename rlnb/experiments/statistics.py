"""Whether one group's scores beat another's, and when a run reached a score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlnb.config.when import When
from rlnb.figures import seeds
from rlnb.figures.data import RunData
from rlnb.store.tables import is_of_evaluation


@dataclass(frozen=True, repr=False)
class Difference:
    """Group `a` against group `b`. Print it for a sentence.

    Attributes:
        mean: The mean score of `a`, less that of `b`.
        low, high: Its Welch interval. NaN unless both have two seeds.
        probability: That a run of `a` scores higher than a run of `b`. A tie counts half.
        confidence: Of the interval.
    """

    a: str
    b: str
    mean: float
    low: float
    high: float
    probability: float
    confidence: float

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low > 0 or self.high < 0

    def __repr__(self) -> str:
        verdict = "beyond" if self.significant else "within"
        bounds = f"{100 * self.confidence:.3g}% interval {self.low:.4g} to {self.high:.4g}"
        noise = f"({bounds}), which is {verdict} the noise between seeds"
        return (
            f"{self.a} minus {self.b} is {self.mean:+.4g} "
            f"{'(an interval needs 2 seeds of each)' if math.isnan(self.low) else noise}. "
            f"A run of the first scores higher with probability {self.probability:.2f}."
        )


def difference(
    names: tuple[str, str],
    a: Sequence[float],
    b: Sequence[float],
    confidence: float = seeds.CONFIDENCE,
) -> Difference:
    from scipy import stats

    mean, half = float(np.mean(a) - np.mean(b)), math.nan
    if min(counts := np.array([len(a), len(b)])) > 1:
        variances = np.array([np.var(a, ddof=1), np.var(b, ddof=1)]) / counts  # of the two means
        half = math.sqrt(variances.sum())
        if half:
            freedom = 1 / ((variances / variances.sum()) ** 2 / (counts - 1)).sum()
            half *= float(stats.t.ppf((1 + confidence) / 2, freedom))
    probability = float(np.sign(np.subtract.outer(a, b)).mean() + 1) / 2
    return Difference(*names, mean, mean - half, mean + half, probability, confidence)


def first_reached(run: RunData, rule: When) -> tuple[float, float]:
    """The steps and the seconds after which a rule first held; infinite if it never did."""
    (steps, values), (seconds, _) = (seeds.values_of(run, rule.name, x) for x in ("steps", "time"))
    # As with a run's own rules, neither an earlier stage counts nor what a teacher played.
    taught = run.status.taught_until * (rule.name in run.episodes.columns)
    if since := max(run.task_began(rule.name), taught):
        steps, values, seconds = (array[steps > since] for array in (steps, values, seconds))
    if is_of_evaluation(rule.name):  # whose value is the mean of the episodes at one step
        steps, firsts, counts = np.unique(steps, return_index=True, return_counts=True)
        values, seconds = np.add.reduceat(values, firsts) / counts, seconds[firsts]
    window = rule.window or 1
    if len(values) >= window:
        means = np.lib.stride_tricks.sliding_window_view(values, window).mean(axis=1)
        low, high = (-math.inf, rule.below) if rule.above is None else (rule.above, math.inf)
        for place in np.flatnonzero(means == np.clip(means, low, high))[:1]:
            last = place + window - 1
            return float(steps[last]) if seeds.has_steps(run) else math.nan, float(seconds[last])
    return math.inf, math.inf
