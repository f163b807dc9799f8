"""What sets the evaluation's environment apart: how far it may differ, and whom to blame."""

from dataclasses import replace

from rlnb.policy.spaces import Description, difference, in_float32
from rlnb.store.failure import Failed, Failure
from rlnb.worker.config import Spaces


def check_eval_spaces(training: Spaces, evaluation: Spaces) -> None:
    """The limits of observations may differ, since a policy takes them as they come."""
    for name in training:
        ours, theirs = in_float32(training[name]), in_float32(evaluation[name])
        if name == "observation_space":
            ours, theirs = _without_limits(ours), _without_limits(theirs)
        if found := difference(ours, theirs, name):
            field, a, b = found
            message = f"{field} is {a} in training, but {b} in the evaluation."
            advice = "eval_env and eval_env_kwargs must keep the observations and the actions."
            raise Failed(Failure("environment", message, advice, field=field))


def _without_limits(space: Description) -> Description:
    if "parts" in space:
        return space | {"parts": [[key, _without_limits(part)] for key, part in space["parts"]]}
    return {key: value for key, value in space.items() if key not in ("low", "high")}


def in_evaluation(failure: Failure, has_eval_env: bool) -> Failure:
    """Say whose episode it was, and which option is at fault."""
    advice = {
        "callback": "eval_callbacks= chooses the callbacks of the evaluation, and [] has none.",
        "environment": "This environment is eval_env." * has_eval_env,
    }.get(failure.source, "")
    message = f"in the evaluation, {failure.message}"
    return replace(failure, message=message, advice=f"{failure.advice} {advice}".strip())
