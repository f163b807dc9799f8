"""A misspelt override would leave the built-in loss at work under the variant's name."""

from difflib import get_close_matches
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from rlnb._util.wording import suggest
from rlnb.algorithms.settings import Algorithm, built_in_learner


def check_learner(algorithm: Algorithm) -> None:
    check_overrides(algorithm.learner, built_in_learner(algorithm))


def check_overrides(learner: Any, built_in: type) -> None:
    """Raise TypeError unless `learner` is a subclass, with no loss that nothing seems to call."""
    name = built_in.__name__
    if not (isinstance(learner, type) and issubclass(learner, built_in)):
        raise TypeError(f"learner must be a subclass of rlnb.learners.{name}, not {learner!r:.80}.")
    added = set(dir(learner)) - set(dir(built_in))
    if "actor_loss" in added:
        raise TypeError(f"learner defines actor_loss, but {name} has no actor. Use critic_loss.")
    losses = [loss for loss in ("actor_loss", "critic_loss") if hasattr(built_in, loss)]
    kept = [loss for loss in losses if getattr(learner, loss) is getattr(built_in, loss)]
    for own in sorted(added - _reached(learner, built_in)):
        is_idle = kept == losses and "loss" in own
        if own[0] != "_" and (is_idle or get_close_matches(own, kept, cutoff=0.9)):
            raise TypeError(
                f"learner defines {own}, which {name} never calls. {suggest(own, kept)} "
                "If it is a helper, start its name with an underscore."
            )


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
        case CodeType():  # a comprehension or an inner function is among its constants
            return set(member.co_names).union(*map(_mentions, member.co_consts))
        case FunctionType():
            return _mentions(member.__code__) | _mentions(vars(member).get("__wrapped__"))
        case property(fget=inner) | cached_property(func=inner):
            return _mentions(inner)
        case staticmethod() | classmethod():
            return _mentions(member.__func__)
    return set()
