"""A network as data: a list of layers, each a kind and perhaps weights and biases.

This file says what each kind does, in NumPy. To add one, put it in `FORWARD` here and in
`torch_layers.py`. A written-out gradient in `algorithms/tape.py` is optional.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy's own annotations lose track of arithmetic
Description = list[dict[str, Any]]  # for each layer its "kind", and the "shape" of any weights

NORM_EPSILON = 1e-5
LEAK = 0.01


class Layer(NamedTuple):
    kind: str
    weights: Array = None  # (inputs, outputs); for layer_norm (1, outputs)
    biases: Array = None  # (outputs,)


def mlp(sizes: Sequence[int], activation: str, layer_norm: bool) -> Description:
    """The layers from `sizes[0]` inputs, through hidden layers, to `sizes[-1]` outputs."""
    layers: Description = []
    for depth, width in enumerate(sizes[1:], 1):
        layers.append({"kind": "linear", "shape": [sizes[depth - 1], width]})
        if depth < len(sizes) - 1:
            layers += [{"kind": "layer_norm", "shape": [1, width]}] if layer_norm else []
            layers.append({"kind": activation})
    return layers


def describe(layers: Sequence[Layer]) -> Description:
    return [
        {"kind": kind} if weights is None else {"kind": kind, "shape": list(weights.shape)}
        for kind, weights, _ in layers
    ]


def forward(layers: Sequence[Layer], inputs: Array) -> Array:
    """The outputs for a batch of inputs. A row's bits do not depend on the rest of the batch."""
    x = inputs[:, None, :]  # a product for each row: one for all would round by the batch's size
    for kind, weights, biases in layers:
        x = FORWARD[kind](x, weights, biases)
    return x[:, 0]


def _linear(x: Array, weights: Array, biases: Array) -> Array:
    x = x @ weights
    x += biases
    return x


def _layer_norm(x: Array, weights: Array, biases: Array) -> Array:
    x = x - x.sum(axis=-1, keepdims=True) / len(biases)
    variance = (x * x).sum(axis=-1, keepdims=True) / len(biases)
    return x / np.sqrt(variance + NORM_EPSILON) * weights + biases


Forward = Callable[[Array, Array, Array], Array]  # of the values, the weights and the biases
ACTIVATIONS: dict[str, Forward] = {
    "relu": lambda x, *_: np.maximum(x, 0, out=x),
    "tanh": lambda x, *_: np.tanh(x, out=x),
    "elu": lambda x, *_: np.maximum(x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x, *_: 0.5 * x * (1 + np.tanh(0.5 * x)),  # x sigmoid(x), which cannot overflow
    "leaky_relu": lambda x, *_: np.maximum(x, LEAK * x),
}
FORWARD: dict[str, Forward] = {"linear": _linear, "layer_norm": _layer_norm, **ACTIVATIONS}
