"""Ends a worker and everything that it started, once its supervisor says so or dies.

This is a process of its own, because nothing inside a supervisor runs after kill -9, and nothing
inside a worker runs while C code holds the interpreter. It waits for its input to close.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from rlnb.worker.activity import Activity

MARK = "RLNB_SCRATCH"  # a worker's private folder, in the environment of all its descendants


def reap(scratch: Path) -> None:
    import psutil  # only now, to keep the waiting process small

    from rlnb._util.child import liveness

    activity = Activity(scratch / "activity")
    activity.close()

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
    if not sys.stdin.buffer.read(1):
        time.sleep(1)  # the supervisor died; an idle worker is closing its environments
    reap(Path(sys.argv[1]))
