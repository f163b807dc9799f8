"""`PolicySpec`: everything that decides an action, as one value that travels whole."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rlnb.policy.actions import Actions
from rlnb.policy.exploration import Head
from rlnb.policy.labels import Labels
from rlnb.policy.layers import Layer, forward
from rlnb.policy.memory import remember
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.spaces import Space


@dataclass(frozen=True)
class Encoder:
    """A torch module in front of the layers."""

    factory: bytes | None  # the user's, pickled; None for the built-in CNN
    weights: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class PolicySpec:
    """An observation passes through the fields in order, with `memory` before the layers."""

    layout: Layout
    scaling: Scaling | None
    encoder: Encoder | None
    layers: tuple[Layer, ...]
    head: Head
    actions: Actions
    action_space: Space
    gamma: float  # what `evaluate` discounts by
    labels: Labels = field(default_factory=Labels)
    origin: str = ""  # the run that it came from, in words
    memory: Layer | None = None

    def blank_memory(self, copies: int) -> np.ndarray | None:
        """The state of the memory at the start of an episode, if there is a memory."""
        size = self.memory and self.actions.encoded_size + len(self.memory.biases) // 2
        return np.zeros((copies, size), np.float32) if size else None

    def outputs(self, rows: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        """The network's outputs for rows of the layout. The `memory` takes them in, in place."""
        x = self.layout.inputs(rows, self.scaling)
        x = x[:, : self.layout.width] if self.layout.masked else x
        x = self._encode(x) if self.encoder else x
        if self.memory:
            assert memory is not None
            output, cells = remember(self.memory, x[:, None], memory[:, None])
            memory[:, self.actions.encoded_size :] = np.hstack([output[:, 0], cells[:, 0]])
            x = np.hstack([x, output[:, 0]])
        outputs: np.ndarray = forward(self.layers, x)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}  # without the cache

    @cached_property
    def _encode(self) -> Callable[[np.ndarray], np.ndarray]:
        from rlnb.policy.encoders import in_numpy

        assert self.encoder
        return in_numpy(self.layout, self.encoder.factory, self.encoder.weights)
