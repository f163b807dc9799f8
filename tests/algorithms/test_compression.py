"""Critics whose outputs are compressed values."""

import numpy as np
import pytest
import torch
from gymnasium import Env, spaces
from support.serial import Serial

import rlnb
from rlnb.algorithms import transfer
from rlnb.algorithms.compression import expand, slopes_at


class Lottery(Env):
    """Episodes of one step. The observation decides the usual reward, and one in ten is tenfold."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, rewards=(-1.0, -1.0, -1000.0)):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(3)
        return [self.state - 1], {}

    def step(self, action):
        factor = 10 if self.np_random.random() < 0.1 else 1
        return [0], factor * self.rewards[self.state], True, False, {}


STATES = np.array([[-1], [0], [1]], np.float32)


def trained(agent, rounds, **env_kwargs):
    serial = Serial(Lottery, agent, 8, env_kwargs=env_kwargs)
    serial.train(rounds)
    return serial.learner


@pytest.mark.parametrize("k", [1e-4, 2.0, 7.0])
def test_the_slopes_are_those_of_the_values(k):
    outputs = torch.tensor([-50, -1.01, -0.99, -0.3, 0, 0.6, 2.0], requires_grad=True)
    (values := expand(outputs, k)).sum().backward()
    torch.testing.assert_close(outputs.grad, slopes_at(values.detach(), k), rtol=1e-4, atol=0)
    assert expand(np.array([-1, 0, 1.0]), k) == pytest.approx([-1, 0, 1])


def test_small_costs_are_told_apart_beside_large_ones_and_the_mean_is_learned():
    agent = rlnb.DDPG(hidden=(16, 16), learning_starts=0, final_learning_rate=0)
    serial = Serial(Lottery, agent, 8, steps=6400, env_kwargs={"rewards": (-1, -3, -3000)})
    serial.train(200)
    assert serial.learner.estimate_returns(STATES) == pytest.approx([-1.9, -5.7, -5700], rel=0.25)


@pytest.mark.parametrize(
    ("agent", "rewards"),
    [
        (rlnb.SAC(learning_starts=0), (1, 1, 1000)),
        (rlnb.SAC(learning_starts=0), (0, 0, -1)),
        (rlnb.SAC(learning_starts=0, normalize=False), (-1, -1, -1000)),
    ],
)
def test_gains_sparse_costs_and_raw_values_stay_as_they_are(agent, rewards):
    assert trained(agent, 5, rewards=rewards)._normalizer.compression == 0


def test_a_compressed_critic_keeps_its_values_in_a_checkpoint():
    source = trained(agent := rlnb.TD3(learning_starts=0, hidden=(8,)), 30)
    assert source._normalizer.compression > 1
    (resumed := trained(agent, 0)).restore_state(*source.checkpoint_state())
    assert (resumed.estimate_returns(STATES) == source.estimate_returns(STATES)).all()


def test_a_warm_start_keeps_its_small_values():
    source, copied = (trained(rlnb.TD3(hidden=(8,)), 0) for _ in range(2))
    source._normalizer._compression[:] = 4
    transfer.rescale_values(source, 0.02)
    arrays = {k: v for k, v in source.checkpoint_state()[1].items() if ".adam." not in k}
    assert transfer.copy_critic(copied, arrays)
    assert copied.estimate_returns(STATES) == pytest.approx(source.estimate_returns(STATES), 0.01)
