"""What a run has to show: rows in its tables, verdicts of its rules, and policies on disk."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlnb._util.wording import suggest
from rlnb.analysis.evaluate import episode_row
from rlnb.config.run import RunConfig
from rlnb.policy.experience import Experience
from rlnb.policy.file import to_bytes
from rlnb.policy.labels import Labels
from rlnb.policy.spaces import Unfit
from rlnb.policy.spec import PolicySpec
from rlnb.stats.recorder import TRACK_PATIENCE, unknown_track
from rlnb.stats.values import check_count, column
from rlnb.store.failure import Failed
from rlnb.store.files import replace
from rlnb.store.folder import RunFolder, Status
from rlnb.store.rows import means
from rlnb.store.tables import COLUMNS, TableWriter, is_of_evaluation
from rlnb.trainer.pool import Delivery
from rlnb.trainer.rules import Rules
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.guarded_env import Finished

_SAVE_SECONDS = 2.0  # between writes of the last and the best policy


class EpisodeLog:
    def __init__(
        self, folder: RunFolder, tables: TableWriter, status: Status, config: RunConfig
    ) -> None:
        self.verdict = ""  # of the stop rule that holds
        self.longest = 0
        self.evaluation_due = False  # until it is recorded, so that a resume can make up for it
        self.labels = Labels()  # of the environment, for the policy files
        self._folder, self._tables, self._status = folder, tables, status
        self._rules, self._eval_episodes = Rules(config), config.eval_episodes
        self._names: dict[str, None] = {}
        self._evaluated: dict[str, None] = {}  # the names that evaluations have had
        self._untracked = dict.fromkeys(config.track, "")
        self._has_eval_env = bool(config.eval_every and (config.eval_env or config.eval_env_kwargs))
        self._episodes_here = 0  # that the rules have seen since this trainer started
        self._taught: set[int] = set()  # the copies whose open episode a teacher has played in
        self._unsaved: dict[str, PolicySpec] = {}
        self._saved_at = -_SAVE_SECONDS

    def add_episodes(
        self,
        deliveries: Sequence[Delivery],
        experience: Experience,
        seconds: float,
        estimate: Callable[..., np.ndarray],
        policy: PolicySpec,
    ) -> None:
        """Record the episodes of fragments that took `seconds`, before their steps are counted."""
        status, ended, offset = self._status, [], 0
        for delivery in deliveries:
            for t, place, episode in delivery.fragment.episodes:
                ended.append(
                    (t, offset + place, delivery.worker, delivery.env_indices[place], episode)
                )
            offset += len(delivery.env_indices)
            for topic, text in delivery.fragment.warnings.items():
                status.notes = {f"warning: {topic}": text, **status.notes}  # the first one stays
        if is_taught := "advice" in experience.extras:
            self._taught -= {*experience.copies.tolist()}
            self._taught |= {*experience.copies[~experience.ended[-1]].tolist()}
        if not ended:
            return
        ended.sort(key=lambda entry: entry[:2])  # the same order for any number of workers
        firsts = [episode.first_observation for *_, episode in ended]
        lasts = [experience.next_observations[t, place] for t, place, *_ in ended]
        memory = None
        if (states := experience.extras.get("next_memory")) is not None:
            memory = np.zeros((2 * len(ended), states.shape[-1]), states.dtype)
            memory[len(ended) :] = [states[t, place] for t, place, *_ in ended]
        q0s, rests = estimate(np.array(firsts + lasts), memory=memory).reshape(2, -1).tolist()
        for (t, place, worker, index, episode), q0, rest in zip(ended, q0s, rests, strict=True):
            within = t * offset + place + 1
            tail = 0.0 if episode.terminated else episode.discount * rest
            row = {
                "episode": status.episodes,
                "step": status.steps + within,
                "time": round(status.time - seconds * (1 - within / experience.size), 4),
                "worker": worker,
                "env_index": index,
                "reward": episode.reward,
                "length": episode.length,
                "terminated": episode.terminated,
                "q0": q0,
                "discounted_reward": episode.discounted_reward + tail,
                **episode.statistics,
            }
            self._tables.add("episodes", row)
            status.episodes += 1
            self.longest = max(self.longest, episode.length)
            self._names.update(dict.fromkeys(episode.statistics))
            if is_taught or index in self._taught:  # A teacher's rewards say nothing of the policy.
                status.taught_until = status.steps + within
                if not is_taught:
                    self._taught.remove(index)
            else:
                # Rules on `step` and `time` are judged once a round, with or without episodes.
                untimed = row | {"step": None, "time": None}
                self.judge(untimed, policy, status.steps + experience.size)
                self._episodes_here += 1
        for unseen in (delivery.fragment.unseen for delivery in deliveries):
            self._untracked = {n: h or unseen[n] for n, h in self._untracked.items() if n in unseen}

    def add_evaluation(self, episodes: list[Finished], policy: PolicySpec) -> None:
        step, self.evaluation_due = self._status.steps, False
        rows = [
            {"reward": e.reward, "length": e.length, "terminated": e.terminated, **e.statistics}
            for e in episodes
        ]
        for row in rows:
            self._tables.add("evaluations", {"step": step, **row})
            # With an eval_env, a tracked name may be one that only it has.
            self._untracked = {n: h for n, h in self._untracked.items() if column(n) not in row}
        if len(rows) == self._eval_episodes:  # without the failed ones, the mean is too high
            scores = {f"evaluation.{name}": mean for name, mean in means(rows).items()}
            self._evaluated |= dict.fromkeys(scores)
            self.judge({"evaluation": scores["evaluation.reward"], **scores}, policy, step)

    def add_baseline(self, episodes: dict[int, Finished]) -> None:
        steps = 0
        for number, done in episodes.items():
            steps += done.length
            self._tables.add("baseline", episode_row(number, steps, None, done))

    def judge(self, row: dict[str, Any], policy: PolicySpec, step: int) -> None:
        """Show a row to the rules. `policy` is the one to keep if they ask for it."""
        if self._rules.is_best(row):
            self._unsaved["best"] = policy
        for window in self._rules.save_when:
            if window.see(row):
                self._unsaved[f"step-{step}"] = policy
        for window in self._rules.stop_when:
            if window.see(row):
                self.verdict = self.verdict or window.verdict()

    def check_names(self, final: bool = False) -> None:
        """Report names that were asked for and have not come. Raises `Failed`."""
        if not (self._episodes_here or self._evaluated):
            return
        due, notes = self._episodes_here >= (1 if final else TRACK_PATIENCE), {}
        for option, name in self._rules.unseen():
            if not (self._evaluated if is_of_evaluation(name) else due):
                continue
            hint = suggest(name, [*self._names, *COLUMNS["episodes"], *self._evaluated])
            notes[f"warning: no {name}"] = (
                f"{option} names {name!r}, but no episode has reported a number by that name, so "
                f"the rule cannot hold. {hint}"
            )
        for name, hint in self._untracked.items():
            notes[f"track: no {name}"] = f"No episode so far has had {name!r} to track. {hint}"
        others = {k: v for k, v in self._status.notes.items() if ": no " not in k}
        self._status.notes = others | notes
        try:
            check_count(len(self._names))
            if due and self._untracked and (self._evaluated or not self._has_eval_env):
                raise unknown_track(*next(iter(self._untracked.items())))
        except Unfit as unfit:
            raise Failed(diagnose(unfit, "settings")) from None

    def save_policies(self, last: PolicySpec, now: bool = False) -> None:
        """Write what `save_when` keeps at once, and the others every few seconds."""
        kept = any(name != "best" for name in self._unsaved)
        if now or kept or time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            for name, policy in {**self._unsaved, "last": last}.items():
                labelled = dataclasses.replace(policy, labels=self.labels)
                replace(self._folder.policy_path(name), to_bytes(labelled))
            self._unsaved, self._saved_at = {}, time.monotonic()

    def state(self) -> dict[str, Any]:
        state = {"rules": self._rules.state(), "names": list(self._names), "longest": self.longest}
        return state | {"evaluation_due": self.evaluation_due}

    def restore(self, state: dict[str, Any]) -> None:
        self._rules.restore(state["rules"])
        self._names, self.longest = dict.fromkeys(state["names"]), state["longest"]
        self.evaluation_due = state.get("evaluation_due", False)
        self._untracked = {name: "" for name in self._untracked if column(name) not in self._names}
