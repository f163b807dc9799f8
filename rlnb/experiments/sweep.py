"""`sweep`: many ordinary runs at once, and their comparison."""

import os
import warnings
from pathlib import Path
from typing import Any

import psutil

from rlnb._util import arguments
from rlnb.api.progress import in_notebook
from rlnb.config.options import usable_cpus
from rlnb.config.slurm import Slurm
from rlnb.experiments.compare import Comparison
from rlnb.experiments.grouping import Group
from rlnb.experiments.runner import TrialRunner, wait_for_slots
from rlnb.experiments.trials import (
    Point,
    Trial,
    check_folder,
    check_seeds,
    inherit_settings,
    points,
)
from rlnb.store.folder import fresh_folder

TRIAL_BYTES = 400e6  # a trainer and a worker, roughly
JOBS = 20  # in Slurm's queue at once; each is polled from here


def sweep(
    env: Any,
    algorithm: Any = "ppo",
    grid: dict[str, Any] | None = None,
    seeds: Any = 5,
    *,
    n_jobs: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    show: Any = True,
    **options: Any,
) -> Comparison:
    """Train every combination of the grid's values with every seed, and compare them.

    Trials run side by side, each an ordinary run. One that fails is shown as failed, and the
    others go on. An interrupt stops them all with checkpoints.

    Args:
        env, algorithm: As for `train`.
        grid: Lists of values to try, like `{"learning_rate": [1e-3, 3e-4]}`. A key is a setting
            of the algorithm, "algorithm", "env", an option of `train`, or "env_kwargs.NAME".
        seeds: How many, counted from 0; or a list of them.
        n_jobs: Trials at once. By default as many as the cores, or the cluster, have room for.
        folder: Holds a run folder for each trial. By default a new one under `runs`. Called again
            on its folder, a sweep does only what is missing, also for more seeds or values.
            Settings of the algorithm that you do not name then stay as its trials have them.
        show: False for silence, or the names of the statistics to draw.
        **options: `train`'s, for every trial. `workers` is 1 unless you say otherwise.
    """
    statistics, listed = _check_show(show), check_seeds(seeds)
    n_jobs = None if n_jobs in (None, -1) else arguments.whole("n_jobs", n_jobs)
    folder = None if folder is None else arguments.check_path("folder", folder)
    plan = points(env, algorithm, grid, options)
    n_jobs = n_jobs or min(map(_room, plan))
    home = folder or fresh_folder(Path("runs"), "sweep", plan[0].config.env.name)
    root = home.expanduser().resolve()
    plan = inherit_settings(root, plan)
    # Trials go seed by seed, so that the picture soon has a curve for every point.
    trials = [Trial(p, seed, root / p.folder_name(seed)) for seed in listed for p in plan]
    check_folder(root, trials)
    root.mkdir(parents=True, exist_ok=True)
    groups = [Group(p.values, [t.folder for t in trials if t.point is p]) for p in plan]
    runner = TrialRunner(trials, n_jobs)
    display = _display(runner, groups, statistics, home)
    try:
        runner.run(display.refresh if display else lambda: None)
    except KeyboardInterrupt:
        print(
            f"The sweep has stopped. To finish it, call it again with folder={home.as_posix()!r}."
        )
        raise
    finally:
        if display:
            display.finish()
    if not (display and in_notebook()):
        _warn_of_failures(runner)
    return Comparison(groups)


def _room(point: Point) -> int:
    """How many trials of this point can run at once."""
    config = point.config
    if isinstance(config.cluster, Slurm):
        return JOBS
    if config.cluster:
        room = wait_for_slots(config.cluster, config.workers, seconds=0) // config.workers
    elif config.mode == "sync":  # The learner and the workers take turns.
        room = usable_cpus() // max(config.workers, config.threads)
    else:
        room = usable_cpus() // (config.workers + config.threads)
    return max(1, min(room, int(psutil.virtual_memory().available / TRIAL_BYTES)))


def _check_show(show: Any) -> tuple[str, ...]:
    if isinstance(show, bool):
        return ("reward",) * show
    names = [show] if isinstance(show, str) else show
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise TypeError(
            f"A sweep's show is True, False or a list of statistics' names, not {show!r:.80}."
        )
    return tuple(names)


def _display(
    runner: TrialRunner, groups: list[Group], statistics: tuple[str, ...], home: Path
) -> Any:
    if not statistics:
        return None
    if not in_notebook():
        return _Bar(runner)
    from rlnb.experiments.dashboard import SweepDashboard

    return SweepDashboard(runner, groups, statistics, home)


def _warn_of_failures(runner: TrialRunner) -> None:
    if failed := [(trial, s) for trial, s in runner.statuses() if s.state == "failed"]:
        trial, status = failed[0]
        warnings.warn(
            f"{len(failed)} of {len(runner.trials)} trials failed, the first being {trial.label}. "
            f"{status.reason} Each failed run in .runs has its diagnosis in .failure.",
            RuntimeWarning,
            stacklevel=3,
        )


class _Bar:
    def __init__(self, runner: TrialRunner) -> None:
        from tqdm import tqdm

        self._runner = runner
        self._bar = tqdm(total=len(runner.trials), initial=self._ended(), unit="trial")

    def refresh(self) -> None:
        if failed := sum(status.state == "failed" for _, status in self._runner.statuses()):
            self._bar.set_postfix_str(f"{failed} failed", refresh=False)
        if news := self._ended() - self._bar.n:
            self._bar.update(news)

    def finish(self) -> None:
        self.refresh()
        self._bar.close()

    def _ended(self) -> int:
        return sum(status.state in ("finished", "failed") for _, status in self._runner.statuses())
