"""The training loop. Rules, evaluations, pauses and checkpoints all act between its rounds."""

import time
from collections import deque

from rlnb._util.clock import awake
from rlnb.algorithms.core import Learner
from rlnb.algorithms.settings import OnPolicy, steps_per_round
from rlnb.config.run import RunConfig
from rlnb.policy.experience import Experience, side_by_side
from rlnb.store.tables import TableWriter
from rlnb.trainer.checkpointing import SAVED_STATUS, Checkpointer
from rlnb.trainer.episode_log import EpisodeLog
from rlnb.trainer.heartbeat import Heartbeat
from rlnb.trainer.pool import Delivery, Pool, Published
from rlnb.trainer.update_log import UpdateLog

_LEAST_EVALUATION_STEPS = 10_000  # that an evaluation's episode may take before it is cut


class Loop:
    def __init__(
        self,
        config: RunConfig,
        learner: Learner,
        pool: Pool,
        log: EpisodeLog,
        tables: TableWriter,
        checkpointer: Checkpointer,
        heartbeat: Heartbeat,
    ) -> None:
        self._config, self._learner, self._pool, self._log = config, learner, pool, log
        self._tables, self._checkpointer, self._heartbeat = tables, checkpointer, heartbeat
        self._status = heartbeat.status
        self._is_async = config.mode == "async"
        self._length = steps_per_round(learner.settings)
        # Replay does not mind a policy that is one round old, so workers need not wait for it.
        self._lags = not (self._is_async or isinstance(learner.settings, OnPolicy))
        self._lagging: Published | None = None  # the policy for the next round
        self._next_episodes = list(pool.episodes)  # without a round that is under way
        self._waiting: list[tuple[int, Experience]] = []  # by version, for a rollout to fill up
        self._behind = False  # whether the learner has some of the last round left to do
        self._updates = UpdateLog(learner, tables, self._status, log.labels, config.n_envs)
        self._checkpointed_step = self._status.steps
        self._recent: deque[tuple[float, int]] = deque([(self._status.time, self._status.steps)])
        self._clock = self._checkpointed_at = awake()

    def run(self) -> str:
        """Train until the steps are done or a rule holds, and say which."""
        self._status.state = "running"
        self._log.save_policies(self._pool.published.policy, now=True)
        if baseline := self._config.baseline:
            count = self._config.eval_episodes
            self._log.add_baseline(self._pool.baseline(baseline, count, _LEAST_EVALUATION_STEPS))
            self._tick()
        if self._learner.learn_from_data(self._heartbeat.check):
            self._status.learn_seconds += self._tick()
            self._pool.publish(self._learner)
            self._checkpointed_step = -1
            self.report()
            self.checkpoint()
        if self._log.evaluation_due and self._config.eval_every:  # The last trainer ended in it.
            self._evaluate()
            self._checkpointed_step = -1
            self._tick()
        while self._status.steps < self._config.steps and not self._log.verdict:
            self._heartbeat.check()
            if self._heartbeat.pause_wanted:
                self._pause()
            self._round()
        self._finish_learning()
        self._log.check_names(final=True)
        if self._log.verdict:
            return f"Finished after {self._status.steps:,} steps: {self._log.verdict}."
        if not self._config.steps:
            return "Finished without a step of the environment."
        return f"Finished all {self._status.steps:,} steps."

    def checkpoint(self) -> None:
        self._finish_learning()
        began, status = awake(), self._status
        self._log.save_policies(self._pool.published.policy, now=True)
        if status.steps != self._checkpointed_step:
            values = {
                "status": {name: getattr(status, name) for name in SAVED_STATUS},
                "tables": self._tables.marks(),
                "ledger": self._log.state(),
                "spaces": self._pool.spaces,
                "next_episodes": self._next_episodes,
            }
            self._checkpointer.save(self._learner, values)
            status.checkpoint_step = status.steps
        self._checkpointed_step, self._checkpointed_at = status.steps, awake()
        status.checkpoint_seconds += self._checkpointed_at - began

    def report(self) -> None:
        """Write a row of `updates`, if there have been any since the last."""
        self._learner.finish_learning()
        self._updates.write()

    def _round(self) -> None:
        status, before = self._status, self._status.steps
        deliveries = self._collect()
        status.collect_seconds += (waited := self._tick())
        self._record(deliveries, waited)
        del deliveries  # Their steps have been joined into a copy, and may be large.
        every = self._config.eval_every
        evaluates = bool(every and status.steps // every > before // every)
        self._log.evaluation_due = evaluates
        if self._lags:
            self._lagging = self._pool.published
            is_last = status.steps >= self._config.steps or self._log.verdict
            if self._config.workers and not (evaluates or is_last or self._heartbeat.pause_wanted):
                self._pool.start_round(self._length, self._lagging)
        if experience := self._usable():
            self._learner.learn_from(experience)
            self._pool.publish(self._learner)
            self._behind = True
        status.learn_seconds += self._tick()
        policy = self._pool.published.policy
        if evaluates:
            self._evaluate()
        self._log.judge({"step": status.steps, "time": status.time}, policy, status.steps)
        self._log.check_names()
        self._log.save_policies(policy)
        if awake() - self._checkpointed_at >= self._config.checkpoint_seconds:
            self.checkpoint()
        self._tick()
        self._measure_speed()

    def _evaluate(self) -> None:
        most = max(_LEAST_EVALUATION_STEPS, 2 * self._log.longest)
        results = self._pool.evaluate(self._config.eval_episodes, most)
        self._log.add_evaluation(results, self._pool.published.policy)

    def _collect(self) -> list[Delivery]:
        if self._is_async:
            return self._pool.next(self._length, meanwhile=self._finish_learning)
        if not self._config.workers:  # Nobody collects meanwhile.
            self._finish_learning()
        self._pool.start_round(self._length, self._lagging or self._pool.published)
        self._finish_learning()
        return self._pool.finish_round()

    def _finish_learning(self) -> None:
        """The end of the last round's learning, which the workers need not wait for."""
        if self._behind:
            self._behind = False
            self._learner.finish_learning()
            self._status.learn_seconds += self._tick()
            if self._updates.is_due:
                self.report()

    def _record(self, deliveries: list[Delivery], seconds: float) -> None:
        experience = side_by_side([delivery.fragment.experience for delivery in deliveries])
        estimate, policy = self._learner.estimate_returns, self._pool.published.policy
        self._log.add_episodes(deliveries, experience, seconds, estimate, policy)
        self._next_episodes = list(self._pool.episodes)
        self._learner.observe_steps(experience)
        self._updates.see(experience)
        self._status.steps += experience.size
        self._waiting.append((deliveries[0].version, experience))

    def _usable(self) -> Experience | None:
        """What to learn from now. On-policy, that is a whole rollout that is fresh enough."""
        now, algorithm = self._pool.published.version, self._learner.settings
        if isinstance(algorithm, OnPolicy):
            version, newest = self._waiting[-1]
            was_taught = "advice" in newest.extras and not self._pool.published.taught
            if now - version > algorithm.max_lag or was_taught:
                self._updates.discarded += self._waiting.pop()[1].size
            if sum(part.size for _, part in self._waiting) < self._length * self._config.n_envs:
                return None
        taken, self._waiting = self._waiting, []
        self._updates.used += sum(part.size for _, part in taken)
        self._updates.lag += sum((now - version) * part.size for version, part in taken)
        return side_by_side([part for _, part in taken])

    def _pause(self) -> None:
        self.checkpoint()
        self._pool.settle()
        self._status.collect_seconds += self._tick()
        self._status.state, self._status.speed = "paused", 0.0
        while self._heartbeat.pause_wanted:
            self._heartbeat.check()
            time.sleep(0.05)
        self._status.state, self._clock = "running", awake()

    def _tick(self) -> float:
        """The seconds since the last tick, which are added to the run's time."""
        before, self._clock = self._clock, awake()
        self._status.time += self._clock - before
        return self._clock - before

    def _measure_speed(self) -> None:
        status = self._status
        since, steps = self._recent[0]
        status.speed = (status.steps - steps) / max(status.time - since, 1e-9)
        if status.time - self._recent[-1][0] > 0.5:
            self._recent.append((status.time, status.steps))
        if len(self._recent) > 20:
            self._recent.popleft()
