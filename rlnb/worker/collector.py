"""Collecting experience from a worker's environments."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rlnb._util.memory import LARGE
from rlnb.policy.actor import Actor
from rlnb.policy.experience import Experience, Transitions, flat
from rlnb.policy.next_rows import NextRows
from rlnb.policy.spec import PolicySpec
from rlnb.store.failure import Failed, Failure
from rlnb.worker.activity import Activity, Doing
from rlnb.worker.config import WorkerConfig
from rlnb.worker.guarded_env import (
    BadAction,
    Cancelled,
    Finished,
    GuardedEnv,
    derive_seed,
    guarded_actions,
)
from rlnb.worker.hindsight import Hindsight, diagnosing_goals, reward_function
from rlnb.worker.teacher import Teacher

PATIENCE = 20  # failures of one environment in a row, with no progress between
PROGRESS = 100  # good steps that count as progress, as a finished episode does


class Fragment(NamedTuple):
    experience: Experience
    episodes: list[tuple[int, int, Finished]]  # by step and column of the experience
    unseen: dict[str, str]  # tracked names that no episode here has had, with near matches
    next_episodes: list[int]  # for a worker that takes over from this one
    seconds: float
    warnings: dict[str, str]  # by topic


class Collector:
    def __init__(
        self,
        config: WorkerConfig,
        first_episodes: dict[int, int],
        attempt: str,
        activity: Activity,
        report: Callable[[Failure], None],
    ) -> None:
        """`attempt` differs after a resume or a restart, so that no seed is used twice."""
        self._config, self._attempt, self._activity, self._report = (
            config,
            attempt,
            activity,
            report,
        )
        self.players: list[GuardedEnv] = []
        self._first_episodes = first_episodes
        self._rngs = [np.random.default_rng(self._seed("explore", i)) for i in first_episodes]
        self._streaks = [0] * len(first_episodes)
        self._current: Any = None
        self._teacher: Teacher | None = None
        self._hindsight = [
            Hindsight(self._seed("goals", index)) for index in first_episodes if config.hindsight
        ]

    def build(self, imported: Callable[[], object] = lambda: None) -> None:
        for index, episode in self._first_episodes.items():
            self.players.append(self._config.guarded_env(index, self._activity, imported=imported))
            self.players[-1].episode = episode - 1
            if self._hindsight:
                with diagnosing_goals():
                    reward_function(self.players[-1].env)

    def collect(self, policy: PolicySpec, steps: int, taught: bool = False) -> Fragment:
        """If `taught`, the run's `start_from` chooses the actions."""
        began = time.perf_counter()
        source = self._config.start_from if taught else None
        self._teacher = (self._teacher or Teacher(source, self._rngs)) if source else None
        layout = policy.layout
        if self._current is None:
            self._current = layout.empty(len(self.players))
            self._actor = Actor(policy, len(self.players))
            for column in range(len(self.players)):
                self._reset(column)
        self._actor.policy = policy
        continued = np.array([player.recorder.length > 0 for player in self.players])
        before = layout.empty(steps, len(self.players))
        # A large rollout keeps only those next observations that the next step does not start from.
        is_large = before[:, 0].nbytes * self._config.n_envs > LARGE
        after = None if is_large else np.empty_like(before)
        others: dict[tuple[int, int], np.ndarray] = {}
        noise = np.stack([self._actor.noise(rng, steps) for rng in self._rngs], axis=1)
        all_outputs, all_choices, advice, results, cuts = [], [], [], [], []
        self._episodes: list[tuple[int, int, Finished]] = []
        relabelled: list[list[Transitions]] = [[] for _ in self._hindsight]
        memory = self._actor.memory
        states = None if memory is None else np.empty((2, steps, *memory.shape), memory.dtype)
        for t in range(steps):
            before[t] = self._current
            if states is not None:
                states[0, t] = memory
            outputs, choices, actions = self._choose(before[t], noise[t])
            ended, rows = [], np.empty_like(before[t]) if after is None else after[t]
            for column, player in enumerate(self.players):
                try:
                    result = player.step(actions[column], rows[column])
                except (Exception, SystemExit) as error:
                    cuts.append((t, column))
                    if is_large and t:
                        others.setdefault((t - 1, column), before[t, column].copy())
                    retried = self._start_over(error, column, rows[column])
                    before[t, column], outputs[column], choices[column], result = retried
                results.append(result)
                if relabelled:
                    step = before[t, column], choices[column], rows[column], result
                    with diagnosing_goals():
                        relabelled[column] += self._hindsight[column].add(
                            self.players[column], *step
                        )
                if result[2]:
                    self._finish(t, column)
                    ended.append(column)
            if is_large:
                kept = ended if t < steps - 1 else range(len(rows))
                others |= {(t, column): rows[column].copy() for column in kept}
            self._current[:] = rows
            if states is not None:
                states[1, t] = memory  # before any reset, for a time limit to bootstrap from
            for column in ended:
                self._reset(column)
            all_outputs.append(outputs)
            all_choices.append(choices)
            if self._teacher:
                advice.append(self._teacher.advice)
        shape, choices = before.shape[:2], np.concatenate(all_choices)
        rewards, terminated, ends = (np.array(v).reshape(shape) for v in zip(*results, strict=True))
        for t, column in cuts:  # the step before a failed one is its episode's last
            if t:
                ends[t - 1, column] = True
            else:
                continued[column] = False
            if states is not None:
                states[0, t, column] = 0
        extras = self._actor.extras(flat(before), np.concatenate(all_outputs), choices)
        if states is not None:
            extras |= {"memory": flat(states[0]), "next_memory": flat(states[1])}
        if advice:
            extras["advice"] = np.concatenate(advice)
        experience = Experience(
            copies=np.array(list(self._first_episodes)),
            continued=continued,
            observations=before,
            actions=choices.reshape(*shape, -1),
            rewards=rewards,
            next_observations=NextRows.of(before, others) if is_large else after,
            terminated=terminated,
            ended=ends,
            extras={name: v.reshape(*shape, *v.shape[1:]) for name, v in extras.items()},
            relabelled=tuple(chain(*relabelled)),
        )
        return Fragment(
            experience,
            self._episodes,
            self._unseen(),
            [player.episode + 1 for player in self.players],
            time.perf_counter() - began,
            {topic: text for each in self.players for topic, text in each.warnings.items()},
        )

    def _choose(
        self, rows: np.ndarray, noise: np.ndarray, columns: slice | None = None
    ) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        if self._activity.cancelled:
            raise Cancelled
        self._activity.note(Doing.OUR_WORK)
        outputs, choices = self._actor.choose(rows, noise, columns)
        if self._teacher:
            choices = self._teacher.choose(self._actor, self.players, rows, columns or slice(None))
        try:
            return outputs, choices, guarded_actions(self._actor.policy, outputs, choices)
        except BadAction as error:
            failure = self.players[columns or slice(None)][error.row].diagnose(error, "learner")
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
        self._actor.reset(column)
        while True:
            player = self.players[column]
            player.layout = self._actor.policy.layout  # the learner decides how a space is read
            seed = self._seed("reset", player.index, player.episode + 1)
            try:
                return player.reset(seed, self._current[column])
            except (Exception, SystemExit) as error:
                player.recorder.length = 0
                self._survive(error, column)
            with suppress(Exception):  # one that cannot even reset is replaced
                player.env.close()
            self.players[column] = self._config.guarded_env(player.index, self._activity)
            self.players[column].episode = player.episode

    def _start_over(
        self, error: BaseException, column: int, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, bool, bool]]:
        """Put a new episode's first step in the place of a failed one, so no fragment has holes."""
        only = slice(column, column + 1)
        while True:
            self._survive(error, column)
            self._reset(column)
            noise = self._actor.noise(self._rngs[column], 1)
            outputs, choices, (action,) = self._choose(self._current[only], noise, only)
            try:
                result = self.players[column].step(action, row)
                return self._current[column], outputs[0], choices[0], result
            except (Exception, SystemExit) as again:
                error = again

    def _survive(self, error: BaseException, column: int) -> None:
        """Record a failure and return, or raise `Failed` if the run is not to go on."""
        player = self.players[column]
        failure = player.diagnose(error)
        if self._config.on_error == "stop":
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
        return derive_seed(self._config.seed, self._attempt, *parts)


def gave_up(failure: Failure, times: int) -> Failure:
    note = f"Training gave up after {times} failures in a row with no progress between them."
    return replace(failure, message=f"{failure.message}\n{note}")
