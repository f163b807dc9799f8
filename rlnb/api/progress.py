"""Showing a run while it goes on: the dashboard in a notebook, a progress bar elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from rlnb.analysis.health.report import HealthWatch
from rlnb.api.control import RunControl
from rlnb.api.reader import RunReader
from rlnb.store.tables import TableReader


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def check_show(name: str, show: Any) -> Any:
    if not isinstance(show, bool):
        from rlnb.figures import check_panels

        if show is None:
            raise TypeError(f"{name} must be True, False or a list of panels, not None.")
        check_panels(show)
    return show


def show_live(run: RunControl, show: Any, blocking: bool = False) -> Any:
    """The dashboard, if it is wanted and there is a notebook to show it."""
    if show is False or not in_notebook():
        return None
    from rlnb.widgets import show_run

    return show_run(run, None if show is True else show, blocking=blocking)


def serve_widgets() -> None:
    """Let a notebook's widgets respond. A cell that awaits calls this regularly."""
    if in_notebook():
        from rlnb.widgets.kernel import kernel

        kernel().serve_widgets()


@contextmanager
def following(run: RunControl, show: Any) -> Iterator[None]:
    """Show the run for as long as the block keeps the caller busy."""
    display = show_live(run, show, blocking=True) or (None if show is False else _Bar(run))
    try:
        yield
    finally:
        if display:
            display.finish()


class _Bar:
    def __init__(self, run: RunReader) -> None:
        from tqdm import tqdm

        self._run, self._reader = run, TableReader(run.store.tables, "episodes")
        self._rewards: list[float] = []
        self._told: set[str] = set()
        self._drawn = "", 0
        total = run.store.settings().get("steps")
        total = total if isinstance(total, int | float) else None
        self._bar = tqdm(total=total, initial=run.status().steps, unit="step", unit_scale=True)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._done.set()
        self._thread.join()
        self._update()
        self._bar.close()
        if (status := self._run.status()).state != "failed":
            (health := HealthWatch(self._run.store)).look(status)
            for finding in health.findings:
                print(finding, file=sys.stderr)

    def _follow(self) -> None:
        # In a log file each redraw becomes a line, so the bar is redrawn rarely there.
        while not self._done.wait(0.25 if sys.stderr.isatty() else 5):
            self._update()

    def _update(self) -> None:
        status = self._run.status()
        self._reader.rewound()
        for rows in self._reader.blocks():
            rewards = [row["reward"] for row in rows if row.get("reward") is not None]
            self._rewards = [*self._rewards, *rewards][-20:]
        for topic, note in status.notes.items():  # `Run.wait` passes on those that are warnings.
            if topic not in self._told and not topic.startswith("warning"):
                self._told.add(topic)
                self._bar.write(note, file=sys.stderr)
        reward = f"reward {fmean(self._rewards):.4g}" if self._rewards else "no episode yet"
        failures = f", {status.failures} failures" if status.failures else ""
        self._bar.total = self._bar.total and max(self._bar.total, status.steps)
        # At a breakpoint nothing moves, and then the bar must not draw over the prompt.
        if (words := f"{status.state}, {reward}{failures}", status.steps) != self._drawn:
            self._drawn, self._bar.n = (words, status.steps), status.steps
            self._bar.set_postfix_str(words)
