"""Collecting experience from a worker's environments."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlnb.policy.experience import Experience
from rlnb.policy.policy import Policy
from rlnb.store.failure import Failed, Failure
from rlnb.worker.activity import Activity, Doing
from rlnb.worker.guarded_env import (
    BadAction,
    Cancelled,
    Finished,
    GuardedEnv,
    derive_seed,
    guarded_actions,
)
from rlnb.worker.job import Job

PATIENCE = 20  # failures of one environment in a row, with no progress between
PROGRESS = 100  # good steps that count as progress, as a finished episode does


class Fragment(NamedTuple):
    experience: Experience
    episodes: list[tuple[int, int, Finished]]  # by step and column of the experience
    unseen: dict[str, str]  # tracked names that no episode here has had, with near matches
    next_episodes: list[int]  # for a worker that takes over from this one
    seconds: float


class Collector:
    def __init__(
        self,
        job: Job,
        first_episodes: dict[int, int],
        attempt: str,
        activity: Activity,
        report: Callable[[Failure], None],
    ) -> None:
        """`attempt` differs after a resume or a restart, so that no seed is used twice."""
        self._job, self._attempt, self._activity, self._report = job, attempt, activity, report
        self.players: list[GuardedEnv] = []
        self._first_episodes = first_episodes
        self._rngs = [np.random.default_rng(self._seed("explore", i)) for i in first_episodes]
        self._streaks = [0] * len(first_episodes)
        self._current: Any = None

    def build(self) -> None:
        for index, episode in self._first_episodes.items():
            self.players.append(self._job.player(index, self._activity))
            self.players[-1].episode = episode - 1

    def collect(self, policy: Policy, steps: int) -> Fragment:
        began = time.perf_counter()
        layout, head, size = policy._layout, policy._head, policy._actions.size
        if self._current is None:
            self._current = layout.empty(len(self.players))
            self._drift = np.zeros((len(self.players), size), np.float32)
            for column in range(len(self.players)):
                self._reset(column)
        before, after = (layout.empty(steps, len(self.players)) for _ in range(2))
        noise = np.stack([head.noise(rng, steps, size) for rng in self._rngs], axis=1)
        all_outputs, all_choices, results, cuts = [], [], [], []
        self._episodes: list[tuple[int, int, Finished]] = []
        for t in range(steps):
            before[t] = self._current
            outputs, choices, actions = self._choose(policy, before[t], noise[t], slice(None))
            ended, rows = [], after[t]
            for column, player in enumerate(self.players):
                try:
                    result = player.step(actions[column], rows[column])
                except (Exception, SystemExit) as error:
                    cuts.append((t - 1, column))
                    retried = self._start_over(error, policy, column, rows[column])
                    before[t, column], outputs[column], choices[column], result = retried
                results.append(result)
                if result[2]:
                    self._finish(t, column)
                    ended.append(column)
            self._current[:] = rows
            for column in ended:
                self._reset(column)
            all_outputs.append(outputs)
            all_choices.append(choices)
        experience = _pack(policy, before, after, all_outputs, all_choices, results, cuts)
        return Fragment(
            experience,
            self._episodes,
            self._unseen(),
            [player.episode + 1 for player in self.players],
            time.perf_counter() - began,
        )

    def _choose(
        self, policy: Policy, rows: np.ndarray, noise: np.ndarray, columns: slice
    ) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        if self._activity.cancelled:
            raise Cancelled
        self._activity.note(Doing.OUR_WORK)
        outputs = policy._outputs(rows)
        choices = policy._head.explore(outputs, noise, self._drift[columns])
        try:
            return outputs, choices, guarded_actions(policy, outputs, choices)
        except BadAction as error:
            failure = self.players[columns][error.row].diagnose(error, "learner")
            raise Failed(replace(failure, episode_actions=None)) from None

    def _finish(self, t: int, column: int) -> None:
        player = self.players[column]
        try:
            statistics = player.statistics()
            self._streaks[column] = 0
        except (Exception, SystemExit) as error:
            self._survive(error, column)
            statistics = {}  # the episode itself was sound, and stays in the table
        self._episodes.append((t, column, player.finished(statistics)))

    def _reset(self, column: int) -> None:
        self._drift[column] = 0
        while True:
            player = self.players[column]
            seed = self._seed("reset", player.index, player.episode + 1)
            try:
                return player.reset(seed, self._current[column])
            except (Exception, SystemExit) as error:
                player.recorder.length = 0
                self._survive(error, column)
            with suppress(Exception):  # one that cannot even reset is replaced
                player.env.close()
            self.players[column] = self._job.player(player.index, self._activity)
            self.players[column].episode = player.episode

    def _start_over(
        self, error: BaseException, policy: Policy, column: int, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, bool, bool]]:
        """Put a new episode's first step in the place of a failed one, so no fragment has holes."""
        only = slice(column, column + 1)
        while True:
            self._survive(error, column)
            self._reset(column)
            noise = policy._head.noise(self._rngs[column], 1, policy._actions.size)
            outputs, choices, (action,) = self._choose(policy, self._current[only], noise, only)
            try:
                result = self.players[column].step(action, row)
                return self._current[column], outputs[0], choices[0], result
            except (Exception, SystemExit) as again:
                error = again

    def _survive(self, error: BaseException, column: int) -> None:
        """Record a failure and return, or raise `Failed` if the run is not to go on."""
        player = self.players[column]
        failure = player.diagnose(error)
        if self._job.on_error == "stop":
            raise Failed(failure) from None
        progressed = player.recorder.length >= PROGRESS
        self._streaks[column] = 1 if progressed else self._streaks[column] + 1
        if self._streaks[column] >= PATIENCE:
            raise Failed(gave_up(failure, PATIENCE)) from None
        self._report(failure)

    def _unseen(self) -> dict[str, str]:
        unseen = [player.recorder.unseen for player in self.players]
        names = [name for name in unseen[0] if all(name in other for other in unseen)]
        return {name: max(hints[name] for hints in unseen) for name in names}

    def _seed(self, *parts: int | str) -> int:
        return derive_seed(self._job.seed, self._attempt, *parts)


def gave_up(failure: Failure, times: int) -> Failure:
    note = f"Training gave up after {times} failures in a row with no progress between them."
    return replace(failure, message=f"{failure.message}\n{note}")


def _pack(
    policy: Policy,
    before: np.ndarray,
    after: np.ndarray,
    outputs: list[np.ndarray],
    choices: list[np.ndarray],
    results: list[tuple[float, bool, bool]],
    cuts: list[tuple[int, int]],
) -> Experience:
    shape = before.shape[:2]
    rewards, terminated, ended = (np.array(v).reshape(shape) for v in zip(*results, strict=True))
    for t, column in cuts:
        if t >= 0:  # otherwise the last good step ended the fragment before, which cuts it too
            ended[t, column] = True
    actions = np.concatenate(choices)
    log_probs = policy._head.log_probs(np.concatenate(outputs), actions)
    log_probs = np.zeros(shape, np.float32) if log_probs is None else log_probs.reshape(shape)
    return Experience(
        before, actions.reshape(*shape, -1), log_probs, rewards, after, terminated, ended
    )
