"""Showing trials while they run, where there is no notebook."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from rlnb._util.warn import warn
from rlnb.experiments.runner import TrialRunner

_DONE = ("finished", "failed")


@contextmanager
def showing(display: Any) -> Iterator[Callable[[], None]]:
    """Yields what refreshes a bar or a dashboard, if there is one, and finishes it in the end."""
    try:
        yield display.refresh if display else lambda: None
    finally:
        if display:
            display.finish()


class Bar:
    def __init__(self, runner: TrialRunner, total: int, done: Collection[str] = _DONE) -> None:
        """`done` are the states in which a trial needs no more work."""
        from tqdm import tqdm

        self._runner, self._done = runner, done
        self._bar = tqdm(total=total, initial=self._ended().total(), unit="trial")

    def refresh(self) -> None:
        ended = self._ended()
        if ended["failed"]:
            self._bar.set_postfix_str(f"{ended['failed']} failed", refresh=False)
        if news := ended.total() - self._bar.n:
            self._bar.update(news)

    def finish(self) -> None:
        self.refresh()
        self._bar.close()

    def _ended(self) -> Counter[str]:
        states = (status.state for _, status in self._runner.statuses())
        return Counter(state for state in states if state in self._done)


def warn_of_failures(runner: TrialRunner) -> None:
    if failed := [(trial, s) for trial, s in runner.statuses() if s.state == "failed"]:
        trial, status = failed[0]
        warn(
            f"{len(failed)} of {len(runner.trials)} trials failed, the first being {trial.label}. "
            f"{status.reason} Each failed run in .runs has its diagnosis in .failure.",
            RuntimeWarning,
        )
