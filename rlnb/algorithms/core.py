"""What the trainer needs of a learner and of its replay buffer. Importing this loads no torch."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlnb.policy.experience import Experience
from rlnb.policy.spaces import Space
from rlnb.policy.spec import PolicySpec

Arrays = dict[str, np.ndarray]


class Diverged(ArithmeticError):
    """A number in the learner is no longer finite. The argument names it."""


@dataclass(frozen=True)
class Task:
    """What a learner is told of its run."""

    observation_space: Space
    action_space: Space
    steps: int
    n_envs: int
    seed: int
    device: str = "cpu"
    stale: bool = False  # whether a rollout may come from an older policy, as in async mode
    logged: int = 0  # steps of a dataset, which the replay buffer needs room for too
    warm: bool = False  # whether the first policy is worth following, so no actions are random
    masks: bool = False  # whether each observation comes with an action mask
    format: int = 2  # of the run's folder when it began; it goes on reading and scaling as then
    warn: Callable[[str], None] = warnings.warn  # passes a warning on to the user


class Sequences(NamedTuple):
    """Runs of consecutive steps, and where a batch's transitions lie in them."""

    places: np.ndarray  # (time, sequences): each step's row; after a sequence's end, any row
    times: np.ndarray  # (batch,)
    numbers: np.ndarray  # (batch,): in which sequence
    lengths: np.ndarray | int = 1  # of the transitions, in steps


class Replay(Protocol):
    """Rows that never change, numbered from the run's first. It holds `first` up to `stop`."""

    first: int
    stop: int
    row_bytes: int

    def rows(self, first: int, most: int) -> Arrays:
        """The rows from `first` on: `most` of them, or fewer but at least one."""

    def restore(self, rows: Arrays, after_gap: bool) -> None:
        """Append saved rows. `after_gap` says that those just before them were lost."""


class Learner(Protocol):
    """The names are long, since they share a class with the helpers of users' subclasses."""

    settings: Any

    @property
    def updates(self) -> int:
        """How many there have been."""

    def observe_steps(self, experience: Experience) -> None:
        """Count experience, whether or not it will be learned from."""

    def learn_from(self, experience: Experience) -> None:
        """Learn at least all that the next policy depends on."""

    def policy_spec(self) -> PolicySpec:
        """A copy of the policy to collect with."""

    def shown_policy(self) -> PolicySpec | None:
        """The policy to save and to evaluate, if that is another."""

    def is_being_taught(self) -> bool:
        """Whether `start_from` chooses the next actions in the learner's place."""

    def learn_from_data(self, check: Callable[[], None]) -> bool:
        """Before the first step. Returns whether there was any. `check` may raise to stop it."""

    def finish_learning(self) -> None:
        """Learn the rest, while the workers collect. Only its policies are read before this."""

    def estimate_returns(
        self, rows: np.ndarray, choices: np.ndarray | None = None, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """The critic's values of observations, or of choices there, in the environment's units.

        `memory` is the state before each observation; by default that of an episode's start.
        """

    def take_statistics(self) -> dict[str, float]:
        """The mean of each statistic since the last call."""

    def checkpoint_state(self) -> tuple[dict[str, Any], Arrays]:
        """Everything but the replay buffer, as JSON and arrays."""

    def restore_state(self, values: dict[str, Any], arrays: Arrays) -> None:
        """The reverse of `checkpoint_state`."""

    def checkpointed_replay(self) -> Replay | None:
        """The buffer that a checkpoint saves and restores row by row."""
