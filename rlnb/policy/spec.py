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
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.spaces import Space


@dataclass(frozen=True)
class Encoder:
    """A torch module in front of the layers."""

    factory: bytes | None  # the user's, pickled; None for the built-in CNN
    weights: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class PolicySpec:
    """The fields are in the order in which an observation passes through them."""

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

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """The network's outputs for observations that are rows of the layout."""
        x = self.layout.inputs(rows, self.scaling)
        outputs: np.ndarray = forward(self.layers, self._encode(x) if self.encoder else x)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}  # without the cache

    @cached_property
    def _encode(self) -> Callable[[np.ndarray], np.ndarray]:
        from rlnb.policy.encoders import in_numpy

        assert self.encoder
        return in_numpy(self.layout, self.encoder.factory, self.encoder.weights)
