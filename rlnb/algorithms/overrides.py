"""A misspelt override would leave the built-in method at work under the variant's name."""

from difflib import get_close_matches
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from rlnb._util.wording import listing, suggest
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.settings import Algorithm, OnPolicy, built_in_learner

_HOOKS = ("build_networks", "update_networks", "exploration_head", "state_values", "action_values")
_REQUIRED: dict[type, tuple[str, ...]] = {
    OnPolicyLearner: ("actor_loss",),
    OffPolicyLearner: ("build_networks", "exploration_head", "state_values"),
}


def check_learner(algorithm: Algorithm) -> None:
    """Raise TypeError unless the settings' learner suits them, and all its losses seem in use."""
    learner, built_in = algorithm.learner, built_in_learner(algorithm)
    family = OnPolicyLearner if isinstance(algorithm, OnPolicy) else OffPolicyLearner
    ours = (k for k in getattr(learner, "__mro__", ()) if k.__module__.startswith("rlnb."))
    if (base := next(ours, None)) is None or base not in (built_in, family):
        wanted = listing((kind.__name__ for kind in (built_in, family) if kind), "or")
        raise TypeError(
            f"learner must be a subclass of rlnb.learners.{wanted}, not {learner!r:.80}."
        )
    added = set(dir(learner)) - set(dir(base))
    strays = added - _reached(learner, base)
    if "actor_loss" in strays and base is built_in:
        raise TypeError(
            f"learner defines actor_loss, but {base.__name__} has no actor. Use critic_loss."
        )
    losses = [loss for loss in ("actor_loss", "critic_loss") if hasattr(base, loss)]
    kept = [name for name in (*losses, *_HOOKS) if getattr(learner, name) is getattr(base, name)]
    overrides_none = bool(losses) and set(losses) <= set(kept)
    for own in sorted(name for name in strays if name[0] != "_"):
        if (overrides_none and "loss" in own) or get_close_matches(own, kept, cutoff=0.9):
            raise TypeError(
                f"learner defines {own}, which {base.__name__} never calls. {suggest(own, kept)} "
                "If it is a helper, start its name with an underscore."
            )
    if getattr(algorithm, "prioritized", False) and not _reports_errors(learner):
        raise TypeError(
            "prioritized=True needs each transition's error, and a loss that is weighted to match. "
            "In the critic's loss, multiply by self.importance_weights(batch, errors) before you "
            "take the mean."
        )
    if missing := [name for name in _REQUIRED.get(base, ()) if name in kept]:
        raise TypeError(
            f"learner must define {listing(missing)}. See rlnb.learners.{base.__name__}."
        )


def _reports_errors(learner: type) -> bool:
    """Whether `importance_weights` is called, be it through `super().critic_loss`."""
    for kind in learner.__mro__:
        mentions = set().union(*map(_mentions, vars(kind).values()))
        if mentions & {"importance_weights", "squared_errors"}:
            return True
        if "critic_loss" in vars(kind) and "super" not in _mentions(vars(kind)["critic_loss"]):
            break
    return False


def _reached(learner: type, built_in: type) -> set[str]:
    """The built-in names, and those that their overrides mention, directly or through helpers."""
    own = [vars(kind) for kind in learner.__mro__ if kind not in built_in.__mro__]
    reached: set[str] = set()
    new = set(dir(built_in))
    while new:
        reached |= new
        called = [members[name] for members in own for name in new & members.keys()]
        new = set().union(*map(_mentions, called)) - reached
    return reached


def _mentions(member: Any) -> set[str]:
    match member:
        case str():  # perhaps a name that is given to add_network
            return {f"{member}_loss"}
        case CodeType():  # a comprehension or an inner function is among its constants
            return set(member.co_names).union(*map(_mentions, member.co_consts))
        case FunctionType():
            return _mentions(member.__code__) | _mentions(vars(member).get("__wrapped__"))
        case property(fget=inner) | cached_property(func=inner):
            return _mentions(inner)
        case staticmethod() | classmethod():
            return _mentions(member.__func__)
    return set()
