"""For `workers=0`: training in the caller's process, which is left as it was found."""

import gc
import os
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from typing import Any

import gymnasium
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlnb.config.run import RunConfig
from rlnb.store.folder import RunFolder
from rlnb.trainer.heartbeat import Heartbeat
from rlnb.trainer.session import run_to_the_end

_turn = threading.RLock()  # The generators and the thread counts belong to the whole process.


def train_here(folder: RunFolder) -> BaseException | None:
    """Train the run whose lease this process holds. Returns the error that ended it, if any."""
    config, lease = RunConfig.read(folder), folder.lease()
    assert lease
    with _borrowing_the_process(config):
        heartbeat = Heartbeat(folder, lease, parent=None, owns_process=False)
        with _stopping_at_interrupt(heartbeat):
            return run_to_the_end(folder, heartbeat)


@contextmanager
def _borrowing_the_process(config: RunConfig) -> Iterator[None]:
    with ExitStack() as undo:
        while not _turn.acquire(timeout=0.1):  # Windows cannot interrupt an endless wait.
            pass
        undo.callback(_turn.release)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_flush_denormal, False)
        undo.callback(gymnasium.registry.update, dict(gymnasium.registry))
        undo.callback(gc.unfreeze)
        undo.enter_context(threadpool_limits(config.threads))
        torch.set_num_threads(config.threads)  # threadpoolctl cannot reach the MKL inside torch
        if config.directory != os.getcwd():
            undo.enter_context(chdir(config.directory))
        undo.enter_context(torch.enable_grad())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def _stopping_at_interrupt(heartbeat: Heartbeat) -> Iterator[None]:
    """A first interrupt waits for the round's end and its checkpoint. A second one does not."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()

    def interrupt(*_: Any) -> None:
        interrupted.set()
        heartbeat.stop("Stopped by an interrupt.")
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if interrupted.is_set():
        raise KeyboardInterrupt
