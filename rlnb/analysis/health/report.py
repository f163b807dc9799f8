"""`Health`: the findings of a run, causes before their effects."""

import html
import time
from dataclasses import dataclass

import numpy as np

from rlnb.analysis.health import agent, rewards
from rlnb.analysis.health.evidence import Evidence, Finding, Tables, figure, mean
from rlnb.store.folder import RunFolder, Status

MOST_SHOWN = 3  # where nobody has asked for the report

_CHECKS = (
    rewards.no_signal,
    rewards.quitting_pays,
    agent.steps_too_large,
    rewards.short_horizon,
    rewards.forgot,
    agent.exploration_gone,
    agent.stuck_action,
    agent.dead_input,
    rewards.evaluation_differs,
    agent.blind_critic,
    rewards.no_progress,
    rewards.unfinished,
)
# What follows from a finding anyway, and would only distract from it.
_FOLLOWS = {
    "no signal": {
        "no progress",
        "blind critic",
        "stuck action",
        "exploration gone",
        "short horizon",
    },
    "quitting pays": {"stuck action", "unfinished"},
    "steps too large": {"blind critic"},
    "short horizon": {"blind critic"},
    "forgot": {"blind critic", "no progress", "exploration gone", "unfinished"},
}


@dataclass(frozen=True, repr=False)
class Health:
    """What `run.health()` found. Print it, or leave it as a cell's last value.

    Attributes:
        findings: Each has a `kind`, a `message` and `advice`. The most important comes first, and
            a healthy run has none.
    """

    findings: list[Finding]
    _otherwise: str

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.findings)) or self._otherwise

    def _repr_html_(self) -> str:
        return "".join(map(_html, self.findings)) or f"<p>{html.escape(self._otherwise)}</p>"


def health_of(tables: Tables, status: Status) -> Health:
    run, findings, explained = Evidence(tables, status), [], set[str]()
    with np.errstate(all="ignore"):
        for check in _CHECKS:
            if (finding := check(run)) and finding.kind not in explained:
                findings.append(finding)
                explained |= _FOLLOWS.get(finding.kind, set())
    if not run.can_judge:
        episodes = f"{run.count:,} episode{'s' * (run.count != 1)}"
        return Health(
            findings, f"No findings, but {episodes} in {status.steps:,} steps tell little."
        )
    first, last = (figure(mean(run.rewards[part])) for part in (run.start, run.late))
    return Health(findings, f"No findings. The reward has gone from {first} to {last}.")


class HealthWatch:
    """The first few findings of a run that is going on, for a small share of the time."""

    def __init__(self, folder: RunFolder) -> None:
        self.findings: list[Finding] = []
        self._tables, self._due = Tables(folder), 0.0
        self._seen: tuple[str, int] | None = None

    def look(self, status: Status) -> None:
        began, seen = time.monotonic(), (status.state, status.steps)
        if seen != self._seen and (began >= self._due or status.state != "running"):
            cost = time.thread_time()
            self.findings = health_of(self._tables, status).findings[:MOST_SHOWN]
            # There is a limit, since one look may have had to pay for a garbage collection.
            wait = min(max(2, 100 * (time.thread_time() - cost)), 20)
            self._seen, self._due = seen, began + wait


def _html(finding: Finding) -> str:
    kind, message, advice = map(html.escape, (finding.kind, finding.message, finding.advice))
    words = f"<b>{kind.capitalize()}.</b> {message}<br><i>What to try:</i> {advice}"
    return f"<p>{words.replace('$', '<span>$</span>')}</p>"  # A pair of them would be mathematics.
