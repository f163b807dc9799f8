"""Training a policy's memory, by backpropagation through time.

One LSTM serves all of a learner's networks. Its output is appended to each observation, so the
losses need know nothing of sequences. A sequence starts from the state that the worker had there
(Kapturowski et al., 2019), and never spans two episodes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.algorithms.core import Arrays, Sequences
from rlnb.algorithms.state import to_array
from rlnb.policy.actions import Actions
from rlnb.policy.encoders import make_encoder
from rlnb.policy.layers import Layer
from rlnb.policy.observations import Layout

_LONGEST_FIRST_SPAN = 64  # steps for which the slowest cell keeps its value before any training


def ages(ended: np.ndarray, length: int) -> np.ndarray:
    """How far into its sequence each step of a rollout is, for sequences of up to `length`."""
    steps = np.arange(len(ended))[:, None]
    begins = np.vstack([np.ones_like(ended[:1]), ended[:-1]])
    return np.asarray((steps - np.maximum.accumulate(steps * begins)) % length)


def in_rollout(chosen: np.ndarray, ages: np.ndarray) -> Sequences:
    """The sequences that hold the chosen steps of a flattened rollout."""
    times, columns = ages.ravel()[chosen], ages.shape[1]
    firsts, numbers = np.unique(chosen - times * columns, return_inverse=True)
    places = firsts + columns * np.arange(times.max() + 1)[:, None]
    return Sequences(np.minimum(places, ages.size - 1), times, numbers)


def shuffled_sequences(rng: np.random.Generator, ages: np.ndarray) -> np.ndarray:
    """A rollout's steps, with each sequence's together and the sequences in a random order."""
    firsts = np.arange(ages.size) - ages.ravel() * ages.shape[1]
    return np.argsort(rng.permutation(ages.size)[firsts], kind="stable")


class Memory(nn.Module):
    """The torch form of `policy/memory.py`, with the encoder in front where there is one."""

    def __init__(self, layout: Layout, encoder: bytes | None, actions: Actions, width: int) -> None:
        super().__init__()
        self.encoder, features = make_encoder(layout, encoder)
        self.features, self._inputs, self._actions = features + width, layout.width, actions
        self._sizes = [actions.encoded_size, width, width]  # of the state's parts
        self.state_size = sum(self._sizes)
        self.lstm = nn.LSTM(features + actions.encoded_size, width)
        from_inputs, _, biases, more_biases = self.lstm.parameters()
        with torch.no_grad():
            from_inputs.normal_(0, 1 / math.sqrt(self.lstm.input_size))
            # Cells start with spans from short to long (Tallec and Ollivier, 2018). With torch's
            # biases all halve in a step, and a cue would fade before a gradient could find it.
            keep = torch.linspace(-1, math.log(_LONGEST_FIRST_SPAN), width)
            biases[:] = torch.cat([-keep / 2, keep, torch.zeros(2 * width)])
            more_biases.zero_()

    def forward(self, observations: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        """What the networks get for observations shaped (time, sequences, inputs).

        Args:
            states: Before each sequence's first step.
            actions: Those between the observations, encoded.
        """
        previous, output, cells = states[None].split(self._sizes, dim=2)  # type: ignore[no-untyped-call]
        seen, masks = observations[..., : self._inputs], observations[..., self._inputs :]
        features = self.encoder(seen.flatten(0, 1)).unflatten(0, seen.shape[:2])
        inputs = torch.cat([features, torch.cat([previous, actions])], dim=2)
        outputs, _ = self.lstm(inputs, (output.contiguous(), cells.contiguous()))
        return torch.cat([features, outputs, masks], dim=2)

    def once(self, observations: Tensor, states: Tensor) -> Tensor:
        """`forward` for sequences of one step, without their axis."""
        outputs: Tensor = self(observations[None], states, states[None, :, : self._sizes[0]][:0])
        return outputs[0]

    def train(self, mode: bool = True) -> "Memory":
        super().train(mode).lstm.train()  # cuDNN has no gradient otherwise; there is no dropout
        return self

    def to_layer(self) -> Layer:
        *weights, biases, more_biases = map(to_array, self.lstm.parameters())
        return Layer("lstm", np.hstack(weights).T.copy(), biases + more_biases)

    # The losses get the outputs cut off from the LSTM, and add their gradients to those. One pass
    # back through time then serves them all, whether they use autograd or are written out.

    def recall(
        self, steps: Arrays, sequences: Sequences, to_inputs: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, Tensor]:
        """The outputs before and after each transition. `to_inputs` scales rows."""
        (places, times, numbers, lengths), firsts = sequences, sequences.places[0]
        rows = steps["observations"][firsts], steps["next_observations"][places.ravel()]
        inputs = to_inputs(np.concatenate(rows)).reshape(len(places) + 1, len(firsts), -1)
        actions = self._actions.encode(steps["actions"][places.ravel()]).reshape(*places.shape, -1)
        tensor = partial(torch.as_tensor, device=next(self.lstm.parameters()).device)
        outputs = self(tensor(inputs), tensor(steps["memory"][firsts]), tensor(actions))
        # The gradient of index_select adds up in the same order on any number of threads.
        self._outputs = outputs.flatten(0, 1).index_select(0, tensor(times * len(firsts) + numbers))
        self.handed_out = self._outputs.detach().requires_grad_()
        self.handed_out.grad = torch.zeros_like(self.handed_out)
        after = outputs.detach()[times + lengths, numbers]
        return {"observations": self.handed_out, "next_observations": after}

    def add_gradient(self, gradient: np.ndarray) -> None:
        """From a `Tape`: the gradient in a network's inputs, shaped (inputs, batch)."""
        total: Any = self.handed_out.grad
        total.numpy()[:, : self.features] += gradient[: self.features].T

    def propagate(self) -> None:
        torch.autograd.backward(self._outputs, self.handed_out.grad)
