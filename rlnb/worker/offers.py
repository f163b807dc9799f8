"""What an environment may offer beyond `reset` and `step`: methods of its own, and action masks."""

from collections.abc import Callable
from typing import Any

import gymnasium

from rlnb.policy.spaces import Unfit

UNUSED_MASK = (
    "The environment offers an action mask, which goes unused, so forbidden actions are taken too. "
    "Pass masks=True to obey it; the policy then needs a mask with each observation."
)


def method_of(env: Any, name: str) -> Callable[..., Any] | None:
    """The method of the outermost wrapper that has it, or of the environment."""
    while not callable(method := getattr(env, name, None)):
        if not isinstance(env, gymnasium.Wrapper):
            return None
        env = env.env
    found: Callable[..., Any] = method
    return found


def offers_mask(env: Any, info: Any) -> bool:
    return "action_mask" in (info or ()) or bool(method_of(env, "action_masks"))


def mask_of(env: Any, info: Any) -> Any:
    """The mask for the next action, as the environment gives it."""
    if "action_mask" in (info or ()):
        return info["action_mask"]
    if method := method_of(env, "action_masks"):
        return method()
    raise Unfit(
        'the policy obeys action masks, but the environment gave no info["action_mask"] and has no '
        "method action_masks().",
        "Return the mask in the info of both reset() and step(), or train without masks=True.",
        "action_mask",
    )
