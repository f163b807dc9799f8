"""Ends a worker and everything that it started, once its supervisor says so or dies.

This is a process of its own, because nothing inside a supervisor runs after kill -9, and nothing
inside a worker runs while C code holds the interpreter. It waits for its input to close.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from rlnb._util.clock import awake
from rlnb.worker.activity import CLOSED, GRACE, Activity, Doing

MARK = "RLNB_SCRATCH"  # a worker's private folder, in the environment of all its descendants


def wait_for_close(scratch: Path, is_alive: Callable[[], bool], limit: float) -> str:
    """Give a worker time to close its copies, `limit` seconds for each. Returns what went wrong."""
    with closing(Activity(scratch / "activity")) as activity:
        activity.cancel()
        seen, since = None, awake()
        while is_alive() and not (scratch / CLOSED).exists():
            entry = activity.read()
            if entry.doing != Doing.CLOSE:
                if awake() - since > 2 * GRACE:
                    return "the worker could not be interrupted, so close() was not called"
            elif entry != seen:
                seen, since = entry, awake()
            elif awake() - since > limit:
                return f"close() was cut off after step_timeout={limit:g} s"
            time.sleep(0.01)
    if (scratch / CLOSED).exists():
        return (scratch / CLOSED).read_text("utf-8")
    return "the worker ended before close() had returned"


def reap(scratch: Path, limit: float | None) -> None:
    """With a `limit`, the worker may first close its copies."""
    import psutil  # only now, to keep the waiting process small

    from rlnb._util.child import liveness

    activity = Activity(scratch / "activity")
    activity.close()
    if limit and activity.pid:
        wait_for_close(scratch, liveness(activity.pid), limit)

    def marked(process: psutil.Process) -> bool:
        try:
            return process.environ().get(MARK) == str(scratch)
        except (psutil.Error, OSError):
            return False

    # The group finds children that dropped the mark, and the mark those that left the group.
    if sys.platform != "win32" and activity.pid:
        with suppress(OSError, psutil.Error):
            if not liveness(activity.pid)() or marked(psutil.Process(activity.pid)):
                os.killpg(activity.pid, signal.SIGKILL)
    for _ in range(20):  # one of them may be starting another at this moment
        if not (found := list(filter(marked, psutil.process_iter()))):
            break
        for process in found:
            with suppress(psutil.Error):
                for victim in (*process.children(recursive=True), process):
                    with suppress(psutil.Error):
                        victim.kill()
        time.sleep(0.02)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals every process of a job
    told = sys.stdin.buffer.read(1)  # or else the supervisor has died
    reap(Path(sys.argv[1]), None if told else float(sys.argv[2]))
