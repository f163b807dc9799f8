"""The parts of a Dict go by their keys, in whatever order they come."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support.runs import train
from support.serial import Serial

import rlnb
from rlnb.policy.actions import actions_of
from rlnb.policy.dataset import as_experience
from rlnb.policy.observations import Layout

ONE, TWO = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2,))


class Mixer(gym.Env):
    """Keywords keep their order, while Minari sorts the keys."""

    observation_space = spaces.Dict(temperature=ONE, flows=TWO)
    action_space = spaces.Dict(valve=ONE, pump=spaces.Tuple([spaces.Discrete(3, start=1), ONE]))

    def reset(self, *, seed=None, options=None):
        return {"temperature": np.zeros(1), "flows": np.zeros(2)}, {}

    def step(self, action):
        return self.reset()[0], float(action["valve"][0]), False, True, {}


def test_a_teacher_s_action():
    serial = Serial(Mixer, rlnb.PPO(), start_from=lambda _: {"pump": (3, [-0.5]), "valve": [0.25]})
    assert serial.collect(1).experience.extras["advice"][0, 0].tolist() == [2, 0.25, -0.5]


def test_each_part_of_a_controller_s_action_is_clipped():
    assert rlnb.evaluate(lambda _: {"pump": [1, 0], "valve": [7]}, Mixer, 1).reward[0] == 1


@pytest.mark.parametrize(
    "action",
    [
        {"valve": [0]},
        {"valve": [0], "pump": (1, [0]), "fan": 1},
        {"valve": [0], "pump": (1,)},
        {"valve": [0], "pump": (0, [0])},
        {"valve": [np.nan], "pump": (1, [0])},
        [0, 1],
    ],
)
def test_an_action_that_does_not_fit_is_refused(action):
    with pytest.raises(ValueError, match="the controller returned"):
        rlnb.evaluate(lambda _: action, Mixer, 1)


@pytest.fixture
def logged(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"temperature": np.float32([[0.5], [1]]), "flows": np.float32([[0, 0.25], [-1, -0.5]])}
    taken = {"valve": np.float32([[0.25]]), "pump": (np.array([1]), np.float32([[1]]))}
    episode = EpisodeBuffer(0, 0, None, seen, taken, [1.0], [True], [False])
    with pytest.warns(UserWarning):  # noqa: PT030 - of each missing piece of metadata
        minari.create_dataset_from_buffers(
            "mixer/one-v0",
            [episode],
            observation_space=Mixer.observation_space,
            action_space=Mixer.action_space,
        )
    return rlnb.Dataset.from_minari(minari.load_dataset("mixer/one-v0"))


def test_a_minari_dataset(logged):
    steps = as_experience(logged, Layout(Mixer.observation_space), actions_of(Mixer.action_space))
    assert steps.observations.ravel().tolist() == [0.5, 0, 0.25]
    assert steps.next_observations.ravel().tolist() == [1, -1, -0.5]
    assert steps.actions.ravel().tolist() == [0, 0.25, 1]


def test_a_minari_dataset_on_a_flattened_space_warns(logged, tmp_path, monkeypatch):
    monkeypatch.setattr("rlnb.algorithms.imitation.LEAST_UPDATES", 1)
    monkeypatch.setattr("rlnb.algorithms.warm_start.CRITIC_UPDATES", 1)
    flat = [gym.wrappers.FlattenObservation]
    with pytest.warns(RuntimeWarning, match="taken in the order flows, temperature"):
        train(tmp_path, Mixer, steps=0, workers=0, wrappers=flat, start_from=logged)
