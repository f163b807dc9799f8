"""Ways to give the worker task a process. Each returns a future of the process's exit code."""

import pickle
import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from rlnb._util.processes import apart, python_command
from rlnb.worker.service import serve

Exit = Future[int | None]
Launcher = Callable[[tuple[Any, ...], dict[str, str]], Exit]  # `serve`'s arguments, environment


def on_loky(arguments: tuple[Any, ...], environment: dict[str, str]) -> Exit:
    """As a joblib task."""
    from joblib import Parallel, ParallelBackendBase, delayed
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    class OwnExecutor(ParallelBackendBase):  # type: ignore[misc]
        """Loky with an executor for this one task. In joblib's shared executor a worker's death
        kills its siblings, and their exit codes hide which one died."""

        def effective_n_jobs(self, n_jobs: int) -> int:
            return 2  # with 1, joblib would run the task in the caller

        def submit(self, task: Any, callback: Any = None) -> Any:
            future = executor.submit(task)
            future.add_done_callback(callback)  # joblib counts finished tasks by it
            return future

        def retrieve_result(self, future: Any, timeout: float | None = None) -> Any:
            return future.result()

    def run() -> int | None:
        try:
            Parallel(n_jobs=2, backend=OwnExecutor(nesting_level=0))([delayed(serve)(*arguments)])
        except BrokenProcessPool as error:
            code = re.search(r"exit codes of the workers are \{\w+\((-?\d+)\)", str(error))
            return int(code[1]) if code else None
        finally:
            executor.shutdown(wait=False)
        return 0

    executor = ProcessPoolExecutor(max_workers=1, env=environment)
    return _in_thread(run)


def as_subprocess(
    arguments: tuple[Any, ...], environment: dict[str, str], main: Sequence[str] = ("rlnb.worker",)
) -> Exit:
    """Without joblib, for a caller that is not a trainer: a notebook, or a task on Dask."""
    with arguments[-1].open("ab") as log:
        process = subprocess.Popen(
            [*python_command(main[0]), *main[1:]],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            **apart(),
        )

    def run() -> int:
        process.communicate(pickle.dumps(arguments))
        return process.returncode

    return _in_thread(run)


def _in_thread(function: Callable[[], int | None]) -> Exit:
    future: Exit = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
