"""The networks that the learners are built from."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rlnb.policy.encoders import make_encoder
from rlnb.policy.observations import Layout


class Network(nn.Module):
    """An encoder, where there is one, and then an MLP.

    A layer is one matrix with the biases in its last column. One product then gives its output,
    and one its gradient, which `fast.py` relies on.
    """

    def __init__(
        self,
        layout: Layout,
        encoder: bytes | None,
        sizes: Sequence[int],
        activation: str,
        action_size: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, features = make_encoder(layout, encoder)
        self.activation = activation
        self.layers = nn.ParameterList(
            torch.empty(outputs, inputs + 1).uniform_(-1, 1) / math.sqrt(inputs)
            for inputs, outputs in pairwise([features + action_size, *sizes])
        )

    def orthogonal(self, last_gain: float) -> "Network":
        """The start that policy gradients like (Engstrom et al., 2020)."""
        with torch.no_grad():
            for layer in self.layers:
                gain = last_gain if layer is self.layers[-1] else math.sqrt(2)
                layer.zero_()[:, :-1] = gain * nn.init.orthogonal_(torch.empty_like(layer[:, :-1]))
        return self

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        x: Tensor = self.encoder(observations)
        if actions is not None:
            x = torch.cat([x, actions], dim=1)
        *hidden, last = self.layers
        for layer in hidden:
            x = nn.functional.linear(x, layer[:, :-1], layer[:, -1])
            x = x.tanh() if self.activation == "tanh" else x.relu()
        return nn.functional.linear(x, last[:, :-1], last[:, -1])


class Critics(nn.ModuleList):
    """Independent estimates of Q(observation, action), shaped (critics, batch)."""

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([critic(observations, actions)[:, 0] for critic in self])
