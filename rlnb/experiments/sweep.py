"""`sweep`: many ordinary runs at once, and their comparison."""

import os
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import joblib
import psutil

from rlnb._util import arguments
from rlnb.api.progress import in_notebook
from rlnb.api.run import Run
from rlnb.api.train import fresh_folder, start
from rlnb.config.options import usable_cpus
from rlnb.experiments.compare import Comparison
from rlnb.experiments.grouping import Group
from rlnb.experiments.trials import Point, Trial, check_folder, check_seeds, points
from rlnb.store.folder import ENDED, RunFolder, Status

TICK = 0.2  # seconds between looks at a trial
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
        show: False for silence, or the names of the statistics to draw.
        **options: `train`'s, for every trial. `workers` is 1 unless you say otherwise.
    """
    statistics, listed = _check_show(show), check_seeds(seeds)
    n_jobs = None if n_jobs in (None, -1) else arguments.whole("n_jobs", n_jobs)
    if not isinstance(folder, str | os.PathLike | None):
        raise TypeError(f"folder must be a path, not {folder!r:.80}.")
    plan = points(env, algorithm, grid, options)
    n_jobs = n_jobs or min(map(_room, plan))
    name = plan[0].settings["env"]["name"]
    home = fresh_folder(Path("runs"), "sweep", name) if folder is None else Path(folder)
    root = home.expanduser().resolve()
    # Seed by seed, so that the picture soon has a curve for every point.
    trials = [Trial(p, seed, root / p.folder_name(seed)) for seed in listed for p in plan]
    check_folder(root, trials)
    root.mkdir(parents=True, exist_ok=True)
    groups = [Group(p.values, [t.folder for t in trials if t.point is p]) for p in plan]
    crew = Crew(trials, n_jobs)
    display = _display(crew, groups, statistics, home)
    try:
        crew.work(display.refresh if display else lambda: None)
    except KeyboardInterrupt:
        print(
            f"The sweep has stopped. To finish it, call it again with folder={home.as_posix()!r}."
        )
        raise
    finally:
        if display:
            display.finish()
    if not (display and in_notebook()):
        _warn_of_failures(crew)
    return Comparison(groups)


class Crew:
    """Keeps `n_jobs` trials going. Its threads only start trainers and wait for them."""

    def __init__(self, trials: Sequence[Trial], n_jobs: int) -> None:
        self.trials, self.n_jobs = trials, min(n_jobs, len(trials))
        self._statuses = [self._found(trial) for trial in trials]
        self._stopping, self._done = threading.Event(), threading.Event()

    def statuses(self) -> list[tuple[Trial, Status]]:
        """How each trial is doing. One that awaits its turn is "queued"."""
        return list(zip(self.trials, self._statuses, strict=True))

    def work(self, meanwhile: Callable[[], None]) -> None:
        """Return once every trial has ended, which an interrupt brings about."""
        # On a thread, so that an interrupt never lands in the middle of starting a trial.
        threading.Thread(target=self._dispatch, name="rlnb-sweep", daemon=True).start()
        try:
            while not self._done.wait(2 * TICK):
                meanwhile()
        finally:
            self._stopping.set()
            while not self._done.wait(TICK):  # in slices, which Windows can interrupt
                pass

    def _dispatch(self) -> None:
        missing = [place for place, s in enumerate(self._statuses) if s.state != "finished"]
        try:
            parallel = joblib.Parallel(self.n_jobs, backend="threading", batch_size=1)
            parallel(joblib.delayed(self._attend)(place) for place in missing)
        finally:
            self._done.set()

    def _attend(self, place: int) -> None:
        if self._stopping.is_set():
            return
        try:
            run = _begin(self.trials[place])
            while (status := run._status()).state not in ENDED:
                self._statuses[place] = status
                if self._stopping.wait(TICK):
                    run.stop()
        except Exception as error:  # such as a full disk; the others may fare better
            status = Status("failed", f"{type(error).__name__}: {error}")
        self._statuses[place] = status

    @staticmethod
    def _found(trial: Trial) -> Status:
        status = RunFolder(trial.folder).written_status()
        return status if status.state == "finished" else Status("queued", steps=status.steps)


def _begin(trial: Trial) -> Run:
    given, settings = {"cluster": None, **trial.point.arguments}, trial.point.settings
    run = Run(trial.folder) if (trial.folder / "settings.json").exists() else None
    if run and run.state not in ("stopped", "failed", "paused"):
        return run
    if settings["cluster"] and settings["cluster"]["kind"] == "dask":
        _slots(settings, patience=10)  # those of the trial before come free a moment after its end
    if run:  # with this call's code, which may be mended
        changes = {key: value for key, value in given.items() if key not in ("steps", "n_envs")}
        if run.state != "failed" and "import" in settings["env"]:
            del changes["env"]  # it is read afresh anyway, and passing it would reset "best"
        return run.resume(wait=False, show=False, **changes)
    if (trial.folder / "leases").is_dir() and not any(trial.folder.glob("tables/*")):
        shutil.rmtree(trial.folder)  # laid out by a start that came to nothing
    return start(**given, seed=trial.seed, folder=trial.folder, show=False)


def _room(point: Point) -> int:
    """How many trials of this point can run at once."""
    settings, cluster = point.settings, point.settings["cluster"]
    if cluster and cluster["kind"] == "slurm":
        return JOBS
    workers, threads = settings["workers"], settings["threads"]
    if cluster:
        room = _slots(settings, patience=0) // workers
    else:  # in sync mode the learner and the workers take turns
        cores = max(workers, threads) if settings["mode"] == "sync" else workers + threads
        room = int(usable_cpus() // cores)
    return max(1, min(room, int(psutil.virtual_memory().available / TRIAL_BYTES)))


def _slots(settings: dict[str, Any], patience: float) -> int:
    """A Dask cluster's free slots. Raises if they stay too few for one trial."""
    from rlnb.cluster import clients

    deadline = time.monotonic() + patience
    with clients.connected(settings["cluster"]["address"]) as client:
        while shortage := clients.shortage(client, settings["workers"]):
            if time.monotonic() >= deadline:
                raise ValueError(f"{shortage} Use fewer workers, or add Dask workers.")
            time.sleep(TICK)
        return sum(clients.free_slots(client).values())


def _check_show(show: Any) -> tuple[str, ...]:
    if isinstance(show, bool):
        return ("reward",) * show
    names = [show] if isinstance(show, str) else show
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise TypeError(
            f"A sweep's show is True, False or a list of statistics' names, not {show!r:.80}."
        )
    return tuple(names)


def _display(crew: Crew, groups: list[Group], statistics: tuple[str, ...], home: Path) -> Any:
    if not statistics:
        return None
    if not in_notebook():
        return _Bar(crew)
    from rlnb.widgets.sweep import SweepBoard

    return SweepBoard(crew, groups, statistics, home)


def _warn_of_failures(crew: Crew) -> None:
    if failed := [(trial, s) for trial, s in crew.statuses() if s.state == "failed"]:
        trial, status = failed[0]
        warnings.warn(
            f"{len(failed)} of {len(crew.trials)} trials failed, the first being {trial.label}. "
            f"{status.reason} Each failed run in .runs has its diagnosis in .failure.",
            RuntimeWarning,
            stacklevel=3,
        )


class _Bar:
    def __init__(self, crew: Crew) -> None:
        from tqdm import tqdm

        self._crew = crew
        self._bar = tqdm(total=len(crew.trials), initial=self._ended(), unit="trial")

    def refresh(self) -> None:
        if failed := sum(status.state == "failed" for _, status in self._crew.statuses()):
            self._bar.set_postfix_str(f"{failed} failed", refresh=False)
        if news := self._ended() - self._bar.n:
            self._bar.update(news)

    def finish(self) -> None:
        self.refresh()
        self._bar.close()

    def _ended(self) -> int:
        return sum(status.state in ("finished", "failed") for _, status in self._crew.statuses())
