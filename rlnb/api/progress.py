"""Showing a run while it goes on: the dashboard in a notebook, a progress bar elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from rlnb.api.run import Run
from rlnb.store.tables import TableReader


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def check_show(show: Any) -> Any:
    if not isinstance(show, bool):
        from rlnb.figures import check_panels

        if show is None:
            raise TypeError("show must be True, False or a list of panels, not None.")
        check_panels(show)
    return show


def show_live(run: Run, show: Any, blocking: bool = False) -> Any:
    """The dashboard, if it is wanted and there is a notebook to show it."""
    if show is False or not in_notebook():
        return None
    from rlnb.widgets import show_run

    return show_run(run, None if show is True else show, blocking=blocking)


@contextmanager
def following(run: Run, show: Any) -> Iterator[None]:
    """Show the run for as long as the block keeps the caller busy."""
    display = show_live(run, show, blocking=True) or (None if show is False else _Bar(run))
    try:
        yield
    finally:
        if display:
            display.finish()


class _Bar:
    def __init__(self, run: Run) -> None:
        from tqdm import tqdm

        self._run, self._reader = run, TableReader(run._store.tables, "episodes")
        self._rewards: list[float] = []
        self._told: set[str] = set()
        total = run.settings.get("steps")
        total = total if isinstance(total, int | float) else None
        self._bar = tqdm(total=total, initial=run.steps, unit="step", unit_scale=True)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._done.set()
        self._thread.join()
        self._update()
        self._bar.close()

    def _follow(self) -> None:
        # A log file gets every redraw as a line, so it gets few.
        while not self._done.wait(0.25 if sys.stderr.isatty() else 5):
            self._update()

    def _update(self) -> None:
        status = self._run._status()
        self._reader.rewound()
        for rows in self._reader.blocks():
            rewards = [row["reward"] for row in rows if row.get("reward") is not None]
            self._rewards = [*self._rewards, *rewards][-20:]
        for topic, note in status.notes.items():
            if topic not in self._told and not topic.startswith("warning"):  # `wait` warns of those
                self._told.add(topic)
                self._bar.write(note, file=sys.stderr)
        reward = f"reward {fmean(self._rewards):.4g}" if self._rewards else "no episode yet"
        failures = f", {status.failures} failures" if status.failures else ""
        self._bar.total = self._bar.total and max(self._bar.total, status.steps)
        self._bar.n = status.steps
        self._bar.set_postfix_str(f"{status.state}, {reward}{failures}")
