"""From settings to a learner, on the quickest path that is right for it."""

from typing import Any

import torch

from rlnb.algorithms.core import Task
from rlnb.algorithms.fit import check_fit
from rlnb.algorithms.gradients import gradients_for
from rlnb.algorithms.learner import BaseLearner
from rlnb.algorithms.settings import Algorithm, built_in_learner
from rlnb.policy.spaces import Unfit


def make_learner(settings: Algorithm, task: Task, threads: int | None = None) -> BaseLearner[Any]:
    """With `threads`, this process is the learner's own, and torch is set up for it."""
    check_fit(settings, task.action_space)
    _check_device(task.device)
    learner: BaseLearner[Any] = (settings.learner or built_in_learner(settings))(settings, task)
    learner._gradients = gradients_for(learner)
    if threads:
        # NumPy's threads and torch's spin while idle, so only the one that does the work gets any.
        torch.set_num_threads(1 if learner._gradients else threads)
        torch.set_flush_denormal(True)  # a dead unit's moments decay into them, and they are slow
    return learner


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise Unfit(
            f"torch cannot use device={device!r} here: {cause}",
            'Use device="cpu", or install a build of torch for that device on a machine with one.',
            "device",
        ) from None
