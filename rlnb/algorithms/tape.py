"""Networks' forward and backward passes, written out in NumPy.

Arrays here are (features, batch), so that NumPy's inner loops run along the long axis. Twin critics
share one tape, whose arrays have an axis over them in front, so that one call serves both. A kind
of layer that is not in `_IN_PLACE` makes its learner use autograd.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlnb._util.memory import WIDE
from rlnb.algorithms.networks import Critics, Network
from rlnb.policy.layers import NORM_EPSILON, Array
from rlnb.policy.masks import FORBIDDEN

# One pass each, where NumPy takes three.
_RELU_BACKWARD = torch.ops.aten.threshold_backward.grad_input
_TANH_BACKWARD = torch.ops.aten.tanh_backward.grad_input


class _Buffer(NamedTuple):
    padded: Array  # with one more row, which holds ones to meet the biases
    values: Array
    transposed: Array  # of `padded`
    tensor: Tensor  # the values, for torch's kernels


def _buffer(*shape: int) -> _Buffer:
    *stack, width, size = shape
    padded = torch.ones(*stack, width + 1, size, dtype=torch.float32).numpy()  # torch aligns it
    return _Buffer(padded, values := padded[..., :-1, :], padded.mT, torch.from_numpy(values))


@lru_cache(32)
def _scratch(purpose: int | str, *shape: int) -> _Buffer:
    """All networks share these, which keeps them in the processor's cache."""
    return _buffer(*shape)


def _view(tensors: Sequence[Any]) -> Array:
    """One array for the same matrix of each network. They lie evenly spaced in one flat tensor."""
    first = tensors[0]
    if first is None:  # A target network has no gradient.
        return None
    if len(tensors) > 1:
        spacing = tensors[1].storage_offset() - first.storage_offset()
        first = first.as_strided((len(tensors), *first.shape), (spacing, *first.stride()))
    return first.detach().numpy()


def _arrays(modules: Sequence[Any]) -> tuple[Array, Array]:
    """Views of a layer's matrix and of its gradient."""
    return _view([m.matrix for m in modules]), _view([m.matrix.grad for m in modules])


class _InPlace:
    """A layer that turns the values `h` into its outputs, and later their gradient into its own."""

    def __init__(self, modules: Sequence[nn.Module], h: _Buffer, gradient: _Buffer) -> None:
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
        np.tanh(self.h.values, out=self.h.values)

    def backward(self, in_weights: bool) -> None:
        _TANH_BACKWARD(self.gradient.tensor, self.h.tensor, grad_input=self.gradient.tensor)


class _LayerNorm(_InPlace):
    def __init__(self, modules: Sequence[nn.Module], h: _Buffer, gradient: _Buffer) -> None:
        super().__init__(modules, h, gradient)
        self._matrix, self._matrix_gradient = _arrays(modules)
        self._standard = np.empty(h.values.shape, np.float32)
        self._work = _scratch("norm", *h.values.shape).values
        width, size = h.values.shape[-2:]
        self._averaging = np.full((1, width), 1 / width, np.float32)
        self._summing = np.ones(size, np.float32)

    def forward(self) -> None:
        h = self.h.values
        h -= self._averaging @ h
        self._scale = 1 / np.sqrt(self._averaging @ np.square(h, out=self._work) + NORM_EPSILON)
        np.multiply(np.multiply(h, self._scale, out=self._standard), self._matrix[..., :1], out=h)
        h += self._matrix[..., 1:]

    def backward(self, in_weights: bool) -> None:
        gradient, gains = self.gradient.values, self._matrix[..., :1]
        along = np.multiply(gradient, self._standard, out=self._work)
        if in_weights:
            self._matrix_gradient[..., 0] = along @ self._summing
            self._matrix_gradient[..., 1] = gradient @ self._summing
        # Standardising removes the gradient's mean, and its part along the standardised values.
        weights = gains.mT * self._averaging
        mean, slope = weights @ gradient, weights @ along
        gradient *= gains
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
    """A `Network`, or `Critics`, remembering the last forward pass for one backward pass."""

    def __init__(self, network: Any) -> None:
        self._networks: list[Any] = list(network) if isinstance(network, Critics) else [network]
        self._network, self._size = self._networks[0], 0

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
        outputs = below.matrix @ below.inputs.padded
        return np.where(allowed, outputs, FORBIDDEN) if self._network.obeys_mask else outputs

    def backward(self, gradient: Array) -> None:
        """From the loss's gradient in the outputs to its gradient in the weights."""
        gradient = self._back_to_first(gradient, in_weights=True)
        np.matmul(gradient, self._first.inputs.transposed, out=self._first.matrix_gradient)
        if self._network.pass_back:
            self._network.pass_back(_in_inputs(self._first.matrix, gradient))

    def action_gradient(self, gradient: Array, size: int) -> Array:
        """From the gradient in the outputs to that in the last `size` inputs."""
        gradient = self._back_to_first(gradient, in_weights=False)
        return _in_inputs(self._first.matrix[..., -1 - size : -1], gradient)

    def _back_to_first(self, gradient: Array, in_weights: bool) -> Array:
        for matrix, matrix_gradient, inputs, inputs_gradient, before in reversed(self._later):
            if in_weights:
                np.matmul(gradient, inputs.transposed, out=matrix_gradient)
            if gradient.shape[-2] > 1:
                np.matmul(matrix.mT[..., :-1, :], gradient, out=inputs_gradient.values)
            else:  # For one output, matmul is slow.
                np.multiply(matrix.mT, gradient, out=inputs_gradient.padded)
            for layer in reversed(before):
                layer.backward(in_weights)
            gradient = inputs_gradient.values
        return gradient

    def _allocate(self, size: int) -> None:
        linears: list[_Linear] = []
        between: list[tuple[type[_InPlace], Sequence[nn.Module]]] = []
        layers = (network.layers for network in self._networks)
        for layer, *modules in zip(self._network.description, *layers, strict=True):
            if layer["kind"] != "linear":
                between.append((_IN_PLACE[layer["kind"]], modules))
                continue
            arrays, width = _arrays(modules), layer["shape"][0]
            if linears:
                shape = *arrays[0].shape[:-2], width, size
                buffers = _buffer(*shape), _scratch(len(linears), *shape)
            else:  # All read the same inputs, whose gradient is not kept.
                buffers = _buffer(width, size), _buffer(0, 0)
            linears.append(_Linear(*arrays, *buffers, [kind(m, *buffers) for kind, m in between]))
            between = []
        self._size, (self._first, *self._later) = size, linears


def _in_inputs(matrix: Array, gradient: Array) -> Array:
    """The gradient in a first layer's inputs. Where networks share them, theirs add up."""
    each = matrix.mT @ gradient
    return each if each.ndim == 2 else np.add.reduce(each)
