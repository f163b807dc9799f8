"""Hindsight replay (Andrychowicz et al., 2017): steps again, as if a later state had been the goal.

Workers do this, since only they have the environment whose `compute_reward` it takes.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlnb.policy.experience import Transitions
from rlnb.policy.goals import GOALS_PER_STEP, goal_columns
from rlnb.policy.spaces import Unfit
from rlnb.store.failure import Failed
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.guarded_env import GuardedEnv, as_reward
from rlnb.worker.offers import method_of

_LONGEST_WAIT = 500  # steps; an episode that goes on for longer is relabelled in pieces


class _Step(NamedTuple):
    before: np.ndarray
    choice: np.ndarray
    after: np.ndarray
    terminated: bool
    achieved: Any  # as the environment gave it
    info: dict[str, Any]


@contextmanager
def diagnosing_goals() -> Iterator[None]:
    """An error here ends the run whatever `on_error` says, since each episode would repeat it."""
    try:
        yield
    except Exception as error:
        advice = (
            "hindsight=True calls compute_reward and compute_terminated with one achieved goal, "
            "one desired goal and that step's info."
        )
        raise Failed(diagnose(error, "environment", advice)) from None


def reward_function(env: Any) -> Callable[..., Any]:
    if function := method_of(env, "compute_reward"):
        return function
    raise Unfit(
        "hindsight=True needs the environment's compute_reward, and it has no such method.",
        "Add compute_reward(achieved_goal, desired_goal, info), which returns what step() would "
        "pay for that goal. The observation must be a Dict with those two keys.",
        "compute_reward",
    )


def reward_mismatch(player: GuardedEnv, reward: float) -> str:
    """A warning, if `compute_reward` does not give the reward of the step just taken."""
    goals = (copy.deepcopy(player.observation[key]) for key in ("achieved_goal", "desired_goal"))
    computed = as_reward(reward_function(player.env)(*goals, player.info), "compute_reward")
    if math.isclose(computed, reward, rel_tol=1e-4, abs_tol=1e-12):
        return ""
    return (
        f"step() paid {reward:.6g} where compute_reward gives {computed:.6g} for the same goals, "
        "so hindsight teaches another task than the real one. Make the two agree; a wrapper that "
        "changes the reward or the goals needs a compute_reward of its own."
    )


def _snapshot(value: Any) -> Any:
    """A copy of arrays, also in dicts and lists. Other objects may be a whole simulator."""
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_snapshot, value))
    return value.copy() if isinstance(value, np.ndarray) else value


class Hindsight:
    """Follows one copy of the environment."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._steps: list[_Step] = []

    def add(
        self,
        player: GuardedEnv,
        before: np.ndarray,
        choice: np.ndarray,
        after: np.ndarray,
        result: tuple[float, bool, bool],
    ) -> list[Transitions]:
        """Note the step just taken. Once its future is known, it comes back with other goals."""
        reward, terminated, ended = result
        if player.recorder.length == 1:
            self._steps.clear()  # those of an episode that failed
        # Copies, since an environment may change its arrays in place.
        info, achieved = _snapshot(player.info), copy.deepcopy(player.observation["achieved_goal"])
        self._steps.append(_Step(before.copy(), choice, after.copy(), terminated, achieved, info))
        if not ended and len(self._steps) < _LONGEST_WAIT:
            return []
        if warning := reward_mismatch(player, reward):
            player.warnings.setdefault("hindsight", warning)
        steps, self._steps = self._steps, []
        return [self._relabel(player, steps)]

    def _relabel(self, player: GuardedEnv, steps: list[_Step]) -> Transitions:
        taken = np.repeat(np.arange(len(steps)), GOALS_PER_STEP)
        futures = self._rng.integers(taken, len(steps))  # whose outcome is the goal
        before, choices, after, terminated = (
            np.array(f) for f in list(zip(*steps, strict=True))[:4]
        )
        achieved, desired = goal_columns(player.layout)
        goals, before, after = after[futures][:, achieved], before[taken], after[taken]
        before[:, desired] = after[:, desired] = goals
        pairs = zip(taken, futures, strict=True)
        cases = [(steps[t].achieved, steps[future].achieved, steps[t].info) for t, future in pairs]
        pay, terminated = reward_function(player.env), terminated[taken]
        rewards = np.array([as_reward(pay(*case), "compute_reward") for case in cases])
        if ends := method_of(player.env, "compute_terminated"):
            terminated |= [bool(ends(*case)) for case in cases]
        return Transitions(before, choices[taken], rewards, after, terminated)
