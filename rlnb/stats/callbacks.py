"""What a callback is, and what it is given."""

import dis
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from rlnb._util.wording import listing, suggest

HOOKS = ("on_episode_start", "on_step", "on_episode_end")


@dataclass(frozen=True, slots=True)
class Transition:
    """One step of an environment, as `Callback.on_step` gets it."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode that has just ended. Its environment has not been reset yet.

    Attributes:
        env: The environment itself, without its wrappers.
        reward, length: The sum of the rewards, and the number of steps.
        terminated: True if it ended by itself, False at a time limit.
        info: The last step's.
        observations: `length + 1` of them, from the reset's to the last. An array, or for Dict
            and Tuple spaces the same nest of arrays.
        actions, rewards: `length` of each, as the environment got and gave them. Dict and
            Tuple actions are stacked part by part.
    """

    env: Any
    reward: float
    length: int
    terminated: bool
    info: dict[str, Any]
    observations: Any
    actions: Any
    rewards: np.ndarray


class Callback:
    """Gathers statistics inside a worker. Subclass it, and override the hooks that you need.

    Each environment has a copy of its own, so attributes are safe to count in. Only what
    `on_episode_end` returns comes back to the notebook.
    """

    def on_episode_start(self, env: Any) -> None:
        """Called after each reset, with the environment itself."""

    def on_step(self, env: Any, transition: Transition) -> None:
        """Called after each step."""

    def on_episode_end(self, episode: Episode) -> dict[str, Any] | None:
        """Called before the next reset. Return statistics by name."""
        return None


def returns_values(callback: Any) -> bool:
    """False for a callback that is there for its effects: its code can only return None."""
    hook = hooks_of(callback).get("on_episode_end")
    function = getattr(hook, "func", hook)  # functools.partial
    if not (code := getattr(function, "__code__", None)):
        return hook is not None
    for before, op in pairwise(dis.get_instructions(code)):
        if op.opname == "RETURN_CONST" and op.argval is not None:
            return True
        is_none = before.opname == "LOAD_CONST" and before.argval is None and not op.is_jump_target
        if op.opname == "RETURN_VALUE" and not is_none:
            return True
    return False


def hooks_of(callback: Any) -> dict[str, Any]:
    """The hooks that a callback has, by name. A plain function is an `on_episode_end`."""
    if isinstance(callback, type):
        name = callback.__name__
        raise TypeError(f"callbacks holds the class {name}. Pass an object of it: {name}().")
    own = {
        name: getattr(callback, name)
        for name in HOOKS
        if getattr(type(callback), name, None) not in (None, getattr(Callback, name))
    }
    for name in dir(type(callback)):
        if name.startswith("on_") and name not in HOOKS:
            owner = type(callback).__name__
            raise TypeError(f"callbacks: {owner}.{name} is no hook. {suggest(name, HOOKS)}")
    if not own and not callable(callback) and not isinstance(callback, Callback):
        raise TypeError(
            f"callbacks holds {callback!r:.80}, which is neither a function of an episode nor an "
            f"object with {listing(HOOKS, 'or')}. To record an attribute by name, use track=."
        )
    return own or ({"on_episode_end": callback} if callable(callback) else {})
