"""The first steps of a trainer's process, which come before NumPy and torch load."""

import argparse
import faulthandler
import os
from pathlib import Path

from rlnb._util.processes import thread_variables
from rlnb.store.folder import RunFolder
from rlnb.store.lease import Lease
from rlnb.trainer.heartbeat import Heartbeat


def open_run(description: str | None) -> tuple[RunFolder, argparse.Namespace]:
    """Read the command line, and set this process up for the run that it names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lease", type=int, help="the lease that the caller took for this trainer")
    parser.add_argument("--parent", type=int, help="the process whose end stops the run")
    arguments = parser.parse_args()
    faulthandler.enable()
    folder = RunFolder.open(arguments.folder)
    os.environ.update(thread_variables(folder.settings()["threads"]))
    return folder, arguments


def start_heartbeat(folder: RunFolder, arguments: argparse.Namespace) -> Heartbeat:
    lease = Lease(folder.path / "leases", arguments.lease) if arguments.lease else folder.claim()
    lease.hand_to(os.getpid())
    return Heartbeat(folder, lease, arguments.parent)
