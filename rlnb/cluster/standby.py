"""Keeping watch over a job from another of its nodes, in case its first node is lost."""

import time
from pathlib import Path

from rlnb.cluster.watcher import Watcher
from rlnb.store.folder import RunFolder

_SECONDS = 2.0  # between looks at the trainer's heartbeat


class Standby(Watcher):
    """Does what a notebook that follows the run would do, when there is no such notebook."""

    def __init__(self, folder: Path, job: str) -> None:
        super().__init__(RunFolder(folder), {"id": job, "host": None})

    def run(self) -> None:
        """Never returns: the scheduler ends this process with the job."""
        while True:
            time.sleep(_SECONDS)
            try:
                if self._is_heard():
                    self._polls.restart()
                elif self._polls.due():
                    self._poll()
            except OSError:  # a network disk's hiccup must not end the watch
                continue

    def _is_current(self) -> bool:
        return True  # it lives no longer than its job
