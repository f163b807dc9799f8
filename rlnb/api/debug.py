"""Repeating a failed episode in the caller's process, where a debugger can see it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from rlnb._util.processes import import_from
from rlnb.config.run import RunConfig, resumed_config, warn_of_redefined
from rlnb.policy.actions import actions_of
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Unfit
from rlnb.store.failure import Failed, Failure
from rlnb.store.folder import RunFolder
from rlnb.worker.activity import Activity
from rlnb.worker.diagnosis import is_ours
from rlnb.worker.guarded_env import MOST_REPLAYED, GuardedEnv


def replay(store: RunFolder, failures: list[Failure], options: dict[str, Any]) -> None:
    __tracebackhide__ = True  # for IPython, which then shows only the user's frames
    if not failures:
        raise RuntimeError("This run has had no failure to replay.")
    failure = failures[-1]
    if failure.seed is None or failure.episode_actions is None:
        raise RuntimeError(
            f"This failure cannot be replayed. {failure.summary}\nA replay needs an exception or "
            f"a bad value within the first {MOST_REPLAYED:,} steps of an episode; a crash or a "
            "hang would take this process with it. print(run.failures[-1]) shows what is known."
        )
    run = resumed_config(RunConfig.read(store), options) if options else RunConfig.read(store)
    warn_of_redefined(run, "replay_failure")
    config = run.for_workers()
    import_from(config.paths)
    try:
        config.register_ids(replace=False)
        index = -1 if failure.env_index is None else failure.env_index
        guarded = config.guarded_env(index, Activity(), failure.episode or 0)
    except Failed as failed:
        raise failed.__cause__ or failed from None
    if run.masks:
        counts = actions_of(guarded.env.action_space).counts
        guarded.layout = Layout(guarded.layout.space, masked=counts)
    try:
        with _keeping_frame(getattr(guarded.env, "unwrapped", guarded.env)) as frames:
            steps = _play(guarded, failure.seed, failure.episode_actions)
    except Exception as error:  # The environment stays open, for the debugger to look at.
        raise _from_the_users_code(error, frames) from error.__cause__
    getattr(guarded.env, "close", lambda: None)()
    print(
        f"The failure did not recur in {steps} steps with the same seed and actions. Either it is "
        "mended, or it depends on something else: a global random generator, state kept from "
        "earlier episodes, the time or a file. rlnb.check(env) tests the seeding."
    )


def _play(guarded: GuardedEnv, seed: int, actions: tuple[Any, ...]) -> int:
    legal = actions_of(guarded.env.action_space)
    guarded.reset(seed, guarded.layout.empty())
    for action in legal.each(np.array(actions, legal.dtype).reshape(-1, *legal.shape)):
        if guarded.step(action, guarded.layout.empty())[2]:
            guarded.statistics()
            break
    return guarded.recorder.length


@contextmanager
def _keeping_frame(env: Any) -> Iterator[list[FrameType]]:
    """A list that holds the frame of the last step() or reset() to have returned."""
    codes = [getattr(getattr(env, name), "__code__", None) for name in ("step", "reset")]
    frames: list[FrameType] = []

    def keep(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and any(frame.f_code is code for code in codes):
            frames[:] = [frame]

    before = sys.getprofile()
    sys.setprofile(keep)
    try:
        yield frames
    finally:
        sys.setprofile(before)


def _from_the_users_code(error: Exception, frames: list[FrameType]) -> Exception:
    """The error, with a traceback that starts and ends in the user's code."""
    if isinstance(error, Unfit) and frames:
        # A bad value is found only after step() has returned, so point at that finished frame.
        inside = TracebackType(None, frames[0], frames[0].f_lasti, frames[0].f_lineno)
        return ValueError(error.message).with_traceback(inside)
    entry = error.__traceback__
    while entry and entry.tb_next and is_ours(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    return error.with_traceback(entry)
