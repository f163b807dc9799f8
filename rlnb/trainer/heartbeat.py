"""The trainer's contact with the outside: it writes the status, and hears requests and signals."""

import os
import re
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rlnb._util.child import liveness
from rlnb._util.clock import awake
from rlnb.store import logs
from rlnb.store.failure import Failure
from rlnb.store.folder import RunFolder, State, is_full
from rlnb.store.lease import Lease

_LISTEN = 0.1  # seconds between looks at the requests
_WRITE = 0.25  # seconds between writes of the status
_HICCUP_SECONDS = 30.0
_ORPHAN_SECONDS = 6.0  # to stop in good order once the notebook is gone
_TRASH = re.compile(r"/\.?Trash(es|-\d+)?/")


class Stop(Exception):
    """The run is to stop, for the reason given."""


class Heartbeat:
    """It runs in a thread, so that the status stays fresh during a long round or update."""

    def __init__(
        self, folder: RunFolder, lease: Lease, parent: int | None, owns_process: bool = True
    ) -> None:
        self.lease = lease
        self.status = replace(folder.written_status(), lease=lease.number)
        self.status.state, self.status.reason, self.status.failure = "starting", "", None
        self.pause_wanted = False
        self.saved = False  # from then on the environments may take their time to close
        self.before_writing: list[Callable[[], None]] = []
        self._folder, self._began_in = folder, folder.path.resolve()
        self._stop_reason = ""
        self._error: OSError | None = None
        self._orphaned_at: float | None = None
        self._done = threading.Event()
        self._parent_is_alive = liveness(parent) if parent else lambda: True
        self.owns_process = owns_process
        for number in (signal.SIGTERM, signal.SIGINT) if owns_process else ():
            signal.signal(number, lambda n, _: self.stop(f"Stopped by {signal.Signals(n).name}."))
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    def check(self) -> None:
        """Raise if the run is to end. The main thread calls this wherever its state is whole."""
        if self._error:
            raise self._error
        if self._stop_reason:
            raise Stop(self._stop_reason)

    def end(self, state: State, reason: str, failure: Failure | None = None) -> None:
        """Write the last status, which frees the folder."""
        self._done.set()
        self._thread.join()
        self._trim_logs()
        self._write_last(state, reason, failure)

    def _write_last(self, state: State, reason: str, failure: Failure | None = None) -> None:
        self._folder.reserve_space(False)
        ending = replace(self.status, state=state, reason=reason, failure=failure, speed=0.0)
        self._folder.write_status(ending)

    def _run(self) -> None:
        written, had_episodes = awake() - _WRITE, False
        while not self._done.wait(_LISTEN):
            try:
                self._listen()
                # The user is waiting to see the first episodes.
                if awake() - written >= _WRITE or (self.status.episodes and not had_episodes):
                    had_episodes = bool(self.status.episodes)
                    self._write()
                    written = awake()
            except OSError as error:  # a network disk's hiccup must not end hours of work
                if is_full(error) or awake() - written > _HICCUP_SECONDS:
                    self._error = self._error or error

    def _listen(self) -> None:
        if self._folder.requested("stop"):
            self.stop("Stopped on request.")
        self.pause_wanted = self._folder.requested("pause")
        if self._orphaned_at is None and not self._parent_is_alive():
            self._orphaned_at = awake()
            self.stop("Stopped because the notebook or script that started it has ended.")
        if self._orphaned_at and not self.saved and awake() - self._orphaned_at > _ORPHAN_SECONDS:
            with suppress(OSError):
                self._write_last("stopped", f"{self._stop_reason} No time was left to checkpoint.")
            os._exit(0)  # the last checkpoint stands, and the reapers end the workers

    def _write(self) -> None:
        if self.lease.superseded():
            print(reason := "Another trainer has taken over this folder, so this one ends.")
            if not self.owns_process:
                self._error = OSError(reason)
                return
            os._exit(1)
        self.lease.beat()
        # JupyterLab deletes a folder by moving it, and nobody would stop a run there.
        if (path := self._folder.path.resolve()) != self._began_in and _TRASH.search(str(path)):
            self.stop("Stopped because its folder was moved to the trash.")
        # The copy comes first, so that the tables are never behind the status that is written.
        status = replace(self.status, notes=dict(self.status.notes))
        for action in self.before_writing:
            action()
        self._folder.write_status(status)
        self._trim_logs()

    def _trim_logs(self) -> None:
        for log in self._folder.logs.glob("*.log"):
            logs.trim(log)
