"""Parallel reinforcement learning that you can see into. Start with `rlnb.train`."""

from importlib import import_module
from typing import TYPE_CHECKING

from rlnb._legacy.modules import install as _install_old_paths
from rlnb._util.version import VERSION as _VERSION

__version__ = _VERSION

_install_old_paths()

# Names load on first use: a worker must not pay for matplotlib, nor a kernel for torch.
_HOMES = {
    "A2C": "algorithms.settings",
    "Callback": "stats.callbacks",
    "DDPG": "algorithms.settings",
    "DQN": "algorithms.settings",
    "Dataset": "policy.dataset",
    "Designer": "designer",
    "Episode": "stats.callbacks",
    "Failure": "store.failure",
    "OffPolicy": "algorithms.settings",
    "OnPolicy": "algorithms.settings",
    "PPO": "algorithms.settings",
    "Policy": "policy.policy",
    "Run": "api.run",
    "SAC": "algorithms.settings",
    "Slurm": "config.slurm",
    "TD3": "algorithms.settings",
    "Trace": "api.simulate",
    "TrainingError": "api.run",
    "Transition": "stats.callbacks",
    "When": "config.when",
    "check": "api.check",
    "compare": "experiments.compare",
    "evaluate": "analysis.evaluate",
    "list_runs": "api.run",
    "load_policy": "policy.policy",
    "open_run": "api.run",
    "record": "api.record",
    "simulate": "api.simulate",
    "start": "api.train",
    "sweep": "experiments.sweep",
    "train": "api.train",
    "tune": "experiments.tune",
    "watch": "widgets",
}
_MODULES = ("envs", "learners", "panels")

__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from rlnb import envs as envs
    from rlnb import learners as learners
    from rlnb import panels as panels
    from rlnb.algorithms.settings import A2C as A2C
    from rlnb.algorithms.settings import DDPG as DDPG
    from rlnb.algorithms.settings import DQN as DQN
    from rlnb.algorithms.settings import PPO as PPO
    from rlnb.algorithms.settings import SAC as SAC
    from rlnb.algorithms.settings import TD3 as TD3
    from rlnb.algorithms.settings import OffPolicy as OffPolicy
    from rlnb.algorithms.settings import OnPolicy as OnPolicy
    from rlnb.analysis.evaluate import evaluate as evaluate
    from rlnb.api.check import check as check
    from rlnb.api.record import record as record
    from rlnb.api.run import Run as Run
    from rlnb.api.run import TrainingError as TrainingError
    from rlnb.api.run import list_runs as list_runs
    from rlnb.api.run import open_run as open_run
    from rlnb.api.simulate import Trace as Trace
    from rlnb.api.simulate import simulate as simulate
    from rlnb.api.train import start as start
    from rlnb.api.train import train as train
    from rlnb.config.slurm import Slurm as Slurm
    from rlnb.config.when import When as When
    from rlnb.designer import Designer as Designer
    from rlnb.experiments.compare import compare as compare
    from rlnb.experiments.sweep import sweep as sweep
    from rlnb.experiments.tune import tune as tune
    from rlnb.policy.dataset import Dataset as Dataset
    from rlnb.policy.policy import Policy as Policy
    from rlnb.policy.policy import load_policy as load_policy
    from rlnb.stats.callbacks import Callback as Callback
    from rlnb.stats.callbacks import Episode as Episode
    from rlnb.stats.callbacks import Transition as Transition
    from rlnb.store.failure import Failure as Failure
    from rlnb.widgets import watch as watch
else:

    def __getattr__(name):
        if name in _MODULES:
            return import_module(f"rlnb.{name}")
        if name in _HOMES:
            return getattr(import_module(f"rlnb.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'rlnb' has no attribute {name!r}")

    def __dir__():
        return sorted(__all__)
