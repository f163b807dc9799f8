"""A sweep while it runs: the state of each trial, above one live figure."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ipywidgets

from rlnb.experiments.grouping import Group
from rlnb.experiments.runner import TrialRunner
from rlnb.experiments.trials import Trial
from rlnb.figures.seeds import ComparisonOptions
from rlnb.store.folder import Status
from rlnb.widgets.live_figure import LiveFigure
from rlnb.widgets.markup import TONES, Tone, bar, block, counted, note, text
from rlnb.widgets.output import CellOutput

MOST_CAUSES, MOST_ROWS = 3, 30

_TONES: dict[str, Tone] = {"finished": "good", "failed": "error", "running": "info"}


class Dashboard(ABC):
    """Words above a live figure. It is shown in the running cell, where it leaves a snapshot."""

    def __init__(self, description: str, source: str, given: tuple[Any, ...], view: Any) -> None:
        self._words = ipywidgets.HTML(layout={"margin": "0"}).add_class("rlnb-sweep")
        self._figure = LiveFigure(source, given, view)
        self._output = CellOutput(ipywidgets.VBox([self._words, self._figure.widget]), description)
        self.refresh()

    def refresh(self) -> None:
        words = block(self._html() + note("To stop, interrupt the kernel (■).", "quiet"))
        self._words.value = words
        self._output.snapshot(words, self._figure.picture, live=True)

    def finish(self) -> None:
        self._words.value = block(self._html())
        self._figure.finish()
        self._output.snapshot(self._words.value + self._figure.problem_html(), self._figure.picture)

    @abstractmethod
    def _html(self) -> str: ...


class SweepDashboard(Dashboard):
    def __init__(
        self, runner: TrialRunner, groups: Sequence[Group], statistics: tuple[str, ...], home: Path
    ) -> None:
        self._runner, self._groups, self._home = runner, groups, home
        source = "rlnb.figures.comparison:ComparisonFigure"
        super().__init__("A sweep", source, (groups,), ComparisonOptions(statistics))

    def _html(self) -> str:
        statuses = self._runner.statuses()
        states = Counter(status.state for _, status in statuses)
        tally = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        share = sum(_share(*each) for each in statuses) / len(statuses)
        by_folder = {trial.folder: (trial, status) for trial, status in statuses}
        groups, rows = self._groups, ""
        if len(groups) > MOST_ROWS:  # Only those at work are listed.
            busy = {trial.folder for trial, s in statuses if s.state in ("starting", "running")}
            groups = [group for group in groups if not busy.isdisjoint(group.folders)]
        for group in groups:
            chips = "".join(_chip(*by_folder[folder]) for folder in group.folders)
            rows += f"<div>{text(group.label)}</div><div>{chips}</div>"
        facts = f"{counted(len(statuses), 'trial')}, {self._runner.n_jobs} at a time · {tally}"
        grid = "display:grid;grid-template-columns:fit-content(55%) 1fr;gap:0 12px"
        return (
            f"<div><b>Sweep</b> · {facts}</div>"
            + f'<div style="color:{TONES["quiet"]}">in {text(self._home.as_posix())}</div>'
            + bar(share, "good" if states["finished"] == len(statuses) else "info")
            + f'<div style="{grid}">{rows}</div>{_failures(statuses)}'
        )


def _share(trial: Trial, status: Status) -> float:
    if status.state in ("finished", "failed"):
        return 1.0
    return status.steps and min(status.steps / trial.point.config.steps, 1.0)


def _chip(trial: Trial, status: Status) -> str:
    words = {"finished": "✓", "running": f"at {_share(trial, status):.0%}"}
    colour = TONES[_TONES.get(status.state, "quiet")]
    style = f"display:inline-block;min-width:7.5em;margin-right:.5em;color:{colour}"
    return f'<span style="{style}">seed {trial.seed} {words.get(status.state, status.state)}</span>'


def _failures(statuses: list[tuple[Trial, Status]]) -> str:
    """A line for each cause."""
    causes: dict[str, list[Trial]] = {}
    for trial, status in statuses:
        if status.state == "failed":
            causes.setdefault(status.reason, []).append(trial)
    notes = [
        note(f"{first.label}{f' and {len(rest)} more' * bool(rest)}: {cause}", "error")
        for cause, (first, *rest) in list(causes.items())[:MOST_CAUSES]
    ]
    hint = note("Each failed run in .runs has its diagnosis in .failure.", "quiet")
    return "".join([*notes, hint]) if notes else ""
