"""Reading a run's status, wherever its trainer is."""

from pathlib import Path
from typing import TYPE_CHECKING

from rlnb.store.folder import JOB_RECORD, RunFolder, Status

if TYPE_CHECKING:
    from rlnb.cluster.watcher import Watcher


class RunReader:
    """A run folder, and the watcher of its Slurm job if it has one."""

    def __init__(self, store: RunFolder) -> None:
        self.store = store
        self._watcher: Watcher | None = None  # It is kept, since it may hold an ssh connection.

    def status(self) -> Status:
        return (self.watcher() or self.store).status()

    def refresh(self) -> RunFolder:
        """The folder, brought up to date if it is the local copy of a remote one."""
        if watcher := self.watcher():
            watcher.status()
        return self.store

    def watcher(self) -> "Watcher | None":
        if not (self.store.path / JOB_RECORD).exists():
            return None
        from rlnb.cluster.watcher import current

        self._watcher = current(self.store, self._watcher)
        return self._watcher

    def reopening(self) -> str:
        """The line that gets the run back."""
        here, path = Path.cwd(), self.store.path
        folder = path.relative_to(here) if path.is_relative_to(here) else path
        return f"Reopen it with: run = rlnb.open_run({folder.as_posix()!r})"
