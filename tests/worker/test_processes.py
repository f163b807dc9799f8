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
from support.runs import until

from rlnb._util.child import Child, ChildEnded, liveness
from rlnb._util.messages import Pipes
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


TWO_LAUNCHERS = """
import sys, threading
from rlnb.worker import launchers

launchers.in_thread = lambda run: None
second, importers = threading.Thread(target=launchers.on_loky, args=((), {})), set()

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("joblib"):
        importers.add(threading.get_ident())
        if arguments[0] == "joblib._memmapping_reducer":
            second.start()
            second.join(0.5)

sys.addaudithook(watch)
launchers.on_loky((), {})
second.join()
print(len(importers))
"""


def test_a_launcher_waits_while_another_thread_imports_joblib():
    done = subprocess.run([sys.executable, "-c", TWO_LAUNCHERS], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("1", "")
