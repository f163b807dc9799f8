"""Running a sweep's trials, a few at a time."""

import shutil
import threading
import time
from collections.abc import Callable, Sequence

import joblib

from rlnb.api.run import Run, control_of
from rlnb.api.train import start
from rlnb.config.cluster import Dask
from rlnb.experiments.trials import Trial
from rlnb.store.folder import ENDED, RunFolder, Status

TICK = 0.2  # seconds between looks at a trial


class TrialRunner:
    """Keeps `n_jobs` trials going. Its threads only start trainers and wait for them."""

    def __init__(self, trials: Sequence[Trial], n_jobs: int) -> None:
        self.trials, self.n_jobs = trials, min(n_jobs, len(trials))
        self._statuses = [self._initial_status(trial) for trial in trials]
        self._stopping, self._done = threading.Event(), threading.Event()

    def statuses(self) -> list[tuple[Trial, Status]]:
        """How each trial is doing. One that awaits its turn is "queued"."""
        return list(zip(self.trials, self._statuses, strict=True))

    def run(self, meanwhile: Callable[[], None]) -> None:
        """Return once every trial has ended. An interrupt stops them all."""
        # A thread starts the trials, so that an interrupt never lands in the middle of one.
        threading.Thread(target=self._dispatch, name="rlnb-sweep", daemon=True).start()
        try:
            while not self._done.wait(2 * TICK):
                meanwhile()
        finally:
            self._stopping.set()
            while not self._done.wait(TICK):  # Windows cannot interrupt an endless wait.
                pass

    def _dispatch(self) -> None:
        missing = [place for place, s in enumerate(self._statuses) if s.state != "finished"]
        try:
            parallel = joblib.Parallel(self.n_jobs, backend="threading", batch_size=1)
            parallel(joblib.delayed(self._run_trial)(place) for place in missing)
        finally:
            self._done.set()

    def _run_trial(self, place: int) -> None:
        if self._stopping.is_set():
            return
        try:
            run = _begin(self.trials[place])
            while (status := control_of(run).status()).state not in ENDED:
                self._statuses[place] = status
                if self._stopping.wait(TICK):
                    run.stop()
        except Exception as error:  # A full disk, say. The other trials may fare better.
            status = Status("failed", f"{type(error).__name__}: {error}")
        self._statuses[place] = status

    @staticmethod
    def _initial_status(trial: Trial) -> Status:
        status = RunFolder(trial.folder).written_status()
        return status if status.state == "finished" else Status("queued", steps=status.steps)


def _begin(trial: Trial) -> Run:
    given, config = {"cluster": None, **trial.point.arguments}, trial.point.config
    run = Run(trial.folder) if (trial.folder / "settings.json").exists() else None
    if run and run.state not in ("stopped", "failed", "paused"):
        return run
    if isinstance(config.cluster, Dask):
        # The previous trial's slots come free only a moment after its end.
        wait_for_slots(config.cluster, config.workers, seconds=10)
    if run:  # It goes on with this call's code, which may have been mended.
        changes = {key: value for key, value in given.items() if key not in ("steps", "n_envs")}
        if run.state != "failed" and config.env.path:
            del changes["env"]  # It is imported afresh anyway, and passing it would reset "best".
        return run.resume(wait=False, show=False, **changes)
    if (trial.folder / "leases").is_dir() and not any(trial.folder.glob("tables/*")):
        shutil.rmtree(trial.folder)  # An earlier start made the folder, and got no further.
    return start(**given, seed=trial.seed, folder=trial.folder, show=False)


def wait_for_slots(cluster: Dask, workers: int, seconds: float) -> int:
    """The cluster's free slots. Raises if they stay too few for that many workers."""
    from rlnb.cluster.dask import client as dask

    deadline = time.monotonic() + seconds
    with dask.connected(cluster.address) as client:
        while shortage := dask.shortage(client, workers):
            if time.monotonic() >= deadline:
                raise ValueError(f"{shortage} Use fewer workers, or add Dask workers.")
            time.sleep(TICK)
        return sum(dask.free_slots(client).values())
