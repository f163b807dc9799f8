"""Several runs in the Designer: their figure and their table, live while any is going."""

import threading

import ipywidgets

from rlnb.api.run import Run
from rlnb.experiments.compare import Comparison, overview
from rlnb.experiments.grouping import group
from rlnb.figures.seeds import ComparisonOptions
from rlnb.store.folder import ENDED
from rlnb.widgets.kernel import start_thread
from rlnb.widgets.live_figure import LiveFigure
from rlnb.widgets.markup import block, note

FIGURE = "rlnb.figures.comparison:ComparisonFigure"
TICK = 2.0  # seconds between tables


class ComparisonView:
    def __init__(self, runs: list[Run]) -> None:
        groups = group({run.folder: run.settings for run in runs})
        self._runs, self._comparison = runs, Comparison(groups)
        self._figure = LiveFigure(FIGURE, (groups,), ComparisonOptions())
        self._menu = ipywidgets.Dropdown(description="statistic", options=["reward"])
        self._menu.style.description_width = "initial"
        self._table = ipywidgets.HTML()
        self.widget = ipywidgets.VBox([self._menu, self._table, self._figure.widget])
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
                self._offer(names, self._menu.value)
                return going
        except (OSError, ValueError) as error:
            self._table.value = block(note(f"Cannot read the runs: {error}", "error"))
            return False

    def _offer(self, names: list[str], chosen: str) -> None:
        options = tuple(dict.fromkeys([*self._menu.options, *names]))
        if options != self._menu.options:
            self._menu.unobserve(self._choose, "value")  # new options reset the choice
            with self._menu.hold_sync():
                self._menu.options, self._menu.value = options, chosen
            self._menu.observe(self._choose, "value")
