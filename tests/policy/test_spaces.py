"""Properties that hold for any space."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.serial import Serial
from support.strategies import actions, observations

import rlnb
from rlnb.algorithms.fit import serving
from rlnb.algorithms.settings import ALGORITHMS
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import build, describe
from rlnb.worker import agreement

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


class Sampler(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, False, True, {}


@seeded
@given(observations)
def test_a_space_survives_strict_json(space):
    rebuilt = build(json.loads(json.dumps(describe(space), allow_nan=False)))
    assert rebuilt == space
    assert describe(rebuilt) == describe(space)


@seeded
@given(observations)
def test_a_row_holds_the_whole_observation(space):
    space.seed(0)
    layout, samples = Layout(space), [space.sample() for _ in range(3)]
    decoded = layout.decode(layout.rows(samples))
    for part in layout.parts:
        np.testing.assert_allclose(part.pick(decoded), [part.pick(s) for s in samples], rtol=1e-6)


@seeded
@given(observations, actions, st.data())
def test_any_agent_that_fits_learns_acts_legally_and_saves(tmp_path_factory, seen, done, data):
    name = data.draw(st.sampled_from(serving(done)))
    short = {"n_steps": 3} if name in ("ppo", "a2c") else {"learning_starts": 9, "batch_size": 4}
    algorithm = ALGORITHMS[name](hidden=(5,), normalize=True, **short)
    policy = Serial(Sampler(seen, done), algorithm, steps=100, callbacks=lambda e: {}).train(2)

    path = tmp_path_factory.mktemp("policy") / "policy.safetensors"
    policy.save(path)
    loaded, probes = rlnb.load_policy(path), agreement.probes(policy.spec)
    np.testing.assert_equal(
        agreement.answers(loaded.spec, probes), agreement.answers(policy.spec, probes)
    )
    assert done.contains(loaded(probes[0]))
    assert done.contains(loaded(probes[0], deterministic=False))

    layout = policy.spec.layout
    one_by_one = np.array([policy(probe) for probe in probes])
    batch = layout.nest(lambda part: np.array([part.pick(probe) for probe in probes]))
    assert (policy.predict(batch)[0] == one_by_one).all()  # to the bit, whatever the batch
    exported = policy.to_torch()(layout.nest(lambda part: torch.tensor(part.pick(batch))))
    assert exported.detach().numpy() == pytest.approx(one_by_one, rel=2e-3, abs=1e-4)
