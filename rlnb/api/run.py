"""`Run`: a run folder as seen from a notebook, a script or a terminal."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlnb._util.arguments import check_path, whole
from rlnb._util.warn import warn
from rlnb._util.wording import listing
from rlnb.api.control import POLL, RunControl
from rlnb.api.progress import check_show, following, serve_widgets, show_live
from rlnb.store import logs
from rlnb.store.failure import Failure, failure_from_json
from rlnb.store.folder import ENDED, LOST_STATUS, RunFolder, State, Status
from rlnb.store.output import Output
from rlnb.store.tables import TableReader, read_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from rlnb.analysis.critic import Critic
    from rlnb.analysis.health.report import Health
    from rlnb.cluster.watcher import SlurmJob
    from rlnb.policy.policy import Policy
    from rlnb.store.frames import LiveFrame

WORKER_COLUMNS = ("worker", "host", "pid", "steps", "speed", "restarts", "last_heard")


class TrainingError(RuntimeError):
    """A run failed. The text is the diagnosis, and `.run` is the run."""

    def __init__(self, run: "Run") -> None:
        control = control_of(run)
        undone = "The resume did not start, so any options that it was given were not kept. "
        undone *= bool(control.status().settings_before)
        failure = run.failure
        # The advice speaks of `run`, which the failed call has not set, so that line comes first.
        parts = [
            replace(failure, advice="") if failure else run.reason,
            undone + control.reopening(),
        ]
        parts += [f"What to try: {failure.advice}"] if failure and failure.advice else []
        super().__init__("\n\n".join(map(str, parts)))
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingError, (self.run,)

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of our own frames, which would bury the user's.
        return [f"\x1b[31mTrainingError\x1b[0m: {self}"]


class Run:
    """A training run, going on or ended. `train`, `start` and `open_run` return one.

    Everything is read from the run's folder when you ask, so tables are always up to date, and
    any number of notebooks and terminals can follow one run.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._store = RunFolder.open(Path(folder).expanduser())
        self._control = RunControl(self._store)
        self._frames: dict[str, LiveFrame] = {}
        self._warned: set[str] = set()
        self._output = Output(self._store.logs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.folder,)

    def __repr__(self) -> str:
        status = self._control.status()
        return f"<Run {self.folder.name}: {status.state}, {status.steps:,} steps>"

    @property
    def folder(self) -> Path:
        """The run folder."""
        return self._store.path

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of the run, with the defaults filled in."""
        undone = self._store.written_status().settings_before  # It depends on how a resume went.
        return self._store.settings(self._control.status() if undone else None)

    @property
    def state(self) -> State:
        """One of queued, starting, running, paused, finished, stopped and failed."""
        return self._status().state

    @property
    def reason(self) -> str:
        """Why the run ended or is queued, in a sentence. Otherwise empty."""
        return self._status().reason

    @property
    def steps(self) -> int:
        """Environment steps so far, over all workers."""
        return self._status().steps

    @property
    def episodes(self) -> "pd.DataFrame":
        """A row for each finished episode: the built-in columns, then your statistics."""
        return self._table("episodes")

    @property
    def updates(self) -> "pd.DataFrame":
        """Losses and the like by `step`, each row a mean over the updates since the last."""
        return self._table("updates")

    @property
    def evaluations(self) -> "pd.DataFrame":
        """A row for each evaluation episode: its `step`, its reward, and your statistics."""
        return self._table("evaluations")

    @property
    def baseline(self) -> "pd.DataFrame":
        """Like `episodes`, for the `baseline` controller on the evaluation's seeds."""
        return self._table("baseline")

    @property
    def stages(self) -> "pd.DataFrame":
        """A row for each stage: the first, and one for each resume that changed the task.

        It has the `step` at which the stage began, its `changes`, what became of the `replay`,
        whether it was taken for a `repair`, and the stage's `settings`.
        """
        from rlnb.api.stages import stages_frame

        return stages_frame(read_table(self._control.refresh().tables, "stages"), self.settings)

    @property
    def workers(self) -> "pd.DataFrame":
        """A row for each worker. `speed` is its steps a second while it is collecting."""
        import pandas as pd

        frame = pd.DataFrame(self._control.status().workers, columns=WORKER_COLUMNS)
        return frame.assign(last_heard=pd.to_datetime(frame.last_heard, unit="s", utc=True))

    @property
    def failure(self) -> Failure | None:
        """The cause that ended the run, or None. Print it for the diagnosis."""
        return self._control.status().failure

    @property
    def failures(self) -> list[Failure]:
        """Every recorded failure, oldest first, those that training survived too."""
        status, reader = self._status(), TableReader(self._store.tables, "failures")
        reader.rewound()
        recorded = [failure_from_json(row) for rows in reader.blocks() for row in rows]
        self._warn(reader.loss(status))
        last = self.failure  # a trainer that was killed did not record its own death
        return [*recorded, last] if last and last not in recorded[-1:] else recorded

    @property
    def job(self) -> "SlurmJob | None":
        """On Slurm, the job's `id`, `state`, `nodes`, `reason` for waiting and `script`."""
        watcher = self._control.watcher()
        return watcher.job() if watcher else None

    def health(self) -> "Health":
        """Why the run is not learning, if it is not: a report with `findings`.

        It is worked out from the tables, so it serves a run that is going on or has failed too.
        """
        from rlnb.analysis.health.evidence import Tables
        from rlnb.analysis.health.report import health_of

        return health_of(Tables(self._store), self._control.status())

    def logs(self) -> str:
        """What the trainer, each worker and the scheduler printed; the end of it, if long."""
        self._control.refresh()
        paths = sorted(self._store.logs.glob("*.log"), key=lambda p: (len(p.stem), p.stem))
        texts = {path.stem: logs.read(path).rstrip() for path in paths}
        return "\n\n".join(f"=== {name} ===\n{text}" for name, text in texts.items() if text)

    def wait(self, timeout: float | None = None) -> "Run":
        """Wait for the end, and return the run. `await run` does so and keeps the buttons alive.

        Raises TrainingError if the run failed, and TimeoutError after `timeout` seconds.
        """
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while not self._ended_well():
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The run is still {self.state} after {timeout} s, and goes on.")
            time.sleep(POLL)
        return self

    def __await__(self) -> Generator[Any, None, "Run"]:
        import asyncio

        try:
            while not self._ended_well():
                serve_widgets()
                yield from asyncio.sleep(2 * POLL).__await__()
        except asyncio.CancelledError as error:
            # An interrupt cancels the wait. IPython shows these lines in place of a traceback.
            words = "The wait was interrupted. The run goes on, and run.stop() ends it."
            vars(error)["_render_traceback_"] = lambda: [words]
            raise
        return self

    def pause(self) -> "Run":
        """Hold training after the current round. The workers stay, and `resume` goes on."""
        self._needs_trainer("be paused")
        self._control.pause()
        return self

    def stop(self) -> "Run":
        """End the run with a checkpoint, and return once it has ended."""
        self._needs_trainer("be stopped from outside")
        self._control.stop()
        return self

    def resume(
        self,
        steps: float | None = None,
        wait: bool = True,
        *,
        keep_replay: bool | None = None,
        **options: Any,
    ) -> "Run":
        """Go on from a pause or from the last checkpoint, and return the run.

        Args:
            steps: The new total. By default the old one.
            wait: Whether to wait for the end, like `train`, or return at once, like `start`.
            keep_replay: Whether the replay buffer stays. By default it is dropped when you pass
                another `env`, `env_kwargs` or `wrappers`, unless the run has just failed.
            **options: Any of `train`'s, such as a mended `env` or `callbacks`, or other
                `workers`. The kind of algorithm, its networks, the spaces, `n_envs` and the seed
                stay. Your imported files are read afresh. A changed task begins one of `stages`.
        """
        self._needs_trainer("be resumed")
        show = check_show("show", options.pop("show", True))
        options["keep_replay"] = keep_replay
        self._output.start_over()
        options = options if steps is None else {"steps": steps, **options}
        outcome = self._control.resume(options, wait)
        if outcome == "failed":
            raise TrainingError(self)
        return self if outcome == "finished" else follow(self, show, wait, outcome == "resumed")

    def policy(self, which: str | int = "last", stage: int | None = None) -> "Policy":
        """The "last" policy, the "best", or the one that `save_when` kept at a given step.

        Best is by the mean of `best_by`, in an evaluation or else over 20 episodes.
        `stage` chooses one of `stages`, and is by default the newest. This works during training.
        """
        from rlnb.policy.policy import load_policy

        self._needs_trainer("give a policy")
        self._control.refresh()
        saved = sorted(int(path.stem[5:]) for path in self._store.policies.glob("step-*"))
        if which not in ("last", "best", *saved):
            choices = listing(map(repr, ["last", "best", *saved]), "or")
            raise ValueError(f"which={which!r} is not a policy of this run. Choose {choices}.")
        names = {"last": ["last"], "best": ["best", "last"]}.get(str(which), [f"step-{which}"])
        if stage is not None:
            newest = len(read_table(self._store.tables, "stages"))
            if whole("stage", stage, low=0) > newest:
                raise ValueError(f"stage={stage} is beyond this run's newest, which is {newest}.")
            stage = None if stage == newest or which in saved else int(stage)
        while True:
            starting = self.state == "starting"
            for path in (self._store.policy_path(name, stage) for name in names):
                if path.exists():
                    return load_policy(path)
            if not starting:
                raise RuntimeError(f"This run has no policy: it is {self.state}. {self.reason}")
            time.sleep(POLL)

    def critic(self) -> "Critic":
        """The critic of the newest checkpoint, as a function of raw observations and actions.

        This loads torch, and the run's own learner or encoder if it has one.
        """
        from rlnb.analysis.critic import load_critic

        self._needs_trainer("give a critic")
        if (watcher := self._control.watcher()) and self.state in ENDED:
            watcher.take_back()  # The checkpoints may still be on the cluster.
        return load_critic(self._store)

    def plot(
        self,
        panels: Sequence[Any] | None = None,
        *,
        x: str = "steps",
        smoothing: int | None = None,
        by_worker: bool = False,
    ) -> "Figure":
        """The dashboard's picture as a matplotlib figure, or only the given panels.

        Args:
            panels: Each a statistic's name, one of `rlnb.panels`, or a function `(ax, episodes)`.
            x: "steps", "episodes" or "time".
            smoothing: Values in each moving average. By default it grows with their number.
            by_worker: Whether each worker's episodes get a colour of their own.
        """
        from rlnb.figures import plot_run

        self._control.refresh()
        return plot_run(self._store, panels, x, smoothing, by_worker)

    def show(self, panels: Sequence[Any] | None = None) -> None:
        """Show the live dashboard in a notebook, with the panels that `plot` takes."""
        from rlnb.figures.data import RunData
        from rlnb.widgets import show_run

        if self.state in ENDED:  # The dashboard draws in another process, where no warning shows.
            RunData(self._store)
        show_run(self._control, panels)

    def to_tensorboard(self, folder: str | PathLike[str] | None = None) -> Path:
        """Write an ended run as TensorBoard's event files, and return the folder that has them.

        Args:
            folder: One in which each run gets one of its own. By default the run folder.
        """
        from rlnb.store.events import EventWriter

        if (state := self.state) not in ENDED:
            raise RuntimeError(
                f"The run is still {state}. Wait for its end, or to follow it in TensorBoard, "
                "stop it and call run.resume(tensorboard=True)."
            )
        root = None if folder is None else check_path("folder", folder).expanduser()
        (writer := EventWriter(self._store, root)).catch_up(last=True)
        return writer.folder

    def replay_failure(self, **options: Any) -> None:
        """Repeat the failing episode in this process, from its seed and actions.

        The error is raised again here, so `%debug` lands in your code. If it does not recur,
        that is printed. Like `resume`, it takes a mended `env`, `callbacks` and so on.
        """
        from rlnb.api.debug import replay

        __tracebackhide__ = True  # for IPython, which then shows only the user's frames
        self._needs_trainer("replay a failure")
        replay(self._store, self.failures, options)

    def _table(self, name: str) -> "pd.DataFrame":
        from rlnb.api.stages import with_stages
        from rlnb.store.frames import LiveFrame

        status = self._status()
        if name not in self._frames:
            self._frames[name] = LiveFrame(self._store.tables, name)
        frame = self._frames[name].read()
        self._warn(self._frames[name].reader.loss(status))
        if name == "baseline":  # It is always the newest stage's.
            return frame
        return with_stages(frame, read_table(self._store.tables, "stages"))

    def _status(self) -> Status:
        status = self._control.status()
        self._warn(status.notes.get(LOST_STATUS, ""))
        return status

    def _warn(self, note: str) -> None:
        if note and note not in self._warned:
            self._warned.add(note)
            warn(note, RuntimeWarning)

    def _ended_well(self) -> bool:
        """Whether a wait is over. Raises for a failure, and passes on prints and warnings."""
        status = self._control.status()
        for line in self._output.read(final=status.state in ENDED):
            if line.is_warning:
                warn(line.text, RuntimeWarning)
            else:
                print(line.text)
        for topic, note in status.notes.items():
            if topic.startswith("warning"):
                self._warn(note)
        if status.state == "failed":
            raise TrainingError(self)
        return status.state in ENDED

    def _needs_trainer(self, to: str) -> None:
        if self.settings.get("recorded"):
            raise RuntimeError(
                f"This run cannot {to}: it was made by rlnb.record from a loop of your own, so "
                "it has tables and plots, but no trainer, policy or checkpoint."
            )


def open_run(folder: str | PathLike[str] | None = None) -> Run:
    """Open a run, going on or ended: the one in `folder`, or the newest under `runs`."""
    if folder is not None:
        return Run(folder)
    if not (runs := list_runs()):
        raise FileNotFoundError(
            f"There are no runs under {Path('runs').resolve()}. Give the run's folder."
        )
    return runs[-1]


def list_runs(root: str | PathLike[str] = "runs") -> list[Run]:
    """The runs in the folders directly under `root`, oldest first."""
    runs = []
    for settings in Path(root).expanduser().glob("*/settings.json"):
        try:
            runs.append(Run(settings.parent))
        except ValueError:  # another program's folder, or a newer format
            continue
    return sorted(runs, key=lambda run: run.settings["created"])


def control_of(run: Run) -> RunControl:
    """What a run is read and steered through, for rlnb's own packages."""
    return run._control


def follow(run: Run, show: Any, wait: bool, launched: bool = True) -> Run:
    """Show a run that has just been started or resumed, and perhaps wait for its end."""
    control = control_of(run)
    if not wait:
        show_live(control, show)
        return run
    # The display outlasts the handler, so that its last picture is of the stopped run.
    with ExitStack() as display:
        try:
            if launched and not run.settings["workers"]:
                _train_here(run, partial(display.enter_context, following(control, show)))
            else:
                display.enter_context(following(control, show))
            return run.wait()
        except KeyboardInterrupt:
            detached = run.settings["detach"]
            try:
                if not detached:
                    run.stop()
            finally:
                print(f"The run {'goes on' if detached else 'has stopped'}. {control.reopening()}")
            raise


def _train_here(run: Run, show: Callable[[], object]) -> None:
    """Train in this process. An error keeps its traceback, so that %debug lands where it arose."""
    store = control_of(run).store
    try:
        from rlnb.trainer.in_caller import train_here

        show()
        cause = train_here(store)
    except BaseException:
        if (status := store.written_status()).state not in ENDED:  # It has not begun.
            store.write_status(replace(status, state="stopped", reason="Stopped as it started."))
        raise
    if cause and run.state == "failed":
        raise TrainingError(run).with_traceback(cause.__traceback__)
    if cause:
        raise cause
