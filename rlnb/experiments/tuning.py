"""`Tuning`: a study's trials, its finals on fresh seeds, and the verdict."""

from collections import Counter
from statistics import fmean
from typing import TYPE_CHECKING, Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlnb._util.wording import listing
from rlnb.algorithms.settings import Algorithm, deferred
from rlnb.api.run import Run
from rlnb.experiments.compare import Comparison
from rlnb.experiments.grouping import Group, short
from rlnb.experiments.manifest import Manifest
from rlnb.experiments.search import Search, importances
from rlnb.experiments.statistics import Difference, difference
from rlnb.experiments.trials import Trial, is_setting
from rlnb.figures import seeds
from rlnb.figures.tuning import Mark, Progress, TuningFigure
from rlnb.store.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FRESH = 1_000_000  # above the study's seed, where the finals' begin; trials count up from it
DEFAULTS = "defaults"
_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


class Finals:
    """The defaults and the best trials, each trained again on the same fresh seeds."""

    def __init__(self, search: Search) -> None:
        self._search, self._cache = search, seeds.RunCache()
        self.entrants: dict[str, FrozenTrial] = {}
        self.groups: list[Group] = []

    def plan(self, finalists: int, count: int) -> list[Trial]:
        search, first = self._search, self._search.goal.seed + FRESH
        defaults, *others = search.trials()
        distinct: dict[str, FrozenTrial] = {}
        for each in (defaults, *ranked(others, search.goal.sign)):
            # Naming a default value may turn off other settings, which makes another agent.
            off = sorted(deferred(search.point(each).arguments["algorithm"]))
            distinct.setdefault(str((each.user_attrs["values"], off)), each)
        best = list(distinct.values())[1 : 1 + finalists]
        if not best:
            return []
        entrants = {DEFAULTS: defaults, **{f"trial {each.number}": each for each in best}}
        trials, groups = [], {name: Group({"group": name}) for name in entrants}
        for seed in range(first, first + count):
            for name, each in entrants.items():
                folder = search.root / "finals" / f"{search.folder(each).name},seed={seed}"
                groups[name].folders.append(folder)
                trials.append(Trial(search.point(each), seed, folder))
        self.entrants, self.groups = entrants, list(groups.values())
        (search.root / "finals").mkdir(exist_ok=True)
        Manifest(self.groups).write(search.root / "finals")
        return trials

    def scores(self) -> dict[str, list[float]]:
        """Of each entrant's finished runs."""
        name, found = self._search.goal.objective, {}
        for group in self.groups:
            runs = self._cache.members(group.folders).counted
            finished = (run for run in runs if run.status.state == "finished")
            scores = (seeds.score(run, name, seeds.WINDOW) for run in finished)
            found[group.label] = [score for score in scores if score is not None]
        return found

    def ranking(self) -> list[str]:
        """Best first. One that lost a seed to a failure comes after those that did not."""
        scores, sign = self.scores(), self._search.goal.sign
        merits = {name: (len(some), sign * fmean(some)) for name, some in scores.items() if some}
        return sorted(merits, key=merits.__getitem__, reverse=True)


class Tuning:
    """What `rlnb.tune` found. Print it for the verdict."""

    def __init__(self, search: Search, finals: Finals) -> None:
        self._search, self._finals = search, finals

    @property
    def best(self) -> Algorithm:
        """The settings that did best on fresh seeds, which may be the defaults."""
        algorithm: Algorithm = self._search.point(self._winner()).arguments["algorithm"]
        return algorithm

    @property
    def best_options(self) -> dict[str, Any]:
        """What else was tuned, such as `n_envs` or `env_kwargs`, as arguments of `train`."""
        given = self._search.point(self._winner()).arguments
        tuned = self._search.space.distributions
        names = (key.partition(".")[0] for key in tuned if not is_setting(key, given["algorithm"]))
        return {name: given[name] for name in names if name in given and name != "algorithm"}

    @property
    def difference(self) -> Difference | None:
        """The best trial against the defaults on fresh seeds, or None if either has no run.

        Its interval is widened for the number of finalists, since the best of them was picked.
        """
        scores = self._finals.scores()
        rivals = [name for name in self._finals.ranking() if name != DEFAULTS]
        if not rivals or not scores[DEFAULTS]:
            return None
        confidence = 1 - (1 - seeds.CONFIDENCE) / (len(scores) - 1)
        return difference((rivals[0], DEFAULTS), scores[rivals[0]], scores[DEFAULTS], confidence)

    @property
    def beats_defaults(self) -> bool:
        """Whether `best` is better than the defaults beyond the noise between seeds."""
        found = self.difference
        wins = found and found.significant and self._search.goal.sign * found.mean > 0
        return bool(wins) and self._finals.ranking()[0] != DEFAULTS

    @property
    def finals(self) -> Comparison | None:
        """The runs on fresh seeds, as a comparison."""
        return Comparison(self._finals.groups) if self._finals.groups else None

    @property
    def runs(self) -> list[Run]:
        """The run of each trial that got as far as a folder, in order."""
        folders = map(self._search.folder, self._search.trials())
        return [Run(folder) for folder in folders if (folder / "settings.json").exists()]

    @property
    def study(self) -> optuna.Study:
        """Optuna's own study."""
        return self._search.study

    def table(self) -> "pd.DataFrame":
        """A row for each trial: its values, `score`, `state`, and the steps that it `trained`.

        A pruned trial has the score that it was stopped at. `retrained` is a finalist's mean score
        on fresh seeds.
        """
        import pandas as pd

        entrants, scores = self._finals.entrants, self._finals.scores()
        retrained = {entrants[name].number: fmean(some) for name, some in scores.items() if some}
        rows = {
            each.number: {
                **_by_short_name(each.user_attrs.get("values", {}), self._search),
                "score": float("nan") if each.value is None else each.value,
                "state": state_of(each),
                "trained": RunFolder(self._search.folder(each)).written_status().steps,
                "retrained": retrained.get(each.number, float("nan")),
            }
            for each in self._search.trials()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("trial")

    def plot(self) -> "Figure":
        """The trials' scores in order, the settings that matter, and the finals."""
        return TuningFigure().figure(progress(self._search, self._finals))

    def __repr__(self) -> str:
        return "\n".join([tally(self._search), *self._verdict(), *problems(self._search)])

    def _repr_html_(self) -> str:
        from rlnb.widgets.markup import block, note, text

        lines = [f"<div>{text(line)}</div>" for line in (tally(self._search), *self._verdict())]
        return block("".join([*lines, *(note(line, "warning") for line in problems(self._search))]))

    def _winner(self) -> FrozenTrial:
        by_finals = [self._finals.entrants[name] for name in self._finals.ranking()]
        for winner in by_finals or ranked(self._search.trials(), self._search.goal.sign):
            return winner
        raise RuntimeError(" ".join(["No trial has a score.", *problems(self._search)]))

    def _verdict(self) -> list[str]:
        if not ranked(self._search.trials(), 1):
            return ["No trial has a score."]
        winner, found = self._winner(), self.difference
        values = Group({k: _rounded(v) for k, v in winner.user_attrs["values"].items()}).label
        by_default = self._search.has_defaults(winner)
        best = (
            f"Best is {'the starting point' if by_default else f'trial {winner.number}'}: {values}."
        )
        if not found:
            tried = self._finals.scores().get(DEFAULTS) == []
            why = "The defaults have no score" if tried else "No other trial was trained again"
            return [best, f"{why} on fresh seeds, so there is no verdict."]
        verdict = "It beats" if self.beats_defaults else "No trial is shown to beat"
        count = len(self._finals.groups[0].folders)
        return [
            best,
            f"{verdict} the defaults beyond the noise, on {count} fresh seeds each.",
            f"In {self._search.goal.objective}, {found}",
        ]


def ranked(trials: list[FrozenTrial], sign: int) -> list[FrozenTrial]:
    """The complete ones, best first."""
    complete = (each for each in trials if each.state == TrialState.COMPLETE)
    return sorted(complete, key=lambda each: (-sign * (each.value or 0), each.number))


def state_of(trial: FrozenTrial) -> str:
    return _STATES.get(trial.state.name, "unfinished")


def tally(search: Search) -> str:
    states = Counter(map(state_of, search.trials()))
    counts = listing(f"{count} {state}" for state, count in sorted(states.items()))
    return f"Trials to {search.goal.direction} {search.goal.objective}: {counts or 'none yet'}."


def problems(search: Search) -> list[str]:
    """A line for each of the first few causes of failure, and the study's other remarks."""
    causes: dict[str, list[int]] = {}
    for each in search.trials():
        if "failure" in each.user_attrs:
            causes.setdefault(each.user_attrs["failure"], []).append(each.number)
    lines = [
        f"Trial {first}{f' and {len(rest)} more' * bool(rest)} failed. {cause}"
        for cause, (first, *rest) in causes.items()
    ]
    return [*lines[:3], *search.remarks]


def progress(search: Search, finals: Finals) -> Progress:
    trials, goal = search.trials(), search.goal
    marks = []
    for each in trials:
        so_far = each.intermediate_values.get(each.last_step or 0)
        score = so_far if each.state == TrialState.RUNNING else each.value
        marks.append(Mark(each.number, state_of(each), score))
    shares = _by_short_name(importances(trials, goal.sign), search)
    return Progress(goal.objective, goal.sign, marks, shares, finals.scores())


def _by_short_name(values: dict[str, Any], search: Search) -> dict[str, Any]:
    """A key stays whole where its short form is another's, or a column of the table."""
    taken = (*search.space.distributions, "score", "state", "trained", "retrained")
    return {key if short(key) in taken else short(key): value for key, value in values.items()}


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
