"""Learners to subclass, and the heads that they explore with. Importing this loads torch."""

from rlnb.algorithms.a2c import A2CLearner
from rlnb.algorithms.ddpg import DDPGLearner
from rlnb.algorithms.dqn import DQNLearner
from rlnb.algorithms.off_policy import OffPolicyLearner
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.ppo import PPOLearner
from rlnb.algorithms.sac import SACLearner
from rlnb.algorithms.td3 import TD3Learner
from rlnb.policy.exploration import Categorical, Gaussian, Greedy, Hybrid, Noisy, Squashed

__all__ = [
    "A2CLearner",
    "Categorical",
    "DDPGLearner",
    "DQNLearner",
    "Gaussian",
    "Greedy",
    "Hybrid",
    "Noisy",
    "OffPolicyLearner",
    "OnPolicyLearner",
    "PPOLearner",
    "SACLearner",
    "Squashed",
    "TD3Learner",
]
