"""A figure that keeps up with its data, drawn in a process of its own."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import ipywidgets
import joblib
import psutil

from rlnb.figures.picture import Picture
from rlnb.widgets.drawing import DrawingError, DrawingProcess
from rlnb.widgets.kernel import start_thread
from rlnb.widgets.markup import Tone, block, note

DUTY, SPARE_DUTY = 0.04, 0.3  # the share of one core for drawing, without idle cores and with
SHORTEST_WAIT, EAGER_WAIT = 0.4, 0.1  # seconds between frames
EAGER_FRAMES = 2  # drawn at full priority and pace, since the user is waiting for them
LINGER = 20.0  # seconds for which the process awaits another click, as it is slow to start
PATIENCE = 60.0  # seconds that the last picture may take; a user's panel can hang


class LiveFigure:
    """Shows a `rlnb.figures.picture.FigureSource` in `.widget`.

    While the data is live, quick frames follow one another. After that one sharp picture is drawn,
    and the thread and the process end. A new view, or a request to save, starts them again.

    Args:
        source: The source's class, as "module:name".
        arguments: What to make it from.
        view: What each frame is drawn with.
        on_picture: Called with each new picture, on the drawing thread.
        live: Whether the data may still change.
    """

    def __init__(
        self,
        source: str,
        arguments: tuple[Any, ...],
        view: Any,
        on_picture: Callable[[Picture], None] = lambda picture: None,
        live: bool = True,
    ) -> None:
        self.picture: Picture | None = None
        self.problem = ""  # why the picture is missing or out of date
        self._source, self._view, self._on_picture = (source, *arguments), view, on_picture
        self._image = picture_widget()
        self._message = ipywidgets.HTML(block(note("Drawing…", "quiet")))
        self.widget = ipywidgets.VBox([self._message])
        self._saves: deque[str] = deque()
        self._live, self._frames, self._linger = live, 0, 0.0
        self._outdated, self._settled = threading.Event(), threading.Event()
        self._lock = threading.Lock()  # so that no request comes just as the thread decides to end
        self._drawing = self._abandoned = False
        self._redraw()

    def set_view(self, view: Any) -> None:
        self._view = view
        self._redraw(LINGER)

    def set_live(self, live: bool) -> None:
        """Say whether the data may still change."""
        if live != self._live:
            self._live = live
            self._redraw()

    def save(self, name: str) -> None:
        """Write the figure to name.pdf and name.png, numbered so that nothing is overwritten."""
        self._saves.append(name)
        self._redraw(LINGER)

    def problem_html(self) -> str:
        return self.problem and block(note(self.problem, "error"))

    def finish(self) -> None:
        """Wait for the last picture."""
        self.set_live(False)
        try:
            settled = self._settled.wait(PATIENCE)
        except KeyboardInterrupt:
            self.abandon()
            raise
        if not settled:
            self.abandon()
            self._report(DrawingError(f"Drawing it took over {PATIENCE:g} s."))
        elif not self._linger:
            self._thread.join(1)

    def abandon(self) -> None:
        """End the thread and the process at once, with the picture as it is."""
        self._live, self._abandoned = False, True
        self._process.kill()
        self._outdated.set()
        self._thread.join()

    def _redraw(self, linger: float = 0) -> None:
        with self._lock:
            self._linger = 0 if self._live else linger
            self._settled.clear()
            self._outdated.set()
            if not self._drawing:
                self._drawing, self._abandoned, self._process = True, False, DrawingProcess()
                self._thread = start_thread(self._draw, self._process)

    def _draw(self, process: DrawingProcess) -> None:
        try:
            process.set_up(*self._source)
            self._keep_up(process)
        except DrawingError as error:
            if not self._abandoned:
                self._report(error)
            with self._lock:
                self._drawing = False
                self._settled.set()
        finally:
            process.close()

    def _keep_up(self, process: DrawingProcess) -> None:
        cost = 0.0
        while True:
            self._outdated.clear()
            live, eager = self._live, self._frames < EAGER_FRAMES
            self._show(process, "frame" if live else "still")
            if not eager:  # a running mean, so that one costly frame brings no long standstill
                cost += 0.15 * (process.cost - cost)
            if live and self._frames >= EAGER_FRAMES:
                process.ask("give_way")
            while self._saves:
                self._save(process, self._saves.popleft())
            if live:
                least = EAGER_WAIT if self._frames < EAGER_FRAMES else SHORTEST_WAIT
                self._outdated.wait(max(cost / duty(), least))
            elif self._done():
                return

    def _done(self) -> bool:
        """After a sharp picture: whether nothing more is asked for."""
        with self._lock:
            if not self._outdated.is_set():
                self._settled.set()
        self._outdated.wait(self._linger)
        with self._lock:
            self._drawing = self._outdated.is_set()
            return not self._drawing

    def _show(self, process: DrawingProcess, request: str) -> None:
        try:
            picture = process.ask(request, self._view)
        except DrawingError as error:
            if error.fatal:
                raise
            self._report(error)
            return
        if picture:
            with self._image.hold_sync():
                self._image.value, self._image.width = picture.png, str(picture.width)
            if self.problem or not self.picture:
                self.widget.children = [self._image]
            self.picture, self.problem = picture, ""
            self._frames += 1
            self._on_picture(picture)

    def _save(self, process: DrawingProcess, name: str) -> None:
        paths = unused_paths(name, ".pdf", ".png")
        try:
            process.ask("save", self._view, [str(path.resolve()) for path in paths])
            self.say(f"Saved {paths[0]} and {paths[1]}.", "good")
        except DrawingError as error:
            self.say(f"The figure could not be saved. {error}", "error")

    def _report(self, error: DrawingError) -> None:
        self.problem = f"The picture could not be brought up to date. {error}"
        self.say(self.problem, "error")

    def say(self, sentence: str, tone: Tone) -> None:
        """Show a sentence above the picture."""
        self._message.value = block(note(sentence, tone))
        self.widget.children = [self._message, *([self._image] if self.picture else [])]


def duty() -> float:
    """The share of a core that drawing may take, by the load since this thread last asked."""
    busy = psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
    # joblib counts only the cores that a container or a scheduler lets us use.
    return SPARE_DUTY if joblib.cpu_count() - busy > 2 else DUTY


def picture_widget() -> ipywidgets.Image:
    """An image that shrinks with the window and keeps its shape."""
    layout = {"max_width": "100%", "height": "auto", "align_self": "flex-start", "margin": "0"}
    return ipywidgets.Image(format="png", layout=layout).add_class("rlnb-picture")


def unused_paths(name: str, *suffixes: str, joint: str = "-") -> list[Path]:
    """A path for each suffix, with a number after the name if one of them is taken."""
    stems = (name if number == 1 else f"{name}{joint}{number}" for number in count(1))
    choices = ([Path(stem + suffix) for suffix in suffixes] for stem in stems)
    return next(paths for paths in choices if not any(path.exists() for path in paths))
