"""Torch modules in front of a network's layers: the CNN for images, or the user's own."""

import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from rlnb.policy.observations import Layout, Part
from rlnb.policy.spaces import Unfit

IMAGE_FEATURES = 128


def pack(factory: Any) -> bytes:
    """The user's encoder as a policy carries it."""
    pickled = cloudpickle.dumps(factory)
    has_bytecode = b"_make_function" in pickled
    return pickle.dumps((sys.version_info[:2] if has_bytecode else None, pickled))


def _unpack(factory: bytes) -> Any:
    python, pickled = pickle.loads(factory)
    if python not in (None, sys.version_info[:2]):  # another version's bytecode would crash Python
        raise Unfit(
            f"this policy's encoder was defined in a cell under Python {python[0]}.{python[1]}.",
            "Use it with that version. An encoder that is imported from a file loads in any.",
            "encoder",
        )
    return pickle.loads(pickled)


def make_encoder(layout: Layout, factory: bytes | None) -> tuple[nn.Module, int]:
    """A module from flat inputs to features, and the number of features."""
    if factory is None and not layout.images:
        return nn.Identity(), layout.width
    module = (_Images(layout) if factory is None else _Custom(layout, factory)).eval()
    with torch.no_grad():
        features = module(torch.zeros(2, layout.width))
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise Unfit(
            f"the encoder returned {got} for a batch of 2 observations.",
            "Return one tensor of shape (batch, features); nn.Flatten() at the end does that.",
            "encoder",
        )
    return module, features.shape[1]


def restore(layout: Layout, factory: bytes | None, weights: dict[str, np.ndarray]) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # loading a policy must not move the caller's stream
        module, _ = make_encoder(layout, factory)
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return module


def in_numpy(
    layout: Layout, factory: bytes | None, weights: dict[str, np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    module = restore(layout, factory, weights)

    def encode(inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():  # row by row, so that the bits do not depend on the batch
            return np.concatenate([module(torch.tensor(row[None])).numpy() for row in inputs])

    return encode


def _shaped(inputs: Tensor, part: Part) -> Tensor:
    flat = inputs[:, part.place]
    return flat if part.kind == "choice" else flat.reshape(-1, *part.shape)


class _Custom(nn.Module):
    """Hands the user's module its batch in the shapes of the observation space."""

    def __init__(self, layout: Layout, factory: bytes) -> None:
        super().__init__()
        self.layout = layout
        made = _unpack(factory)
        self.module = made if isinstance(made, nn.Module) else made(layout.space)
        if not isinstance(self.module, nn.Module):
            raise Unfit(
                f"encoder(observation_space) returned {self.module!r:.100}.",
                "It must return a torch.nn.Module.",
                "encoder",
            )

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.module(self.layout.nest(lambda part: _shaped(inputs, part)))
        return features


class _Images(nn.Module):
    """A small CNN for each image, side by side with the rest of the observation."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        shapes = [
            _channels_first(torch.zeros(1, *part.shape), part).shape[1:] for part in layout.images
        ]
        self.cnns = nn.ModuleList(_cnn(*shape) for shape in shapes)

    def forward(self, inputs: Tensor) -> Tensor:
        features = [
            cnn(_channels_first(_shaped(inputs, part), part))
            for cnn, part in zip(self.cnns, self.layout.images, strict=True)
        ]
        return torch.cat([inputs[:, : self.layout.floats], *features], dim=1)


def _channels_first(images: Tensor, part: Part) -> Tensor:
    """To (batch, channels, height, width). Stacked frames count as channels."""
    if images.ndim == 3:
        return images[:, None]
    if part.channels == "last":
        images = images.movedim(images.ndim - 1, images.ndim - 3)  # ONNX takes no negative axes
    return images.flatten(1, -3)


def _cnn(channels: int, height: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    while max(height, width) > 7:
        stride, out = (4 if min(height, width) >= 64 else 2), (32 if layers else 16)
        layers += [nn.Conv2d(channels, out, 2 * stride - 1, stride, stride - 1), nn.ReLU()]
        channels, height, width = out, -(-height // stride), -(-width // stride)
    layers += [nn.Flatten(), nn.Linear(channels * height * width, IMAGE_FEATURES), nn.ReLU()]
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):  # torch's default lets the signal fade
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(*layers)
