"""Applying gradients. A network's parameters are views of one flat tensor, so that Adam, clipping
and a target's update are one operation each."""

import copy
import math
from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from rlnb.algorithms.core import Diverged

Module = TypeVar("Module", bound=nn.Module)


class Optimizer:
    """A network's trainable parameters, their gradients, and Adam's state."""

    def __init__(self, name: str, module: nn.Module, max_norm: float | None, eps: float) -> None:
        self.name, self.module, self._max_norm, self._eps = name, module, max_norm, eps
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        if not self.parameters:
            raise TypeError(f"the network {name!r} has nothing to train. Pass it to add_state.")
        self.values = _flatten(self.parameters)
        self.gradients = torch.zeros_like(self.values)
        self._views = _views(self.gradients, self.parameters)
        self.clear_gradients()
        self._mean, self._square = torch.zeros_like(self.values), torch.zeros_like(self.values)
        self._steps = self.values.new_zeros(())
        self._norms: deque[float] = deque(maxlen=1000)
        # On the CPU, NumPy's calls on the same memory cost a fifth of torch's.
        shared = self.values.device.type == "cpu"
        self._gradients = self.gradients.numpy() if shared else self.gradients
        self._count = self._steps.numpy() if shared else self._steps

    @property
    def is_idle(self) -> bool:
        return not self._steps.item()

    def take_norm(self) -> float:
        """The mean length of the gradient before clipping, since the last call."""
        mean = sum(self._norms) / max(1, len(self._norms))
        self._norms.clear()
        return mean

    def clear_gradients(self) -> list[nn.Parameter]:
        """Get ready for a backward pass, and return the parameters that are not frozen."""
        self.gradients.zero_()
        for parameter, view in self._views:
            if parameter.grad is not view:  # as after a call of zero_grad() in a loss
                parameter.grad = view
        trained = [p for p in self.parameters if p.requires_grad]
        if len(trained) < len(self.parameters):  # Momentum would move weights that were frozen.
            for parameter, mean in _views(self._mean, self.parameters):
                mean.mul_(parameter.requires_grad)
        return trained

    def step(self, learning_rate: float) -> None:
        norm = math.sqrt(self._gradients.dot(self._gradients))  # type: ignore[arg-type]
        if not math.isfinite(norm):
            raise Diverged(f"the {self.name}'s gradient")
        self._norms.append(norm)
        if self._max_norm and norm > self._max_norm:
            self._gradients *= self._max_norm / norm
        self._count += 1
        # The kernel behind torch.optim.Adam(fused=True). For a small network, the public ways to
        # call it take five times as long. A test holds it to torch's own Adam.
        torch._fused_adam_(
            [self.values],
            [self.gradients],
            [self._mean],
            [self._square],
            [],
            [self._steps],
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )

    def tensors(self) -> dict[str, Tensor]:
        adam = {"adam.mean": self._mean, "adam.square": self._square, "adam.steps": self._steps}
        return {**self.module.state_dict(), **adam}


class Target(Generic[Module]):
    """A target network: a copy that follows a trained one slowly."""

    def __init__(self, module: Module, source: Optimizer, tau: float) -> None:
        self.source, self.tau = source, tau
        self.module = copy.deepcopy(module)
        own = set(map(id, source.parameters))  # some of which may have been frozen since
        pairs = zip(module.parameters(), self.module.parameters(), strict=True)
        self._values = _flatten([new for p, new in pairs if p.requires_grad or id(p) in own])
        self.module.requires_grad_(False).zero_grad()

    def follow(self) -> None:
        self._values.lerp_(self.source.values, self.tau)

    def tensors(self) -> dict[str, Tensor]:
        return self.module.state_dict()


def check_ownership(optimizers: Iterable[Optimizer]) -> None:
    """A weight is a view of one flat tensor, so a second optimiser takes it from the first."""
    owners: dict[int, str] = {}
    for each in optimizers:
        held = set(map(id, each.module.parameters()))
        for key in map(id, each.parameters):
            if key not in held:
                raise TypeError(
                    f"a part of the network {each.name!r} was replaced after add_network, so it "
                    "would be neither trained nor copied. Finish a network before you add it."
                )
            if (owner := owners.setdefault(key, each.name)) != each.name:
                raise TypeError(
                    f"the networks {owner!r} and {each.name!r} share weights, which only one can "
                    f"train. Add just the new layers, with loss={owner!r}, and put their term "
                    f"into {owner}_loss."
                )


def _flatten(parameters: list[nn.Parameter]) -> Tensor:
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, view in _views(flat, parameters):
        parameter.data = view
    return flat


def _views(flat: Tensor, parameters: list[nn.Parameter]) -> list[tuple[nn.Parameter, Tensor]]:
    pieces = torch.split(flat, [parameter.numel() for parameter in parameters])
    return [(p, piece.view(p.shape)) for p, piece in zip(parameters, pieces, strict=True)]
