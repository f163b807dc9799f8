"""Working beside a notebook's cells: threads, and widgets that respond while a cell runs."""

import contextvars
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

PING_SECONDS = 3.0  # between pings, and for the answer to one


def shell() -> Any:
    """IPython's shell, or None outside IPython."""
    return get_ipython()


def start_thread(work: Callable[..., Any], *arguments: Any) -> threading.Thread:
    """Start a thread whose output belongs to the cell that is running now."""
    context = contextvars.copy_context()
    thread = threading.Thread(
        target=context.run, args=(work, *arguments), name=f"rlnb {work.__name__}", daemon=True
    )
    thread.start()
    return thread


class Kernel:
    """Keeps widgets working while a cell awaits. Outside a kernel it does nothing."""

    def __init__(self) -> None:
        self._kernel: Any = getattr(shell(), "kernel", None)
        self.cell_is_running = self._kernel is not None  # It is a cell that asks for this first.
        if self._kernel:
            shell().events.register("pre_run_cell", lambda *_: self._set_running(True))
            shell().events.register("post_run_cell", lambda *_: self._set_running(False))
            self._handle = self._kernel.shell_handlers["comm_msg"]
            self._kernel.shell_handlers["comm_msg"] = self._handle_and_report

    @property
    def headless(self) -> bool:
        """Whether no browser is there. nbclient and papermill are the ones that take no input."""
        request = self._kernel.get_parent() if self._kernel else {}
        return not request.get("content", {}).get("allow_stdin", True)

    def serve_widgets(self) -> None:
        """Handle the widgets' messages, which ipykernel 6 queues behind a cell that awaits."""
        queue, session = getattr(self._kernel, "msg_queue", None), self._kernel.session
        for _ in range(queue.qsize() if queue else 0):
            *_, arguments = entry = self._kernel.msg_queue.get_nowait()
            senders, frames = session.feed_identities(*arguments, False) if arguments else ((), ())
            if frames and session.unpack(frames[1].bytes)["msg_type"] == "comm_msg":
                message = session.deserialize(frames, copy=False)
                self._handle_and_report(self._kernel.shell_stream, senders, message)
            else:
                self._kernel.msg_queue.put_nowait(entry)

    def _handle_and_report(self, stream: Any, senders: Any, message: dict[str, Any]) -> Any:
        """The browser holds back a widget's next change until it hears "idle" for the last one.

        ipykernel omits that during an await. A subshell, on its own thread, does report it.
        """
        result = self._handle(stream, senders, message)
        if self.cell_is_running and threading.current_thread() is threading.main_thread():
            socket = self._kernel.iopub_socket
            for state in ("idle", "busy"):  # It is busy again, since the cell goes on.
                self._kernel.session.send(socket, "status", {"execution_state": state}, message)
        return result

    def _set_running(self, running: bool) -> None:
        self.cell_is_running = running


kernel = functools.cache(Kernel)


class Ping:
    """Finds out whether the browser's messages reach the kernel while a cell runs.

    That depends on the cell, on ipykernel's version and on the front end's use of subshells.
    """

    def __init__(self, *, doubtful: bool) -> None:
        self._sent, self._echo = ipywidgets.IntText(), ipywidgets.IntText()
        ipywidgets.jsdlink((self._sent, "value"), (self._echo, "value"))  # It runs in the browser.
        # The first ping waits too, as a new widget's messages do not go to a subshell yet.
        self._deadline, self._answered = time.monotonic() + PING_SECONDS, not doubtful

    def answered(self) -> bool:
        """Call this regularly. False once an answer is overdue, and if doubtful until the first."""
        now = time.monotonic()
        if not kernel().cell_is_running:
            self._deadline, self._answered = now + PING_SECONDS, True
        elif self._echo.value != self._sent.value:
            self._answered &= now < self._deadline
        else:
            self._answered |= self._sent.value > 0
            if now >= self._deadline:
                self._sent.value += 1
                self._deadline = now + PING_SECONDS
        return self._answered
