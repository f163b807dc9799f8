"""Each format gives the policy's own action, in the tool that it is for."""

import io
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import exports, strategies
from support.exports import RUNNERS, assert_same_actions, check
from support.released import probes
from support.serial import Serial
from torch import nn

import rlnb
from rlnb.policy import exploration
from rlnb.policy.actions import Ranges, actions_of
from rlnb.policy.export import FORMATS, lowering
from rlnb.policy.layers import ACTIVATIONS, Layer, mlp
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.spec import PolicySpec

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")
RELEASED = Path(__file__).parents[1] / "release" / "release-1.0"
seeded = settings(derandomize=True, deadline=None, database=None)
each_format = pytest.mark.parametrize("suffix", FORMATS)
BOX = spaces.Box(-1, 3, (2,))


def made_up(seen, done, head, hidden=(5,), activation="tanh", layer_norm=False, units=None, seed=0):
    """A policy with random weights, and observations near and far. `units` is (offset, size)."""
    rng, layout, actions = np.random.default_rng(seed), Layout(seen), actions_of(done)
    layers = []
    for layer in mlp([layout.width, *hidden, head.width(actions)], activation, layer_norm):
        arrays = []
        if shape := layer.get("shape"):
            arrays = rng.normal(0, shape[0] ** -0.5, shape), rng.normal(0, 0.3, shape[1])
        layers.append(Layer(layer["kind"], *(array.astype(np.float32) for array in arrays)))
    (offset, size), real, scaling = units or (0, 1), layout.real(), None
    if units:
        limits = np.where(real, rng.choice([10, 10, 10, 0], len(real)), np.inf)
        arrays = real * offset, np.where(real, size, 1), limits
        scaling = Scaling(*(np.asarray(array, layout.precision) for array in arrays))

    def draw(part, distance):
        (space := part.pick(seen)).seed(int(rng.integers(2**30)))
        if space.dtype.kind != "f" or space.dtype == np.float16:
            return space.sample()
        return np.asarray(offset + size * distance * rng.normal(size=space.shape), space.dtype)

    distances = [1] * 8 + [5, 30] + [1e3, 1e8] * bool(units)
    observations = [layout.nest(lambda part, d=d: draw(part, d)) for d in distances]
    spec = PolicySpec(layout, scaling, None, tuple(layers), head, actions, done, 0.99)
    return rlnb.Policy(spec), observations


@st.composite
def policies(draw):
    limits = st.sampled_from([(2e5, 4e5), (46e-9, 50e-9), (-np.inf, 3), (-np.inf, np.inf)])
    in_units = st.builds(
        lambda x, dtype: spaces.Box(*x, (2,), dtype), limits, st.sampled_from([np.float32, float])
    )
    actions = actions_of(done := draw(strategies.actions | in_units))
    if isinstance(actions, Ranges):
        heads = [exploration.Gaussian((0.0,)), exploration.Squashed(), exploration.Noisy(0.1)]
    else:
        heads = [exploration.Categorical(actions.counts), exploration.Greedy(0.1)]
    return made_up(
        draw(strategies.nests_of(strategies.actions)),
        done,
        draw(st.sampled_from([head for head in heads if head.width(actions)])),
        draw(st.lists(st.sampled_from([1, 5, 16]), max_size=2)),
        draw(st.sampled_from(list(ACTIVATIONS))),
        draw(st.booleans()),
        draw(st.sampled_from([None, (0, 1), (3e5, 1e4), (1e5, 0.1), (0, 1e-9)])),
        draw(st.integers(0, 99)),
    )


@pytest.mark.parametrize(
    ("suffix", "examples"),
    [(".py", 60), (".onnx", 60), (".c", 15)]
    + [pytest.param(x, 35, marks=pytest.mark.release) for x in (".c", ".mat")]
    + [pytest.param(".fmu", 10, marks=pytest.mark.release)],
)
def test_any_network_on_any_spaces(tmp_path, suffix, examples):
    @settings(seeded, max_examples=examples)
    @given(policies())
    def run(case):
        check(case[0], tmp_path / f"policy{suffix}", case[1])

    run()


def test_the_cases_cover_every_head():
    assert set(lowering.BEST) == set(exploration.HEADS.values())


@pytest.fixture(scope="module")
def rich():
    """Most kinds of step at once."""
    seen = {
        "it's": spaces.Box(-np.inf, np.inf, (2, 2), float),
        "gear": spaces.MultiDiscrete([2, 3]),
    }
    return made_up(spaces.Dict(seen), BOX, exploration.Squashed(), (8, 8), "elu", True, (1e5, 1e-3))


def test_the_c_is_clean_under_sanitizers(rich, tmp_path):
    policy, observations = rich
    paths = policy.export(tmp_path / "rich.c")
    assert paths == [tmp_path / "rich.c", tmp_path / "rich.h"]
    assert_same_actions(policy, observations, exports.in_c(paths, observations, exports.SANITIZERS))
    with pytest.raises(AssertionError, match="without -ffast-math"):
        exports.in_c(paths, observations, ["-ffast-math"])


def test_the_python_needs_only_numpy(rich, tmp_path):
    policy, observations = rich
    paths = policy.export(tmp_path / "rich.py")
    assert_same_actions(policy, observations, exports.in_bare_python(paths, observations))
    act = exports.module_of(paths[0])["act"]
    assert policy.action_space.contains(act(observations[0]))
    with pytest.raises(ValueError, match=r"shape \(4,\), not \(2, 2\)"):
        act(observations[0] | {"it's": np.zeros(4)})


@each_format
@pytest.mark.parametrize("done", [BOX, spaces.Discrete(3, start=-1)], ids=["box", "discrete"])
def test_what_the_policy_refuses_gives_no_action(tmp_path, suffix, done):
    seen = spaces.Tuple([spaces.Box(-np.inf, np.inf, (1,), float), spaces.Discrete(2, start=1)])
    head = exploration.Noisy(0.1) if done is BOX else exploration.Greedy(0.1)
    policy, (good, *_) = made_up(seen, done, head, activation="relu", units=(0, 1))
    bad = [([x], 1) for x in (np.nan, np.inf, -np.inf, 1e16, 1e300)] + [([0.0], 0), ([0.0], 3)]
    paths = policy.export(tmp_path / f"policy{suffix}")
    for observation in bad:
        with pytest.raises(ValueError, match="observation"):
            policy(observation)
        if suffix == ".py":
            with pytest.raises(ValueError, match="has no action for the observation"):
                exports.in_python(paths, [observation])
    if suffix != ".py":
        *refused, after = RUNNERS[suffix](paths, [*bad, good])
        is_integer = suffix == ".onnx" and done is not BOX
        np.testing.assert_array_equal(refused, -(2.0**63) if is_integer else np.nan)
        assert_same_actions(policy, [good], after[None])


@each_format
def test_memory_is_carried_and_a_bad_observation_leaves_it_alone(tmp_path, suffix):
    policy, observations = trained(BOX, memory=5)
    paths, bad = policy.export(tmp_path / f"mind{suffix}"), [np.full(2, np.nan)] * (suffix != ".py")
    actions = RUNNERS[suffix](paths, [observations[0], *bad, *observations[1:], observations[0]])
    assert np.abs(actions[-1] - actions[0]).max() > 1e-3
    assert_same_actions(
        policy, [*observations, observations[0]], np.delete(actions, [1] * len(bad), 0)
    )


@each_format
def test_mixed_actions_obey_a_mask_and_are_remembered(tmp_path, suffix):
    parts = {
        "valve": BOX,
        "it's": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(1)]),
    }
    policy, seen = trained(BOX, spaces.Dict(parts), masks=True, memory=3)
    masks = np.array([[1, 0, 0, 0, 1], [0, 1, 1, 1, 1], [0, 0, 1, 1, 0]])
    steps = list(zip(seen, masks, strict=True))
    paths, expected = (
        policy.export(tmp_path / f"mix{suffix}"),
        [policy(x, mask=m) for x, m in steps],
    )
    assert [each["it's"][0] for each in expected[::2]] == [-1, 1]
    np.testing.assert_allclose(RUNNERS[suffix](paths, steps), exports.rows(expected), atol=4e-5)
    bad = [(seen[0], np.array([1, 1, 1, 0, 0])), (seen[0], np.array([1, 2, 1, 1, 1]))]
    if suffix == ".py":
        act = exports.module_of(paths[0])["act"]
        assert policy.action_space.contains(act(*steps[0]))
        with pytest.raises(ValueError, match="has no action"):
            act(*bad[0])
    else:  # ONNX takes the mask as booleans.
        assert np.isnan(RUNNERS[suffix](paths, bad[: 1 if suffix == ".onnx" else 2])).all()


@pytest.mark.parametrize("name", ["a2c-maze", "ddpg-wrapped", "sac-defaults", "dqn-image"])
def test_a_released_policy_exports(tmp_path, name):
    policy = rlnb.load_policy(RELEASED / name / "policies" / "last.safetensors")
    path = tmp_path / ("old.onnx" if policy.spec.encoder else "old.c")
    check(policy, path, probes(policy.observation_space))
    assert f"Run: {name}, last policy".encode() in path.read_bytes()


class Sampled(gym.Env):
    def __init__(self, space, done):
        self.observation_space, self.action_space = space, done
        space.seed(0)

    def action_masks(self):
        return np.ones(5)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, True, {}


def trained(space, done=BOX, masks=False, **settings):
    agent = rlnb.PPO(n_steps=4, hidden=(8,), **settings)
    policy = Serial(Sampled(space, done), agent, masks=masks).train(1)
    *layers, last = policy.spec.layers  # PPO starts with outputs too small to tell anything from.
    layers.append(last._replace(weights=30 * last.weights))
    return rlnb.Policy(replace(policy.spec, layers=tuple(layers))), [
        space.sample() for _ in range(3)
    ]


CAMERA = spaces.Dict(
    {"camera": spaces.Box(0, 255, (32, 30, 3), np.uint8), "gear": spaces.Discrete(3), "x": BOX}
)


class Own(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.linear, self.finish = nn.Linear(2, 6), forward

    def forward(self, x):
        return self.finish(self.linear(x))


@pytest.mark.parametrize(
    ("space", "encoder", "reason"),
    [
        (CAMERA, None, "looks at images"),
        (BOX, lambda _: Own(nn.Sequential(nn.LayerNorm(6), nn.SiLU())), "has a custom encoder"),
    ],
    ids=["images", "custom"],
)
def test_an_encoder_goes_to_onnx_only(tmp_path, space, encoder, reason):
    policy, observations = trained(space, encoder=encoder)
    for suffix in FORMATS.keys() - {".onnx"}:
        with pytest.raises(ValueError, match=rf"{reason}.*Export it to 'eye.onnx'"):
            policy.export(tmp_path / f"eye{suffix}")
    assert list(tmp_path.iterdir()) == []
    check(policy, path := tmp_path / "eye.onnx", observations)
    assert path.read_bytes() == policy.export(path)[0].read_bytes()
    assert_scripts(policy, observations)


def test_an_encoder_and_a_memory_go_to_onnx_together(tmp_path):
    policy, observations = trained(CAMERA, memory=4)
    check(policy, tmp_path / "eye.onnx", observations)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x.reshape(len(x), -1),
        lambda x: x if x.abs().max() < 1.5 else -x,
        lambda x: torch.fft.fft(x).abs(),
    ],
    ids=["fixed batch", "branch", "unknown operator"],
)
def test_an_encoder_that_onnx_would_get_wrong_is_refused(tmp_path, forward):
    with pytest.raises(ValueError, match="encoder does not carry over to ONNX"):
        trained(BOX, encoder=lambda _: Own(forward))[0].export(tmp_path / "own.onnx")
    assert list(tmp_path.iterdir()) == []


def assert_scripts(policy, observations):
    torch.jit.save(torch.jit.script(policy.to_torch()), file := io.BytesIO())
    module = torch.jit.load(io.BytesIO(file.getvalue()))
    batch = policy.spec.layout.nest(
        lambda part: torch.tensor(np.array([part.pick(each) for each in observations]))
    )
    assert_same_actions(policy, observations, exports.rows(module(batch).detach().numpy()))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_the_torch_module_can_be_scripted(rich):
    assert_scripts(*rich)
    assert_scripts(*made_up(BOX, spaces.Discrete(3), exploration.Greedy(0.1), activation="silu"))
    nest = spaces.Tuple([spaces.Discrete(3, start=2), spaces.Dict({"a": BOX})])
    assert_scripts(*made_up(nest, BOX, exploration.Gaussian((0.0,))))
    mixed = made_up(spaces.Dict({"a": BOX, "b": nest}), BOX, exploration.Noisy(0.1))[0]
    with pytest.raises(TypeError, match="both arrays and nests"):
        torch.jit.script(mixed.to_torch())


def test_matlab_refuses_a_matrix_as_mask(tmp_path):
    """It would read one by columns, where the policy reads it by rows."""
    policy, _ = made_up(BOX, spaces.MultiDiscrete([2, 2]), exploration.Categorical((2, 2)))
    policy = rlnb.Policy(replace(policy.spec, layout=Layout(BOX, masked=(2, 2))))
    assert policy([0, 0], mask=np.array([[0, 1], [0, 1]])).tolist() == [1, 1]
    policy.export(tmp_path / "gears.mat")
    code = "fprintf('%d ', gears([0 0], [0 1 0 1]));"
    code += "try, fprintf('%d ', gears([0 0], [0 1; 0 1])); catch e, fprintf(e.message); end"
    assert exports.octave(code, tmp_path).startswith("1 1 The mask must be a vector of 4 number(s)")
