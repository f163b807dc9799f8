"""`Critic`: a run's value estimates, for raw observations and in the environment's units."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from rlnb._util.processes import import_from
from rlnb.algorithms.core import Task
from rlnb.algorithms.factory import make_learner
from rlnb.algorithms.settings import Algorithm, OffPolicy
from rlnb.config.run import RunConfig
from rlnb.policy.actions import Choices, Mixed
from rlnb.policy.masks import read_mask
from rlnb.policy.spaces import build, check_sane
from rlnb.store.checkpoints import Checkpoint, Checkpoints, Damaged
from rlnb.store.folder import RunFolder


class Critic:
    """Call it with raw observations, and perhaps actions, for the discounted reward to come.

    Get one from `run.critic()`. `steps` is the step of the checkpoint that it comes from. An
    agent with memory values each observation as the first of an episode.
    """

    def __init__(
        self, algorithm: Algorithm, checkpoint: Checkpoint, format: int = 2, masks: bool = False
    ) -> None:
        saved = checkpoint.values
        spaces: dict[str, Any] = {name: build(space) for name, space in saved["spaces"].items()}
        # With one step, there is no room for replay.
        task = Task(**spaces, steps=1, n_envs=1, seed=0, format=format, masks=masks)
        with torch.random.fork_rng(devices=[]):  # the caller's random stream must not move
            self._learner = make_learner(algorithm, task)
            self._learner.restore_state(saved["learner"], checkpoint.arrays)
        self._policy = self._learner.policy_spec()
        self._needs_mask = isinstance(algorithm, OffPolicy)
        self.steps: int = saved["status"]["steps"]

    def __repr__(self) -> str:
        return f"<Critic after {self.steps:,} steps>"

    def __call__(self, observation: Any, action: Any = None, *, mask: Any = None) -> Any:
        """A number for one observation, or an array for a batch of them.

        Without an action it is the value of following the policy. With one, or one for each
        observation, it is the value of taking that action first. After training with masks, an
        agent with replay needs a `mask` for each observation, to know its best action.
        """
        batch = self._policy.layout.unbatch(observation)
        rows = self._policy.layout.rows([observation] if batch is None else batch)
        if (layout := self._policy.layout).masked and action is None and self._needs_mask:
            if mask is None:
                raise ValueError("The value depends on which actions are allowed. Give mask=.")
            masks = [mask] if batch is None else mask
            layout.masks(rows)[:] = [read_mask(each, layout.masked) for each in masks]
        choices = None if action is None else self._choices(action, len(rows))
        values = self._learner.estimate_returns(rows, choices)
        return float(values[0]) if batch is None else values

    def _choices(self, action: Any, count: int) -> np.ndarray:
        space, legal = self._policy.action_space, self._policy.actions
        if isinstance(legal, Mixed):
            raise ValueError("This run's critic takes no actions. Leave the action out.")
        check_sane(actions := np.asarray(action), "action")
        if actions.size == legal.size:
            actions = np.tile(actions.ravel(), (count, 1))
        if actions.size != count * legal.size or len(actions) != count:
            raise ValueError(
                f"action has the shape {actions.shape}, for {count} observation(s). Give one "
                f"action of {space}, or one for each observation."
            )
        choices = legal.choices(actions)
        if isinstance(legal, Choices):
            outside = (
                (choices < 0) | (choices >= legal.counts) | (actions.reshape(count, -1) % 1 != 0)
            )
        else:
            outside = np.abs(choices) > 1 + 1e-5
        if outside.any():
            raise ValueError(f"The action {actions[outside.any(axis=1)][0]} is not in {space}.")
        return choices


def load_critic(folder: RunFolder) -> Critic:
    config, checkpoints = RunConfig.read(folder), Checkpoints(folder.checkpoints)
    import_from(config.paths)
    for number in checkpoints.numbers():
        with suppress(Damaged):  # or just removed by a trainer that has written a newer one
            return Critic(
                config.algorithm.load(), checkpoints.load(number), config.first_format, config.masks
            )
    raise RuntimeError(
        "The critic is kept in checkpoints, and this run's folder has no whole one. A run writes "
        "one every checkpoint_seconds, and when it is paused, stopped or finished."
    )
