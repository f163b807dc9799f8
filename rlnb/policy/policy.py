"""`Policy`: everything that decides an action, as one value."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlnb.policy.actions import Actions
from rlnb.policy.exploration import Head
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.spaces import Space

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Encoder:
    """A torch module in front of the layers."""

    factory: bytes | None  # the user's, pickled; None for the built-in CNN
    weights: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A trained policy. Call it with one raw observation, and it returns a legal action.

    It carries its own action limits and observation scaling, and needs torch only if it has an
    encoder. Get one from `run.policy()` or `rlnb.load_policy(path)`.
    """

    action_space: Space
    _layout: Layout
    _scaling: Scaling | None
    _encoder: Encoder | None
    _layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weights (inputs, outputs) and biases
    _activation: str
    _head: Head
    _actions: Actions
    _gamma: float  # what `evaluate` discounts by

    @property
    def observation_space(self) -> Space:
        """The space of the raw observations that it takes."""
        return self._layout.space

    def __repr__(self) -> str:
        return f"<Policy from {self.observation_space} to {self.action_space}>"

    def __call__(self, observation: Any, deterministic: bool = True) -> Any:
        """The action for one observation. With `deterministic=False`, explore as in training."""
        return self._actions.each(self._act([observation], deterministic))[0]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """Stable-Baselines3's way of asking: one observation or a batch gives (actions, state)."""
        first = self._layout.parts[0]
        sample = np.asarray(first.pick(observation))
        if sample.ndim <= len(first.shape):
            return self._act([observation], deterministic)[0], state
        batch = [
            self._layout.nest(lambda part, row=row: part.pick(observation)[row])  # type: ignore[misc]
            for row in range(len(sample))
        ]
        return self._act(batch, deterministic), state

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to one file, in safetensors format, for `rlnb.load_policy`."""
        from rlnb.policy.file import to_bytes

        target = Path(path).expanduser()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.write_bytes(to_bytes(self))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def to_torch(self) -> "torch.nn.Module":
        """A module from a batch of raw observations to their deterministic, legal actions.

        It takes a tensor, or for Dict and Tuple spaces the same nest of tensors.
        """
        from rlnb.policy.torch_module import TorchPolicy

        return TorchPolicy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}  # no caches

    def _outputs(self, rows: np.ndarray) -> np.ndarray:
        x = self._layout.inputs(rows, self._scaling)
        if self._encoder is not None:
            x = self._encode(x)
        # A product for each row: `x @ weights` would round differently with the batch size.
        x = x[:, None, :]
        for weights, biases in self._layers[:-1]:
            x = x @ weights
            x += biases
            x = np.tanh(x, out=x) if self._activation == "tanh" else np.maximum(x, 0, out=x)
        weights, biases = self._layers[-1]
        return np.asarray((x @ weights)[:, 0] + biases)

    def _act(
        self, observations: list[Any], deterministic: bool, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        outputs = self._outputs(self._layout.rows(observations))
        if deterministic:
            return self._actions.legal(self._head.best(outputs))
        noise = self._head.noise(rng or self._rng, len(outputs), self._actions.size)
        return self._actions.legal(self._head.explore(outputs, noise, np.zeros_like(noise)))

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng()

    @cached_property
    def _encode(self) -> Any:
        from rlnb.policy.encoders import in_numpy

        assert self._encoder is not None
        return in_numpy(self._layout, self._encoder.factory, self._encoder.weights)
