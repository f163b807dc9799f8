"""Starting a learner from a policy, a controller or logged data.

A teacher plays the first episodes while nothing is learned. At the handover the agent imitates it,
unless it has the teacher's own weights, and then fits its critic. Only then does the policy learn
from the critic, and slowly at first: a critic knows little of actions that were never tried.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlnb.algorithms import transfer
from rlnb.algorithms.core import Arrays, Replay, Task
from rlnb.algorithms.imitation import Anchor, imitate
from rlnb.algorithms.learner import BaseLearner
from rlnb.algorithms.normalizer import reward_scale_in
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.policy.dataset import Dataset, as_experience, has_rewards
from rlnb.policy.experience import Experience
from rlnb.policy.file import from_bytes
from rlnb.policy.observations import Scaling
from rlnb.policy.reading import leaves
from rlnb.policy.spaces import Space, Unfit, describe
from rlnb.policy.spec import PolicySpec

CRITIC_UPDATES = 1500  # at the handover; a critic that came along takes a fifth of them
LEAST_OFFLINE_UPDATES = 2000
EASING_STEPS = 10_000  # after the handover, over which the policy is let go
FIRST_REACH, OFFLINE_REACH, LAST_REACH = 0.03, 1.0, 3.0  # see `Anchor`
FIRST_PACE = 0.1  # of an on-policy actor's learning rate
_FIRST_LESSON, _MOST_TEACHING = 500, 10_000  # steps
_KNOWN = "state._known_range"  # in a checkpoint


class WarmStart:
    """A `core.Learner` around another, which it prepares from the value of `start_from`."""

    def __init__(self, make: Callable[[Task], BaseLearner[Any]], task: Task, source: Any) -> None:
        packed = source if isinstance(source, dict) else {}
        self._data = Dataset(*packed["dataset"]) if "dataset" in packed else None
        self._budget, logged = task.steps, len(self._data or ())
        task = replace(task, steps=max(1, task.steps), logged=logged, warm=True)
        self._learner = learner = make(task)
        self.settings = learner.settings
        self._teacher = from_bytes(packed["policy"], "start_from") if "policy" in packed else None
        self._lessons: list[Experience] = []
        self._studied = 0  # how many of those the scaling has seen
        self._handover: int | None = None  # the step at which it took place
        self._anchor = Anchor(learner)
        self._has_policy, self._value_scale = False, 0.0  # the latter is the copied critic's unit
        self._known = _range_of(None)  # of each signal, when the first policy was learned
        if self._data and learner._recurrent:
            raise Unfit(
                "an agent with memory cannot start from a Dataset, which has no states of it.",
                "Leave memory out, or start from a controller or a run.",
                "start_from",
            )
        if self._teacher:
            self._take_over(self._teacher, packed.get("critic", {}))

    @property
    def updates(self) -> int:
        return self._learner.updates

    def is_being_taught(self) -> bool:
        return self._handover is None and not self._data

    def shown_policy(self) -> PolicySpec | None:
        """Until the handover that is the source, if it is fit to act in this environment."""
        teacher, learner = self._teacher, self._learner
        if teacher and self.is_being_taught():
            is_masked_alike = teacher.layout.masked == learner._layout.masked
            if is_masked_alike and teacher.action_space == learner.action_space:
                return teacher
        return learner.shown_policy()

    def logged_steps(self) -> Experience:
        assert self._data
        return as_experience(self._data, self._learner._layout, self._learner._actions)

    def learn_from_data(self, check: Callable[[], None]) -> bool:
        if not (data := self._data) or self._has_policy:
            return False
        learner, logged = self._learner, self.logged_steps()
        learner._normalizer.observe(logged)
        if has_rewards(data):
            learner._normalizer.observe_rewards(logged)
            if isinstance(learner, OnPolicyLearner):
                # Advantage-weighted regression (Peng et al., 2019): imitate what turned out well.
                _run(learner._fit_critic([logged], 4 * CRITIC_UPDATES), check)
                gains = learner._rollout(logged, taught=True)["advantages"]
                weights = np.exp(np.minimum(2 * gains / (gains.std() or 1), 3))[:, None]
                logged = logged._replace(extras={"weights": weights / weights.mean()})
        _run(imitate(learner, [logged]), check)
        self._known = _range_of(learner._normalizer.scaling)
        self._sync_targets()
        self._has_policy = True
        if has_rewards(data) and isinstance(learner, OffPolicyLearner):
            learner._replay.add(logged)
            _run(learner._fit_critic([], CRITIC_UPDATES), check)
            learner._after_gradient, self._anchor.reach = self._anchor, OFFLINE_REACH
            count = min(max(LEAST_OFFLINE_UPDATES, len(data) // 2), 100_000)
            _run(learner._updating(round(count * self.settings.updates_per_step)), check)
            self._handover = 0
        return True

    def observe_steps(self, experience: Experience) -> None:
        if self._handover is not None:
            self._learner.observe_steps(experience)
            return
        # The scaling stays as it is for now, since weights that were copied depend on it.
        self._learner.steps += experience.size
        self._lessons.append(experience)
        if isinstance(self._learner, OffPolicyLearner):
            self._learner._replay.add(_without_advice(experience))

    def learn_from(self, experience: Experience) -> None:
        learner = self._learner
        if self._handover is None:
            seen = sum(lesson.size for lesson in self._lessons)
            if self._has_seen_enough(seen):
                self._hand_over()
            elif seen >= _FIRST_LESSON and not (self._studied or self._teacher):
                self._study()  # Long episodes are not waited for without a policy to show.
            return
        share = min(1.0, (learner.steps - self._handover) / EASING_STEPS)
        learner._normalizer.on_change = partial(transfer.rescale_inputs, learner, known=self._known)
        if isinstance(learner, OffPolicyLearner):
            first = FIRST_REACH * (10 if self._value_scale or self._data else 1)
            self._anchor.reach = first * (LAST_REACH / first) ** share
            learner._after_gradient = self._anchor if share < 1 else None
        else:
            learner._actor_pace = FIRST_PACE ** (1 - share)
        learner.learn_from(_without_advice(experience))

    def checkpoint_state(self) -> tuple[dict[str, Any], Arrays]:
        values, arrays = self._learner.checkpoint_state()
        return {**values, "handover": self._handover}, {**arrays, _KNOWN: self._known}

    def restore_state(self, values: dict[str, Any], arrays: Arrays) -> None:
        self._learner.restore_state(values, arrays)
        self._handover, self._has_policy = values["handover"], self._has_policy or bool(self._data)
        self._known = np.array(arrays.get(_KNOWN, _range_of(self._learner._normalizer.scaling)))

    def policy_spec(self) -> PolicySpec:
        return self._learner.policy_spec()

    def finish_learning(self) -> None:
        self._learner.finish_learning()

    def estimate_returns(self, *arguments: Any, **more: Any) -> np.ndarray:
        return self._learner.estimate_returns(*arguments, **more)

    def take_statistics(self) -> dict[str, float]:
        return self._learner.take_statistics()

    def checkpointed_replay(self) -> Replay | None:
        return self._learner.checkpointed_replay()

    def _take_over(self, source: PolicySpec, critic: Arrays) -> None:
        learner = self._learner
        _check_fit(source, learner._task)
        if not transfer.is_like(source, learner.policy_spec()):
            return
        self._has_policy, self._known = True, _range_of(source.scaling)
        transfer.copy_policy(learner, source)
        if transfer.copy_critic(learner, critic):
            self._value_scale = reward_scale_in(critic)
            transfer.rescale_values(learner, self._value_scale)
        elif critic:
            learner._task.warn(
                "The critic of start_from has other layers than this run's, so a new one is "
                "fitted. To keep it, give critic_hidden the widths that it had."
            )
        learner._normalizer.start_from(source.scaling)
        transfer.rescale_inputs(learner, source.scaling, learner._normalizer.scaling)
        self._sync_targets()

    def _has_seen_enough(self, steps: int) -> bool:
        """A few episodes where they are short. A policy that was copied needs no examples."""
        episodes = sum(lesson.ended.sum() for lesson in self._lessons)
        enough = steps >= 250 if self._has_policy else steps >= 1000 and episodes >= 8
        is_due = 3 * steps >= self._budget or self._learner.steps >= self._budget
        return bool(enough or steps >= _MOST_TEACHING or is_due)

    def _study(self) -> None:
        """Scale by the lessons so far, and act as they do."""
        learner, normalizer, lessons = self._learner, self._learner._normalizer, self._lessons
        scaling = normalizer.scaling
        for lesson in lessons[self._studied :]:
            normalizer.observe(lesson)
            normalizer.observe_rewards(lesson)
        if self._has_policy:
            transfer.rescale_inputs(learner, scaling, normalizer.scaling, self._known)
        else:
            examples = [each._replace(actions=each.extras["advice"]) for each in lessons]
            _run(imitate(learner, examples))
            self._known = _range_of(normalizer.scaling)
        self._studied = len(lessons)

    def _hand_over(self) -> None:
        learner, normalizer, lessons = self._learner, self._learner._normalizer, self._lessons
        unit = normalizer.reward_scale
        self._study()
        if self._value_scale and normalizer.scales_rewards:
            # Within limits, since the new reward may be in other units.
            factor = min(unit / normalizer.reward_scale, 10 / self._value_scale)
            transfer.rescale_values(learner, factor)
        self._sync_targets()
        learner._after_gradient, self._anchor.reach = self._anchor, FIRST_REACH
        _run(learner._fit_critic(lessons, CRITIC_UPDATES // (5 if self._value_scale else 1)))
        learner._after_gradient, self._lessons, self._handover = None, [], learner.steps

    def _sync_targets(self) -> None:
        for target in (*self._learner._target_networks, *self._learner._averages.values()):
            target.module.load_state_dict(target.source.module.state_dict())


def _run(updates: Iterator[None], check: Callable[[], None] = lambda: None) -> None:
    for _ in updates:
        check()


def _range_of(scaling: Scaling | None) -> np.ndarray:
    """How far from its mean each signal is clipped. That is 0 for one that has never moved."""
    return scaling.std * scaling.limit if scaling else np.array([np.inf])


def _check_fit(source: PolicySpec, task: Task) -> None:
    """Limits may differ, since a teacher's actions are clipped."""

    def outline(space: Space) -> list[Any]:
        return [
            (path, leaf.shape, None if isinstance(leaf, Box) else describe(leaf))
            for path, leaf in leaves(space)
        ]

    given = {"observation_space": source.layout.space, "action_space": source.action_space}
    for name, theirs in given.items():
        if outline(theirs) != outline(ours := getattr(task, name)):
            raise Unfit(
                f"the {name} of start_from is {theirs}, but the environment's is {ours}.",
                "To start from it all the same, pass a function that translates, such as "
                "start_from=lambda observation: policy(observation[:3]).",
                name,
            )


def _without_advice(experience: Experience) -> Experience:
    extras = {name: array for name, array in experience.extras.items() if name != "advice"}
    return experience._replace(extras=extras)
