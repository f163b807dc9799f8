"""Controllers: a `Policy`, or any function from a raw observation to an action."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlnb._util.warn import warn
from rlnb.envs.labels import labels_of
from rlnb.policy.labels import mismatch
from rlnb.policy.policy import Policy
from rlnb.policy.spaces import Unfit, describe, difference, in_float32
from rlnb.worker.offers import mask_of

SAME_ENV = "Give it the environment, env_kwargs and wrappers that it was trained on."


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


def misfit_of(controller: Any, env: Any, any_limits: bool = False) -> str:
    """Why a policy cannot see or act in an environment, or "". A function has no spaces.

    With `any_limits` its actions may have other limits, since they are clipped and on show.
    """
    sees, acts = (getattr(controller, f"{name}_space", None) for name in ("observation", "action"))
    ours = env.action_space
    may_differ = any_limits and not isinstance(ours, spaces.Discrete)
    if acts is not None and not (may_differ and _takes(ours, acts)):
        theirs, here = (in_float32(describe(space)) for space in (acts, ours))
        if found := difference(theirs, here, "action_space"):
            return "{} is {} for the policy, but {} here.".format(*found)
    if sees is not None and not _takes(sees, ours := env.observation_space):
        return f"the policy's observation_space is {sees}, but the environment's is {ours}."
    return ""


def check_spaces(controller: Any, env: Any, any_limits: bool = False) -> None:
    if misfit := misfit_of(controller, env, any_limits):
        raise ValueError(f"The policy does not fit env: {misfit} {SAME_ENV}")


def warn_of_labels(subject: str, controller: Any, env: Any) -> None:
    """Spaces that fit do not show swapped signals, or another sample time."""
    if isinstance(controller, Policy) and (
        warning := mismatch(subject, controller.spec.labels, labels_of(env))
    ):
        warn(warning)


def _takes(taker: Any, giver: Any) -> bool:
    """Whether one space can take the values of another. A Box's limits may differ without harm."""
    if isinstance(taker, spaces.Dict):
        parts = giver.spaces if isinstance(giver, spaces.Dict) else {}
        return all(key in parts and _takes(part, parts[key]) for key, part in taker.items())
    if isinstance(taker, spaces.Tuple):
        is_as_long = isinstance(giver, spaces.Tuple) and len(giver) >= len(taker)
        return is_as_long and all(map(_takes, taker, giver))
    if taker.shape != giver.shape:
        return False
    if not isinstance(taker, spaces.Discrete | spaces.MultiDiscrete):
        return bool(taker.dtype != np.uint8 or giver.dtype.kind != "f")
    if not isinstance(giver, spaces.Discrete | spaces.MultiDiscrete):
        return False
    ends = [each.start + getattr(each, "nvec", getattr(each, "n", 0)) for each in (taker, giver)]
    return bool(np.all(taker.start <= giver.start) and np.all(ends[0] >= ends[1]))


def reset_controller(controller: Any) -> None:
    """Call this before each episode."""
    getattr(controller, "reset", lambda: None)()


def action_from(controller: Any, observation: Any, env: Any, info: Any) -> Any:
    """The controller's action as a new value of the space's shape, clipped to a Box's limits."""
    mask = {"mask": mask_of(env, info)} if getattr(controller, "takes_mask", False) else {}
    # It gets a copy, since an environment may hand out its own state.
    return _fitted(controller(copy.deepcopy(observation), **mask), env.action_space)


def _fitted(action: Any, space: Any, place: str = "") -> Any:
    """A Dict comes back in the order of its space, since that is how actions are flattened."""
    if isinstance(space, spaces.Dict):
        if isinstance(action, Mapping) and action.keys() == space.keys():
            return {key: _fitted(action[key], x, f"{place}[{key!r}]") for key, x in space.items()}
        raise _refusal(action, place, f"a dict with the keys {list(space.keys())}")
    if isinstance(space, spaces.Tuple):
        parts = np.atleast_1d(action) if isinstance(action, np.ndarray) else action
        if isinstance(parts, tuple | list | np.ndarray) and len(parts) == len(space):
            return tuple(_fitted(parts[i], x, f"{place}[{i}]") for i, x in enumerate(space.spaces))
        raise _refusal(action, place, f"a tuple of {len(space)} part(s)")
    if space.shape is None:  # such as Text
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
    raise _refusal(action, place, wanted)


def _refusal(action: Any, place: str, wanted: str) -> Unfit:
    where = place and f" as action{place}"
    return Unfit(f"the controller returned {action!r:.100}{where}.", f"Return {wanted}.", "action")
