"""Steering a run: pausing, stopping and resuming it."""

import time
from collections.abc import Collection
from typing import Any, Literal

from rlnb._util.arguments import flag
from rlnb._util.warn import warn
from rlnb.api.launch import free_slots, launcher
from rlnb.api.reader import RunReader
from rlnb.config.run import RunConfig, resumed_config, warn_of_redefined
from rlnb.store.failure import Failed
from rlnb.store.folder import ENDED, Request

POLL = 0.05  # seconds between looks at the status
Outcome = Literal["resumed", "unpaused", "finished", "failed"]


class RunControl(RunReader):
    """Each request returns once the trainer has acted on it."""

    def pause(self) -> None:
        self._ask("pause", until=(*ENDED, "paused", "queued"))

    def unpause(self) -> None:
        self.store.request("pause", wanted=False)
        while self.status().state == "paused":
            time.sleep(POLL)

    def stop(self) -> None:
        self._ask("stop", until=ENDED)

    def resume(self, options: dict[str, Any], waits: bool = False) -> Outcome:
        """Go on, with a new trainer unless the run is only paused and nothing changes."""
        if "folder" in options:
            raise ValueError(
                "A resume stays in its folder. To branch off, copy it and open the copy."
            )
        if (keep_replay := options.pop("keep_replay", None)) is not None:
            flag("keep_replay", keep_replay)
        status = self.status()
        if status.state not in (*ENDED, "paused"):
            raise watcher.busy(status.state) if (watcher := self.watcher()) else self.store.busy()
        config = resumed_config(RunConfig.read(self.store, status), options, free_slots)
        if "steps" in options and config.steps <= status.steps:
            raise ValueError(
                f"steps={config.steps:,} is the new total, and the run has {status.steps:,} "
                "already. Give a larger number."
            )
        if status.state == "finished" and config.steps <= status.steps:
            advice = "The run has all its steps. To go on, give steps= a new total."
            warn(advice)
            return "finished"
        warn_of_redefined(config, "resume")
        if status.state == "paused":
            if not options and keep_replay is not False:
                self.unpause()
                return "unpaused"
            self.stop()
        if watcher := self.watcher():
            watcher.take_back()
        try:
            self.store.check_checkpoints(status)
        except Failed as failed:
            raise RuntimeError(
                f"resume() was refused: {failed.failure.message} {failed.failure.advice}"
            ) from None
        return "resumed" if launcher(config, waits, keep_replay)(self.store) else "failed"

    def _ask(self, request: Request, until: Collection[str]) -> None:
        if self.status().state not in ENDED:
            self.store.request(request)
            if watcher := self.watcher():
                watcher.deliver()
        while self.status().state not in until:
            time.sleep(POLL)
