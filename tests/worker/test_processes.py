import io
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from uuid import uuid4

import pytest
from support.runs import train, until
from support.tasks import Walk

from rlnb._util.child import Child, ChildEnded, liveness
from rlnb._util.messages import Pipes
from rlnb._util.processes import child_environment
from rlnb.store.failure import Failed
from rlnb.worker.handshake import accept, connect
from rlnb.worker.launchers import as_subprocess, on_loky
from rlnb.worker.supervisor import Supervised, ask


@pytest.fixture
def address():
    if sys.platform == "win32":
        yield rf"\\.\pipe\rlnb-test-{uuid4().hex}"
        return
    with tempfile.TemporaryDirectory() as folder:  # tmp_path may be too long for a socket
        yield str(Path(folder, "channel"))


def test_a_silent_caller_or_a_wrong_key_does_not_shut_out_the_trainer(address):
    with ThreadPoolExecutor(1) as thread:
        accepted = thread.submit(accept, address, b"key", seconds=1)
        with pytest.raises(AuthenticationError):
            until(lambda: connect(address, b"wrong"))
        with Client(address), connect(address, b"key") as ours, accepted.result() as theirs:
            ours.send_bytes(b"hello")
            assert theirs.recv_bytes() == b"hello"


def test_the_trainer_does_not_wait_for_a_worker_that_never_answers(address):
    assert connect(address, b"key") is None
    with Listener(address):
        assert connect(address, b"key", seconds=0.1) is None


def test_a_worker_that_tired_of_the_handshake_is_called_again(address):
    with Listener(address) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: listener.accept().close())  # as `accept` does with a slow caller
        assert connect(address, b"key") is None


@pytest.mark.parametrize("launcher", [on_loky, as_subprocess])
def test_a_worker_leaves_by_itself_when_its_channel_closes(launcher, tmp_path):
    with closing(Supervised(launcher, tmp_path / "log", step_timeout=60)) as worker:
        with pytest.raises(Failed, match="no_such_request"):
            ask(worker, "no_such_request")
        worker._channel.close()
        assert worker._exit.result(timeout=60) == 0


def test_a_child_may_print_and_read_and_its_end_is_described():
    code = (
        "import os, types; from rlnb._util.messages import *\n"
        "server = types.SimpleNamespace(echo=lambda x: (print(x), os.read(0, 1)), end=os._exit)\n"
        "serve(to_parent(), lambda request: Reply(dispatch(server, request), None, None))"
    )
    with closing(Child([sys.executable, "-c", code])) as child:
        is_alive = liveness(child.pid)
        assert child.call("echo", "7\n").value == (None, b"")
        assert is_alive()
        with pytest.raises(ChildEnded, match="exited with code 3"):
            child.call("end", 3)
        assert not is_alive()


@pytest.mark.parametrize("data", [b"", b"5", b"5\nfour", b"Welcome!\n", b"-1\nrest"])
def test_half_a_message_counts_as_the_end_of_the_channel(data):
    with pytest.raises(EOFError):
        Pipes(io.BytesIO(data), io.BytesIO()).recv_bytes()


WATCHED_TRAINER = """
import runpy, sys, threading

def note(what):
    with open("seen", "a") as file:
        print(what, threading.current_thread().name, file=file)

def watch(event, arguments):
    if event == "import" and arguments[0] in ("joblib._memmapping_reducer", "torch"):
        note(arguments[0].partition(".")[0])

def profile(frame, event, _):
    if event == "call" and frame.f_code.co_name == "spawnv_passfds":
        if "loky" in frame.f_code.co_filename:
            note("tracker")

sys.addaudithook(watch)
sys.setprofile(profile)
threading.setprofile(profile)
runpy.run_module("rlnb.trainer", run_name="__main__")
"""


@pytest.mark.windows
def test_joblib_and_its_tracker_start_before_any_thread_or_torch_can_get_in_the_way(tmp_path):
    run = train(tmp_path, Walk, steps=16)
    command = [sys.executable, "-c", WATCHED_TRAINER, run.folder]
    subprocess.run(command, cwd=tmp_path, env=child_environment(), check=True)
    seen = (tmp_path / "seen").read_text().splitlines()
    assert seen == ["joblib MainThread", "tracker MainThread", "torch MainThread"]
