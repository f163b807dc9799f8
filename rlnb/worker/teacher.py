"""`Teacher`: the controller or policy of `start_from`, playing the first episodes."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlnb.policy.actions import Actions, flattened, groups
from rlnb.policy.actor import Actor
from rlnb.policy.dataset import Dataset, log_mismatch
from rlnb.policy.exploration import Categorical
from rlnb.policy.file import from_bytes
from rlnb.policy.labels import Labels, mismatch
from rlnb.policy.masks import forbid
from rlnb.policy.policy import Policy
from rlnb.policy.spaces import Space, Unfit
from rlnb.policy.spec import PolicySpec
from rlnb.store.code import Code
from rlnb.store.failure import Failed
from rlnb.worker.config import load_code
from rlnb.worker.controller import reset_controller
from rlnb.worker.guarded_env import GuardedEnv

# Without noise, the data could not tell the critic what another action would have done.
NOISE = 0.1  # in units of half the action range, and the chance of a random discrete action


class Teacher:
    def __init__(self, code: Code, rngs: Sequence[np.random.Generator]) -> None:
        self._name, self._rngs = code.name, rngs
        self._controllers = [_load(code) for _ in rngs]  # each copy's has a state of its own
        self._advice: list[Any] = [None] * len(rngs)

    @property
    def advice(self) -> np.ndarray:
        """Each copy's last choice before the noise, which is what the agent imitates."""
        return np.array(self._advice)

    def choose(
        self, student: Actor, players: list[GuardedEnv], rows: np.ndarray, columns: slice
    ) -> np.ndarray:
        """Choices for these copies, in place of those that the student has just made."""
        pairs = zip(range(len(players))[columns], rows, strict=True)
        choices = np.array([self._choose(i, players[i], row, student.policy) for i, row in pairs])
        if student.memory is not None:
            encoded = student.policy.actions.encode(choices)
            student.memory[columns, : encoded.shape[1]] = encoded
        return choices

    def _choose(
        self, column: int, player: GuardedEnv, row: np.ndarray, student: PolicySpec
    ) -> np.ndarray:
        actions, layout = student.actions, student.layout
        allowed = layout.masks(row)[None] != 0 if layout.masked else None
        try:
            if not player.recorder.length:
                reset_controller(self._controllers[column])
            action = flattened(player.ask(self._controllers[column]))
            self._advice[column] = advice = actions.choices(action[None])[0]
            _check_allowed(advice, actions, allowed)
        except (Exception, SystemExit) as error:
            failure = player.diagnose(error, "callback")
            raise Failed(
                replace(
                    failure,
                    message=f"in start_from ({self._name}), {failure.message}",
                    advice=f"{getattr(error, 'advice', '')} rlnb.evaluate(controller, env) plays "
                    "it in your own process, where %debug works.".strip(),
                    episode_actions=None,
                )
            ) from None
        return _noisy(advice, actions, allowed, self._rngs[column])


def start_mismatch(source: Any, labels: Labels, spaces: tuple[Space, Space]) -> str:
    """A warning if the loaded `start_from` has other labels than the environment, or ""."""
    if not isinstance(source, dict):
        return ""
    if "policy" in source:
        its = from_bytes(source["policy"], "start_from").labels
        return mismatch("The policy of start_from", its, labels)
    its = Labels(**source.get("labels", {}))
    return log_mismatch(Dataset(*source["dataset"]), its, labels, spaces)


def _load(code: Code) -> Any:
    source = load_code(code, "start_from", "callback")
    if isinstance(source, dict):
        return Policy(from_bytes(source["policy"], "start_from"))
    return copy.deepcopy(source)


def _check_allowed(choices: np.ndarray, actions: Actions, allowed: np.ndarray | None) -> None:
    for group, choice in zip(groups(actions.counts), choices, strict=False):
        if allowed is not None and not allowed[0, group][int(choice)]:
            raise Unfit(
                f"the controller chose {choices}, which the mask {allowed[0] * 1} forbids.",
                "Have it choose among the allowed actions.",
                "action",
            )


def _noisy(
    advice: np.ndarray, actions: Actions, allowed: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    choices, split = advice.copy(), len(actions.counts)
    if split and rng.random() < NOISE:
        scores = rng.random((1, sum(actions.counts)))
        scores = scores if allowed is None else forbid(scores, allowed)
        choices[:split] = Categorical(actions.counts).best(scores)[0]
    if split < actions.size:
        choices[split:] += NOISE * rng.standard_normal(actions.size - split)
    return actions.choices(actions.legal(choices[None])).ravel()  # as the plant will get them
