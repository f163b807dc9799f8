"""Properties that hold for any space."""

import json
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support.serial import Serial

import rlnb
from rlnb.algorithms.settings import ALGORITHMS, serving
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import build, describe
from rlnb.worker import agreement

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
sized = shapes.filter(len)


@st.composite
def boxes(draw):
    shape, dtype = draw(shapes), draw(st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i8"]))
    low = np.arange(math.prod(shape)).reshape(shape) + draw(st.integers(-9 * (dtype != "u1"), 9))
    high = low + draw(st.sampled_from([0, 1, 50] + [np.inf] * (dtype[0] == "f")))
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, np.dtype(dtype).type)


@st.composite
def multi_discretes(draw):
    counts = np.arange(math.prod(shape := draw(sized))).reshape(shape) % 3 + 1
    return spaces.MultiDiscrete(counts, start=counts * draw(st.integers(-3, 3)))


actions = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    multi_discretes(),
    st.builds(spaces.MultiBinary, st.integers(1, 3) | sized),
)
images = st.sampled_from([(9, 8), (3, 8, 10), (10, 8, 1), (2, 8, 8, 3)]).map(
    lambda shape: spaces.Box(0, 255, shape, np.uint8)
)
observations = st.recursive(
    actions | images,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(
            lambda parts: spaces.Dict(list(parts.items()))
        )
    ),
    max_leaves=4,
)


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
