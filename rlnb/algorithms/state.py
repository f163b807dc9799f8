"""The values that a learner keeps beside its networks, as a checkpoint holds them."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlnb.algorithms.core import Arrays


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def save(name: str, value: Any) -> tuple[str, Arrays]:
    """The kind of the value and its arrays; or for a plain value, its JSON."""
    if isinstance(value, nn.Module):
        return "module", {f"state.{name}.{k}": to_array(v) for k, v in value.state_dict().items()}
    if isinstance(value, Tensor):
        return "tensor", {f"state.{name}": to_array(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array", {f"state.{name}": np.asarray(value)}
    if not _is_plain(value):
        raise TypeError(
            f"the learner's state {name!r} is {value!r:.80}, which a checkpoint cannot hold. Use a "
            "tensor, an array, a module, or numbers and text, also in lists and dicts."
        )
    return json.dumps(value), {}


def load(name: str, saved: str, arrays: Arrays, current: Any, device: str) -> Any:
    """The value that `save` was given. Where it can, it fills `current`, which others may hold."""
    if saved == "module":
        keys = current.state_dict()
        current.load_state_dict({key: torch.tensor(arrays[f"state.{name}.{key}"]) for key in keys})
        return current
    if saved == "tensor":
        tensor = torch.tensor(arrays[f"state.{name}"], device=device)
        if not isinstance(current, Tensor):
            return tensor
        current.data = tensor
        return current
    return arrays[f"state.{name}"].copy()[()] if saved == "array" else json.loads(saved)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
