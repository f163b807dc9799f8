"""Ways to give the worker task a process. Each returns a future of the process's exit code."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from rlnb._util.child import Child, in_thread
from rlnb._util.processes import python_command
from rlnb.worker.service import serve

Exit = Future[int | None]
Launcher = Callable[[tuple[Any, ...], dict[str, str]], Exit]  # `serve`'s arguments, environment


class _NoBackend:
    """Arrives as joblib's "not set", so that a `Parallel` inside a task is like any other."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _not_set, ()


def _not_set() -> Any:
    from joblib.parallel import default_parallel_config

    return default_parallel_config["backend"]


def as_joblib_task(
    submit: Callable[[Any], Any], function: Any, *arguments: Any, nested: Any = "threading"
) -> Any:
    """Run one long task through joblib, and wait for its result.

    joblib's own backends are made for many short tasks: loky's kills every worker when one dies,
    and Dask's polls a hundred times a second. So `submit` places the task and returns its future.
    `nested` is the backend of a `Parallel` inside the task.
    """
    from joblib import Parallel, ParallelBackendBase, delayed

    class Backend(ParallelBackendBase):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            return n_jobs  # there is no pool to limit it

        def get_nested_backend(self) -> tuple[Any, None]:
            return nested, None

        def submit(self, task: Any, callback: Any = None) -> Any:
            future = submit(task)
            future.add_done_callback(callback)  # joblib counts finished tasks by it
            return future

        def retrieve_result(self, future: Any, timeout: float | None = None) -> Any:
            return future.result()

    # n_jobs is an upper limit, and joblib takes 1 to mean "in the caller's process".
    return Parallel(n_jobs=2, backend=Backend(nesting_level=0))([delayed(function)(*arguments)])[0]


def prepare_loky() -> None:
    """Do once, before any thread calls `on_loky`, what is unsafe beside other threads.

    An import of one of joblib's parts would not wait for the whole. And on Windows loky's resource
    tracker inherits every pipe that is on its way to another child, as in `import torch`, whose
    reader then waits for good.
    """
    from joblib.externals.loky.backend import resource_tracker

    resource_tracker.ensure_running()


def on_loky(arguments: tuple[Any, ...], environment: dict[str, str]) -> Exit:
    """As a joblib task on a loky executor of its own, so that its death harms no other worker.

    It gives the process a second to appear before it returns.
    """
    from joblib.externals.loky import ProcessPoolExecutor
    from joblib.externals.loky.backend.context import LokyContext
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    class Context(LokyContext):  # type: ignore[misc]
        """Keeps the executor's process, whose exit code says how the worker died."""

        def Process(self, **options: Any) -> Any:
            self.process = super().Process(**options)
            return self.process

    def submit(task: Any) -> Any:
        future = executor.submit(task)
        launched.set()
        return future

    def run() -> int | None:
        try:
            as_joblib_task(submit, serve, *arguments, nested=_NoBackend())
        except TerminatedWorkerError:
            return context.process.exitcode  # type: ignore[no-any-return]
        finally:
            launched.set()
            executor.shutdown(wait=False)
        return 0

    executor = ProcessPoolExecutor(1, context=(context := Context()), env=environment)
    launched = threading.Event()
    ending = in_thread(run)
    launched.wait(1)
    return ending


def as_subprocess(
    arguments: tuple[Any, ...],
    environment: dict[str, str],
    directory: str | None = None,
    paths: Sequence[str] = (),
) -> Exit:
    """Without joblib, for a caller that is not a trainer: a notebook, or a task on Dask.

    The worker works in `directory`, and also imports from `paths`.
    """
    child = Child(python_command("rlnb.worker"), log=arguments[-1], env=environment)
    child.send((arguments, directory, list(paths)))
    child.close_input()
    return in_thread(child.wait)
