"""The live dashboard of one run."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import ipywidgets

from rlnb.figures.panels import View, check_panels, portable
from rlnb.store.folder import ENDED, RunFolder, Status
from rlnb.widgets.controls import Controls
from rlnb.widgets.kernel import shell, start_thread
from rlnb.widgets.live_figure import LiveFigure
from rlnb.widgets.markup import WIDTH, block, note
from rlnb.widgets.output import CellOutput
from rlnb.widgets.summary import FailureCounts, headline, remarks

FIGURE = "rlnb.figures.run_figure:RunFigure"
TICK = 0.5  # seconds between looks at the status

_INTERRUPT = "To stop, interrupt the kernel (■)."
_BUTTONS = " rlnb.start in place of rlnb.train gives buttons, and leaves the notebook free."


class ShownRun(Protocol):
    """What a dashboard needs of a run. A request returns once the trainer has acted on it."""

    store: RunFolder

    def status(self) -> Status: ...
    def reopening(self) -> str: ...
    def pause(self) -> None: ...
    def unpause(self) -> None: ...
    def stop(self) -> None: ...


class Dashboard:
    """Follows a run in `.widget`, until the run ends."""

    def __init__(
        self, run: ShownRun, panels: Sequence[Any] | None = None, *, blocking: bool = False
    ) -> None:
        check_panels(panels, live=False)
        sent = panels and [portable(panel) for panel in panels]
        self._run, self._blocking = run, blocking
        self._recorded = bool(run.store.settings().get("recorded"))
        self._failures = FailureCounts(run.store)
        self._output: CellOutput | None = None
        self._requests: list[str] = []  # those that the trainer has not acted on yet
        self._error = ""
        self._wake = threading.Event()
        self._closing = False
        self._failed_at_once = False  # then empty panels would only push the diagnosis down
        self.controls = Controls(self._set_view, self._act, steers=not self._recorded)
        self._headline = ipywidgets.HTML(layout={"margin": "0"})
        self._remarks = ipywidgets.HTML(layout={"margin": "0"})
        self._header = ipywidgets.VBox(layout={"max_width": f"{WIDTH}px"})
        self._refresh()
        self.figure = LiveFigure(FIGURE, (run.store, sent), View(), self.controls.offer)
        self.widget = ipywidgets.VBox([self._header, self.figure.widget])
        self.widget.add_class("rlnb-dashboard")

    def start(self) -> "Dashboard":
        """Begin to follow the run, for a caller that shows the widget itself."""
        self._thread = start_thread(self._follow)
        return self

    def display(self) -> "Dashboard":
        """Show it in the running cell, where it leaves its last picture."""
        self._output = CellOutput(self.widget, f"A run's dashboard. {self._run.reopening()}")
        shell().events.register("post_run_cell", self._after_cell)
        return self.start()

    def finish(self) -> None:
        """Wait for the last picture, if the run has ended. Otherwise stay live, with buttons."""
        if self._run.status().state in ENDED:
            self.close()
        else:
            self._blocking = False
            self._wake.set()

    def close(self) -> None:
        """Stop following, and return once no thread or process of ours is left."""
        self._closing = True
        self._wake.set()
        try:
            self._thread.join()
        finally:  # a second interrupt gives up the last picture
            self.figure.abandon()

    def _follow(self) -> None:
        while True:
            # This is read first, so that a run that ended before the closing is shown as ended.
            closed = self._closing or not self.widget.comm or (self._output and self._output.closed)
            if (ended := self._poll()) or closed:
                break
            self._wake.wait(TICK)
            self._wake.clear()
        if not ended:
            self._remarks.value += block(note("No longer live: run.show() follows it again."))
        self._header.children = [self._headline, self._remarks]
        (self.figure.abandon if self._failed_at_once else self.figure.finish)()
        self._freeze()

    def _poll(self) -> bool:
        """Bring the header up to date. True once there is no more to follow."""
        try:
            return self._refresh() in ENDED
        except (OSError, ValueError) as error:  # a network disk may come back; a deleted run not
            reason = getattr(error, "strerror", error)
            self._remarks.value = block(note(f"Cannot read the run's folder: {reason}", "error"))
            return not self._run.store.path.exists()

    def _refresh(self) -> str:
        status, settings = self._run.status(), self._run.store.settings()
        self._failed_at_once = status.state == "failed" and not (status.steps or status.episodes)
        words = remarks(settings, status, self._failures.read(), diagnose=not self._blocking)
        words += self._error and block(note(self._error, "error"))
        if self._blocking and status.state not in ENDED:
            words += block(note(_INTERRUPT + _BUTTONS * (not self._recorded), "quiet"))
        self._headline.value, self._remarks.value = headline(settings, status), words
        self.controls.follow(status.state, list(self._requests))
        # Remarks come and go below the buttons, so that the buttons do not move.
        controls = [] if self._blocking or status.state in ENDED else [self.controls.widget]
        self._header.children = [self._headline, *controls, self._remarks]
        return status.state

    def _set_view(self, view: View) -> None:
        self.figure.set_view(view)

    def _act(self, action: str) -> None:
        if action == "save":
            self.figure.save(self._run.store.path.name)
            return
        requests = {"pause": self._run.pause, "resume": self._run.unpause, "stop": self._run.stop}
        self._requests.append(action)
        start_thread(self._request, action, requests[action])  # the kernel must not wait for it
        self._wake.set()

    def _request(self, action: str, request: Callable[[], None]) -> None:
        try:
            request()
            self._error = ""
        except Exception as error:
            self._error = f"Could not {action} the run: {error}"
        self._requests.remove(action)
        self._wake.set()

    def _freeze(self) -> None:
        if self._output:
            drawn = () if self._failed_at_once else (self.figure.picture, self.figure.problem)
            self._output.freeze(self._headline.value + self._remarks.value, *drawn)

    def _after_cell(self, result: object = None) -> None:
        """Send the last picture again, as output of the cell that saw the run end.

        nbclient and papermill listen only to the running cell, and may end the kernel after it.
        """
        with suppress(OSError, ValueError):
            if self._thread.is_alive() and self._run.status().state not in ENDED:
                return
        shell().events.unregister("post_run_cell", self._after_cell)
        self.close()
        self._freeze()


def show_run(
    run: ShownRun, panels: Sequence[Any] | None = None, *, blocking: bool = False
) -> Dashboard:
    """Display a run's dashboard. `blocking` says that the cell will wait, so no button can work."""
    if not hasattr(shell(), "kernel"):
        raise RuntimeError(
            "The live dashboard needs a Jupyter notebook. Elsewhere, run.plot() gives the same "
            "picture as a figure: run.plot().savefig('run.png')."
        )
    return Dashboard(run, panels, blocking=blocking).display()
