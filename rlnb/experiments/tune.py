"""`tune`: a search for the settings that learn a task best."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlnb._util import arguments
from rlnb._util.wording import missing_extra
from rlnb.api.progress import in_notebook
from rlnb.config.options import OPTIONS
from rlnb.experiments.progress import Bar, showing, warn_of_failures
from rlnb.experiments.reuse import check_free
from rlnb.experiments.runner import TrialRunner, interrupted, room_for
from rlnb.experiments.scan import run_folders
from rlnb.experiments.trials import Point, check_algorithms_fit
from rlnb.store.folder import ENDED, fresh_folder
from rlnb.store.tables import is_of_evaluation

if TYPE_CHECKING:
    from rlnb.experiments.tuning import Tuning


def tune(
    env: Any,
    algorithm: Any = "ppo",
    space: dict[str, Any] | None = None,
    trials: int = 30,
    *,
    objective: str = "evaluation",
    direction: str = "maximize",
    prune: bool = True,
    finalists: int = 3,
    seeds: int = 5,
    n_jobs: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    show: bool = True,
    same_code: bool = False,
    **options: Any,
) -> "Tuning":
    """Search for good settings with Optuna, and train the best few again on fresh seeds.

    The first trial has the settings as you give them. Trials run side by side as a sweep's do.
    An interrupt stops them all with checkpoints. Train with `rlnb.train(env, result.best)`.

    Args:
        env, algorithm: As for `train`.
        space: By the keys of `sweep`'s grid: a list of choices, `(low, high)`, `(low, high, "log")`
            or an Optuna distribution. By default the settings that usually matter for the agent.
        trials: How many in all.
        objective: "evaluation", one like "evaluation.success", or a column of `run.episodes` or
            `run.updates`. A trial's score is
            its mean over the last tenth of the steps.
        direction: "maximize" or "minimize".
        prune: Whether to stop trials that fall below the median of the complete ones.
        finalists: How many of the best trials are trained again, beside the first.
        seeds: How many fresh seeds each of those gets.
        n_jobs: Trials at once. By default as many as there is room for, up to a third of all.
        folder: Holds the study and its runs. By default a new one under `runs`. Called again on
            its folder, a study goes on, also for more trials.
        show: False for silence.
        same_code: Go on with the folder's study although your code has changed since it began.
        **options: `train`'s, for every trial. `workers` is 1 unless you say otherwise, and `seed`
            seeds the whole study.
    """
    try:
        from rlnb.experiments import search as searching
        from rlnb.experiments.space import Space, usual_space
        from rlnb.experiments.tuning import Finals, Tuning
    except ModuleNotFoundError:
        raise missing_extra("rlnb.tune", ["optuna"], "tune") from None

    if not isinstance(objective, str):
        raise TypeError(f"objective must be a statistic's name, not {objective!r:.80}.")
    way: Any = arguments.choice("direction", direction, ("maximize", "minimize"))
    goal = searching.Goal(objective, way, arguments.whole("seed", options.pop("seed", 0) or 0, 0))
    trials, seeds = arguments.whole("trials", trials), arguments.whole("seeds", seeds)
    finalists = arguments.whole("finalists", finalists, 0)
    for name, value in {"prune": prune, "show": show, "same_code": same_code}.items():
        arguments.flag(name, value)
    n_jobs = None if n_jobs in (None, -1) else arguments.whole("n_jobs", n_jobs)
    folder = None if folder is None else arguments.check_path("folder", folder)
    if is_of_evaluation(objective) and options.keys() & {"eval_env", "eval_env_kwargs"}:
        steps = arguments.whole("steps", options.get("steps", OPTIONS["steps"].default))
        options.setdefault("eval_every", max(1, steps // searching.CHECKS))
    base = Point({"env": env, "algorithm": algorithm, "workers": 1, **options})
    if is_of_evaluation(objective) and (base.config.eval_every or 0) > base.config.steps:
        raise ValueError("eval_every is more than steps, so no trial would be evaluated.")
    searched = Space(usual_space(base) if space is None else space, base)
    sample = [point for point in (base, *searched.extremes()) if point.config]
    room = n_jobs or room_for(sample)
    check_algorithms_fit(sample)
    home = folder or fresh_folder(Path("runs"), "tune", base.config.env.name)
    check_free(root := home.expanduser().resolve())
    if run_folders(root) and not (root / searching.JOURNAL).exists():
        raise ValueError(f"folder={str(home)!r} holds runs but no study. Choose a new folder.")
    root.mkdir(parents=True, exist_ok=True)
    search = searching.Search(root, searched, goal, prune, same_code)
    finals, dashboard = Finals(search), None
    if show and in_notebook():
        from rlnb.experiments.tuning_dashboard import TuningDashboard

        dashboard = TuningDashboard(search, finals, trials, home)

    def run(runner: TrialRunner, tasks: list[Any], total: int) -> None:
        bar = Bar(runner, total, ENDED) if show and tasks and not dashboard else None
        with showing(bar) as refresh:
            runner.run(tasks, dashboard.refresh if dashboard else refresh)
        if not dashboard:
            warn_of_failures(runner)

    try:
        with showing(dashboard):
            # The sampler can learn only from trials that have ended before it is asked.
            runner = TrialRunner(n_jobs or min(room, max(2, trials // 3)))
            run(runner, tasks := search.tasks(runner, trials), len(tasks))
            runner, retrained = TrialRunner(room), finals.plan(finalists, seeds)
            run(runner, runner.add(retrained, root / "finals"), len(retrained))
    except KeyboardInterrupt:
        print(f"The study has stopped. To go on, call it again with folder={home.as_posix()!r}.")
        raise interrupted() from None
    return Tuning(search, finals)
