"""Trainers forked from a process that has imported torch, which is most of a short run's cost.

A forked trainer runs the same module with the same arguments, and starts real workers. Runs that
begin in a kernel or a script, use a cluster or have several threads get a new interpreter as ever.
So does any run within `fresh_trainers()`, and every run under `pytest --fresh-trainers`.
"""

import gc
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module
from multiprocessing.connection import Client, Connection, wait
from pathlib import Path
from unittest.mock import patch

from rlnb._util.child import Orphan
from rlnb._util.processes import child_environment, python_command

TRAINER = python_command("rlnb.trainer")
PRELOADED = ("rlnb.trainer.session", "rlnb.trainer.loop", "rlnb.algorithms.factory")


@contextmanager
def forked_trainers():
    with ExitStack() as stack:
        address = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "socket")
        starting = threading.Lock()  # a sweep starts its trials from several threads

        def start(command, **options):
            if command[: len(TRAINER)] != TRAINER or options["env"]["OMP_NUM_THREADS"] != "1":
                return Orphan(command, **options)
            with starting:
                if not address.exists():
                    stack.enter_context(_template(address))
            return _Forked(address, command[len(TRAINER) :], **options)

        with patch("rlnb.cluster.local.Orphan", start):
            yield


def fresh_trainers():
    return patch("rlnb.cluster.local.Orphan", Orphan)


@contextmanager
def _template(address):
    command = [sys.executable, "-P", __file__, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=child_environment(), **pipes) as template:
        assert template.stdout.readline() == b"ready\n"
        yield


class _Forked:
    """As much of an `Orphan` as `start_trainer` uses."""

    def __init__(self, address, arguments, *, log, cwd, env):
        self._channel = Client(str(address))
        self._channel.send((arguments, log, cwd, env))
        self.pid = self._channel.recv()

    def close_input(self):
        pass

    def wait(self):
        with self._channel:
            return self._channel.recv()


def _next_request(address):
    """Returns in a child of the template, once for each request."""
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
        print("ready", flush=True)
        while sys.stdin not in wait([listener, sys.stdin]):  # which ends even if pytest is killed
            channel = Connection(listener.accept()[0].detach())
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return channel
            channel.close()
    os._exit(0)


def _become_a_trainer(channel):
    arguments, log, cwd, environment = channel.recv()
    os.setsid()
    if pid := os.fork():  # only a parent learns how a process ended
        try:
            channel.send(pid)
            channel.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    channel.close()
    with open(os.devnull) as nothing, open(log, "ab") as file:
        os.dup2(nothing.fileno(), 0)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module(TRAINER[-1], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    for package in ("multiprocessing", "joblib.externals.loky.backend"):  # one of each serves all
        import_module(f"{package}.resource_tracker").ensure_running()
    gc.freeze()
    gc.enable()
    _become_a_trainer(_next_request(sys.argv[1]))
