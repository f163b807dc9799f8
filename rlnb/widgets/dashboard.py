"""The live dashboard of one run."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import ipywidgets

from rlnb.analysis.health.report import HealthWatch
from rlnb.figures.panels import View, check_panels, portable
from rlnb.figures.picture import Picture
from rlnb.store.folder import ENDED, RunFolder, Status
from rlnb.store.output import Output
from rlnb.widgets.controls import Controls
from rlnb.widgets.kernel import Ping, shell, start_thread
from rlnb.widgets.live_figure import LiveFigure
from rlnb.widgets.markup import WIDTH, block, note
from rlnb.widgets.output import CellOutput
from rlnb.widgets.summary import FailureCounts, findings, headline, printed, remarks

FIGURE = "rlnb.figures.run_figure:RunFigure"
TICK = 0.5  # seconds between looks at the status

_BUSY = "The controls are off while a cell keeps the kernel busy."
_INTERRUPT = " To stop, interrupt the kernel (■)."
_START = " With run = rlnb.start(...) and await run in place of rlnb.train, they stay on."


class ShownRun(Protocol):
    """What a dashboard needs of a run. A request returns once the trainer has acted on it."""

    store: RunFolder

    def status(self) -> Status: ...
    def reopening(self) -> str: ...
    def pause(self) -> None: ...
    def resume(self, options: dict[str, Any]) -> object: ...
    def stop(self) -> None: ...


class Dashboard:
    """Shows a run in `.widget`. A thread follows it while it goes on, and again after a Resume.

    `blocking` says that the cell waits for the run, and raises its failure. `on_resume` is called
    when the button has resumed the run.
    """

    def __init__(
        self,
        run: ShownRun,
        panels: Sequence[Any] | None = None,
        *,
        blocking: bool = False,
        on_resume: Callable[[], None] = lambda: None,
    ) -> None:
        check_panels(panels, live=False)
        sent = panels and [portable(panel) for panel in panels]
        self._run, self._blocking, self._on_resume = run, blocking, on_resume
        self._waited_for = blocking
        self._recorded = bool(run.store.settings().get("recorded"))
        self._failures = FailureCounts(run.store)
        self._health, self._prints = HealthWatch(run.store), Output(run.store.logs)
        self._printed: list[str] = []
        self._ping = Ping(doubtful=blocking)
        self._output: CellOutput | None = None
        self._requests: list[str] = []  # those that the trainer has not acted on yet
        self._error = self._words = ""
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        self._lock = threading.Lock()  # so that no click comes just as the thread decides to end
        self._following = self._closed = self._ended = False
        self._failed_at_once = False  # then empty panels would only push the diagnosis down
        self.controls = Controls(self._set_view, self._act, steers=not self._recorded)
        self._headline, self._remarks = (ipywidgets.HTML(layout={"margin": "0"}) for _ in range(2))
        self._refresh()
        self.figure = LiveFigure(FIGURE, (run.store, sent), View(), self._drawn, not self._ended)
        # Remarks come and go below the controls, so that the controls do not move.
        parts = [self._headline, self.controls.widget, self._remarks, self.figure.widget]
        self.widget = ipywidgets.VBox(parts, layout={"max_width": f"{WIDTH}px"})
        self.widget.add_class("rlnb-dashboard")

    def start(self) -> "Dashboard":
        """Look at the run now, and follow it for as long as it goes on."""
        with self._lock:
            self._wake.set()
            if not self._following:
                self._following = True
                self._thread = start_thread(self._follow, self._thread)
        return self

    def display(self) -> "Dashboard":
        """Show it in the running cell."""
        description = f"A run's dashboard. {self._run.reopening()}"
        self._output = CellOutput(self.widget, description, self._words)
        shell().events.register("post_run_cell", self._after_cell)
        return self.start()

    def finish(self) -> None:
        """The cell waits no longer. If the run has ended, wait for the last picture."""
        self._join()
        self._blocking &= not self._following

    def close(self) -> None:
        """Stop following, and return once no thread or process of ours is left."""
        self._closed = True
        self._join()
        self.figure.abandon()

    def _join(self) -> None:
        """Wait for the thread's end, unless the run goes on, as after a Resume meanwhile."""
        self._wake.set()
        try:
            while self._thread and self._thread.is_alive() and (self._closed or not self._going()):
                self._thread.join(TICK)
        except KeyboardInterrupt:  # a second interrupt gives up the last picture
            self.figure.abandon()
            raise

    def _going(self) -> bool:
        with suppress(OSError, ValueError):
            return self._run.status().state not in ENDED
        return False

    def _follow(self, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
        while True:
            self._wake.clear()
            # These are read first, so that the status is newer than they are.
            closed = self._closed or not self.widget.comm or (self._output and self._output.closed)
            waiting = bool(self._requests)
            self._poll()
            self.figure.widget.layout.display = "none" if self._failed_at_once else "flex"
            self.figure.set_live(not self._ended)
            with self._lock:
                if closed or (self._ended and not waiting and not self._wake.is_set()):
                    self._following = False
                    break
            self._snapshot()
            self._wake.wait(TICK)
        if not self._ended:
            remark = block(note("No longer live: run.show() follows it again."))
            self._remarks.value += remark
            self._words += remark
        (self.figure.abandon if self._failed_at_once else self.figure.finish)()
        self._snapshot()

    def _poll(self) -> None:
        try:
            self._refresh(with_health=True)  # Its first look is too slow for the kernel's thread.
        except (OSError, ValueError) as error:  # a network disk may come back; a deleted run not
            reason = getattr(error, "strerror", error)
            self._remarks.value = block(note(f"Cannot read the run's folder: {reason}", "error"))
            self._ended = not self._run.store.path.exists()

    def _refresh(self, with_health: bool = False) -> None:
        requests = list(self._requests)
        status, settings = self._run.status(), self._run.store.settings()
        self._ended = status.state in ENDED
        self._failed_at_once = status.state == "failed" and not (status.steps or status.episodes)
        enabled = self._ended or self._ping.answered()
        self.controls.follow(status, settings.get("steps"), requests, enabled)
        words = remarks(settings, status, self._failures.read(), diagnose=not self._blocking)
        if with_health:
            self._health.look(status)
        if not self._waited_for:  # A cell that waits prints these itself.
            self._printed += [line.text for line in self._prints.read(final=self._ended)]
        words += findings(self._health.findings) + printed(self._printed)
        words += block(note(self._run.reopening(), "quiet"))
        self._headline.value = headline(settings, status)
        self._words = self._headline.value + words
        if not enabled:
            advice = _INTERRUPT + _START * (not self._recorded) if self._blocking else ""
            words += block(note(_BUSY + advice, "quiet"))
        self._remarks.value = words + (self._error and block(note(self._error, "error")))

    def _drawn(self, picture: Picture) -> None:
        self.controls.offer(picture)
        self._snapshot()

    def _snapshot(self) -> None:
        if self._output and self._failed_at_once:
            self._output.snapshot(self._words, None)
        elif self._output:
            words, live = self._words + self.figure.problem_html(), self._following
            self._output.snapshot(words, self.figure.picture, live=live)

    def _set_view(self, view: View) -> None:
        self.figure.set_view(view)
        self.start()  # the run may have been resumed from elsewhere

    def _act(self, action: str) -> None:
        if action != "save":
            self._requests.append(action)
            self._blocking &= not self._ended  # no cell raises a failure after this Resume
            start_thread(self._request, action)  # the kernel must not wait for the trainer
            self.start()
        elif self.controls.any_panel:
            self.figure.save(self._run.store.path.name)
        else:
            self.figure.say("Nothing was saved, since all panels are off.", "warning")

    def _request(self, action: str) -> None:
        try:
            if action == "resume":
                self._run.resume(self.controls.resume_options)
                self._on_resume()
            else:
                getattr(self._run, action)()
            self._error = ""
        except Exception as error:
            self._error = f"Could not {action} the run: {error}"
        self._requests.remove(action)
        self._wake.set()

    def _after_cell(self, result: object = None) -> None:
        """Send the snapshot again, as output of the cell that has just ended.

        nbclient and papermill listen only to the running cell, and may end the kernel after it.
        """
        if not (self._following and self._going()):
            shell().events.unregister("post_run_cell", self._after_cell)
            self._join()
        self._snapshot()


def show_run(
    run: ShownRun, panels: Sequence[Any] | None = None, *, blocking: bool = False
) -> Dashboard:
    """Display a run's dashboard. `blocking` says that the cell will wait for the run."""
    if not hasattr(shell(), "kernel"):
        raise RuntimeError(
            "The live dashboard needs a Jupyter notebook. Elsewhere, run.plot() gives the same "
            "picture as a figure: run.plot().savefig('run.png')."
        )
    return Dashboard(run, panels, blocking=blocking).display()
