"""Lets an environment start processes in a worker as it does in the user's own process."""

import gc
import io
import multiprocessing
import os
import pickle
import sys
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from rlnb._util.processes import START_METHOD


class _Sent(NamedTuple):
    """A function or class of the user's `__main__`, on its way to another process."""

    name: str
    address: int  # where a forked process has it already
    pickled: bytes  # for any other


_sent: dict[Any, _Sent] = {}
_globals: dict[str, Any] = {"__name__": "__main__"}  # which those that have arrived share


def allow_children() -> None:
    multiprocessing.set_start_method(os.environ.get(START_METHOD), force=True)  # not loky's
    _send_main_by_value()


def _send_main_by_value() -> None:
    """multiprocessing sends a function by its name, but the user's `__main__` is not ours."""
    setattr(ForkingPickler, "reducer_override", _reduce)  # noqa: B010 - a hook that it leaves out


def _is_main(thing: Any) -> bool:
    return isinstance(thing, type | FunctionType) and thing.__module__ == "__main__"


def _reduce(pickler: Any, thing: Any) -> Any:
    if not _is_main(thing):
        return NotImplemented
    if thing not in _sent:
        pickled = b""
        with suppress(Exception):  # It may use a lock or a library, which a fork can share.
            _Pickler(file := io.BytesIO()).dump(thing)
            pickled = file.getvalue()
        _sent[thing] = _Sent(thing.__qualname__, id(thing), pickled)
    return _load, (_sent[thing],)


def _load(sent: _Sent) -> Any:
    for thing, known in list(_sent.items()):
        if known == sent:
            return thing
    here = [thing for thing in gc.get_objects() if id(thing) == sent.address and _is_main(thing)]
    thing = here[0] if here and here[0].__qualname__ == sent.name else _unpickle(sent)
    _sent[thing] = sent
    return thing


def _unpickle(sent: _Sent) -> Any:
    if not sent.pickled:
        raise pickle.UnpicklingError(
            f"{sent.name} uses a global that cannot be pickled. Define it in a module of its own."
        )
    _send_main_by_value()  # for this process's results
    held = dict(_globals)
    thing = _Unpickler(io.BytesIO(sent.pickled)).load()
    _globals.update(held)  # such as the model that a pool's initializer has loaded
    return thing


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, thing: Any) -> str | None:
        is_globals = type(thing) is dict and thing.get("__name__") == "__main__"
        return "globals" if is_globals else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _globals


def bind_descendants() -> None:
    """Put this process where all that it starts can be ended with it."""
    if sys.platform != "win32":
        if os.getpgrp() != os.getpid():
            os.setsid()
        return
    import ctypes

    # Windows ends the members of this job when its one handle closes, which is at our end.
    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.CreateJobObjectW.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
    limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    kernel32.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
    kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # -1 is this process
