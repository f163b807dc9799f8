"""What a Python process of ours starts with: its command, environment and import paths."""

import gc
import multiprocessing
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

START_METHOD = "RLNB_START_METHOD"  # the one that the user has chosen for multiprocessing
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def python_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def thread_variables(threads: int) -> dict[str, str]:
    """Matrix products round differently on one thread and on two, so the shell has no say."""
    return dict.fromkeys(THREAD_VARIABLES, str(threads))


def child_environment(threads: int = 1) -> dict[str, str]:
    """Our environment, for a child that imports rlnb and has no screen."""
    environment = {**os.environ, **thread_variables(threads)}
    environment.update(MPLBACKEND="agg", PYTHONUNBUFFERED="1", PYTHONIOENCODING="utf-8")
    # A file of the user's called signal.py must not stand in for the standard library's.
    environment["PYTHONSAFEPATH"] = "1"
    method = multiprocessing.get_start_method(allow_none=True)
    if method and not multiprocessing.parent_process():  # a child has its parent's, such as Dask's
        environment[START_METHOD] = method
    home = Path(__file__).resolve().parents[2]
    if home != Path(sysconfig.get_path("purelib")).resolve():  # used from a checkout, perhaps
        paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(home)]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))
    return environment


def user_paths() -> list[str]:
    """The places on `sys.path` that are the user's rather than this Python's."""
    ours = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
    ours |= {Path(sys.base_prefix, "DLLs").resolve(), Path(sys.base_prefix).resolve()}
    paths = [Path(entry or ".").resolve() for entry in sys.path if isinstance(entry, str)]
    theirs = [
        path
        for path in paths
        if path.exists() and path not in ours and path.name not in ("lib-dynload", "site-packages")
    ]
    return list(dict.fromkeys(map(str, theirs)))


def is_users_module(name: str) -> bool:
    """Whether an imported module is a file of the user's, rather than an installed package."""
    package = name.partition(".")[0]
    if package in ("rlnb", "__main__", "__mp_main__") or package in sys.stdlib_module_names:
        return False
    file = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
    return file.endswith(".py") and "site-packages" not in file and "dist-packages" not in file


def import_from(paths: list[str]) -> None:
    """Let this process import what the notebook could: as there, after the standard library."""
    packages = (i for i, entry in enumerate(sys.path) if entry.endswith("-packages"))
    at = next(packages, len(sys.path))
    sys.path[at:at] = [path for path in paths if path not in sys.path]


@contextmanager
def loading() -> Iterator[None]:
    """Large imports make a great many objects that live for good. The collector leaves those be."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
