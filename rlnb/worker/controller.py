"""Controllers: a `Policy`, or any function from a raw observation to an action."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb.policy.spaces import Unfit
from rlnb.worker.offers import mask_of


def check_controller(name: str, controller: Any) -> Any:
    if callable(controller) and not isinstance(controller, type):
        return controller
    if isinstance(controller, type):
        hint = f" Pass an object of it: {controller.__name__}()."
    elif hasattr(controller, "predict"):
        hint = " Pass lambda observation: model.predict(observation, deterministic=True)[0]."
    else:
        hint = " Pass run.policy()." if hasattr(controller, "policy") else ""
    raise TypeError(
        f"{name} must be a Policy or a function from an observation to an action, "
        f"not {controller!r:.80}.{hint}"
    )


def reset_controller(controller: Any) -> None:
    """Call this before each episode."""
    getattr(controller, "reset", lambda: None)()


def action_from(controller: Any, observation: Any, env: Any, info: Any) -> Any:
    """The controller's action as a new value of the space's shape, clipped to a Box's limits."""
    space = env.action_space
    mask = {"mask": mask_of(env, info)} if getattr(controller, "takes_mask", False) else {}
    # It gets a copy, since an environment may hand out its own state.
    action = controller(copy.deepcopy(observation), **mask)
    if space.shape is None:  # a Dict or a Tuple
        return copy.deepcopy(action)
    try:
        values = np.array(action, dtype=float).reshape(space.shape)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if np.isfinite(values).all():
        if isinstance(space, spaces.Box):
            values = np.asarray(values.clip(space.low, space.high))
        if space.dtype.kind == "f":  # A controller that computes in float64 keeps its precision.
            return values.astype(np.float32) if np.asarray(action).dtype == np.float32 else values
        if (values == values.round()).all() and space.contains(whole := values.astype(space.dtype)):
            return int(whole) if isinstance(space, spaces.Discrete) else whole
    choice = f"a whole number in {space}: the place of a choice, not its value"
    wanted = choice if isinstance(space, spaces.Discrete) else f"finite numbers that fit {space}"
    raise Unfit(f"the controller returned {action!r:.100}.", f"Return {wanted}.", "action")
