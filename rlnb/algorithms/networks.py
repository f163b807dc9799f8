"""The networks that the learners are built from."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlnb.algorithms.compression import expand
from rlnb.policy import torch_layers
from rlnb.policy.layers import Description
from rlnb.policy.masks import FORBIDDEN


class Network(nn.Module):
    """An encoder, where there is one, and then layers that a policy can carry as data."""

    def __init__(self, encoder: nn.Module, description: Description) -> None:
        super().__init__()
        self.encoder, self.description = encoder, description
        self.layers = torch_layers.build(self.description)
        self.unit: Callable[[], float] | None = None  # what an output of 1 stands for
        self.compression: Callable[[], float] | None = None  # the `k` of `expand`
        # Observations end with their action mask, which no network sees. The policy's obeys it, so
        # that every loss and target does too.
        self.mask_size, self.obeys_mask = 0, False
        self.pass_back: Callable[[Any], None] | None = (
            None  # takes a `Tape`'s gradient in the inputs
        )

    @torch.no_grad()
    def orthogonal(self, last_gain: float) -> "Network":
        """The initial weights that suit policy gradients (Engstrom et al., 2020)."""
        for layer in self.layers:
            if isinstance(layer, torch_layers.Linear):
                gain = last_gain if layer is self.layers[-1] else math.sqrt(2)
                weights = layer.matrix.zero_()[:, :-1]
                weights[:] = gain * nn.init.orthogonal_(torch.empty_like(weights))
        return self

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        size = self.mask_size
        x: Tensor = self.encoder(observations[:, :-size] if size else observations)
        outputs: Tensor = self.layers(x if actions is None else torch.cat([x, actions], dim=1))
        outputs = expand(outputs, self.compression()) if self.compression else outputs
        outputs = outputs * self.unit() if self.unit else outputs
        if self.obeys_mask:
            allowed = outputs[:, :size].masked_fill(observations[:, -size:] == 0, float(FORBIDDEN))
            return torch.cat([allowed, outputs[:, size:]], dim=1)
        return outputs


class Critics(nn.ModuleList):
    """Independent estimates of Q(observation, action), shaped (critics, batch)."""

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([critic(observations, actions)[:, 0] for critic in self])
