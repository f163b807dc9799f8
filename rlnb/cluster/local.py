"""Starting a trainer on this machine."""

import os
from contextlib import suppress
from typing import Any

from rlnb._util.child import Orphan, in_thread
from rlnb._util.exits import killed_for_memory, memory_kills
from rlnb._util.processes import child_environment, python_command
from rlnb.config.run import RunConfig
from rlnb.store.folder import RunFolder
from rlnb.store.lease import Lease


def start_trainer(config: RunConfig, store: RunFolder, lease: Lease, security: Any = None) -> None:
    """Hand the lease to a new trainer. Dask's `security` goes through a pipe, to stay private."""
    command = python_command("rlnb.cluster.main" if config.cluster else "rlnb.trainer")
    parent = [] if config.detach else [f"--parent={os.getpid()}"]
    kills = memory_kills()
    trainer = Orphan(
        [*command, str(store.path), f"--lease={lease.number}", *parent],
        log=store.logs / "trainer.log",
        cwd=config.directory,
        env=child_environment(config.threads),
    )
    lease.hand_to(trainer.pid)
    if security:
        trainer.send(security)
    trainer.close_input()

    def note_exit() -> None:
        with suppress(OSError):  # the folder may have been moved since
            if exit_code := trainer.wait():
                lease.note_exit(exit_code, killed_for_memory(exit_code, kills))

    in_thread(note_exit)
