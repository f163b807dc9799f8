"""The words above a dashboard's picture: progress, hints and failures."""

import re
from collections import Counter
from typing import Any

from rlnb.analysis.health.evidence import Finding
from rlnb.store.failure import failure_from_json
from rlnb.store.folder import ENDED, RunFolder, Status, algorithm_name
from rlnb.store.tables import TableReader
from rlnb.widgets.markup import TONES, Tone, bar, block, counted, duration, note, text

LEARNING_BOUND = 0.75  # the share of time from which more workers gain at most a third
MOST_CAUSES = 4

_STATE_TONES: dict[str, Tone] = {
    "running": "info",
    "paused": "warning",
    "finished": "good",
    "failed": "error",
}


class FailureCounts:
    """The failures that training went on from, counted by cause."""

    def __init__(self, store: RunFolder) -> None:
        self._reader = TableReader(store.tables, "failures")
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def read(self) -> list[tuple[str, int]]:
        if self._reader.rewound():
            self._counts.clear()
        for rows in self._reader.blocks():
            for failure in map(failure_from_json, rows):
                cause = re.sub(r"[-+]?\d[\d.,e+-]*", "", failure.summary)  # without its numbers
                self._examples.setdefault(cause, failure.summary)
                self._counts[cause] += 1
        return [(self._examples[cause], count) for cause, count in self._counts.most_common()]


def headline(settings: dict[str, Any], status: Status) -> str:
    """What is training, and how far it has got, as HTML."""
    tone = _STATE_TONES.get(status.state, "quiet")
    total = settings.get("steps")
    total = total if isinstance(total, int | float) and total > 0 else None
    state = f'<b style="color:{TONES[tone]}">{status.state.capitalize()}</b>'
    parts = [
        f"<div><b>{text(_title(settings))}</b> · {state}{text(_resources(settings, status))}</div>",
        bar(status.steps / total, tone) if total else "",
        f"<div>{text(' · '.join(_progress(status, total)))}</div>",
    ]
    return block("".join(parts))


def remarks(
    settings: dict[str, Any], status: Status, causes: list[tuple[str, int]], *, diagnose: bool
) -> str:
    """What the user should know, as HTML. Without `diagnose`, a failure takes one line."""
    parts = [
        *_outcome(status, diagnose),
        *(note(sentence, "warning") for sentence in status.notes.values()),
        *_survived(status, causes),
        *(note(hint) for hint in (_no_episodes(settings, status), _workers_hint(status)) if hint),
    ]
    return block("".join(parts))


def findings(found: list[Finding]) -> str:
    """Why the run is not learning, as HTML."""
    sentences = (f"{f.kind.capitalize()}. {f.message} {f.advice}" for f in found)
    tones: list[Tone] = ["info" if f.kind == "unfinished" else "warning" for f in found]
    return block("".join(map(note, sentences, tones))) if found else ""


def printed(lines: list[str]) -> str:
    return block(note("Printed during training:", "quiet", "\n".join(lines))) if lines else ""


def _title(settings: dict[str, Any]) -> str:
    if settings.get("recorded"):
        return "Recorded run"
    return f"{algorithm_name(settings)} on {settings['env']['name']}"


def _resources(settings: dict[str, Any], status: Status) -> str:
    if settings.get("recorded"):
        return f" · {counted(len(status.workers), 'worker')}" if status.workers else ""
    workers, copies = settings["workers"], settings["n_envs"]
    resources = f"{counted(workers, 'worker')}, {counted(copies, 'environment')}"
    return f" · {resources}, {settings['mode']} · seed {settings['seed']}"


def _progress(status: Status, total: float | None) -> list[str]:
    unfinished = total and status.steps < total
    steps = (
        f"{status.steps:,} of {total:,.0f} steps" if unfinished else counted(status.steps, "step")
    )
    parts = [steps, counted(status.episodes, "episode")]
    speed = status.steps / status.time if status.state in ENDED and status.time else status.speed
    if speed and status.state != "paused":
        parts.append(f"{speed:,.0f} steps/s" if speed >= 10 else f"{speed:.2g} steps/s")
    if status.time:
        parts.append(duration(status.time) + ("" if status.state in ENDED else " so far"))
    if status.state == "running" and total and unfinished and speed:
        parts.append(f"about {duration(max((total - status.steps) / speed, 1))} left")
    return parts


def _outcome(status: Status, diagnose: bool) -> list[str]:
    if status.failure and status.state == "failed":
        summary = status.failure.summary
        details = str(status.failure).removeprefix(summary).strip() if diagnose else ""
        return [note(summary, "error", details)]
    if status.reason and status.state != "running":
        return [note(status.reason, _STATE_TONES.get(status.state, "quiet"))]
    return []


def _survived(status: Status, causes: list[tuple[str, int]]) -> list[str]:
    count = sum(times for _, times in causes)
    if count <= (status.state == "failed"):  # the one that ended the run is shown already
        return []
    lines = [f"{times:>4} × {cause}" for cause, times in causes[:MOST_CAUSES]]  # noqa: RUF001
    if len(causes) > MOST_CAUSES:
        lines.append(f"and {counted(len(causes) - MOST_CAUSES, 'other cause')}")
    sentence = f"{counted(count, 'failure')} in this run; run.failures has each diagnosis."
    return [note(sentence, "warning", "\n".join(lines))]


def _no_episodes(settings: dict[str, Any], status: Status) -> str:
    if status.episodes or status.state in ("queued", "failed"):
        return ""
    if not status.steps:
        waiting = status.state == "running" and status.time > 5 and not settings.get("recorded")
        return "The workers have not handed in their first steps yet." if waiting else ""
    if status.state not in ENDED and status.time < 2:  # the first ones are usually moments away
        return ""
    return (
        f"No episode has ended in {counted(status.steps, 'step')}, so there are no rewards to "
        "plot. If episodes never end by themselves, give them a time limit, as "
        "gymnasium.wrappers.TimeLimit does."
    )


def _workers_hint(status: Status) -> str:
    busy = status.collect_seconds + status.learn_seconds
    if busy < 3 or (share := status.learn_seconds / busy) < LEARNING_BOUND:
        return ""
    return (
        f"More workers would not help much: learning takes {share:.0%} of the time, and workers "
        "speed up only the collecting."
    )
