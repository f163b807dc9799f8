"""Learning to act as some examples do: behaviour cloning, alone or as a term beside an RL loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rlnb.algorithms.batch import Batch
from rlnb.algorithms.learner import BaseLearner
from rlnb.algorithms.replay import ReplayBuffer
from rlnb.policy.actions import groups
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import Greedy, Noisy, Squashed

FIRST_STD = 0.15  # of the exploration after imitating, in units of half the action range
LEAST_UPDATES = 2000
_SMOOTHING = 0.05  # the chance that is left to the other discrete actions, so that they are tried
_GAP = 0.02  # the lead in scaled value that counts as one unit of a logit, for DQN
_BATCH, _LEARNING_RATE = 256, 3e-3
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


def imitation_losses(learner: BaseLearner[Any], observations: Tensor, choices: Tensor) -> Tensor:
    """For each example, the cross-entropy of discrete choices plus the squared error of others."""
    outputs, head = learner._policy_network()(observations), learner.exploration_head()
    counts, size = learner._actions.counts, learner._actions.size
    if isinstance(head, Greedy):  # conservative Q-learning's penalty (Kumar et al., 2020)
        outputs = (outputs / (_GAP * learner._unit)).clamp(min=-1e30)
    losses: Tensor = torch.zeros_like(outputs[:, 0])
    for index, group in enumerate(groups(counts)):
        logs = outputs[:, group].log_softmax(dim=1)
        allowed = logs > -1e20
        others = (logs * allowed).sum(dim=1) / allowed.sum(dim=1)
        chosen = logs.gather(1, choices[:, [index]].long())[:, 0]
        losses = losses - (1 - _SMOOTHING) * chosen - _SMOOTHING * others
    means, wanted = outputs[:, sum(counts) :][:, : size - len(counts)], choices[:, len(counts) :]
    if isinstance(head, Squashed | Noisy):
        means = means.tanh()
    elif means.numel():  # Past a limit any mean gives the same action, so it need not come back.
        low, high = _limits(learner)[:, len(counts) :]
        is_past = ((wanted <= low) & (means < low)) | ((wanted >= high) & (means > high))
        means = torch.where(is_past, wanted, means)
    return losses + torch.square(means - wanted).sum(dim=1)


def imitate(learner: BaseLearner[Any], examples: Sequence[Experience]) -> Iterator[None]:
    """Fit the policy to the actions, weighted by an extra "weights". Yields after each update."""
    first, total = examples[0], sum(each.size for each in examples)
    memory, network = learner._recurrent, learner._policy_network()
    like = first.observations[0, 0], first.actions[0, 0]
    buffer = ReplayBuffer(total, *like, 1.0, memory.state_size if memory else 0)
    for each in examples:
        buffer.add(each._replace(relabelled=()))
    # An Adam of its own, since these gradients would mislead the one that goes on with RL. It is
    # the function, as the class takes two seconds to import torch's compiler.
    parameters = [*network.parameters(), *(memory.parameters() if memory else ())]
    trained = [p for p in parameters if p.requires_grad]
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
    means, squares = ([torch.zeros_like(p) for p in trained] for _ in range(2))
    steps = [p.new_zeros(()) for p in trained]
    count = min(max(LEAST_UPDATES, total // 5), 50_000)
    for done in range(count):
        observations, fields = _sample(learner, buffer)
        losses = imitation_losses(learner, observations, learner._tensor(fields["actions"]))
        loss = (losses * learner._tensor(fields.get("weights", 1.0))).mean()
        learner._note({"imitation_loss": loss.item()})
        if isinstance(learner.exploration_head(), Squashed):
            log_std = network(observations)[:, learner._actions.size :]
            loss = loss + 1e-3 * (log_std - math.log(FIRST_STD)).square().mean()
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.grad = gradient.zero_()
        torch.autograd.backward(loss)
        if memory:
            memory.propagate()
        with torch.no_grad():
            rate = _LEARNING_RATE * (1 - done / count)
            adam(trained, gradients, means, squares, [], steps, lr=rate, **_ADAM)
        yield
    if isinstance(log_stds := getattr(network, "log_std", None), nn.Parameter):
        log_stds.detach().clamp_(max=math.log(FIRST_STD))


class Anchor:
    """Adds imitation of the replayed actions to the policy's gradient, as TD3+BC does.

    TD3+BC (Fujimoto and Gu, 2021) weighs the two by the size of the values, which a constant in the
    reward changes. Here the critic's slope does: the policy settles about `reach` away from the
    replayed actions, in units of half the action range.
    """

    def __init__(self, learner: BaseLearner[Any]) -> None:
        self._learner, self.reach = learner, 1.0
        self._slope, self._calls = _GAP, 0

    def __call__(self, name: str, batch: Batch) -> None:
        learner = self._learner
        if learner._optimizers[name].module is not (network := learner._policy_network()):
            return
        observations = learner._tensor(batch.observations).detach()
        choices = learner._tensor(batch.actions)
        if not learner._actions.counts and self._calls % 100 == 0:
            self._slope = self._measure_slope(observations, choices)
        self._calls += 1
        weight = self._slope / (2 * self.reach) * (_GAP if learner._actions.counts else 1)
        loss = weight * imitation_losses(learner, observations, choices).mean()
        torch.autograd.backward(loss, inputs=[p for p in network.parameters() if p.requires_grad])

    def _measure_slope(self, observations: Tensor, choices: Tensor) -> float:
        choices = choices.clone().requires_grad_()
        values = self._learner.action_values(observations, choices)
        (slopes,) = torch.autograd.grad(values.sum(), choices)
        return slopes.abs().mean().item() / self._learner._unit


def _limits(learner: BaseLearner[Any]) -> Tensor:
    far = np.repeat([[-1e6], [1e6]], learner._actions.size, axis=1)
    far[:, : len(learner._actions.counts)] = 0
    return learner._tensor(learner._actions.choices(learner._actions.legal(far)) * (1 - 1e-6))


def _sample(learner: BaseLearner[Any], buffer: ReplayBuffer) -> tuple[Tensor, dict[str, Any]]:
    if not learner._recurrent:
        fields = buffer.sample(learner._rng, _BATCH, 1)
        return learner._tensor(learner._inputs(fields["observations"])), fields
    steps, sequences = buffer.sequences(learner._rng, _BATCH, learner.settings.sequence_length, 1)
    learner._recall(steps, sequences)
    places = sequences.places[sequences.times, sequences.numbers]
    return learner._recurrent.handed_out, buffer.transitions(places, 1)
