"""From settings to a learner, on the quickest path that is right for it."""

from typing import Any

import torch

from rlnb.algorithms import fast
from rlnb.algorithms.a2c import A2CLearner
from rlnb.algorithms.ddpg import DDPGLearner
from rlnb.algorithms.dqn import DQNLearner
from rlnb.algorithms.learner import Learner, Task
from rlnb.algorithms.ppo import PPOLearner
from rlnb.algorithms.sac import SACLearner
from rlnb.algorithms.settings import Algorithm, check_fit, name_of
from rlnb.algorithms.td3 import TD3Learner
from rlnb.policy.spaces import Unfit

LEARNERS: dict[str, type[Learner[Any]]] = {
    "ppo": PPOLearner,
    "a2c": A2CLearner,
    "dqn": DQNLearner,
    "ddpg": DDPGLearner,
    "td3": TD3Learner,
    "sac": SACLearner,
}


def make_learner(settings: Algorithm, task: Task) -> Learner[Any]:
    check_fit(settings, task.action_space)
    _check_device(task.device)
    built_in = LEARNERS[name_of(settings)]
    learner: Learner[Any] = (settings.learner or built_in)(settings, task)
    has_encoder = settings.encoder is not None or bool(learner._layout.images)
    if type(learner) is built_in and not has_encoder and task.device == "cpu":
        learner._gradients = fast.gradients_for(learner)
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
