"""A network's forward and backward passes, written out in NumPy.

Arrays here are (features, batch), so that NumPy's inner loops run along the long axis. A kind of
layer that is not in `_IN_PLACE` makes its learner use autograd.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rlnb._util.memory import WIDE
from rlnb.algorithms.networks import Network
from rlnb.policy.layers import NORM_EPSILON, Array
from rlnb.policy.masks import FORBIDDEN

_ONE = np.ones((), np.float32)  # a Python number would be converted anew in each call
_RELU_BACKWARD = torch.ops.aten.threshold_backward.grad_input  # one pass, where NumPy takes three


class _Buffer(NamedTuple):
    padded: Array  # with one more row, which holds ones to meet the biases
    values: Array
    tensor: torch.Tensor  # the values, for torch's kernels


def _buffer(width: int, size: int) -> _Buffer:
    padded = np.ones((width + 1, size), np.float32)
    return _Buffer(padded, padded[:-1], torch.from_numpy(padded[:-1]))


@lru_cache(32)
def _scratch(purpose: int | str, width: int, size: int) -> _Buffer:
    """All networks share these, which keeps them in the processor's cache."""
    return _buffer(width, size)


def _arrays(module: Any) -> tuple[Array, Array]:
    """Views of a layer's matrix and of its gradient. A target network has no gradient."""
    matrix = module.matrix
    return matrix.detach().numpy(), None if matrix.grad is None else matrix.grad.numpy()


class _InPlace:
    """A layer that turns the values `h` into its outputs, and later their gradient into its own."""

    def __init__(self, module: nn.Module, h: _Buffer, gradient: _Buffer) -> None:
        self.h, self.gradient = h, gradient

    def forward(self) -> None:
        raise NotImplementedError

    def backward(self, in_weights: bool) -> None:
        raise NotImplementedError


class _ReLU(_InPlace):
    def forward(self) -> None:
        self.h.tensor.relu_()

    def backward(self, in_weights: bool) -> None:
        _RELU_BACKWARD(self.gradient.tensor, self.h.tensor, 0, grad_input=self.gradient.tensor)


class _Tanh(_InPlace):
    def forward(self) -> None:
        # As 2 sigmoid(2x) - 1, which takes half the time of NumPy's tanh or torch's.
        h = self.h.values
        np.add(h, h, out=h)
        self.h.tensor.sigmoid_()
        np.subtract(np.add(h, h, out=h), _ONE, out=h)

    def backward(self, in_weights: bool) -> None:
        h, gradient = self.h.values, self.gradient.values
        gradient *= np.subtract(_ONE, np.square(h, out=h), out=h)


class _LayerNorm(_InPlace):
    def __init__(self, module: nn.Module, h: _Buffer, gradient: _Buffer) -> None:
        super().__init__(module, h, gradient)
        self._matrix, self._matrix_gradient = _arrays(module)
        self._standard, self._work = (
            np.empty_like(h.values),
            _scratch("norm", *h.values.shape).values,
        )
        self._averaging = np.full(len(h.values), 1 / len(h.values), np.float32)
        self._summing = np.ones(h.values.shape[1], np.float32)

    def forward(self) -> None:
        h = self.h.values
        h -= self._averaging @ h
        self._scale = 1 / np.sqrt(self._averaging @ np.square(h, out=self._work) + NORM_EPSILON)
        np.multiply(np.multiply(h, self._scale, out=self._standard), self._matrix[:, :1], out=h)
        h += self._matrix[:, 1:]

    def backward(self, in_weights: bool) -> None:
        gradient, gains = self.gradient.values, self._matrix[:, 0]
        along = np.multiply(gradient, self._standard, out=self._work)
        if in_weights:
            self._matrix_gradient[:, 0] = along @ self._summing
            self._matrix_gradient[:, 1] = gradient @ self._summing
        # Standardising removes the gradient's mean, and its part along the standardised values.
        weights = gains * self._averaging
        mean, slope = weights @ gradient, weights @ along
        gradient *= gains[:, None]
        gradient -= mean
        gradient -= np.multiply(self._standard, slope, out=self._work)
        gradient *= self._scale


_IN_PLACE: dict[str, type[_InPlace]] = {"relu": _ReLU, "tanh": _Tanh, "layer_norm": _LayerNorm}


def can_tape(network: Network) -> bool:
    return (
        isinstance(network.encoder, nn.Identity)
        and network.description[0]["shape"][0] <= WIDE  # A tape keeps a copy of its batch.
        and all(parameter.device.type == "cpu" for parameter in network.parameters())
        and all(layer["kind"] in ("linear", *_IN_PLACE) for layer in network.description)
    )


class _Linear(NamedTuple):
    matrix: Array
    matrix_gradient: Array
    inputs: _Buffer
    inputs_gradient: _Buffer
    before: list[_InPlace]  # the layers between the linear layer before and this one


class Tape:
    """A `Network`'s layers, remembering the last forward pass for one backward pass."""

    def __init__(self, network: Any) -> None:
        self._network, self._size = network, 0

    def forward(self, observations: Array, actions: Array = None) -> Array:
        """`observations` are (batch, features), as batches have them."""
        if len(observations) != self._size:
            self._allocate(len(observations))
        if size := self._network.mask_size:
            observations, allowed = observations[:, :-size], observations[:, -size:].T
        below = self._first
        below.inputs.values[: observations.shape[1]] = observations.T
        if actions is not None:
            below.inputs.values[observations.shape[1] :] = actions
        for linear in self._later:
            np.matmul(below.matrix, below.inputs.padded, out=linear.inputs.values)
            for layer in linear.before:
                layer.forward()
            below = linear
        outputs = np.dot(below.matrix, below.inputs.padded)
        return np.where(allowed, outputs, FORBIDDEN) if self._network.obeys_mask else outputs

    def backward(self, gradient: Array) -> None:
        """From the loss's gradient in the outputs to its gradient in the weights."""
        gradient = self._back_to_first(gradient, in_weights=True)
        np.matmul(gradient, self._first.inputs.padded.T, out=self._first.matrix_gradient)
        if self._network.pass_back:
            self._network.pass_back(np.dot(self._first.matrix.T, gradient))

    def action_gradient(self, gradient: Array, size: int) -> Array:
        """From the gradient in the outputs to that in the last `size` inputs."""
        gradient = self._back_to_first(gradient, in_weights=False)
        return np.dot(self._first.matrix[:, -1 - size : -1].T, gradient)

    def _back_to_first(self, gradient: Array, in_weights: bool) -> Array:
        for linear in reversed(self._later):
            if in_weights:
                np.matmul(gradient, linear.inputs.padded.T, out=linear.matrix_gradient)
            # The biases' row comes along: leaving it out would make NumPy copy the matrix.
            product = np.matmul if len(gradient) > 1 else np.dot  # the quicker for each shape
            product(linear.matrix.T, gradient, out=linear.inputs_gradient.padded)
            for layer in reversed(linear.before):
                layer.backward(in_weights)
            gradient = linear.inputs_gradient.values
        return gradient

    def _allocate(self, size: int) -> None:
        linears: list[_Linear] = []
        between: list[tuple[type[_InPlace], nn.Module]] = []
        for layer, module in zip(self._network.description, self._network.layers, strict=True):
            if layer["kind"] != "linear":
                between.append((_IN_PLACE[layer["kind"]], module))
                continue
            width = layer["shape"][0]
            buffers = _buffer(width, size), _scratch(len(linears), width * bool(linears), size)
            before = [kind(each, *buffers) for kind, each in between]
            linears.append(_Linear(*_arrays(module), *buffers, before))
            between = []
        self._size, (self._first, *self._later) = size, linears
