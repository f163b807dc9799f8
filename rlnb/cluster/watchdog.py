"""python -m rlnb.cluster.watchdog FOLDER JOB PID: stop a job when its owner's process ends.

This is for detach=False in a batch job, where the trainer cannot see the notebook's process.
"""

import sys
import time
from pathlib import Path

from rlnb._util.child import liveness
from rlnb.cluster import watcher
from rlnb.store.folder import ENDED, RunFolder


def stop_with_owner(store: RunFolder, job: str, owner: int) -> None:
    owner_is_alive, following = liveness(owner), watcher.current(store, None)

    def goes_on() -> bool:
        same = following and following.id == job and watcher.current(store, following) is following
        return bool(same) and store.written_status().state not in ENDED

    while goes_on() and owner_is_alive():
        time.sleep(1)
    if following and goes_on():
        store.request("stop")
        while goes_on():
            following.status()
            time.sleep(1)


if __name__ == "__main__":
    stop_with_owner(RunFolder.open(Path(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
