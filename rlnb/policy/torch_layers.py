"""Each kind of layer in `layers.py`, as a torch module.

A layer's weights and biases are one matrix, with the biases in its last column. One product then
gives a linear layer's output and one its gradient, which `algorithms/tape.py` relies on.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.policy.layers import LEAK, NORM_EPSILON, Description, Layer, describe


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        uniform = torch.empty(outputs, inputs + 1).uniform_(-1, 1)
        self.matrix = nn.Parameter(uniform / math.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.matrix[:, :-1], self.matrix[:, -1])


class LayerNorm(nn.Module):
    def __init__(self, _: int, width: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.tensor([1.0, 0.0]).repeat(width, 1))
        self.width, self.epsilon = width, NORM_EPSILON

    def forward(self, x: Tensor) -> Tensor:
        gains, biases = self.matrix[:, 0], self.matrix[:, 1]
        return nn.functional.layer_norm(x, [self.width], gains, biases, self.epsilon)


MODULES: dict[str, Callable[..., nn.Module]] = {  # each takes its layer's shape, if it has one
    "linear": Linear,
    "layer_norm": LayerNorm,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "leaky_relu": lambda: nn.LeakyReLU(LEAK),
}


def build(description: Description) -> nn.Sequential:
    """New layers, with random weights."""
    return nn.Sequential(*(MODULES[each["kind"]](*each.get("shape", ())) for each in description))


def to_layers(description: Description, modules: nn.Sequential) -> tuple[Layer, ...]:
    """A copy of the modules' weights, as data."""

    def arrays(module: nn.Module) -> list[np.ndarray]:
        matrices = [matrix.detach().cpu().numpy() for matrix in module.parameters()]
        return [array.copy() for matrix in matrices for array in (matrix[:, :-1].T, matrix[:, -1])]

    pairs = zip(description, modules, strict=True)
    return tuple(Layer(each["kind"], *arrays(module)) for each, module in pairs)


def from_layers(layers: Sequence[Layer]) -> nn.Sequential:
    with torch.random.fork_rng(devices=[]):  # the caller's random stream must not move
        modules = build(describe(layers))
    for module, (_, weights, biases) in zip(modules, layers, strict=True):
        if weights is not None:
            module.matrix = nn.Parameter(torch.tensor(np.column_stack([weights.T, biases])))
    return modules
