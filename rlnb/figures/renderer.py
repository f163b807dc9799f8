"""The drawing process: it keeps a figure source, and answers the notebook through its pipes.

Drawn in the kernel, frames would fight the user's cells for the interpreter, and matplotlib's
global state would leak both ways.
"""

import os
import pickle
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from rlnb._util import messages
from rlnb._util.child import liveness
from rlnb._util.processes import loading
from rlnb.figures.picture import FigureSource, Picture, still
from rlnb.store.code import import_object

NICENESS = 10  # at 19, a frame would wait for seconds behind busy workers


class Renderer:
    """The requests that the notebook can make."""

    _source: FigureSource

    def set_up(self, paths: list[str], source: str, arguments: bytes) -> None:
        sys.path[:0] = [path for path in paths if path not in sys.path]
        with loading():
            make = import_object(source)
        self._source = make(*pickle.loads(arguments))

    def frame(self, view: Any) -> Picture | None:
        return self._source.frame(view)

    def still(self, view: Any) -> Picture:
        return replace(still(self._source.figure(view)), panels=self._source.offered)

    def save(self, view: Any, paths: list[str]) -> None:
        figure = self._source.figure(view)
        for path in paths:
            figure.savefig(path, dpi=300)

    def give_way(self) -> None:
        with suppress(psutil.Error):
            psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", NICENESS))

    def answer(self, request: bytes) -> messages.Reply:
        """The reply's notes are the processor seconds that the request took."""
        began, value, error = time.process_time(), None, None
        try:
            value = messages.dispatch(self, request)
        except Exception as raised:
            error = "".join(traceback.format_exception_only(raised)).strip()
        return messages.Reply(value, error, time.process_time() - began)


def _end_with(kernel: int) -> None:
    """End of input is not enough: a panel may hang, or a fork of the kernel keep the pipe."""
    is_alive = liveness(kernel)
    while is_alive():
        time.sleep(0.5)
    os._exit(0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    messages.serve(messages.to_parent(), Renderer().answer)
    os._exit(0)  # a thread that a panel started must not keep the process alive
