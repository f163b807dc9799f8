"""Several runs in the Designer: their figure and their table, live while any is going."""

import threading

import ipywidgets

from rlnb.api.run import Run
from rlnb.experiments.compare import Comparison
from rlnb.experiments.grouping import group
from rlnb.figures.seeds import Look
from rlnb.store.folder import ENDED
from rlnb.widgets.live import LivePicture
from rlnb.widgets.markup import block, note
from rlnb.widgets.threads import spawn

TICK = 2.0  # seconds between tables

_BOOKKEEPING = ("episode", "step", "time", "worker", "env_index")


class ComparisonView:
    def __init__(self, runs: list[Run]) -> None:
        self._runs, self._groups = runs, group({run.folder: run.settings for run in runs})
        self._comparison = Comparison(self._groups)
        self._menu = ipywidgets.Dropdown(description="statistic", options=["reward"])
        self._menu.style.description_width = "initial"
        self._table, self._stage = ipywidgets.HTML(), ipywidgets.VBox()
        self.widget = ipywidgets.VBox([self._menu, self._table, self._stage])
        self._outdated = threading.Event()  # each statistic's thread has one of its own
        self._reading = threading.Lock()
        self._menu.observe(self._choose, "value")
        self._choose()

    def close(self) -> None:
        self._outdated.set()

    def _choose(self, change: object = None) -> None:
        self._outdated.set()
        self._outdated = threading.Event()
        picture = LivePicture(
            "rlnb.figures.bands:Bands", (self._groups,), Look((self._menu.value,))
        )
        self._stage.children = [picture.widget]
        spawn(self._follow, self._menu.value, picture, self._outdated)

    def _follow(self, name: str, picture: LivePicture, outdated: threading.Event) -> None:
        try:
            while not outdated.is_set() and self.widget.comm:
                ended = all(run.state in ENDED for run in self._runs)
                with self._reading:
                    table, names = self._comparison._repr_html_(name), self._statistics()
                if not outdated.is_set():
                    self._table.value = table
                    self._offer(names, name)
                if ended:
                    return picture.finish()
                outdated.wait(TICK)
        except (OSError, ValueError) as error:
            self._table.value = block(note(f"Cannot read the runs: {error}", "error"))
        finally:
            picture.abandon()

    def _statistics(self) -> list[str]:
        return [
            name
            for members in self._comparison._members()
            for run in members.counted
            for name, (table, column) in run.sources().items()
            if table.columns[column].holds == "numbers" and name not in _BOOKKEEPING
        ]

    def _offer(self, names: list[str], chosen: str) -> None:
        options = tuple(dict.fromkeys([*self._menu.options, *names]))
        if options != self._menu.options:
            self._menu.unobserve(self._choose, "value")  # new options reset the choice
            with self._menu.hold_sync():
                self._menu.options, self._menu.value = options, chosen
            self._menu.observe(self._choose, "value")
