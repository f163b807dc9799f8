"""Which algorithm can serve which spaces, and how it reads them."""

import numpy as np
from gymnasium import spaces

from rlnb._util.wording import listing
from rlnb.algorithms.settings import ALGORITHMS, Algorithm, OffPolicy
from rlnb.policy.actions import actions_of, bounded
from rlnb.policy.goals import goal_columns
from rlnb.policy.observations import Layout
from rlnb.policy.reading import reading_for, reading_of_format_1
from rlnb.policy.spaces import Space, Unfit


def layout_for(
    algorithm: Algorithm, space: Space, format: int = 2, masked: tuple[int, ...] = ()
) -> Layout:
    """How the algorithm reads a space, in a run that began in the given format."""
    if format == 1:
        reading = reading_of_format_1(space)
    else:
        reading = reading_for(space, algorithm.images, algorithm.encoder is not None)
    layout = Layout(space, reading, masked)
    if getattr(algorithm, "hindsight", False):
        goal_columns(layout)
    return layout


def masked_counts(action_space: Space, masks: bool) -> tuple[int, ...]:
    """How many values each masked element of the action has."""
    counts = actions_of(action_space).counts if masks else ()
    if masks and not counts:
        raise Unfit(
            f"masks=True forbids discrete actions, but action_space is {action_space}.",
            "Leave masks out, and keep continuous actions within their limits in step().",
            "masks",
        )
    return counts


def serving(action_space: Space) -> list[str]:
    """The names of the built-in algorithms that can serve an action space."""
    return [name for name, kind in ALGORITHMS.items() if _serves(kind, action_space)]


def check_fit(algorithm: Algorithm, action_space: Space) -> None:
    """Raise `Unfit` unless the algorithm can serve the action space."""
    actions_of(action_space)
    if _serves(type(algorithm), action_space):
        return
    name = type(algorithm).__name__
    others = listing([other.upper() for other in serving(action_space)], "or")
    if not isinstance(action_space, algorithm.action_spaces):
        raise Unfit(
            f"{name} cannot serve the action space {action_space}.",
            f"Use {others}.",
            "action_space",
        )
    index = tuple(map(int, np.unravel_index(_unlimited(action_space)[0], action_space.shape or 1)))
    raise Unfit(
        f"{name} scales its actions to the limits, but action{list(index)} has infinite "
        f"or huge limits in {action_space}.",
        f"Give action_space the real limits of the actuators, or use {others}.",
        "action_space",
        index,
    )


def _serves(kind: type[Algorithm], space: Space) -> bool:
    lacks_limits = issubclass(kind, OffPolicy) and _unlimited(space).size
    return isinstance(space, kind.action_spaces) and not lacks_limits


def _unlimited(space: Space) -> np.ndarray:
    return np.flatnonzero(~bounded(space) if isinstance(space, spaces.Box) else [])
