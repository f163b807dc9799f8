"""A critic whose outputs are compressed values, for costs that span orders of magnitude.

A plant that exploration has driven far from its set point can cost 10,000 times what it costs near
it. A linear output errs by about as much everywhere, which near the set point is more than all
that is left to gain. So an output `x` stands for `sinh(k x) / sinh(k)`, and errors are relative.
Beyond -1 and 1 that goes on as a straight line, so that a wild output cannot overflow.

These functions take arrays or tensors, of scaled values. With `k = 0` they change nothing.
"""

import math
from typing import Any

import numpy as np
import torch


def expand(outputs: Any, k: float) -> Any:
    """The values that outputs stand for."""
    if not k:
        return outputs
    inner, sinh = outputs.clip(-1, 1), torch.sinh if torch.is_tensor(outputs) else np.sinh
    return sinh(k * inner) / math.sinh(k) + (outputs - inner) * (k / math.tanh(k))


def slopes_at(values: Any, k: float) -> Any:
    """How quickly these values change with their outputs."""
    return k * (math.sinh(k) ** -2 + values.clip(-1, 1) ** 2) ** 0.5 if k else 1.0
