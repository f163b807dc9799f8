"""Networks' forward and backward passes, written out in NumPy.

A pass is recorded once, as a list of calls on fixed buffers, and then played for each batch.
Arrays here are (features, batch), so that NumPy's inner loops run along the long axis. Twin critics
share one tape, whose arrays have an axis over them in front, so that one call serves both. A kind
of layer that is not in `_IN_PLACE` makes its learner use autograd.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlnb._util.memory import WIDE
from rlnb.algorithms.networks import Critics, Network
from rlnb.policy.layers import NORM_EPSILON, Array
from rlnb.policy.masks import FORBIDDEN

Call = Callable[[], object]

# One pass each, where NumPy takes three.
_RELU_BACKWARD = torch.ops.aten.threshold_backward.grad_input
_TANH_BACKWARD = torch.ops.aten.tanh_backward.grad_input
_SMALL_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS does not copy the matrices first


class _Buffer(NamedTuple):
    padded: Array  # with one more row, which holds ones to meet the biases
    values: Array
    tensor: Tensor  # `padded`, for torch's kernels


def _buffer(*shape: int) -> _Buffer:
    *stack, width, size = shape
    tensor = torch.ones(*stack, width + 1, size, dtype=torch.float32)  # torch aligns it
    return _Buffer(tensor.numpy(), tensor.numpy()[..., :-1, :], tensor)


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


def _product(matrix: Array, columns: Array, out: Array) -> Call:
    """A call for `out[:] = matrix @ columns`."""
    (height, inner), size = matrix.shape[-2:], out.shape[-1]
    if inner == 1:  # For this, matmul is slow.
        a, b, result = map(torch.from_numpy, (matrix, columns, out))
        return partial(torch.mul, a, b, out=result)
    if size % 2 == 0 and _SMALL_PRODUCT < height * inner * size <= 2 * _SMALL_PRODUCT:
        matrix = matrix[..., None, :, :]  # for each half of the batch
        columns, out = (x.reshape(*x.shape[:-1], 2, -1).swapaxes(-2, -3) for x in (columns, out))
    return partial(np.matmul, matrix, columns, out)


class _Passes(NamedTuple):
    """A layer's calls. The two that go backward take the gradient in its outputs."""

    forward: Call
    to_inputs: Call | None
    to_weights: Call | None = None  # it goes first, since `to_inputs` may overwrite that gradient


# These layers turn the values `h` into their outputs, and later their gradient into their own.


def _relu(modules: Sequence[nn.Module], h: _Buffer, gradient: _Buffer) -> _Passes:
    slopes = gradient.tensor
    return _Passes(h.tensor.relu_, partial(_RELU_BACKWARD, slopes, h.tensor, 0, grad_input=slopes))


def _tanh(modules: Sequence[nn.Module], h: _Buffer, gradient: _Buffer) -> _Passes:
    slopes = gradient.tensor
    backward = partial(_TANH_BACKWARD, slopes, h.tensor, grad_input=slopes)
    return _Passes(partial(np.tanh, h.values, h.values), backward)


def _layer_norm(modules: Sequence[nn.Module], h: _Buffer, gradient: _Buffer) -> _Passes:
    matrix, in_matrix = _arrays(modules)
    gains, biases, (*stack, width, size) = matrix[..., :1], matrix[..., 1:], h.values.shape
    standard, scale = np.empty(h.values.shape, np.float32), np.empty((*stack, 1, size), np.float32)
    work = _scratch("norm", *h.values.shape).values
    averaging, summing = np.full((1, width), 1 / width, np.float32), np.ones(size, np.float32)

    def forward() -> None:
        x = h.values
        x -= averaging @ x
        scale[:] = 1 / np.sqrt(averaging @ np.square(x, out=work) + NORM_EPSILON)
        np.multiply(np.multiply(x, scale, out=standard), gains, out=x)
        x += biases

    def to_weights() -> None:
        in_matrix[..., 0] = np.multiply(gradient.values, standard, out=work) @ summing
        in_matrix[..., 1] = gradient.values @ summing

    def to_inputs() -> None:
        # Standardising removes the gradient's mean, and its part along the standardised values.
        slopes, weights = gradient.values, gains.mT * averaging
        mean, along = weights @ slopes, weights @ np.multiply(slopes, standard, out=work)
        slopes *= gains
        slopes -= mean
        slopes -= np.multiply(standard, along, out=work)
        slopes *= scale

    return _Passes(forward, to_inputs, to_weights)


_IN_PLACE = {"relu": _relu, "tanh": _tanh, "layer_norm": _layer_norm}


def can_tape(network: Network) -> bool:
    return (
        isinstance(network.encoder, nn.Identity)
        and network.description[0]["shape"][0] <= WIDE  # A tape keeps a copy of its batch.
        and all(parameter.device.type == "cpu" for parameter in network.parameters())
        and all(layer["kind"] in ("linear", *_IN_PLACE) for layer in network.description)
    )


class Tape:
    """A `Network`, or `Critics`, remembering the last forward pass for one backward pass."""

    def __init__(self, network: Any) -> None:
        self._networks: list[Any] = list(network) if isinstance(network, Critics) else [network]
        self._network, self._size = self._networks[0], 0

    def forward(self, observations: Array, actions: Array = None) -> Array:
        """`observations` are (batch, features). The next call overwrites the result."""
        if len(observations) != self._size:
            self._record(len(observations))
        if size := self._network.mask_size:
            observations, allowed = observations[:, :-size], observations[:, -size:].T
        self._inputs[: observations.shape[1]] = observations.T
        if actions is not None:
            self._inputs[observations.shape[1] :] = actions
        for call in self._forward:
            call()
        outputs = self._outputs
        return np.where(allowed, outputs, FORBIDDEN) if self._network.obeys_mask else outputs

    def backward(self, gradient: Array) -> None:
        """From the loss's gradient in the outputs to its gradient in the weights."""
        self._in_outputs[:] = gradient
        for call in self._to_weights:
            call()
        if self._network.pass_back:
            self._network.pass_back(self._in_inputs(self._first_matrix))

    def action_gradient(self, gradient: Array, size: int) -> Array:
        """From the gradient in the outputs to that in the last `size` inputs."""
        self._in_outputs[:] = gradient
        for call in self._to_inputs:
            call()
        return self._in_inputs(self._first_matrix[..., -1 - size : -1])

    def _in_inputs(self, matrix: Array) -> Array:
        """Where networks share the inputs, their gradients add up."""
        each = matrix.mT @ self._in_first
        return each if each.ndim == 2 else np.add.reduce(each)

    def _record(self, size: int) -> None:
        description, count = self._network.description, len(self._networks)
        stack = [count] if count > 1 else []
        h = first = _buffer(description[0]["shape"][0], size)
        gradient = _buffer(0, 0)  # in `h`; few losses need that in the network's inputs
        passes: list[_Passes] = []
        for layer, *modules in zip(description, *(n.layers for n in self._networks), strict=True):
            if layer["kind"] != "linear":
                passes.append(_IN_PLACE[layer["kind"]](modules, h, gradient))
                continue
            (matrix, in_matrix), shape = _arrays(modules), (*stack, layer["shape"][1], size)
            inputs, in_inputs = h.padded, gradient.values
            h, gradient = _buffer(*shape), _scratch(len(passes), *shape)
            to_weights = partial(np.matmul, gradient.values, inputs.mT, in_matrix)
            if passes:
                to_inputs = _product(matrix.mT[..., :-1, :], gradient.values, in_inputs)
            else:
                to_inputs, self._first_matrix, self._in_first = None, matrix, gradient.values
            passes.append(_Passes(_product(matrix, inputs, h.values), to_inputs, to_weights))
        self._size, self._inputs = size, first.values
        self._outputs, self._in_outputs = h.values, gradient.values
        self._forward = [each.forward for each in passes]
        self._to_inputs = [each.to_inputs for each in reversed(passes) if each.to_inputs]
        backward = ((each.to_weights, each.to_inputs) for each in reversed(passes))
        self._to_weights = [call for calls in backward for call in calls if call]
