"""Moving a policy and a critic into a new learner, so that they give the outputs that they gave."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from rlnb.algorithms.compression import slopes_at
from rlnb.algorithms.core import Arrays
from rlnb.algorithms.learner import BaseLearner
from rlnb.algorithms.memory import Memory
from rlnb.algorithms.networks import Network
from rlnb.algorithms.normalizer import compression_in
from rlnb.policy import file, torch_layers
from rlnb.policy.observations import Scaling
from rlnb.policy.spec import PolicySpec


def is_like(source: PolicySpec, ours: PolicySpec) -> bool:
    """Whether the source's weights mean the same in our network."""

    def outline(policy: PolicySpec) -> list[Any]:
        description, arrays = file.contents(policy)
        shapes = {
            k: v.shape for k, v in arrays.items() if not k.startswith(("scaling", "encoder_"))
        }
        # Another scaling can be made up for in a first layer, but not in an encoder.
        scales = policy.encoder and bool(policy.scaling)
        alike = (description[key] for key in ("layers", "head", "encoder"))
        return [*alike, policy.layout.reading.channels, policy.layout.masked, shapes, scales]

    limits = np.linspace(-1, 1, 3)[:, None].repeat(ours.actions.size, axis=1).clip(0)
    same_actions = np.allclose(source.actions.legal(limits), ours.actions.legal(limits), atol=0)
    return same_actions and outline(source) == outline(ours)


@torch.no_grad()
def copy_policy(learner: BaseLearner[Any], source: PolicySpec) -> None:
    network, memory = learner._policy_network(), learner._recurrent
    network.layers.load_state_dict(torch_layers.from_layers(source.layers).state_dict())
    if source.encoder:
        weights = {name: torch.tensor(array) for name, array in source.encoder.weights.items()}
        (memory or network).encoder.load_state_dict(weights)
    if memory and source.memory:
        from_inputs, from_outputs, biases, more_biases = memory.lstm.parameters()
        both, split = torch.tensor(source.memory.weights.T), from_inputs.shape[1]
        from_inputs[:], from_outputs[:] = both[:, :split], both[:, split:]
        biases[:], more_biases[:] = torch.tensor(source.memory.biases), 0
    if hasattr(source.head, "log_std"):
        network.get_parameter("log_std")[:] = torch.tensor(source.head.log_std)


@torch.no_grad()
def copy_critic(learner: BaseLearner[Any], arrays: Arrays) -> bool:
    """Copy it, with SAC's temperature, if it has our layers. Returns whether it has."""
    tensors = {
        f"{owner}.{name}": tensor
        for owner in ("critic", "log_temperature")
        if owner in learner._optimizers
        for name, tensor in learner._optimizers[owner].module.state_dict().items()
    }
    theirs = {name: array.shape for name, array in arrays.items() if name.startswith("critic.")}
    if not theirs or theirs != {k: v.shape for k, v in tensors.items() if k.startswith("critic.")}:
        return False
    for name in tensors.keys() & arrays.keys():
        tensors[name].copy_(torch.tensor(arrays[name]))
    # Ours starts out linear, and keeps the small values, which are those of a trained policy.
    _multiply_outputs(learner, float(slopes_at(np.zeros(()), compression_in(arrays))))
    return True


@torch.no_grad()
def rescale_inputs(
    learner: BaseLearner[Any],
    old: Scaling | None,
    new: Scaling | None,
    known: np.ndarray | float = np.inf,
) -> None:
    """Change the first layers so that they give with the `new` scaling what they gave with `old`.

    This is PopArt's trick (van Hasselt et al., 2016) on the inputs. It is exact up to the clipping.
    A signal whose deviation has outgrown the range that is `known` to the weights is left out.
    """
    size = learner._layout.floats
    raw = Scaling(np.zeros(size), np.ones(size), np.full(size, np.inf))
    old, new = old or raw, new or raw
    # The weights of a signal that has never moved are untrained, so it comes in with none.
    # Those of one that was quiet would grow as much as it does, and drown all the other signals.
    has_moved, is_known = old.limit > 0, new.std <= known
    gain = np.where(is_known, np.divide(new.std, old.std, dtype=float), 1) * has_moved
    shift = np.subtract(new.mean, old.mean, dtype=float) / old.std * (has_moved & is_known)
    for weights, biases in _first_layers(learner):
        biases += (weights[:, :size].double() @ learner._tensor(shift)).float()
        weights[:, :size] *= learner._tensor(gain).float()


@torch.no_grad()
def rescale_values(learner: BaseLearner[Any], factor: float) -> None:
    """Multiply the critic's outputs, and the temperature that is weighed against them."""
    _multiply_outputs(learner, factor)
    if temperature := learner._optimizers.get("log_temperature"):
        temperature.values += math.log(factor)


def _multiply_outputs(learner: BaseLearner[Any], factor: float) -> None:
    for network in _networks(learner._optimizers["critic"].module):
        network.layers[-1].get_parameter("matrix").mul_(factor)


def _networks(module: nn.Module) -> list[Network]:
    return [each for each in module.modules() if isinstance(each, Network)]


def _first_layers(learner: BaseLearner[Any]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    if learner._encoder or learner._layout.images:
        return
    modules = [each.module for each in learner._optimizers.values()]
    modules += [each.module for each in (*learner._target_networks, *learner._averages.values())]
    for module in modules:
        if isinstance(module, Memory):
            weights, _, biases, _ = module.lstm.parameters()
            yield weights, biases
        for network in _networks(module):
            matrix = network.layers[0].get_parameter("matrix")
            yield matrix[:, :-1], matrix[:, -1]
