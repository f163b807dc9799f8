"""What "auto" means for a setting. It follows the spaces and the run, and never a task's name."""

import copy
from collections.abc import Callable
from typing import TypeVar

from rlnb.algorithms.core import Task
from rlnb.algorithms.settings import DQN, Algorithm, OffPolicy, OnPolicy, is_auto
from rlnb.policy.actions import actions_of

Settings = TypeVar("Settings", bound=Algorithm)

WIDER = (128, 128)


def settled(algorithm: Settings, task: Task, inputs: int) -> Settings:
    """A copy with numbers in place of "auto" where users' learners may read them."""
    actions, made = actions_of(task.action_space), copy.copy(algorithm)
    # With many actions an agent settles on the first combination that pays, unless it has seen
    # many others and has the room to try them.
    has_many = actions.size > 3
    if made.hidden == "auto":
        vars(made)["hidden"] = WIDER if has_many or isinstance(made, DQN) else Algorithm.hidden
    if isinstance(made, OnPolicy) and made.ent_coef == "auto":
        # A choice that is given up is never tried again. A Gaussian must narrow to be precise.
        vars(made)["ent_coef"] = 0.01 if actions.counts else 0.0
    if isinstance(made, OffPolicy) and made.learning_starts == "auto":
        longest = 5000 if has_many and not task.warm else 500
        vars(made)["learning_starts"] = min(max(500, task.steps // 5), longest)
    # Adam moves every weight about as far, so a step moves an actor with many inputs further.
    decay = min(max(1000, 100_000 // inputs), 5000) if has_many else None
    for name, usual in {"desired_kl": 0.01, "actor_decay": decay}.items():
        if getattr(made, name, None) == "auto":
            is_ours = is_auto(made, name) and made.final_learning_rate is None
            vars(made)[name] = usual if is_ours else None
    return made


def critic_layers(algorithm: Algorithm, inputs: int) -> tuple[int, ...]:
    """The widths of a critic that has so many inputs, for `settled` settings."""
    assert isinstance(algorithm.hidden, tuple)
    if isinstance(algorithm.critic_hidden, tuple):
        return algorithm.critic_hidden
    return WIDER if is_auto(algorithm, "critic_hidden") and inputs > 12 else algorithm.hidden


def critic_rate(algorithm: Algorithm) -> float | Callable[[float], float] | None:
    """The critic's learning rate, where it differs from the actor's."""
    if isinstance(own := algorithm.critic_learning_rate, str):
        return 3e-3 if is_auto(algorithm, "critic_learning_rate") else None
    return own
