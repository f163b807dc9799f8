"""A learner's networks and attributes, on their way into a checkpoint and out of it."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlnb._util.wording import listing
from rlnb.algorithms.core import Arrays, Diverged, Task


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class SavedState:
    RESERVED = ("normalizer", "state", "torch_rng")  # what other arrays' names begin with

    def __init__(self, learner: object, task: Task) -> None:
        self._learner, self._task = learner, task
        self._tensors: dict[str, Callable[[], dict[str, Tensor]]] = {}
        self._attributes: list[str] = []

    def add_tensors(self, owner: str, tensors: Callable[[], dict[str, Tensor]]) -> None:
        while owner in self._tensors:  # a second target of one network
            owner += "'"
        self._tensors[owner] = tensors

    def add_attribute(self, name: str) -> None:
        _save(name, getattr(self._learner, name))  # so that what cannot be saved is refused now
        self._attributes.append(name)

    def save(self) -> tuple[dict[str, str], Arrays]:
        arrays: Arrays = {}
        attributes = {}
        for owner, tensors in self._tensors.items():
            arrays |= {f"{owner}.{name}": to_array(tensor) for name, tensor in tensors().items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(name)
        for name in self._attributes:
            attributes[name], own = _save(name, getattr(self._learner, name))
            arrays |= own
        return attributes, arrays

    def restore(self, attributes: dict[str, str], arrays: Arrays) -> None:
        """A resume may bring another learner, so the two need not hold the same things."""
        owners = {name.partition(".")[0] for name in arrays} - set(self.RESERVED)
        had, has = {*owners, *attributes}, {*self._tensors, *self._attributes}
        if new := sorted(has - had):
            self._task.warn(f"The checkpoint has no {listing(new, 'or')}, which starts afresh.")
        if gone := sorted(had - has):
            self._task.warn(f"The checkpoint has {listing(gone)}, which this learner does not use.")
        for owner in owners & self._tensors.keys():
            for name, tensor in self._tensors[owner]().items():
                if (array := arrays.get(f"{owner}.{name}")) is None or array.shape != tensor.shape:
                    raise ValueError(
                        f"the learner's network {owner!r} has other layers than the checkpoint's. "
                        "Give it those that it had, or another name, under which it starts afresh."
                    )
                tensor.copy_(torch.tensor(array))
        for name in attributes.keys() & self._attributes:
            current, device = getattr(self._learner, name), self._task.device
            setattr(self._learner, name, _load(name, attributes[name], arrays, current, device))


def _save(name: str, value: Any) -> tuple[str, Arrays]:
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


def _load(name: str, saved: str, arrays: Arrays, current: Any, device: str) -> Any:
    """The value that `_save` was given. Where it can, it fills `current`, which others may hold."""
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
