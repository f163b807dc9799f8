"""`train` and `start`: make a run folder, start a trainer on it, and follow it."""

import inspect
import os
import re
import subprocess
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlnb._util.processes import apart, child_environment, python_command
from rlnb.api.progress import check_show, following, show_live
from rlnb.api.run import JOB_RECORD, POLL, Run, TrainingError, reopening
from rlnb.config.options import OPTIONS, Settings, changed_settings, new_settings
from rlnb.store import code
from rlnb.store.failure import failure_to_json
from rlnb.store.folder import ENDED, RunFolder, Status
from rlnb.store.lease import Lease
from rlnb.store.tables import add_late_failure

if TYPE_CHECKING:
    from rlnb.cluster.departure import Departure


def train(env: Any, algorithm: Any = "ppo", **options: Any) -> Run:
    """Train an agent on parallel workers, show it live, wait for the end and return the run.

    An interrupt stops the run with a checkpoint. A run that fails raises `TrainingError`.

    Args:
        env: A Gymnasium id, class, factory or instance; one defined in a cell will do.
        algorithm: "ppo", "a2c", "dqn", "ddpg", "td3" or "sac", or settings like `rlnb.PPO(...)`.
        env_kwargs: Arguments for the id, class or factory.
        steps: Environment steps in all, rounded up to a whole round.
        workers: Worker processes. By default one for each CPU (on Dask, each free slot), up to
            `n_envs`. On Slurm it must be given.
        n_envs: Copies of the environment in all: 8, or `workers` where that is more.
        mode: "sync" gives the same result for any `workers`. In "async" nobody waits.
        seed: By default one is drawn, and recorded in `run.settings`.
        track: Names to read at each episode's end from `info`, a wrapper or the environment; or
            `{name: "last" | "sum" | "mean" | "min" | "max" | "all"}` over the episode's steps.
        callbacks: Functions of an `Episode` that return a dict, or `Callback` objects.
        stop_when, save_when: A `When`, or a list of which any suffices.
        eval_every, eval_episodes: Play deterministic episodes apart, every so many steps.
        checkpoint_seconds: The time between checkpoints.
        on_error: "stop", or "continue" to record an environment's or worker's failure and go on.
        step_timeout: Seconds that one step or reset may take; None for no limit.
        cluster: A Dask `Client` or scheduler address, or `rlnb.Slurm(...)`.
        files: Data files and folders to take along to a cluster.
        detach: Whether the run outlives this process. By default only on Slurm.
        device, threads: The learner's torch device, and its maths threads.
        folder: The run folder. By default a new one under `runs`.
        show: False for silence, or a list of panels.
    """
    show = check_show(options.pop("show", True))
    return _wait(_begin(env, algorithm, options), show)


def start(env: Any, algorithm: Any = "ppo", **options: Any) -> Run:
    """Like `train`, and with the same arguments, but return the run at once.

    The notebook stays free and the dashboard's buttons work. `run.wait()` or `await run` waits
    for the end.
    """
    show = check_show(options.pop("show", True))
    run = _begin(env, algorithm, options)
    show_live(run, show)
    return run


def resume(run: Run, wait: bool, options: dict[str, Any]) -> Run:
    store, show = run._store, check_show(options.pop("show", True))
    if "folder" in options:
        raise ValueError("A resume stays in its folder. To branch off, copy it and open the copy.")
    status = run._status()
    if status.state not in (*ENDED, "paused"):
        raise watcher.busy(status.state) if (watcher := run._watcher()) else store.busy()
    settings = changed_settings(code.read_all(store.settings(), store.code), options)
    if "steps" in options and settings["steps"] <= status.steps:
        raise ValueError(
            f"steps={settings['steps']:,} is the new total, and the run has {status.steps:,} "
            "already. Give a larger number."
        )
    if status.state == "finished" and settings["steps"] <= status.steps:
        warnings.warn("The run has all its steps. To go on, give steps= a new total.", stacklevel=3)
        return run
    if status.state == "paused" and not options:
        store.request("pause", wanted=False)
        while run.state == "paused":
            time.sleep(POLL)
    else:
        if status.state == "paused":
            run.stop()
        if watcher := run._watcher():
            watcher.take_back()
        _launch(store, settings, _departure(settings))
    if wait:
        return _wait(run, show)
    show_live(run, show)
    return run


def new_folder(folder: Any, *words: str) -> RunFolder:
    """The given folder, or a new one under `runs` that is named for the time and the words."""
    if folder is not None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"folder must be a path, not {folder!r:.80}.")
        return RunFolder.create(Path(folder).expanduser())
    return RunFolder.create(fresh_folder(Path("runs"), *words))


def fresh_folder(root: Path, *words: str) -> Path:
    """A new, empty folder under `root`, named for the time and the words as runs are."""
    name = "-".join([time.strftime("%Y%m%d-%H%M%S"), *words])
    stem = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:80].strip("-.")
    root.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):  # taken in this very second
            (path := root / (stem if number == 1 else f"{stem}-{number}")).mkdir()
            return path
    raise AssertionError


def _begin(env: Any, algorithm: Any, options: dict[str, Any]) -> Run:
    folder = options.pop("folder", None)
    settings = new_settings(env, algorithm, options)
    departure = _departure(settings)
    store = new_folder(folder, settings["env"].name, settings["algorithm"]["name"])
    _launch(store, settings, departure)
    return Run(store.path)


def _departure(settings: Settings) -> "Departure | None":
    if not settings["cluster"]:
        return None
    from rlnb.cluster.departure import prepare

    return prepare(settings)


def _launch(store: RunFolder, settings: Settings, departure: "Departure | None") -> None:
    before = store.status() if store.lease() else Status()
    unrecorded = before.failure if store.written_status().state not in ENDED else None
    lease = store.claim()
    status = replace(
        before, state="starting", reason="", lease=lease.number, failure=None, notes={}
    )
    try:
        if unrecorded:  # a trainer that was killed could not write down its own death
            add_late_failure(store.tables, failure_to_json(unrecorded))
        (store.path / JOB_RECORD).unlink(missing_ok=True)
        store.request("stop", wanted=False)
        store.request("pause", wanted=False)
        store.write_status(status)
        store.write_settings(code.write_all(settings, store.code))
        if departure is None:
            _spawn(store, lease, settings)
        elif not departure.leave(store, lease, status, partial(_spawn, store, lease, settings)):
            raise TrainingError(Run(store.path))
    except BaseException:
        with suppress(OSError):
            lease.path.unlink()  # or this process would seem to be training
        raise


def _spawn(
    store: RunFolder,
    lease: Lease,
    settings: Settings,
    module: str = "rlnb.trainer",
    secret: bytes = b"",
) -> None:
    parent = [] if settings["detach"] else [f"--parent={os.getpid()}"]
    with (store.logs / "trainer.log").open("ab") as log:
        trainer = subprocess.Popen(
            [*python_command(module), str(store.path), f"--lease={lease.number}", *parent],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=settings["directory"],
            env=child_environment(settings["threads"]),
            **apart(),
        )
    lease.hand_to(trainer.pid)
    assert trainer.stdin
    with suppress(OSError), trainer.stdin:  # a trainer that is dead already is reported below
        trainer.stdin.write(secret)

    def note_exit() -> None:
        with suppress(OSError):  # the folder may have been moved since
            if exit_code := trainer.wait():
                lease.note_exit(exit_code)

    threading.Thread(target=note_exit, name="rlnb-trainer-exit", daemon=True).start()


def _wait(run: Run, show: Any) -> Run:
    # The display outlasts the handler, so that its last picture is of the stopped run.
    with ExitStack() as display:
        try:
            display.enter_context(following(run, show))
            return run.wait()
        except KeyboardInterrupt:
            detached = run.settings["detach"]
            try:
                if not detached:
                    run.stop()
            finally:
                print(f"The run {'goes on' if detached else 'has stopped'}. {reopening(run)}")
            raise


def _show_options(function: Any) -> None:
    """List the options in the signature, for Shift-Tab and completion."""
    signature = inspect.signature(function)
    defaults = {name: default for name, (default, _) in OPTIONS.items()}
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in {**defaults, "folder": None, "show": True}.items()
    ]
    function.__signature__ = signature.replace(
        parameters=[*signature.parameters.values()][:2] + options
    )


_show_options(train)
_show_options(start)
