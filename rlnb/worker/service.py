"""A worker's life: it answers the trainer's requests until the channel closes."""

import faulthandler
import os
import pickle
import random
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlnb._util import messages
from rlnb._util.exits import end_at_once_on_crash
from rlnb._util.memory import WIDE, return_freed_blocks
from rlnb._util.processes import import_from
from rlnb.envs.labels import labels_of
from rlnb.policy.labels import Labels, mismatch
from rlnb.policy.spaces import difference, in_float32
from rlnb.stats.recorder import Recorder
from rlnb.store import files, logs
from rlnb.store.code import Code
from rlnb.store.failure import Failed, Failure, Source
from rlnb.worker import agreement, children, handshake
from rlnb.worker.activity import CLOSED, GRACE, Activity, Doing
from rlnb.worker.collector import Collector, Fragment
from rlnb.worker.config import Spaces, WorkerConfig, load_code, spaces_of
from rlnb.worker.controller import SAME_ENV, misfit_of
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.evaluation import check_eval_spaces, in_evaluation
from rlnb.worker.guarded_env import REPLAY, Finished, GuardedEnv, derive_seed
from rlnb.worker.module_state import module_state, stale_modules
from rlnb.worker.running_wrappers import running_wrappers


class Hello(NamedTuple):
    host: str
    pid: int
    spaces: Spaces
    warnings: list[str]  # about the environment, from the first worker only
    labels: Labels
    eval_labels: Labels  # from the first worker only


class Worker:
    """Each public method is a request. A policy comes pickled, once for all workers.

    A reply's error is a `Failure`, and its notes are the failures that the worker has survived.
    """

    error: BaseException | None = None  # behind the last reply that had one, for a debugger

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._collector: Collector | None = None
        self._evaluator: GuardedEnv | None = None
        self._survived: list[Failure] = []
        self._busy = False
        self._unclosed = ""  # the first error from a close()

    def start(
        self, config: WorkerConfig, worker: int, first_episodes: dict[int, int], attempt: str
    ) -> Hello:
        self._config = config
        import_from(config.paths)
        _seed_globals(seed := derive_seed(config.seed, attempt, "worker", worker))
        self._collector = Collector(
            config, first_episodes, attempt, self._activity, self._survived.append
        )
        self._activity.note(Doing.BUILDING)
        config.register_ids(replace=True)
        modules = config.modules if worker == 0 else {}
        imported = cache(lambda: module_state(modules))  # It keeps the state at its first call.
        self._collector.build(imported)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(seed)
        players = self._collector.players
        if players[0].layout.floats > WIDE:
            return_freed_blocks()
        warnings = stale_modules(modules, imported(), module_state(modules))
        warnings += running_wrappers(players[0].env) if worker == 0 else ()
        spaces, labels = _common_spaces(players), labels_of(players[0].env)
        eval_labels = labels
        if worker == 0 and (config.eval_env or config.eval_env_kwargs):
            with _globals_kept():  # A mistake in them shows now, and not after eval_every steps.
                eval_labels = labels_of(self._evaluating(0)[0].env)
        if warning := mismatch("The evaluation's environment", eval_labels, labels, "training's"):
            warnings.append(warning)
        return Hello(socket.gethostname(), os.getpid(), spaces, warnings, labels, eval_labels)

    def probe(self, policy: bytes, observations: list[Any]) -> agreement.Answers:
        return agreement.answers(pickle.loads(policy), observations)

    def collect(self, policy: bytes, steps: int, taught: bool) -> Fragment:
        assert self._collector
        return self._collector.collect(pickle.loads(policy), steps, taught)

    def evaluate(self, policy: bytes, episodes: list[int], most_steps: int) -> dict[int, Finished]:
        """These episodes of the evaluation, with the run's statistics."""
        acting, config, results = pickle.loads(policy), self._config, {}
        with _globals_kept():
            for episode in episodes:
                player, seed = self._evaluating(episode)
                try:
                    player.play(acting, seed, most_steps, config.eval_deterministic)
                    results[episode] = player.finished({})  # It counts even if a callback fails.
                    results[episode] = player.finished(player.statistics())
                except (Exception, SystemExit) as error:
                    failure = in_evaluation(player.diagnose(error), bool(config.eval_env))
                    self._survive_or_raise(failure)
        return results

    def baseline(self, code: Code, episodes: list[int], most_steps: int) -> dict[int, Finished]:
        """These episodes of the evaluation under a controller, with the run's statistics."""
        results = {}
        with _globals_kept():
            for episode in episodes:
                # A new copy, so that state that it keeps cannot depend on the workers' shares.
                controller = load_code(code, "baseline", "callback")
                player, seed = self._evaluating(episode)
                if misfit := misfit_of(controller, player.env):
                    raise Failed(Failure("settings", f"in the baseline, {misfit}", SAME_ENV))
                try:
                    player.control(controller, seed, most_steps)
                    results[episode] = player.finished(player.statistics())
                except (Exception, SystemExit) as error:
                    self._survive_or_raise(_in_baseline(player.diagnose(error), code))
            self._close_evaluator()
        return results

    def _evaluating(self, episode: int) -> tuple[GuardedEnv, int]:
        """The environment and the seed for an episode of the evaluation.

        One that takes `env_index` is built for each episode, since a number for each worker would
        make the result depend on the workers. For that reason each episode has new callbacks too.
        """
        assert self._collector
        last = self._evaluator
        if last and last.numbered and last.episode != episode:
            self._close_evaluator()
        if not self._evaluator:
            self._evaluator = self._config.guarded_env(-1, self._activity, episode)
            _check_distinct([*self._collector.players, self._evaluator])
            check_eval_spaces(
                spaces_of(self._collector.players[0].env), spaces_of(self._evaluator.env)
            )
        else:
            callbacks = self._config.new_callbacks(evaluating=True)
            self._evaluator.recorder = Recorder(self._evaluator.env, self._config.track, callbacks)
        self._evaluator.episode = episode - 1
        _seed_globals(seed := derive_seed(self._config.seed, "evaluation", episode))
        return self._evaluator, seed

    def _close_evaluator(self) -> None:
        if self._evaluator:
            self._close_one(self._evaluator)
        self._evaluator = None

    def _survive_or_raise(self, failure: Failure) -> None:
        if self._config.on_error == "stop":
            raise Failed(failure) from None
        self._survived.append(failure)

    def inspect(self, trial: Callable[[list[GuardedEnv]], Any]) -> Any:
        assert self._collector
        return trial(self._collector.players)

    def _answer(self, request: bytes) -> messages.Reply:
        value = failure = None
        try:
            self._busy = True
            value = messages.dispatch(self, request)
        except Failed as failed:
            failure, self.error = failed.failure, failed
        except BaseException as error:
            failure, self.error = self._diagnose(error), error
        self._busy = False
        self._activity.note(Doing.OUR_WORK)
        reply = messages.Reply(value, failure, self._survived.copy())
        self._survived.clear()
        return reply

    def _players(self) -> list[GuardedEnv]:
        players = self._collector.players if self._collector else []
        return [*players, self._evaluator] if self._evaluator else players

    def _diagnose(self, error: BaseException) -> Failure:
        """For an error that no guard has caught, such as a KeyboardInterrupt."""
        entry = self._activity.read()
        if self._activity.cancelled:
            return Failure("machine", "the worker was told to stop.")
        if entry.doing != Doing.OUR_WORK and not isinstance(error, Exception):
            found = [player for player in self._players() if player.index == entry.env_index]
            return found[0].diagnose(error) if found else diagnose(error, "environment")
        source: Source = "machine" if isinstance(error, MemoryError) else "learner"
        return diagnose(error, source, "It happened in a worker, outside the environment.")

    def _interrupt_when_cancelled(self) -> None:
        """Break off a slow step as Ctrl-C would, so that the environments can still be closed."""
        while not self._activity.cancelled:
            time.sleep(0.2)
        time.sleep(GRACE)
        if self._busy and sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        elif self._busy:
            os.kill(os.getpid(), signal.SIGINT)

    def _close(self) -> str:
        for player in self._players():
            self._close_one(player)
        return self._unclosed

    def _close_one(self, player: GuardedEnv) -> None:
        self._activity.note(Doing.CLOSE, player.index)
        try:
            getattr(player.env, "close", lambda: None)()
        except BaseException as error:
            failure = diagnose(error, "environment")
            print(failure.traceback, file=sys.stderr)
            self._unclosed = self._unclosed or f"close() raised {failure.message}"


def _in_baseline(failure: Failure, code: Code) -> Failure:
    """Say whose episode it was. A replay repeats only actions, so it misses a controller's bug."""
    failure = replace(failure, message=f"under the baseline ({code.name}), {failure.message}")
    if failure.source == "environment":
        return failure
    advice = (
        "rlnb.evaluate(controller, env) plays it in your own process, where %debug works. Once it "
        "is mended, pass it again: run.resume(baseline=...)."
    )
    own = failure.advice.removesuffix(REPLAY).strip() if failure.field else ""
    return replace(failure, advice=f"{own} {advice}".strip(), episode_actions=None)


def serve(address: str, key: bytes, scratch: Path, log: Path) -> None:
    """The long-lived task. It has a process to itself."""
    children.bind_descendants()
    children.allow_children()
    end_at_once_on_crash()
    os.environ.pop("PYTHONSAFEPATH", None)  # for our start only, not the environment's programs
    activity = Activity(scratch / "activity")
    activity.pid = os.getpid()
    logs.print_to(log)
    with (scratch / "stack").open("w") as stack:
        faulthandler.enable(stack, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGUSR2, stack, all_threads=False)
        channel = handshake.accept(address, key)
        if sys.platform != "win32":  # A fork that held it open would block a send after our death.
            os.register_at_fork(after_in_child=channel.close)
        worker = Worker(activity)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a parent may have ignored it
        threading.Thread(target=worker._interrupt_when_cancelled, daemon=True).start()
        with channel, suppress(KeyboardInterrupt):  # which may come just as the step ends
            messages.serve(channel, worker._answer)
        files.replace(scratch / CLOSED, worker._close().encode(errors="replace"))
        faulthandler.disable()


def _check_distinct(players: list[GuardedEnv]) -> None:
    if len({id(getattr(p.env, "unwrapped", p.env)) for p in players}) < len(players):
        message = "the factory returned the same environment twice, so the copies would share it."
        raise Failed(Failure("environment", message, "Build a new environment on each call."))


def _common_spaces(players: list[GuardedEnv]) -> Spaces:
    _check_distinct(players)
    first, *others = (spaces_of(player.env) for player in players)
    for other in others:
        check_same_spaces(first, other, "one copy of the environment", "another")
    return first


def check_same_spaces(ours: Spaces, theirs: Spaces, we: str, they: str, advice: str = "") -> None:
    """Precision may differ: a plant observes in float64, but did in float32 in release 1.0."""
    for name in ours:
        if found := difference(in_float32(ours[name]), in_float32(theirs[name]), name):
            field, a, b = found
            raise Failed(
                Failure(
                    "environment",
                    f"{field} is {a} for {we}, but {b} for {they}.",
                    advice
                    or "Every copy must have the same spaces for the whole run. Look for spaces "
                    "that depend on chance, on the machine, or on a file that has changed.",
                    field=field,
                )
            )


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - environments use it


@contextmanager
def _globals_kept() -> Iterator[None]:
    """Evaluation must not move the generators that training's environments may draw from."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
