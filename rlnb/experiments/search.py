"""An Optuna study whose trials are runs: asking for each, pruning it, and telling its score."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
from optuna.storages import journal
from optuna.trial import FrozenTrial, TrialState

from rlnb.experiments.manifest import code_of
from rlnb.experiments.reuse import changes, check_same_settings, inherited
from rlnb.experiments.runner import TrialRunner
from rlnb.experiments.space import Space
from rlnb.experiments.trials import Point, Trial
from rlnb.figures import seeds
from rlnb.figures.data import NothingToDraw, RunData
from rlnb.store import files
from rlnb.store.folder import RunFolder
from rlnb.store.tables import is_of_evaluation

JOURNAL = "study.journal"
CHECKS = 5  # times at which a trial's score is reported, evenly over its steps
_FIRST_PRUNING = 2  # the first of those at which it may be pruned, since good ones may start slowly
_BEFORE_PRUNING = 3  # trials that must be complete, for a median to go by
_SCORED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Goal:
    objective: str
    direction: Literal["maximize", "minimize"]
    seed: int

    @property
    def sign(self) -> int:
        """Scores times this are better the higher they are."""
        return 1 if self.direction == "maximize" else -1


class Search:
    """Everything is in the journal and the run folders, so any later call can go on."""

    def __init__(self, root: Path, space: Space, goal: Goal, prune: bool, same_code: bool) -> None:
        self.root, self.space, self.goal = root, space, goal
        self.remarks: list[str] = []
        median = optuna.pruners.MedianPruner(_BEFORE_PRUNING, _FIRST_PRUNING)
        self._storage, self._asking = _open_journal(root / JOURNAL), threading.Lock()
        with _quiet():
            self.study = optuna.create_study(
                storage=self._storage,
                pruner=median if prune else optuna.pruners.NopPruner(),
                study_name="rlnb",
                direction=goal.direction,
                load_if_exists=True,
            )
        self._go_on(same_code)

    def trials(self) -> list[FrozenTrial]:
        """Those of the present attempt. The first has the defaults."""
        return self.study.get_trials(deepcopy=False)[self.study.user_attrs["first"] :]

    def folder(self, trial: FrozenTrial | optuna.Trial) -> Path:
        return self.root / f"trial={trial.number:03}"

    def point(self, trial: FrozenTrial | optuna.Trial) -> Point:
        point = self.space.point({} if self.has_defaults(trial) else trial.params)
        if not is_of_evaluation(self.goal.objective) or point.arguments.get("eval_every"):
            return point
        every = max(1, point.config.steps // CHECKS)
        return replace(point, base={**point.base, "eval_every": every})

    def has_defaults(self, trial: FrozenTrial | optuna.Trial) -> bool:
        return bool(trial.number == self.study.user_attrs["first"])

    def tasks(self, runner: TrialRunner, count: int) -> list[Callable[[], object]]:
        """What is left to do for that many trials: those that were interrupted, then new ones."""
        trials = self.trials()
        begun = [each.number for each in trials if each.state == TrialState.RUNNING]
        new = [None] * (count - sum(each.state != TrialState.WAITING for each in trials))
        return [partial(self._try, runner, number, count) for number in [*begun, *new]]

    def _go_on(self, same_code: bool) -> None:
        """Raise if the folder holds another study, unless that has no score to lose."""
        known, plan = self.study.user_attrs, asdict(self.goal) | self.space.description()
        if self.study.direction.name.lower() != self.goal.direction:  # Optuna cannot change it.
            raise self._another("direction")
        trials = self.trials() if "first" in known else []
        scored = any(each.state in _SCORED for each in trials)
        going = [each for each in trials if each.state == TrialState.RUNNING]
        if scored or going:
            try:
                return self._check_same(known, plan, same_code)
            except ValueError:
                if scored:
                    raise
        for each in going:
            self.study.tell(each.number, state=TrialState.FAIL)
        first = len(self.study.get_trials(deepcopy=False))
        for name, value in {"plan": plan, "base": self.space.base.settings, "first": first}.items():
            self.study.set_user_attr(name, value)
        return None

    def _check_same(self, known: dict[str, Any], plan: dict[str, Any], same_code: bool) -> None:
        for name in {**known["plan"], **plan}:
            if known["plan"].get(name) != plan.get(name):
                raise self._another(name if name in vars(self.goal) else f"space[{name!r}]")
        base = self.space.base
        if "algorithm" not in self.space.distributions:  # Defaults may have changed since.
            base = replace(base, inherited=inherited(base, known["base"]))
        check_same_settings(self.folder(self.trials()[0]), known["base"], base, {}, "study")
        if code_of(known["base"]) != code_of(base.settings):
            how = changes(known["base"], base.settings)
            if not same_code:
                raise ValueError(
                    f"The code has changed since the study in {self.root} began ({how}), so its "
                    "scores may no longer hold. Choose a new folder, or pass same_code=True if the "
                    "change cannot alter a result."
                )
            self.remarks.append(f"Earlier trials had other code ({how}), and count by same_code.")
        self.space.base = base

    def _another(self, what: str) -> ValueError:
        return ValueError(
            f"folder={str(self.root)!r} holds a study with another {what}. Choose a new folder, or "
            "give the same arguments to go on with that one."
        )

    def _try(self, runner: TrialRunner, number: int | None, count: int) -> None:
        trial = self._ask(number, count)
        try:
            point = self.point(trial)
            steps = point.config.steps
        except (TypeError, ValueError) as error:  # values that do not go together
            return self._fail(trial, str(error))
        scores = _Scores(trial, self.folder(trial), self.goal.objective, steps)
        seed = self.goal.seed + trial.number
        status = runner.train(Trial(point, seed, self.folder(trial)), scores.prune)
        if status.state == "failed" and not scores.pruned:
            self._fail(trial, status.reason)
        elif status.state == "finished" and not scores.pruned:
            self._finish(trial, scores.report())
        return None  # One that was stopped stays RUNNING, and the next call goes on with it.

    def _ask(self, number: int | None, count: int) -> optuna.Trial:
        with self._asking:
            if number is None:
                trials = self.trials()
                if not any(each.state == TrialState.WAITING for each in trials):
                    values = self._sample(trials, count) if trials else self.space.defaults()[1]
                    self.study.enqueue_trial(values)
                trial = self.study.ask()
            else:
                study = self._storage.get_study_id_from_name(self.study.study_name)
                key = self._storage.get_trial_id_from_study_id_trial_number(study, number)
                trial = optuna.Trial(self.study, key)
            shown, within = self.space.defaults() if self.has_defaults(trial) else ({}, None)
            for name, each in self.space.distributions.items():
                if within is None or name in within:  # A default may lie outside the space.
                    _suggest(trial, name, each)
            trial.set_user_attr("values", shown | trial.params)
            return trial

    def _sample(self, trials: list[FrozenTrial], count: int) -> dict[str, Any]:
        """From a copy of the study in which failed trials count as pruned at once.

        Optuna's sampler ignores failures, and so would keep returning to where runs diverge.
        """
        # A seed for each trial, or a study that goes on would draw the same values again.
        seed, random = (self.goal.seed + len(trials)) % 2**32, min(10, max(3, count // 3))
        sampler = optuna.samplers.TPESampler(n_startup_trials=random, seed=seed)
        with _quiet():
            copy = optuna.create_study(sampler=sampler, direction=self.goal.direction)
        for each in trials:
            given: Any = {"params": each.params, "distributions": each.distributions}
            failed = each.state == TrialState.FAIL
            copy.add_trial(
                optuna.create_trial(state=TrialState.PRUNED, **given) if failed else each
            )
        return copy.ask(self.space.distributions).params

    def _finish(self, trial: optuna.Trial, run: RunData) -> None:
        name = self.goal.objective
        if (score := seeds.score(run, name, seeds.WINDOW)) is not None:
            self.study.tell(trial, score)
            return
        try:
            seeds.check_statistic(name, [run])
        except NothingToDraw as nothing:
            self._fail(trial, str(nothing))
            if self.has_defaults(trial) and not self.study.get_trials(False, _SCORED):
                # A misspelt name would cost every trial all its steps.
                message = f"objective={name!r} gives the defaults no score. {nothing}"
                raise ValueError(message) from None

    def _fail(self, trial: optuna.Trial, reason: str) -> None:
        trial.set_user_attr("failure", reason)
        self.study.tell(trial, state=TrialState.FAIL)


class _Scores:
    """Reports a run's score at each check: its mean over the preceding tenth of the steps."""

    def __init__(self, trial: optuna.Trial, folder: Path, name: str, steps: int) -> None:
        self.pruned = False
        self._trial, self._store, self._name, self._steps = trial, RunFolder(folder), name, steps
        self._run: RunData | None = None
        self._reported = len(trial.study.get_trials(False)[trial.number].intermediate_values)

    def report(self) -> RunData:
        self._run = run = self._run or RunData(self._store)
        run.refresh()
        x, values = seeds.values_of(run, self._name, "steps")
        while len(x) and x[-1] >= (due := self._due()) and self._reported < CHECKS:
            end = x[np.searchsorted(x, due)]
            self._reported += 1
            recent = values[(x > end - seeds.WINDOW * self._steps) & (x <= end)]
            self._trial.report(float(recent.mean()), self._reported)
        return run

    def prune(self) -> bool:
        """Whether the trial is hopeless. If so, the study has been told."""
        if not self.pruned and self._store.written_status().steps >= self._due():
            before = self._reported
            self.report()
            if before < self._reported < CHECKS and self._trial.should_prune():
                self._trial.study.tell(self._trial, state=TrialState.PRUNED)
                self.pruned = True
        return self.pruned

    def _due(self) -> int:
        return (self._reported + 1) * max(1, self._steps // CHECKS)


def importances(trials: list[FrozenTrial], sign: int) -> dict[str, float]:
    """Each setting's share in what sets the best trials apart, by Optuna's PED-ANOVA.

    Pruned and failed trials count as the worst. Optuna would leave them out, and with them the
    very settings that ruin a run.
    """
    ended = [each for each in trials if each.state.is_finished() and each.params]
    if sum(each.state == TrialState.COMPLETE for each in ended) < 2 or len(ended) < 5:
        return {}

    def merit(trial: FrozenTrial) -> tuple[int, float]:
        reached = CHECKS + 1 if trial.state == TrialState.COMPLETE else trial.last_step or 0
        return (reached, sign * trial.value) if trial.value is not None else (-1, 0)

    merits = sorted(set(map(merit, ended)))
    with _quiet(), warnings.catch_warnings(action="ignore"):
        ranked = optuna.create_study(direction="maximize")
        for each in ended:
            given: Any = {"params": each.params, "distributions": each.distributions}
            ranked.add_trial(optuna.create_trial(value=merits.index(merit(each)), **given))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        found = optuna.importance.get_param_importances(ranked, evaluator=evaluator)
    return found if len(merits) > 1 else {}


def _suggest(trial: optuna.Trial, name: str, distribution: Any) -> None:
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
        return
    whole = isinstance(distribution, optuna.distributions.IntDistribution)
    suggest: Any = trial.suggest_int if whole else trial.suggest_float
    suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


def _open_journal(path: Path) -> journal.JournalStorage:
    if path.exists() and not (data := path.read_bytes()).endswith(b"\n"):
        files.replace(path, data[: data.rfind(b"\n") + 1])  # A crash has cut off its last line.
    # Optuna's default lock is a symbolic link, which Windows lets few users make.
    backend = journal.JournalFileBackend(str(path), journal.JournalFileOpenLock(str(path)))
    return journal.JournalStorage(backend)


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(before, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
