"""A study while it runs: its tally above one live figure."""

from pathlib import Path

from rlnb.experiments.dashboard import Dashboard
from rlnb.experiments.search import Search
from rlnb.experiments.tuning import Finals, problems, progress, tally
from rlnb.widgets.markup import TONES, bar, note, text


class TuningDashboard(Dashboard):
    def __init__(self, search: Search, finals: Finals, trials: int, home: Path) -> None:
        self._search, self._finals, self._trials, self._home = search, finals, trials, home
        self._state: object = None
        source = "rlnb.figures.tuning:TuningFigure"
        super().__init__("A study", source, (), progress(search, finals))

    def _html(self) -> str:
        trials, scores = self._search.trials(), self._finals.scores()
        # Working out the importances takes a while, so that waits for news.
        if (state := ([(each.state, each.last_step) for each in trials], scores)) != self._state:
            self._state = state
            self._figure.set_view(progress(self._search, self._finals))
        words = tally(self._search)
        share = sum(each.state.is_finished() for each in trials) / self._trials
        if planned := sum(len(group.folders) for group in self._finals.groups):
            done = sum(map(len, scores.values()))
            words, share = f"{words} On fresh seeds: {done} of {planned} runs.", done / planned
        return (
            f"<div><b>Tuning</b> · {text(words)}</div>"
            + f'<div style="color:{TONES["quiet"]}">in {text(self._home.as_posix())}</div>'
            + bar(share, "good" if planned and share == 1 else "info")
            + "".join(note(line, "error") for line in problems(self._search))
        )
