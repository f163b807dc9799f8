"""The live dashboard of one run."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import ipywidgets
from IPython.core.getipython import get_ipython

from rlnb.figures.kinds import View, check_panels, portable
from rlnb.figures.picture import Picture
from rlnb.store.folder import ENDED, RunFolder, Status
from rlnb.widgets.controls import Controls
from rlnb.widgets.live import LivePicture
from rlnb.widgets.markup import WIDTH, block, note
from rlnb.widgets.output import Slot, html_bundle, picture_bundle
from rlnb.widgets.summary import Causes, headline, remarks
from rlnb.widgets.threads import spawn

TICK = 0.5  # seconds between looks at the status

_INTERRUPT = "To stop, interrupt the kernel (■)."
_BUTTONS = " rlnb.start in place of rlnb.train gives buttons, and leaves the notebook free."


class LiveRun(Protocol):
    """What a dashboard needs of the run that it follows."""

    store: RunFolder

    def status(self) -> Status: ...
    def reopening(self) -> str: ...
    def pause(self) -> None: ...
    def unpause(self) -> None: ...
    def stop(self) -> None: ...


class Dashboard:
    """Follows a run until it ends, in two widgets: `header` and `picture.widget`."""

    def __init__(
        self, run: LiveRun, panels: Sequence[Any] | None = None, *, blocking: bool = False
    ) -> None:
        check_panels(panels, live=False)
        sent = panels and [portable(panel) for panel in panels]
        self._run, self._blocking = run, blocking
        self._recorded = bool(run.store.settings().get("recorded"))
        self._causes = Causes(run.store)
        self._slots: list[Slot] = []
        self._errands: dict[threading.Thread, str] = {}
        self._trouble = ""
        self._wake = threading.Event()
        self._closing = False
        self._failed_at_once = False  # then empty panels would only push the diagnosis down
        self.controls = Controls(self._set_view, self._act, steers=not self._recorded)
        self._headline = ipywidgets.HTML(layout={"margin": "0"})
        self._remarks = ipywidgets.HTML(layout={"margin": "0"})
        self.header = ipywidgets.VBox(layout={"max_width": f"{WIDTH}px"})
        self.header.add_class("rlnb-dashboard")
        self._refresh()
        self.picture = LivePicture(
            "rlnb.figures.board:Board", (run.store, sent), View(), self._offer
        )
        self._thread: threading.Thread | None = None

    def start(self) -> "Dashboard":
        """Begin to follow the run, for a caller that shows the widgets itself."""
        self._thread = spawn(self._follow)
        return self

    def display(self) -> "Dashboard":
        """Show it in the running cell, where it leaves its last picture."""
        self._slots = [
            Slot(self.header, f"A run's dashboard. {self._run.reopening()}"),
            Slot(self.picture.widget, "The dashboard's picture"),
        ]
        _shell().events.register("post_run_cell", self._after_cell)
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
            if self._thread:
                self._thread.join()
        finally:  # a second interrupt gives up the last picture
            self.picture.abandon()

    def _follow(self) -> None:
        while True:
            # First this, so that a run that ended before it was closed is shown as ended.
            closed = self._closing or not self.header.comm or any(s.closed for s in self._slots)
            if (ended := self._look()) or closed:
                break
            self._wake.wait(TICK)
            self._wake.clear()
        if not ended:
            self._remarks.value += block(note("No longer live: run.show() follows it again."))
        self.header.children = [self._headline, self._remarks]
        if self._failed_at_once:
            self.picture.abandon()
        else:
            self.picture.finish()
        for errand in list(self._errands):
            errand.join(4 * TICK)
        self._leave_behind()

    def _look(self) -> bool:
        """Bring the header up to date. True once there is no more to follow."""
        try:
            return self._refresh() in ENDED
        except (OSError, ValueError) as error:  # a network disk may come back; a deleted run not
            reason = getattr(error, "strerror", error)
            self._remarks.value = block(note(f"Cannot read the run's folder: {reason}", "error"))
            return not os.path.exists(self._run.store.path)

    def _refresh(self) -> str:
        status, settings = self._run.status(), self._run.store.settings()
        self._failed_at_once = status.state == "failed" and not (status.steps or status.episodes)
        words = remarks(settings, status, self._causes.read(), diagnose=not self._blocking)
        if self._trouble:
            words += block(note(self._trouble, "error"))
        if self._blocking and status.state not in ENDED:
            words += block(note(_INTERRUPT + _BUTTONS * (not self._recorded), "quiet"))
        self._headline.value, self._remarks.value = headline(settings, status), words
        asked = [action for errand, action in list(self._errands.items()) if errand.is_alive()]
        self.controls.follow(status.state, asked[-1] if asked else None)
        # Remarks come and go below the buttons, which so stay under the pointer.
        controls = [] if self._blocking or status.state in ENDED else [self.controls.widget]
        self.header.children = [self._headline, *controls, self._remarks]
        return status.state

    def _set_view(self, view: View) -> None:
        self.picture.view = view

    def _offer(self, picture: Picture) -> None:
        if picture.panels:
            self.controls.offer(picture.panels)

    def _act(self, action: str) -> None:
        if action == "save":
            self.picture.save(self._run.store.path.name)
        else:  # these wait for the trainer, which the kernel must not
            self._errands[spawn(self._errand, action)] = action
            self._wake.set()

    def _errand(self, action: str) -> None:
        try:
            getattr(self._run, "unpause" if action == "resume" else action)()
            self._trouble = ""
        except Exception as error:
            self._trouble = f"Could not {action} the run: {error}"
        self._wake.set()

    def _leave_behind(self) -> None:
        if not self._slots:
            return
        picture, problem = self.picture.picture, self.picture.problem
        if self._failed_at_once:
            picture, problem = None, ""
        words = self._headline.value + self._remarks.value
        if problem:
            words += block(note(problem, "error"))
        self._slots[0].replace(html_bundle(words))
        self._slots[1].replace(picture_bundle(picture) if picture else html_bundle(""))

    def _after_cell(self, result: object = None) -> None:
        """Hand in the last picture again, in the name of the cell that saw the run end.

        nbclient and papermill listen only to the running cell, and may end the kernel after it.
        """
        with suppress(OSError, ValueError):
            if self._thread and self._thread.is_alive() and self._run.status().state not in ENDED:
                return
        _shell().events.unregister("post_run_cell", self._after_cell)
        self.close()
        self._leave_behind()


def show_run(
    run: LiveRun, panels: Sequence[Any] | None = None, *, blocking: bool = False
) -> Dashboard:
    """Display a run's dashboard. `blocking` says that the cell will wait, so no button can work."""
    if not hasattr(_shell(), "kernel"):
        raise RuntimeError(
            "The live dashboard needs a Jupyter notebook. Elsewhere, run.plot() gives the same "
            "picture as a figure: run.plot().savefig('run.png')."
        )
    return Dashboard(run, panels, blocking=blocking).display()


def _shell() -> Any:
    return get_ipython()
