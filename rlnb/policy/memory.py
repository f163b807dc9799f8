"""A policy's memory: an LSTM whose output the layers get beside the observation.

Its state is one vector: the previous action, the LSTM's output and the LSTM's cells. An episode
starts from zeros. The exporters run this code too, so it keeps to what they can record.
"""

import numpy as np

from rlnb.policy.layers import FORWARD, Array, Layer


def remember(lstm: Layer, features: Array, state: Array) -> tuple[Array, Array]:
    """The LSTM's next output and cells. Its gates are in torch's order."""
    width = len(lstm.biases) // 4
    inputs = np.concatenate([features, state[..., :-width]], axis=-1)
    gates = FORWARD["linear"](inputs, lstm.weights, lstm.biases)
    opened = 0.5 + 0.5 * np.tanh(0.5 * gates)  # the sigmoid, which cannot overflow
    let_in, keep, let_out = (opened[..., i * width : (i + 1) * width] for i in (0, 1, 3))
    cells = keep * state[..., -width:] + let_in * np.tanh(gates[..., 2 * width : 3 * width])
    return let_out * np.tanh(cells), cells
