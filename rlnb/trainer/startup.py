"""The first steps of a trainer's process, which come before NumPy and torch load."""

import argparse
import faulthandler
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlnb._util.exits import end_at_once_on_crash
from rlnb._util.processes import loading, thread_variables
from rlnb.store import home, logs
from rlnb.store.failure import Failure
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
    end_at_once_on_crash()
    folder = RunFolder(home.pinned(RunFolder.open(arguments.folder).path))
    if arguments.lease:  # Windows appends only through a descriptor that we have opened ourselves.
        logs.print_to(folder.logs / "trainer.log")
    os.environ.update(thread_variables(folder.settings()["threads"]))
    return folder, arguments


def start_heartbeat(folder: RunFolder, arguments: argparse.Namespace) -> Heartbeat:
    lease = Lease(folder.path / "leases", arguments.lease) if arguments.lease else folder.claim()
    lease.hand_to(os.getpid())
    return Heartbeat(folder, lease, arguments.parent)


@contextmanager
def reporting_imports(heartbeat: Heartbeat) -> Iterator[None]:
    """A broken installation ends the run with its error, though nobody sees the exit code."""
    try:
        with loading():
            yield
    except Exception as error:
        failure = broken_installation(error)
        heartbeat.end("failed", failure.summary, failure)
        raise


def broken_installation(error: Exception) -> Failure:
    return Failure(
        "machine",
        f"the trainer could not load its packages: {type(error).__name__}: {error}",
        f"Mend the installation of {sys.executable}, and go on with run.resume().",
        traceback="".join(traceback.format_exception(error)),
    )
