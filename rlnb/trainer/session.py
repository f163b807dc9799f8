"""One trainer's time on a run: setting up, training, and ending in order whatever happens."""

import threading
import traceback
import zlib
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from rlnb._util.memory import WIDE, process_memory, return_freed_blocks
from rlnb._util.processes import import_from, loading
from rlnb.algorithms.core import Diverged, Learner, Task
from rlnb.algorithms.fit import layout_for
from rlnb.config.limits import check_memory
from rlnb.config.run import RunConfig
from rlnb.policy.labels import Labels, mismatch
from rlnb.policy.policy import Policy, load_policy
from rlnb.policy.spaces import Unfit, build
from rlnb.store import events
from rlnb.store.checkpoints import Checkpoints
from rlnb.store.failure import Failed, Failure, failure_to_json
from rlnb.store.folder import RunFolder, State, Status, is_full
from rlnb.store.tables import TableWriter
from rlnb.trainer.checkpointing import SAVED_STATUS, Checkpointer
from rlnb.trainer.episode_log import EpisodeLog
from rlnb.trainer.heartbeat import Heartbeat, Stop
from rlnb.trainer.loop import Loop
from rlnb.trainer.pool import Pool
from rlnb.trainer.stages import new_stage
from rlnb.trainer.startup import broken_installation
from rlnb.worker.config import Spaces, load_code
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.guarded_env import derive_seed
from rlnb.worker.in_process import InProcess
from rlnb.worker.launchers import on_loky, prepare_loky
from rlnb.worker.service import Hello, check_same_spaces
from rlnb.worker.supervisor import Link, Supervised
from rlnb.worker.teacher import start_mismatch

_LAUNCH_SECONDS = 1.0
_OTHER_SPACES = (
    "A resume cannot change the spaces or their limits. Give the environment those that it had, "
    "or take the policy into a new run with rlnb.train(..., start_from=run)."
)

# What a cluster adds to a session. It yields the import paths of the shipped code, and how to start
# a worker on the cluster (None for this machine).
Site = Callable[[RunConfig], AbstractContextManager[tuple[list[str], Callable[[int], Link] | None]]]


def run_to_the_end(
    folder: RunFolder, heartbeat: Heartbeat, site: Site | None = None
) -> BaseException | None:
    """Returns the error that ended the run, as it was first raised, if it was in this process."""
    session = _Session(folder, heartbeat)
    state: State = "failed"
    reason, cause = "", None
    try:
        state, reason = "finished", session.train(site)
    except Stop as stop:
        state, reason = "stopped", str(stop)
    except BaseException as error:
        cause = error
    try:
        # Diverged or half-updated weights must not replace the last good ones.
        if not isinstance(cause, Diverged | KeyboardInterrupt):
            session.save()
    except Exception as error:  # The previous checkpoint is still whole.
        cause = cause or error
    failure, origin = (_explain(cause, folder), session.origin(cause)) if cause else (None, None)
    if isinstance(origin, KeyboardInterrupt | BdbQuit) and not heartbeat.owns_process:
        state, reason, failure = "stopped", "Stopped by an interrupt, or from the debugger.", None
    session.close()
    if failure:
        # Users know the folder by its name, and not by the path that pins it.
        message = failure.message.replace(str(folder.path), str(folder.path.resolve()))
        failure = replace(failure, message=message, run_step=heartbeat.status.steps)
        state, reason = "failed", failure.summary
    with suppress(OSError):
        session.close_tables(failure)
    heartbeat.end(state, reason, failure)
    return origin


class _Session:
    def __init__(self, folder: RunFolder, heartbeat: Heartbeat) -> None:
        self._folder, self._heartbeat, self._status = folder, heartbeat, heartbeat.status
        self._config = RunConfig.read(folder)
        self._resources = ExitStack()
        self._tables: TableWriter | None = None
        self._loop: Loop | None = None
        self._counting = threading.Lock()
        self._own_worker = None if self._config.workers else InProcess(self._config.threads)

    def train(self, site: Site | None) -> str:
        config, status = self._config, self._status
        self._folder.reserve_space()
        self._folder.check_checkpoints(status)
        checkpointer = Checkpointer(
            Checkpoints(self._folder.checkpoints), status.checkpoint_step or 0
        )
        checkpointer.settings, stage = self._folder.settings(status), None
        if checkpointer.found and (
            stage := new_stage(checkpointer.found, checkpointer.settings, status)
        ):
            checkpointer.found = stage.start_of(checkpointer.found)
        saved = checkpointer.found.values if checkpointer.found else {}
        starts_over = not saved and (self._folder.tables / "index.json").exists()
        tables = self._open_tables()
        status.notes = _first_notes(config, checkpointer.note)
        paths, open_link = config.paths, None
        if site:
            paths, open_link = self._resources.enter_context(site(config))
        self._config = config = replace(config, paths=paths)
        pool = Pool(
            replace(config.for_workers(), modules=self._folder.modules()),
            config.workers,
            saved.get("next_episodes", [0] * config.n_envs),
            attempt=self._heartbeat.lease.number if saved else 0,
            open_link=open_link or self._links(),
            report=self._record,
            check=self._heartbeat.check,
        )
        self._resources.callback(self._close_pool, pool)
        status.workers = pool.rows()

        # torch is imported while the workers start, but would hold up the threads that launch them.
        pool.let_launch(0 if open_link else _LAUNCH_SECONDS)
        try:
            with loading():
                import_module("rlnb.algorithms.factory")
        except Exception as error:
            raise Failed(broken_installation(error)) from None
        found = (hello := pool.first_hello()).spaces
        for warning in hello.warnings:
            self._warn(warning)
        spaces = saved.get("spaces", found)
        check_same_spaces(spaces, found, "the checkpoint", "the environment", _OTHER_SPACES)
        learner = self._learner(spaces, hello.labels, is_new=not saved)
        self._compare_labels(hello, is_new=not saved)
        episodes = EpisodeLog(self._folder, tables, status, config)
        episodes.labels = hello.labels
        if saved:
            checkpointer.restore(learner)
            episodes.restore(saved["ledger"])
            if status.after_failure and not stage:  # Its seeds and policy would fail as before.
                episodes.evaluation_due = False
        pool.publish(learner)
        pool.agree(spaces)
        # Only now are rows after the checkpoint dropped, so that a resume that fails loses none.
        # The baseline is played anew, since it or the environment may have changed.
        tables.go_back_to(saved.get("tables", {}) | {"baseline": []})
        if starts_over:
            self._warn(
                "The run had no checkpoint yet, so it starts again from step 0. New rows and "
                "policies take the place of any that it had."
            )
        self._resources.enter_context(
            events.following(self._folder, config.tensorboard, self._warn)
        )
        self._resources.callback(tables.flush_what_fits)  # for the last events
        for name in SAVED_STATUS:
            setattr(status, name, (vars(Status()) | saved.get("status", {}))[name])
        if stage:
            stage.begin(self._folder, tables, checkpointer, status)
        status.checkpoint_step, status.settings_before = status.steps, None
        status.keep_replay, status.after_failure = None, False
        self._loop = Loop(config, learner, pool, episodes, tables, checkpointer, self._heartbeat)
        return self._loop.run()

    def origin(self, error: BaseException) -> BaseException:
        """A `Failed` only tells of an error. This is the one whose traceback a debugger wants."""
        if isinstance(error, Failed) and self._own_worker:
            error = self._own_worker.worker.error or error
        while isinstance(error, Failed) and error.__context__:
            error = error.__context__
        return error

    def save(self) -> None:
        if self._loop:
            self._loop.report()
            self._loop.checkpoint()

    def close(self) -> None:
        """End the workers. Trouble here must not hide why the run ended."""
        self._heartbeat.saved = True
        try:
            self._resources.close()
        except Exception:
            with suppress(OSError):  # The log is on the disk that may be full.
                traceback.print_exc()

    def close_tables(self, failure: Failure | None) -> None:
        self._heartbeat.before_writing.clear()
        if failure:
            if self._tables:  # On a full disk, waiting rows must not use up the reserve.
                self._tables.flush_what_fits()
            self._folder.reserve_space(False)
        tables = self._tables or self._open_tables()
        if failure:
            self._record(failure)
        tables.close()

    def _close_pool(self, pool: Pool) -> None:
        if warning := pool.close():
            self._status.notes = {**self._status.notes, "warning: close": warning}

    def _links(self) -> Callable[[int], Link]:
        """How to start the worker with a given number."""
        if own := self._own_worker:
            return lambda _: own
        prepare_loky()
        logs, timeout = self._folder.logs, self._config.step_timeout
        return lambda worker: Supervised(on_loky, logs / f"worker-{worker}.log", timeout)

    def _open_tables(self) -> TableWriter:
        self._tables = TableWriter(self._folder.tables, self._heartbeat.lease.number)
        self._heartbeat.before_writing.append(self._tables.flush)
        return self._tables

    def _record(self, failure: Failure) -> None:
        assert self._tables
        self._tables.add("failures", failure_to_json(replace(failure, run_step=self._status.steps)))
        with self._counting:
            self._status.failures += 1

    def _learner(self, spaces: Spaces, labels: Labels, is_new: bool) -> Learner:
        from rlnb.algorithms.factory import make_learner
        from rlnb.algorithms.warm_start import WarmStart

        config = self._config
        import_from(config.paths)
        task = Task(
            build(spaces["observation_space"]),
            build(spaces["action_space"]),
            config.steps,
            config.n_envs,
            derive_seed(config.seed, "learner"),
            config.device,
            stale=config.mode == "async",
            masks=config.masks,
            format=config.first_format,
            warn=self._warn,
        )
        algorithm = config.algorithm.load(lambda code: load_code(code, "algorithm", "learner"))
        layout = layout_for(algorithm, task.observation_space, task.format)
        check_memory(config.algorithm.values, config.n_envs, process_memory(), layout)
        if layout.floats > WIDE:
            return_freed_blocks()
        make = partial(make_learner, algorithm, threads=config.threads)
        if not config.start_from:
            return make(task)
        source = load_code(config.start_from, "start_from", "learner")
        if is_new:
            self._warn(start_mismatch(source, labels, (task.observation_space, task.action_space)))
        return WarmStart(make, task, source)

    def _compare_labels(self, hello: Hello, is_new: bool) -> None:
        """Warn of a baseline, or of the run's own policy, that has learned on another plant."""
        if not is_new:
            with suppress(OSError, ValueError):  # A resume does not depend on this file.
                last = load_policy(self._folder.policy_path("last")).spec.labels
                self._warn(mismatch("The run's policy", last, hello.labels))
        # Only workers load a controller of the user's own, which may open a connection.
        code = self._config.baseline
        baseline = code and code.name == "Policy" and load_code(code, "baseline", "callback")
        if isinstance(baseline, Policy):
            self._warn(mismatch("The baseline", baseline.spec.labels, hello.eval_labels))

    def _warn(self, message: str) -> None:
        if not message:
            return
        topic = f"warning: {zlib.crc32(message.encode())}"
        self._status.notes = {**self._status.notes, topic: message}  # another thread reads the old


def _first_notes(config: RunConfig, checkpoint_note: str) -> dict[str, str]:
    workers, n_envs = config.workers, config.n_envs
    notes = {"warning: checkpoint": checkpoint_note} if checkpoint_note else {}
    if config.n_envs_raised and workers == n_envs:
        notes["n_envs"] = (
            f"n_envs was raised to {n_envs}, one for each worker. "
            f"Pass n_envs={n_envs} to get the same result with fewer workers."
        )
    if workers and n_envs % workers and config.mode == "sync":
        notes["n_envs"] = (
            f"{workers} workers do not divide n_envs={n_envs}, so some wait for the others. "
            f"n_envs={-(-n_envs // workers) * workers} would keep all busy."
        )
    return notes


def _explain(error: BaseException, folder: RunFolder) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, Unfit):
        return diagnose(error, "settings")
    if is_full(error):
        step = Checkpoints(folder.checkpoints).newest_values().get("status", {}).get("steps")
        then = (
            f"The checkpoint at step {step:,} is whole, and run.resume() goes on from it."
            if step
            else "There is no checkpoint yet, so run.resume() starts again from step 0."
        )
        message = f"there is no room left to write the run folder ({error})."
        return Failure("machine", message, f"Free some space or move the folder. {then}")
    if isinstance(error, Diverged):
        return Failure(
            "learner",
            f"{error} is no longer finite. It has reached no worker and no checkpoint.",
            "Lower learning_rate or set max_grad_norm, and if you turned normalize off, turn it "
            "on. In a loss of your own, look for a logarithm or a root of 0.",
            field=str(error),
        )
    if isinstance(error, OSError):
        return diagnose(error, "machine", "Check that the run folder is there and can be written.")
    return diagnose(error, "learner", "Mend it, and pass the algorithm again to run.resume().")
