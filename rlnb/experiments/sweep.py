"""`sweep`: many ordinary runs at once, and their comparison."""

import os
from pathlib import Path
from typing import Any

from rlnb._util import arguments
from rlnb.api.progress import in_notebook
from rlnb.experiments.compare import Comparison
from rlnb.experiments.grouping import Group
from rlnb.experiments.progress import Bar, showing, warn_of_failures
from rlnb.experiments.reuse import SweepFolder
from rlnb.experiments.runner import TrialRunner, interrupted, room_for
from rlnb.experiments.scan import read_settings
from rlnb.experiments.trials import check_algorithms_fit, check_seeds, checked, points
from rlnb.store.folder import fresh_folder


def sweep(
    env: Any,
    algorithm: Any = "ppo",
    grid: dict[str, Any] | None = None,
    seeds: Any = 5,
    *,
    n_jobs: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    show: Any = True,
    same_code: bool = False,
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
        same_code: Keep the folder's trials although your code has changed since they ran.
            Otherwise they run afresh, but for failed ones, which go on with the mended code
            unless what they `start_from` is other data or another policy.
        **options: `train`'s, for every trial. `workers` is 1 unless you say otherwise.
    """
    statistics, listed = _check_show(show), check_seeds(seeds)
    n_jobs = None if n_jobs in (None, -1) else arguments.whole("n_jobs", n_jobs)
    folder = None if folder is None else arguments.check_path("folder", folder)
    plan = points(env, algorithm, grid, options)
    sample = checked(plan)
    n_jobs = n_jobs or room_for(sample)
    check_algorithms_fit(sample)
    same_code = arguments.flag("same_code", same_code)
    home = folder or fresh_folder(Path("runs"), "sweep", plan[0].config.env.name)
    root = home.expanduser().resolve()
    trials, manifest = SweepFolder(root, same_code).place(plan, listed)
    root.mkdir(parents=True, exist_ok=True)
    manifest.write(root)
    runner = TrialRunner(min(n_jobs, len(trials)))
    tasks = runner.add(trials, root)
    try:
        with showing(_display(runner, manifest.groups, statistics, home)) as refresh:
            runner.run(tasks, refresh)
    except KeyboardInterrupt:
        print(
            f"The sweep has stopped. To finish it, call it again with folder={home.as_posix()!r}."
        )
        raise interrupted() from None
    if not (statistics and in_notebook()):
        warn_of_failures(runner)
    runs, _ = read_settings(trial.folder for trial in trials)
    return Comparison(manifest.grouped(runs), manifest.remarks)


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
        return Bar(runner, len(runner.trials))
    from rlnb.experiments.dashboard import SweepDashboard

    return SweepDashboard(runner, groups, statistics, home)
