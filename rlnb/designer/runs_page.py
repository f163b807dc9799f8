"""The Designer's last page: this and earlier runs, to follow, compare, watch and export."""

import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import ipywidgets

from rlnb._util.wording import listing
from rlnb.api.run import Run, control_of, list_runs
from rlnb.config.run import RunConfig
from rlnb.designer.comparison import ComparisonView, by_environment
from rlnb.experiments.grouping import Group, group
from rlnb.policy.export.interface import identifier
from rlnb.store.folder import ENDED, algorithm_name
from rlnb.widgets.controls import ROW, button
from rlnb.widgets.dashboard import Dashboard
from rlnb.widgets.kernel import start_thread
from rlnb.widgets.live_figure import unused_paths
from rlnb.widgets.markup import block
from rlnb.widgets.player import watch

TICK = 1.0  # seconds between looks at the runs that are going

_HINT = "Click a run to see it. Ctrl-click or Shift-click several to compare them."
_FORMATS = {
    "for rlnb": (".safetensors",),
    "as C": (".c", ".h"),
    "as FMU": (".fmu",),
    "for MATLAB": (".mat", ".m"),
    "as ONNX": (".onnx",),
    "as Python": (".py",),
}


class RunsPage:
    """`attempt` runs a button's work and shows its outcome; `on_select` hears of each choice."""

    def __init__(
        self, root: Path, attempt: Callable[..., None], on_select: Callable[[], None]
    ) -> None:
        self._root, self._attempt, self._on_select = root, attempt, on_select
        self._closers: Sequence[Callable[[], None]] = ()  # of what the view shows
        self._lock = threading.RLock()  # held while `refresh` changes the list
        self._going: dict[Run, str] = {}
        self._refreshing = self._following = self._closed = False
        self.list = ipywidgets.SelectMultiple(layout={"width": "auto"}).add_class("rlnb-runs")
        self.which = ipywidgets.Dropdown(
            options=[("last policy", "last"), ("best policy", "best")], layout={"width": "104px"}
        )
        self.format = ipywidgets.Dropdown(options=_FORMATS, layout={"width": "112px"})
        self._buttons = [
            button("Progress", "line-chart", lambda: attempt(self._show_selected)),
            button("Compare all", "clone", lambda: attempt(self._compare_all)),
            button("Watch", "film", lambda: attempt(self._watch, "Playing an episode…")),
            button("Export", "download", lambda: attempt(self._export, "Exporting…")),
        ]
        export = ipywidgets.HBox([self._buttons[3], self.format])  # The two wrap as one.
        row = [*self._buttons[:2], self.which, self._buttons[2], export]
        self._hint, self._view = ipywidgets.HTML(), ipywidgets.VBox(layout={"margin": "8px 0 0"})
        buttons = ipywidgets.Box(row, layout=ROW)
        self.widget = ipywidgets.VBox([self._hint, self.list, buttons, self._view])
        self.list.observe(self._selected, "value")
        self.refresh()

    @property
    def selected(self) -> list[Run]:
        return [Run(folder) for folder in self.list.value]

    def refresh(self, select: Sequence[Path] | None = None) -> None:
        """Read the list again, and go on doing so while a run is going."""
        with self._lock:
            runs = self._all_runs()[::-1]
            states = [run.state for run in runs]
            options = tuple(
                zip(_labels(runs, states, self._root), [run.folder for run in runs], strict=True)
            )
            wanted = self.list.value if select is None else select
            self._refreshing = True
            with self.list.hold_sync():
                self.list.rows = min(max(len(runs), 2), 7)
                if options != self.list.options:
                    self.list.options = options
                self.list.value = [run.folder for run in runs if run.folder in wanted]
            self._refreshing = False
            self._hint.value = block(_HINT if runs else "No runs yet. Press Train to make one.")
            self._enable()
            self._going = {r: s for r, s in zip(runs, states, strict=True) if s not in ENDED}
            if self._going and not self._following:
                self._following = True
                start_thread(self._follow)
        if select is not None:
            self._show_selected()

    def close(self) -> None:
        self._closed = True
        _discard(self._closers, ())

    def _all_runs(self) -> list[Run]:
        """Those under the root, and the trials of the sweeps there, oldest first."""
        sweeps = [path for path in self._root.glob("*/") if not (path / "settings.json").exists()]
        runs = [run for folder in (self._root, *sweeps) for run in list_runs(folder)]
        return sorted(runs, key=lambda run: run.settings["created"])

    def _follow(self) -> None:
        while self._following:
            time.sleep(TICK)
            with self._lock:
                with suppress(OSError, ValueError):  # a run is being deleted
                    if any(run.state != state for run, state in self._going.items()):
                        self.refresh()
                self._following = bool(self._going and self.list.comm and not self._closed)

    def _selected(self, change: Any) -> None:
        with self._lock:
            if self._refreshing:
                return
        self._enable()
        self._attempt(self._show_selected)

    def _enable(self) -> None:
        progress, compare, *of_one = self._buttons
        progress.disabled, compare.disabled = not self.list.value, len(self.list.options) < 2
        for widget in (*of_one, self.which, self.format):
            widget.disabled = len(self.list.value) != 1

    def _set_view(self, *widgets: Any, closers: Sequence[Callable[[], None]] = ()) -> None:
        # The old view's last picture takes a moment, which nobody should wait for.
        start_thread(_discard, self._closers, self._view.children)
        self._view.children, self._closers = widgets, closers

    def _show_selected(self) -> None:
        runs = self.selected
        if len(runs) == 1:
            dashboard = Dashboard(control_of(runs[0]), on_resume=self.refresh).start()
            self._set_view(dashboard.widget, closers=[dashboard.close])
        elif runs:
            views = [ComparisonView(*each) for each in by_environment(runs[::-1]).items()]
            self._set_view(*(v.widget for v in views), closers=[v.close for v in views])
        else:
            self._set_view()
        self._on_select()

    def _compare_all(self) -> None:
        self.refresh(select=[run.folder for run in self._all_runs()])

    def _watch(self) -> None:
        (run,) = self.selected
        policy, config = run.policy(self.which.value), RunConfig.read(control_of(run).store)
        config.for_workers().register_ids(replace=False)
        player = watch(
            policy,
            config.env.load(),
            env_kwargs=config.env_kwargs.load(),
            wrappers=[code.load() for code in config.wrappers],
            reset_options=config.reset_options.load() if config.reset_options else None,
        )
        self._set_view(player)

    def _export(self) -> str:
        (run,) = self.selected
        name, suffixes = f"{run.folder.name}-{self.which.value}", self.format.value
        policy = run.policy(self.which.value)
        if suffixes == _FORMATS["for rlnb"]:
            (path,) = unused_paths(name, *suffixes)
            policy.save(path)
            return f"Saved. Load it with: policy = rlnb.load_policy({path.as_posix()!r})"
        with warnings.catch_warnings(record=True) as caught:  # A button's warnings reach nobody.
            warnings.simplefilter("always", UserWarning)
            paths = policy.export(unused_paths(identifier(name), *suffixes, joint="_")[0])
        return " ".join([f"Wrote {listing(paths)}.", *(str(each.message) for each in caught)])


def _discard(closers: Sequence[Callable[[], None]], widgets: Sequence[Any]) -> None:
    """ipywidgets keeps every open widget alive, and with it an episode's frames."""
    for close in closers:
        close()
    for widget in widgets:
        _discard([widget.close], getattr(widget, "children", ()))


def _labels(runs: Sequence[Run], states: Sequence[str], root: Path) -> list[str]:
    """When each run began, what it is, and how it differs from others on its environment."""
    settings = {run.folder: run.settings for run in runs}
    differences = {
        folder: each.values
        for related in by_environment(runs[::-1]).values()  # in the order that Compare has
        for each in group({run.folder: settings[run.folder] for run in related})
        for folder in each.folders
    }
    labels = []
    for (folder, own), state in zip(settings.items(), states, strict=True):
        began = datetime.fromisoformat(own["created"]).astimezone()
        when = began.strftime("%H:%M" if began.date() == date.today() else "%d %b %H:%M")
        values = dict(differences[folder])
        if own.get("recorded"):
            what = ["recorded"]
        else:
            agent = values.pop("algorithm", algorithm_name(own))
            what = [f"{agent} on {values.pop('env', own['env']['name'])}", f"seed {own['seed']}"]
        tags = [state] * (state != "finished") + ["sweep"] * (folder.parent != root)
        parts = [when, *tags, *what]
        labels.append(" · ".join([*parts, Group(values).label] if values else parts))
    return labels
