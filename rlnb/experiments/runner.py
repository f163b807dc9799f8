"""Running trials, a few at a time."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import joblib
import psutil

from rlnb._util.child import in_thread
from rlnb._util.warn import warn
from rlnb.api.run import Run, control_of
from rlnb.api.train import start_run
from rlnb.config.cluster import Dask
from rlnb.config.options import usable_cpus
from rlnb.config.run import RunConfig
from rlnb.config.slurm import Slurm
from rlnb.config.start import is_controller
from rlnb.experiments.trials import Point, Trial
from rlnb.store.folder import ENDED, RunFolder, Status

TICK = 0.2  # seconds between looks at a trial
TRIAL_BYTES = 400e6  # a trainer and a worker, roughly
JOBS = 20  # in Slurm's queue at once; each is polled from here
QUEUED = Status("queued")


def interrupted() -> KeyboardInterrupt:
    """For an interrupt that was dealt with, so that where it landed is of no interest."""
    error: Any = KeyboardInterrupt()
    error._render_traceback_ = lambda: ["KeyboardInterrupt"]  # IPython shows this instead.
    return cast(KeyboardInterrupt, error)


class TrialRunner:
    """Keeps `n_jobs` trials going. Its threads only start trainers and wait for them."""

    def __init__(self, n_jobs: int) -> None:
        self.n_jobs = n_jobs
        self.trials: dict[Path, Trial] = {}
        self._statuses: dict[Path, Status] = {}
        self._stopping = threading.Event()
        self._warnings: dict[str, bool] = {}  # the trials', and whether each was passed on

    def statuses(self) -> list[tuple[Trial, Status]]:
        """How each trial is doing. One that awaits its turn is "queued"."""
        trials = list(self.trials.items())  # a copy, since another thread may add one
        return [(trial, self._statuses.get(folder, QUEUED)) for folder, trial in trials]

    def add(self, trials: Iterable[Trial], root: Path) -> list[Callable[[], object]]:
        """Take on trials in the folder `root`. Returns a task for each that has not finished."""
        begun = {path.parent for path in root.glob("*/status.json")}
        tasks: list[Callable[[], object]] = []
        for trial in trials:
            self.trials[trial.folder] = trial
            status = RunFolder(trial.folder).written_status() if trial.folder in begun else QUEUED
            if status.state == "finished":
                self._statuses[trial.folder] = status
            else:
                tasks.append(partial(self.train, trial))
        return tasks

    def run(self, tasks: Iterable[Callable[[], object]], meanwhile: Callable[[], None]) -> None:
        """Return once every task has ended. An interrupt or a task's error stops all trials."""
        errors: list[BaseException] = []

        def attempt(task: Callable[[], object]) -> None:
            try:
                if not self._stopping.is_set():
                    task()
            except BaseException as error:  # joblib would not wait for the other tasks.
                errors.append(error)
                self._stopping.set()

        def dispatch() -> None:
            parallel = joblib.Parallel(self.n_jobs, backend="threading", batch_size=1)
            parallel(joblib.delayed(attempt)(task) for task in wanted)

        wanted = (task for task in tasks if not self._stopping.is_set())
        # A thread starts the trials, so that an interrupt never lands in the middle of one.
        outcome = in_thread(dispatch)
        try:
            while not wait([outcome], 2 * TICK).done:
                self._pass_on_warnings()
                meanwhile()
        except BaseException:
            self._stopping.set()
            while not wait([outcome], TICK).done:  # Windows cannot interrupt an endless wait.
                pass
            raise
        self._pass_on_warnings()
        outcome.result()
        if errors:
            raise errors[0]

    def _pass_on_warnings(self) -> None:
        """Once each, however many trials have the same."""
        for note in [note for note, told in list(self._warnings.items()) if not told]:
            self._warnings[note] = True
            warn(note, RuntimeWarning)

    def train(self, trial: Trial, is_hopeless: Callable[[], bool] = bool) -> Status:
        """Start a trial or go on with it, and wait for its end."""
        self.trials[trial.folder] = trial
        try:
            run = Run(trial.folder) if (trial.folder / "settings.json").exists() else None
            # The trainer of a kernel that has just been restarted may still be stopping.
            found_going = run is not None and run.state not in (*ENDED, "paused")
            status = self._follow(_begin(trial, run), is_hopeless)
            if found_going and status.state == "stopped" and "has ended" in status.reason:
                return self.train(trial, is_hopeless)
        except Exception as error:  # A full disk, say. The other trials may fare better.
            status = Status("failed", f"{type(error).__name__}: {error}")
        self._statuses[trial.folder] = status
        return status

    def _follow(self, run: Run, is_hopeless: Callable[[], bool]) -> Status:
        while True:
            status = control_of(run).status()
            for topic, note in status.notes.items():
                if topic.startswith("warning"):
                    self._warnings.setdefault(note, False)
            if status.state in ENDED:
                return status
            self._statuses[run.folder] = status
            if is_hopeless() or self._stopping.wait(TICK):
                run.stop()


def _begin(trial: Trial, run: Run | None) -> Run:
    if run and run.state not in ("stopped", "failed", "paused"):
        return run
    config, cluster = trial.point.config, trial.point.config.cluster
    if isinstance(cluster, Dask):
        cluster = replace(cluster, whole=True)
        # The previous trial's slots come free only a moment after its end.
        _room_on_dask(cluster, config, seconds=10)
    if run:  # It goes on with this call's code, which may have been mended.
        given = {**trial.point.arguments, "cluster": cluster}
        kept = ["steps", "n_envs"] + ["start_from"] * (not is_controller(given.get("start_from")))
        changes = {key: value for key, value in given.items() if key not in kept}
        if run.state != "failed" and config.env.path:
            del changes["env"]  # It is imported afresh anyway, and passing it would reset "best".
        return run.resume(wait=False, show=False, keep_replay=True, **changes)
    if (trial.folder / "leases").is_dir() and not any(trial.folder.glob("tables/*")):
        shutil.rmtree(trial.folder)  # An earlier start made the folder, and got no further.
    # The config is made anew, since it records the time and what the user's files now hold.
    fresh = replace(trial.point, base=trial.point.base | {"seed": trial.seed}).config
    return start_run(replace(fresh, cluster=cluster), trial.folder)


def room_for(plan: Iterable[Point]) -> int:
    """How many trials of any of these points can run at once."""
    needs: dict[Any, RunConfig] = {
        (str(c.cluster), c.workers, c.threads, c.mode): c for c in (p.config for p in plan)
    }
    return min(map(_room, needs.values()))


def _room(config: RunConfig) -> int:
    if isinstance(config.cluster, Slurm):
        return JOBS
    if config.cluster:
        return _room_on_dask(config.cluster, config, seconds=0)
    return _within_memory(usable_cpus() // config.cores)


def _within_memory(room: int) -> int:
    return max(1, min(room, int(psutil.virtual_memory().available / TRIAL_BYTES)))


def _room_on_dask(cluster: Dask, config: RunConfig, seconds: float) -> int:
    """Raises if the trial's learner must stay here, and its workers find too few slots in time."""
    from rlnb.cluster.dask import client as dask

    deadline = time.monotonic() + seconds
    with dask.connected(cluster.address) as client:
        if hosts := dask.hosts(client, config):
            threads = client.nthreads()
            return sum(int(threads.get(address, 0)) // config.cores for address in hosts)
        while shortage := dask.shortage(client, config.workers):
            if time.monotonic() >= deadline:
                raise ValueError(f"{shortage} Use fewer workers, or add Dask workers.")
            time.sleep(TICK)
        return _within_memory(sum(dask.free_slots(client).values()) // config.workers)
