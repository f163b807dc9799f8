"""A misspelt override would leave the built-in loss at work under the variant's name."""

import inspect
from difflib import get_close_matches
from types import CodeType
from typing import Any

from rlnb.wording import suggest


def check_overrides(learner: Any, built_in: type) -> None:
    """Raise TypeError unless `learner` is a subclass whose losses will be called."""
    name = built_in.__name__
    if not (isinstance(learner, type) and issubclass(learner, built_in)):
        raise TypeError(f"learner must be a subclass of rlnb.learners.{name}, not {learner!r:.80}.")
    added = set(dir(learner)) - set(dir(built_in))
    if "actor_loss" in added:
        raise TypeError(f"learner defines actor_loss, but {name} has no actor. Use critic_loss.")
    losses = [loss for loss in ("actor_loss", "critic_loss") if hasattr(built_in, loss)]
    kept = [loss for loss in losses if getattr(learner, loss) is getattr(built_in, loss)]
    for own in sorted(added - _helpers(learner, built_in)):
        is_idle = kept == losses and "loss" in own
        if own[0] != "_" and (is_idle or get_close_matches(own, kept, cutoff=0.9)):
            raise TypeError(
                f"learner defines {own}, which {name} never calls. {suggest(own, kept)} "
                "If it is a helper, start its name with an underscore."
            )


def _helpers(learner: type, built_in: type) -> set[str]:
    """The names that the user's methods mention, each apart from its own."""
    return {
        mentioned
        for kind in set(learner.__mro__) - set(built_in.__mro__)
        for name, member in vars(kind).items()
        if inspect.isfunction(method := inspect.unwrap(member))
        for mentioned in _names_in(method.__code__) - {name}
    }


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
