"""Statistics over seeds: each run's smoothed curve, and means with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlnb._util.wording import suggest
from rlnb.figures.data import NothingToDraw, RunData
from rlnb.figures.panels import XAxis
from rlnb.figures.series import Floats
from rlnb.store.folder import RunFolder

CONFIDENCE = 0.95
WINDOW = 0.1  # the share of a run that a point of its curve averages
POINTS = 200


@dataclass(frozen=True)
class ComparisonOptions:
    """What a comparison's figure shows."""

    statistics: tuple[str, ...] = ("reward",)
    x: XAxis | None = None
    window: float = WINDOW


class LearningCurve(NamedTuple):
    """One run's smoothed statistic. The last `y` is the run's score."""

    x: Floats
    y: Floats


@dataclass
class Members:
    """A group's runs, by whether they count towards its mean."""

    counted: list[RunData]
    unfinished: list[RunData]
    repeats: list[RunData]
    failed: list[RunData]
    damaged: dict[Path, str]  # why each cannot be read

    @property
    def drawn(self) -> list[RunData]:
        return [*self.counted, *self.unfinished]


class RunCache:
    """The tables of many runs, each row read once. A folder need not hold a run yet."""

    def __init__(self) -> None:
        self._runs: dict[Path, RunData] = {}

    def members(self, folders: Sequence[Path]) -> Members:
        runs, damaged = [], {}
        for folder in (each for each in folders if (each / "settings.json").exists()):
            try:
                runs.append(self._read(folder))
            except Exception as error:  # A damaged file may hold anything.
                damaged[folder] = f"Reading it raised {type(error).__name__}: {error}"
                self._runs.pop(folder, None)
        failed = [run for run in runs if run.status.state == "failed"]
        alive = [run for run in runs if run not in failed]
        # A run that is half done would drag the mean down, unless all are.
        ready = [run for run in alive if run.status.state == "finished"] or alive
        by_seed = {_sample_key(run): run for run in sorted(ready, key=lambda run: run.status.steps)}
        counted = [run for run in ready if run in by_seed.values()]
        unfinished = [run for run in alive if run not in ready]
        repeats = [run for run in ready if run not in counted]
        return Members(counted, unfinished, repeats, failed, damaged)

    def _read(self, folder: Path) -> RunData:
        if folder in self._runs:
            self._runs[folder].refresh()
        else:
            self._runs[folder] = RunData(RunFolder(folder))
        return self._runs[folder]


def _sample_key(run: RunData) -> object:
    """Equal for runs that are bound to repeat each other, and so are one sample."""
    repeatable = not run.settings.get("recorded") and run.settings["mode"] == "sync"
    return run.settings["seed"] if repeatable else run


def check_statistic(name: str, runs: Sequence[RunData]) -> None:
    """Raise NothingToDraw unless some run has numbers under this name."""
    sources = [run.sources() for run in runs]
    holds = {s[name][0].columns[s[name][1]].holds for s in sources if name in s}
    if not holds:
        names = [known for found in sources for known in found]
        usual = not names or name in ("reward", "evaluation")
        hint = why_no_values(name, runs) if runs and usual else suggest(name, names)
        raise NothingToDraw(f"No run has values of {name!r}. {hint}")
    if "numbers" not in holds:
        raise NothingToDraw(
            f"{name!r} holds {holds.pop()}, and only numbers have a mean. A callback can turn it "
            "into a number."
        )


def has_steps(run: RunData) -> bool:
    """False for a recorded loop that told neither lengths nor steps."""
    return not run.episodes.length or run.x_limit("steps") > 0


def why_no_values(name: str, runs: Sequence[RunData]) -> str:
    steps = max(run.status.steps for run in runs)
    if name == "evaluation":
        return f"There was no evaluation in {steps:,} steps. Give a smaller eval_every."
    if any(run.episodes.length for run in runs):
        return f"No episode has reported a number called {name!r}."
    return (
        f"No episode ended in {steps:,} steps, which the copies of the environment share. Give "
        "more steps or fewer n_envs, or end episodes with a time limit."
    )


def values_of(run: RunData, name: str, axis: XAxis) -> tuple[Floats, Floats]:
    """A statistic's numbers in order, and where they lie on the axis; both may be empty."""
    table, column = run.sources().get(name, (None, ""))
    if table is None or table.columns[column].holds != "numbers":
        return np.empty(0), np.empty(0)
    series = table.series(column)
    x = run.x(table, series.rows, axis)
    order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    return x[order], series.values[order]


def learning_curve(run: RunData, name: str, axis: XAxis, window: float) -> LearningCurve | None:
    """At each point, the mean over the `window` share of the run that leads up to it."""
    x, values = values_of(run, name, axis)
    if not len(x):
        return None
    places = np.unique(x[np.linspace(0, len(x) - 1, POINTS).round().astype(int)])
    ends = np.searchsorted(x, places, "right")
    starts = np.searchsorted(x, places - window * x[-1], "right")
    starts = np.minimum(starts, np.searchsorted(x, places, "left"))
    means = np.array([values[start:end].mean() for start, end in zip(starts, ends, strict=True)])
    return LearningCurve(places, means)


def score(run: RunData, name: str, window: float) -> float | None:
    found = learning_curve(run, name, "steps" if has_steps(run) else "episodes", window)
    return float(found.y[-1]) if found else None


def interval(samples: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean over the first axis, and the ends of its t interval; NaN for a single sample."""
    from scipy import stats

    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return mean, mean * np.nan, mean * np.nan
    half = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * stats.sem(samples, axis=0)
    return mean, mean - half, mean + half


def summary(scores: Sequence[float]) -> dict[str, float]:
    from scipy import stats

    if not scores:
        return dict.fromkeys(("mean", "low", "high", "iqm"), np.nan)
    mean, low, high = map(float, interval(np.array(scores)))
    return {"mean": mean, "low": low, "high": high, "iqm": float(stats.trim_mean(scores, 0.25))}
