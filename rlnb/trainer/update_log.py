"""The tables `updates` and `inputs`: losses, signs of health, and where the time went."""

import math

import numpy as np

from rlnb.algorithms.core import Learner
from rlnb.policy.experience import Experience
from rlnb.policy.labels import Labels
from rlnb.store.folder import Status
from rlnb.store.tables import TableWriter
from rlnb.trainer.signs import InputSigns, StepSigns

_ROW_STEPS = 250  # the least between two rows
_NOTE_SECONDS = 2.0  # over which the split of the time is judged
_SLOW_STEP = 1e-3  # seconds
_MOST_UPDATES = 4  # for each step; beyond that the gain is no longer sure


class UpdateLog:
    def __init__(
        self, learner: Learner, tables: TableWriter, status: Status, labels: Labels, n_envs: int
    ) -> None:
        self._learner, self._tables, self._status = learner, tables, status
        # In steps, since the last row. `lag` sums how many policies old each used step was.
        self.used = self.discarded = self.lag = 0
        policy = learner.policy_spec()
        self._step_signs = StepSigns(policy.actions, labels.action_names)
        self._input_signs = InputSigns(policy.layout, n_envs, labels.observation_names)
        self._written_at, self._written_seconds = status.steps, self._seconds()
        self._spent = np.zeros(3)

    @property
    def is_due(self) -> bool:
        return self._status.steps - self._written_at >= _ROW_STEPS

    def see(self, experience: Experience) -> None:
        self._step_signs.see(experience)
        self._input_signs.see(experience)

    def write(self) -> None:
        """Write a row, if there have been any updates since the last."""
        status, signs, seconds = self._status, self._step_signs.take(), self._seconds()
        total, collecting, learning = (seconds - self._written_seconds).tolist()
        if statistics := self._learner.take_statistics():
            signs["collect_share"] = round(collecting / (total or 1), 4)
            signs["learn_share"] = round(learning / (total or 1), 4)
            self._note_spare_time(collecting, learning)
            statistics |= {name: value for name, value in signs.items() if name not in statistics}
            row = {
                "step": status.steps,
                "time": round(status.time, 4),
                "updates": self._learner.updates,
                "lag": self.lag / max(1, self.used),
                "discarded": self.discarded / max(1, self.used + self.discarded),
            }
            renamed = {f"learner.{k}" if k in row else k: v for k, v in statistics.items()}
            self._tables.add("updates", row | renamed)
        if inputs := self._input_signs.take():
            self._tables.add("inputs", {"step": status.steps, **inputs})
        self.used = self.discarded = self.lag = 0
        self._written_at, self._written_seconds = status.steps, seconds

    def _note_spare_time(self, collecting: float, learning: float) -> None:
        """Beside a slow simulator, an off-policy learner has time to get more out of each step."""
        self._spent += collecting, learning, self._status.steps - self._written_at
        collecting, learning, steps = self._spent
        rate = getattr(self._learner.settings, "updates_per_step", math.inf)
        if collecting + learning < _NOTE_SECONDS or rate >= _MOST_UPDATES:
            return
        notes = {k: v for k, v in self._status.notes.items() if k != "updates_per_step"}
        if collecting > max(4 * learning, _SLOW_STEP * steps):
            wanted = min(_MOST_UPDATES, rate * round(collecting / learning / 2))
            notes["updates_per_step"] = (
                f"The learner waits for the simulator {collecting / (collecting + learning):.0%} "
                f"of the time. With updates_per_step={wanted:g} in place of {rate:g}, the agent "
                "is likely to need fewer steps."
            )
        self._status.notes, self._spent = notes, np.zeros(3)

    def _seconds(self) -> np.ndarray:
        status = self._status
        return np.array([status.time, status.collect_seconds, status.learn_seconds])
