"""The written-out gradients are autograd's, and Adam is torch's."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support.feature_tasks import Doors
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.optimizer import Optimizer

BOX, CHOICE, CHOICES = spaces.Box(-1, 3, (2,)), spaces.Discrete(3), spaces.MultiDiscrete([2, 3])
MASKED = "masked"
ON = {"ent_coef": 0.1, "n_steps": 20, "learning_rate": 0.01}
OFF = {"learning_starts": 0, "batch_size": 19, "tau": 0.3, "train_freq": 8}
CASES = [
    *[(rlnb.PPO(**ON, batch_size=13, n_epochs=3, clip_range=0.05), a) for a in (BOX, CHOICES)],
    *[(rlnb.A2C(**ON), space) for space in (BOX, CHOICE, MASKED)],
    *[(rlnb.DQN(**OFF), space) for space in (CHOICE, MASKED)],
    (rlnb.DDPG(**OFF), BOX),
    (rlnb.TD3(**OFF, target_policy_noise=2.0, target_noise_clip=1.5), BOX),
    (rlnb.SAC(**OFF), BOX),
    *[(kind(**OFF, prioritized=True), BOX) for kind in (rlnb.SAC, rlnb.TD3)],
    (rlnb.DQN(**OFF, prioritized=True), CHOICE),
    (rlnb.SAC(**OFF, ent_coef=0.3, hidden=()), BOX),
    (rlnb.SAC(**OFF | {"batch_size": 256}, hidden=(64, 64)), BOX),  # products in two halves
    (rlnb.TD3(**OFF, hidden=(5, 1, 5), activation="tanh"), BOX),
    (rlnb.SAC(**OFF, hidden=(7, 9, 5), normalize=True), BOX),
    (rlnb.SAC(**OFF, layer_norm=True, hidden=(6,), critic_hidden=(7, 7)), BOX),
    (rlnb.TD3(**OFF, layer_norm=True, activation="tanh", hidden=(9, 5)), BOX),
    (rlnb.PPO(**ON, layer_norm=True, activation="relu", critic_learning_rate=0.02), CHOICE),
]
WITH_MEMORY = [(rlnb.A2C(**ON, memory=5), CHOICE), (rlnb.SAC(**OFF, memory=5, n_steps=2), BOX)]


def serial(algorithm, space):
    class Task(Walk):
        def step(self, action):
            return super().step(np.array([np.mean(action) - 1]))

    if space is MASKED:
        return Serial(Doors(), algorithm, masks=True)
    env = Task()
    env.action_space = space
    return Serial(env, algorithm)


@pytest.mark.parametrize(
    ("algorithm", "space", "compression"),
    [(*case, 0) for case in CASES]
    + [(kind(**OFF, prioritized=True), BOX, 3) for kind in (rlnb.SAC, rlnb.TD3, rlnb.DDPG)],
    ids=lambda case: repr(case)[:12],
)
def test_every_gradient_and_statistic_is_autograds(algorithm, space, compression):
    training = serial(algorithm, space)
    learner, compared = training.learner, []
    learner._normalizer._compression[:] = compression

    def checked(name, written):
        def gradient(batch):
            state, gradients = learner._rng.bit_generator.state, learner._optimizers[name].gradients
            expected = learner._autograd(name, Batch(batch._asdict(), lambda _, a: torch.tensor(a)))
            reference = gradients.numpy().copy()
            learner._rng.bit_generator.state = state
            gradients.fill_(torch.nan)
            statistics = written(batch)
            assert statistics == pytest.approx(expected, rel=1e-3, abs=1e-5)
            np.testing.assert_allclose(gradients, reference, atol=1e-4 * np.abs(reference).max())
            compared.append(name)
            return statistics

        return gradient

    learner._gradients = {name: checked(name, f) for name, f in learner._gradients.items()}
    training.train(3)
    assert set(compared) == ({"critic"} if isinstance(algorithm, rlnb.DQN) else {"actor", "critic"})


@pytest.mark.parametrize(("algorithm", "space"), CASES + WITH_MEMORY, ids=lambda c: repr(c)[:12])
def test_a_subclass_takes_autograd_and_the_same_steps(algorithm, space):
    fast = serial(algorithm, space)
    plain = serial(replace(algorithm, learner=type("Same", (type(fast.learner),), {})), space)
    assert fast.learner._gradients
    assert not plain.learner._gradients
    before = fast.learner._optimizers["critic"].values.clone()
    fast.train(1), plain.train(1)
    assert not torch.allclose(before, fast.learner._optimizers["critic"].values, atol=5e-4)
    for name, weights in fast.learner._optimizers.items():
        torch.testing.assert_close(
            weights.values, plain.learner._optimizers[name].values, atol=5e-5, rtol=0
        )


def test_adam_and_clipping_are_torchs():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    weights, adam = (
        Optimizer("net", ours, 0.5, 1e-5),
        torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-5),
    )
    for inputs in torch.randn(20, 4, 3):
        weights.clear_gradients()
        ours(inputs).square().mean().backward()
        weights.step(0.1)
        adam.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)
