"""The command line that a trainer's process is started with, here or for a cluster."""

import argparse
import faulthandler
import os
from pathlib import Path

from rlnb._util.processes import thread_variables
from rlnb.store.folder import RunFolder


def prepare(description: str | None) -> tuple[RunFolder, int | None, int | None]:
    """Set this process up for its run, before NumPy loads. Returns folder, lease and parent."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lease", type=int, help="the lease that the caller took for this trainer")
    parser.add_argument("--parent", type=int, help="the process whose end stops the run")
    arguments = parser.parse_args()
    faulthandler.enable()
    folder = RunFolder.open(arguments.folder)
    os.environ.update(thread_variables(folder.settings()["threads"]))
    return folder, arguments.lease, arguments.parent
