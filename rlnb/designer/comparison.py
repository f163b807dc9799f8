"""Several runs in the Designer: their figure and their table, live while any is going."""

import re
import threading
from collections.abc import Iterable

import ipywidgets

from rlnb.api.run import Run
from rlnb.designer import form
from rlnb.experiments.compare import Comparison, overview
from rlnb.experiments.grouping import group
from rlnb.figures.seeds import ComparisonOptions
from rlnb.store.folder import ENDED
from rlnb.widgets.controls import dropdown
from rlnb.widgets.kernel import start_thread
from rlnb.widgets.live_figure import LiveFigure
from rlnb.widgets.markup import block, note

FIGURE = "rlnb.figures.comparison:ComparisonFigure"
TICK = 2.0  # seconds between tables


def by_environment(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Runs under the name of their environment's id, class or factory.

    The rewards of different ones have no common scale.
    """
    sections: dict[str, list[Run]] = {}
    for run in runs:
        env = run.settings.get("env", "")  # that of a recorded run is whatever the user wrote
        name = str(env.get("name", "") if isinstance(env, dict) else env)
        found = re.fullmatch(r".* \((\w+)\)|(.*) #\d+", name)  # as in "short (Cart)" or "Cart #2"
        sections.setdefault(found[1] or found[2] if found else name, []).append(run)
    if unnamed := sections.pop("", None):  # with one environment there is no doubt where they go
        home = next(iter(sections)) if len(sections) == 1 else "Recorded runs"
        sections.setdefault(home, []).extend(unnamed)
    return sections


class ComparisonView:
    def __init__(self, title: str, runs: list[Run]) -> None:
        groups = group({run.folder: run.settings for run in runs})
        self._runs, self._comparison = runs, Comparison(groups)
        self._figure = LiveFigure(FIGURE, (groups,), ComparisonOptions())
        self._menu = dropdown("statistic", ["reward"], 260)
        self._table = ipywidgets.HTML()
        self.widget = ipywidgets.VBox(
            [form.heading(title), self._menu, self._table, self._figure.widget]
        )
        self._closed = threading.Event()
        self._reading = threading.Lock()
        self._menu.observe(self._choose, "value")
        start_thread(self._follow)

    def close(self) -> None:
        self._closed.set()
        self._figure.abandon()

    def _choose(self, change: object) -> None:
        self._figure.set_view(ComparisonOptions((self._menu.value,)))
        start_thread(self._refresh)

    def _follow(self) -> None:
        while self._refresh() and self.widget.comm and not self._closed.wait(TICK):
            pass
        self._figure.set_live(False)

    def _refresh(self) -> bool:
        """Bring the table and the menu up to date. True while a run is still going."""
        try:
            with self._reading:
                going = any(run.state not in ENDED for run in self._runs)
                self._table.value, names = overview(self._comparison, self._menu.value)
                options = dict.fromkeys([*self._menu.options, *names])
                form.set_options(self._menu, options, self._choose)
                return going
        except (OSError, ValueError) as error:
            self._table.value = block(note(f"Cannot read the runs: {error}", "error"))
            return False
