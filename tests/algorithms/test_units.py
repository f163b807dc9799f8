"""The same task in other units is learned in the same way."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support.serial import Serial
from support.tasks import Walk, action_space_for

import rlnb
from rlnb.algorithms.settings import ALGORITHMS, OffPolicy, steps_per_round
from rlnb.policy.observations import Layout
from rlnb.policy.reading import reading_for, reading_of_format_1

# A signal of 1 on top of 1e7, one of size 1e-9, a constant, and one that first moves late.
SCALE, OFFSET = np.array([1, 1e-9, 5e4, 1e3]), np.array([1e7, 0, 2e5, 300])
PROBES = np.array([[x, t, 0.1, 0] for x in (-1.5, -0.5, 0.5, 1.5) for t in (1, 5)])


class InUnits(gym.Wrapper):
    def __init__(self, actions, scale=1.0, offset=0.0, gain=1.0, reward="dense"):
        super().__init__(Walk(actions))
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.scale, self.offset, self.gain, self.kind = scale, offset, gain, reward

    def convert(self, observation):
        late = observation[0] * (self.env.episodes > 15)
        return np.array([*observation, 0.1, late], float) * self.scale + self.offset

    def reset(self, **arguments):
        return self.convert(self.env.reset(**arguments)[0]), {}

    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(action)
        if self.kind == "sparse":
            reward = float(terminated and self.env.episodes > 10)
        elif self.kind == "rare penalty":
            reward -= 1000 * terminated
        return self.convert(observation), reward * self.gain, terminated, *rest


def trained(name, settings=(), **units):
    """What an agent's policy and critic say after 400 steps, in the units of the plain task."""
    kind = ALGORITHMS[name]
    replays = issubclass(kind, OffPolicy)
    quick = {"learning_starts": 300, "batch_size": 32} if replays else {"n_steps": 50}
    algorithm = kind(**quick, **dict(settings))
    serial = Serial(InUnits, algorithm, env_kwargs={"actions": action_space_for(name), **units})
    serial.train(400 // (2 * steps_per_round(algorithm)))
    rows = PROBES * units.get("scale", 1) + units.get("offset", 0)
    values = serial.learner.estimate_returns(rows) / units.get("gain", 1)
    loss = serial.learner.take_statistics()["critic_loss"] / units.get("gain", 1) ** 2
    return serial.learner.policy_spec().outputs(rows), values, loss


def is_close(these, those):
    return np.abs(these - those).max() < 0.03 * np.abs(those).max()


@pytest.mark.parametrize("reward", ["dense", "sparse", "rare penalty"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_units_change_nothing(name, reward):
    outputs, values, loss = trained(name, reward=reward)
    for gain in (1e-6, 1e6):
        other = trained(name, reward=reward, scale=SCALE, offset=OFFSET, gain=gain)
        assert is_close(other[0], outputs)
        assert is_close(other[1], values)
        if reward != "sparse":  # before the first reward, a loss has no unit to be in
            assert other[2] == pytest.approx(loss, rel=0.03)


def test_without_normalize_the_values_are_raw():
    serial = Serial(InUnits, rlnb.SAC(normalize=False), env_kwargs={"actions": "box", "gain": 1e3})
    serial.train(3)
    batch, stored = serial.learner._sample_batch(), serial.learner._replay.rows(0, 24)
    assert np.isin(batch.observations, stored["observations"].astype("f4")).all()
    assert np.isin(batch.rewards, stored["rewards"].astype("f4")).all()


def test_a_fixed_ent_coef_is_in_the_units_of_the_reward():
    outputs = trained("sac", {"ent_coef": 0.5})[0]
    assert is_close(trained("sac", {"ent_coef": 500}, gain=1e3)[0], outputs)
    assert not is_close(trained("sac", {"ent_coef": 0.5}, gain=1e3)[0], outputs)


def test_a_small_signal_on_a_large_offset_survives_the_policy_file(tmp_path):
    kwargs = {"actions": "box", "scale": SCALE * 0.1, "offset": OFFSET}
    policy = Serial(InUnits, rlnb.SAC(), env_kwargs=kwargs).train(20)
    policy.save(tmp_path / "policy.safetensors")
    loaded, rows = rlnb.load_policy(tmp_path / "policy.safetensors"), PROBES * SCALE * 0.1 + OFFSET
    actions = [loaded(row).item() for row in rows]
    assert actions == [policy(row).item() for row in rows]
    assert len(set(actions)) == len(rows)


def pixels(*shape, high=255):
    return spaces.Box(0, high, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "images", "channels"),
    [
        (pixels(8, 8, 3), None, None),
        (pixels(19, 19, 3), None, None),
        (pixels(40, 40, high=1), None, None),
        (pixels(84, 84, 3), None, "last"),
        (pixels(4, 84, 84), None, "first"),
        (pixels(210, 160, 3), None, "last"),
        (pixels(84, 84, 3), False, None),
        (pixels(8, 8, 3), True, "last"),
        (pixels(12, 8, 8), True, "first"),
        (pixels(8, 8, 12), True, "last"),
    ],
)
def test_which_arrays_are_pictures_and_where_their_channels_are(space, images, channels):
    assert reading_for(space, images).channels == (channels,)


def test_old_runs_go_on_reading_as_they_did():
    assert reading_of_format_1(pixels(8, 8, 3)) == ("float32", ("last",))
    assert reading_of_format_1(pixels(12, 8, 8)) == ("float32", ("last",))


@pytest.mark.parametrize("value", [0.9, 300, -1])
def test_a_byte_is_never_silently_another_number(value):
    space, array = pixels(8, 8, 3), np.full((8, 8, 3), value)
    grid, picture = (Layout(space, reading_for(space, images)) for images in (None, True))
    assert grid.rows([array]) == pytest.approx(value)
    with pytest.raises(ValueError, match=rf"observation\[0, 0, 0\] is {value}.*whole numbers"):
        picture.rows([array])
