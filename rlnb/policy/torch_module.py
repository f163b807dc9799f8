"""A policy as one torch module, to differentiate, trace or export."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.policy.actions import Ranges
from rlnb.policy.encoders import restore
from rlnb.policy.exploration import Gaussian, groups
from rlnb.policy.observations import Part
from rlnb.policy.spec import PolicySpec
from rlnb.policy.torch_layers import from_layers


class TorchPolicy(nn.Module):
    def __init__(self, policy: PolicySpec) -> None:
        super().__init__()
        self.layout, self.actions = policy.layout, policy.actions
        self.precision = getattr(torch, self.layout.reading.precision)
        self.squashes = not isinstance(policy.head, Gaussian)
        encoder = policy.encoder
        self.encoder = restore(self.layout, encoder.factory, encoder.weights) if encoder else None
        self.layers = from_layers(policy.layers)
        self.scales = policy.scaling is not None
        for source in (policy.scaling, self.actions):
            for name, value in vars(source).items() if source else ():
                if isinstance(value, np.ndarray):
                    self.register_buffer(name, torch.tensor(value))

    def forward(self, observations: Any) -> Tensor:
        x = torch.cat(
            [_flat(part, part.pick(observations), self.precision) for part in self.layout.parts],
            dim=1,
        )
        if self.scales:
            mean, std, limit = map(self.get_buffer, ("mean", "std", "limit"))
            vectors = ((x[:, : len(mean)] - mean) / std).clamp(-limit, limit)
            x = torch.cat([vectors, x[:, len(mean) :]], dim=1)
        outputs = self.layers(self.encoder(x.float()) if self.encoder else x.float())
        actions = self._legal(outputs).reshape(-1, *self.actions.shape)
        return actions.to(getattr(torch, self.actions.dtype.name))

    def _legal(self, outputs: Tensor) -> Tensor:
        if not isinstance(self.actions, Ranges):
            choices = [outputs[:, group].argmax(dim=1) for group in groups(self.actions.counts)]
            return torch.stack(choices, dim=1) + self.get_buffer("starts")
        low, high, centre, radius = map(self.get_buffer, ("low", "high", "centre", "radius"))
        means = outputs[:, : self.actions.size]
        values = centre + radius * (means.tanh() if self.squashes else means)
        return (values if self.actions.dtype.kind == "f" else values.round()).clamp(low, high)


def _flat(part: Part, values: Any, precision: torch.dtype) -> Tensor:
    flat = torch.as_tensor(values).reshape(-1, int(np.prod(part.shape)))
    if part.counts is None or part.starts is None:
        return flat.to(precision) / (255 if part.kind == "image" else 1)
    columns = zip(flat.long().T, part.counts.tolist(), part.starts.tolist(), strict=True)
    hot = [nn.functional.one_hot(column - start, count) for column, count, start in columns]
    return torch.cat(hot, dim=1).to(precision)
