"""For `workers=0`: a worker in the trainer's own process, where a debugger can see it."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from rlnb._util import messages
from rlnb.worker.activity import Activity
from rlnb.worker.service import Worker

T = TypeVar("T")


class AtOnce(Executor):
    """Does each job in the thread that submits it, since debuggers need the main thread."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class InProcess:
    """A `Link` to such a worker. Messages are still pickled, so the two sides share nothing."""

    def __init__(self, threads: int) -> None:
        self.worker, self._threads = Worker(Activity()), threads
        self._torch_state: Any = None

    def call(self, request: bytes) -> bytes:
        with self._as_in_its_own_process():
            return messages.pickled(self.worker._answer(request))

    def cancel(self) -> None:
        """No call can be going on while the trainer says this."""

    def close(self) -> str:
        return self.worker._close()

    @contextmanager
    def _as_in_its_own_process(self) -> Iterator[None]:
        """The same bits need a generator of its own, one maths thread, and denormal numbers."""
        import torch
        from threadpoolctl import threadpool_limits

        with ExitStack() as undo:
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if self._torch_state is not None:
                torch.set_rng_state(self._torch_state)
            torch.set_flush_denormal(False)
            undo.callback(torch.set_flush_denormal, True)
            if self._threads > 1:
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                undo.enter_context(threadpool_limits(1))
                torch.set_num_threads(1)
            yield
            self._torch_state = torch.get_rng_state()
