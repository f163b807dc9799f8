"""A policy as one torch module, to differentiate, trace or export."""

from types import GenericAlias
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.policy.actions import Mixed, Ranges, groups
from rlnb.policy.encoders import restore
from rlnb.policy.exploration import Gaussian
from rlnb.policy.layers import NORM_EPSILON, Layer
from rlnb.policy.observations import Part
from rlnb.policy.spec import PolicySpec
from rlnb.policy.torch_layers import from_layers


class TorchPolicy(nn.Module):
    def __init__(self, policy: PolicySpec) -> None:
        super().__init__()
        if policy.memory or policy.layout.masked or isinstance(policy.actions, Mixed):
            raise ValueError(
                "A policy with memory, masks, or a Dict or Tuple of actions has no torch module, "
                "which maps observations alone to one tensor. "
                'policy.export("policy.onnx") gives a graph for other frameworks.'
            )
        self.layout, self.actions = policy.layout, policy.actions
        self.precision = getattr(torch, self.layout.reading.precision)
        self.squashes = not isinstance(policy.head, Gaussian)
        encoder = policy.encoder
        self.encoder = restore(self.layout, encoder.factory, encoder.weights) if encoder else None
        self.layers = nn.Sequential(*map(_standard, policy.layers))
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
            vectors = ((x[:, : self.layout.floats] - mean) / std).clamp(-limit, limit)
            x = torch.cat([vectors, x[:, self.layout.floats :]], dim=1)
        outputs = self.layers(self.encoder(x.float()) if self.encoder else x.float())
        actions = self._legal(outputs).reshape(-1, *self.actions.shape)
        return actions.to(getattr(torch, self.actions.dtype.name))

    def __prepare_scriptable__(self) -> nn.Module:
        """`torch.jit.script` gets a trace, since it cannot compile layouts or most encoders."""
        example = self.layout.nest(lambda part: _example(part, self.precision))
        Nest = _script_type(example)

        class Traced(nn.Module):
            def forward(self, observations: Nest) -> Tensor:  # type: ignore[valid-type]
                # TorchScript finds a local type only if the body names it too.
                return self.policy(torch.jit.annotate(Nest, observations))  # type: ignore

        traced = Traced()
        traced.policy = torch.jit.trace(self, (example,))  # type: ignore[no-untyped-call]
        return traced

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        """A layer may also come as one matrix, as `torch_layers.py` has it."""
        for name, layer in self.layers.named_children():
            path = f"{prefix}layers.{name}."
            if isinstance(layer, nn.Linear | nn.LayerNorm) and path + "matrix" in state:
                matrix = state.pop(path + "matrix")
                weights = matrix[:, 0] if isinstance(layer, nn.LayerNorm) else matrix[:, :-1]
                state |= {path + "weight": weights, path + "bias": matrix[:, -1]}
        super()._load_from_state_dict(state, prefix, *more)

    def _legal(self, outputs: Tensor) -> Tensor:
        if not isinstance(self.actions, Ranges):
            choices = [outputs[:, group].argmax(dim=1) for group in groups(self.actions.counts)]
            return torch.stack(choices, dim=1) + self.get_buffer("starts")
        low, high, centre, radius = map(self.get_buffer, ("low", "high", "centre", "radius"))
        means = outputs[:, : self.actions.size]
        values = centre + radius * (means.tanh() if self.squashes else means)
        return (values if self.actions.dtype.kind == "f" else values.round()).clamp(low, high)


def _standard(layer: Layer) -> nn.Module:
    """Torch's own kind of layer, whose `weight` and `bias` other tools and state dicts name."""
    kind, weights, biases = layer
    module: nn.Module
    if kind == "layer_norm":
        module, weights = nn.LayerNorm(len(biases), NORM_EPSILON), weights.ravel()
    elif kind == "linear":  # On "meta" it draws no random numbers.
        module = nn.Linear(len(weights), len(biases), device="meta")
    else:
        return from_layers([layer])[0]
    module.weight = nn.Parameter(torch.tensor(weights.T.copy()))
    module.bias = nn.Parameter(torch.tensor(biases))
    return module


def _example(part: Part, precision: torch.dtype) -> Tensor:
    values = np.zeros(part.shape) if part.starts is None else part.starts.reshape(part.shape)
    return torch.tensor(np.stack([values, values])).to(precision)


def _script_type(nest: Any) -> Any:
    if isinstance(nest, tuple):
        return GenericAlias(tuple, tuple(map(_script_type, nest)))
    if not isinstance(nest, dict):
        return Tensor
    if len(types := set(map(_script_type, nest.values()))) > 1:
        raise TypeError(
            "TorchScript has no type for a Dict observation that holds both arrays and nests of "
            "them. Use the module as it is, or policy.export('policy.onnx')."
        )
    return GenericAlias(dict, (str, *types))


def _flat(part: Part, values: Any, precision: torch.dtype) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(values)  # a trace would warn
    flat = tensor.reshape(-1, int(np.prod(part.shape)))
    if part.counts is None or part.starts is None:
        return flat.to(precision) / (255 if part.kind == "image" else 1)
    columns = enumerate(zip(part.counts.tolist(), part.starts.tolist(), strict=True))
    hot = [nn.functional.one_hot(flat[:, i].long() - start, n) for i, (n, start) in columns]
    return torch.cat(hot, dim=1).to(precision)
