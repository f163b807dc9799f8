"""Environments as people really write them."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from support.runs import train, weights
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.store.failure import Failed

PPO = rlnb.PPO(n_steps=32, hidden=(8,))


def altered(observation=lambda o: o, reward=lambda r: r, flag=lambda f: f, result=tuple):
    class Altered(gym.Wrapper):
        def reset(self, **options):
            first, info = self.env.reset(**options)
            return observation(first), info

        def step(self, action):
            seen, paid, terminated, truncated, info = self.env.step(action)
            return result(
                [observation(seen), reward(round(paid)), flag(terminated), flag(truncated), info]
            )

    return lambda: Altered(Walk("box"))


@pytest.mark.parametrize(
    "quirk",
    [
        {"observation": np.ndarray.tolist},
        {"observation": lambda o: tuple(o.astype(np.float64))},
        {"observation": lambda o: o.astype(np.float64)},
        {"reward": lambda r: np.array([r], np.float32)},
        {"reward": np.int8},
        {"flag": np.bool_},
        {"flag": int},
        {"result": list},
    ],
)
def test_other_types_train_the_same(quirk):
    clean = Serial(altered(reward=float), PPO).train(2)
    assert weights(Serial(altered(**quirk), PPO).train(2)) == weights(clean)


def test_a_scalar_fills_a_space_of_one_element():
    def narrowed(shape):
        space = gym.spaces.Box(-9, 9, (1,))
        return lambda: gym.wrappers.TransformObservation(Walk(), shape, space)

    as_array, as_float = narrowed(lambda o: o[:1]), narrowed(lambda o: float(o[0]))
    assert weights(Serial(as_float, PPO).train(2)) == weights(Serial(as_array, PPO).train(2))


def test_a_messy_environment_trains_the_same_on_workers(tmp_path):
    class Messy(Walk):
        def __init__(self):
            super().__init__("box")
            self.state, self.info = np.zeros(2), {"lock": threading.Lock()}
            self.info["itself"] = self.info

        def observe(self):
            self.state[:] = super().observe()
            return self.state

        def step(self, action):
            *result, info = super().step(action)
            action *= 100
            self.info.update(info)
            if self.episodes == self.t == 1:
                import matplotlib.pyplot as plt

                plt.plot(self.state)
                plt.show()
                print("step", self.t)
            return *result, self.info

    def sums(episode):
        return {"sums": [episode.observations.sum(dtype=float), episode.actions.sum()]}

    messy = train(tmp_path / "messy", Messy, callbacks=sums, workers=1)
    clean = train(tmp_path / "clean", Walk("box"), callbacks=sums)
    assert weights(messy.policy()) == weights(clean.policy())
    assert (np.stack(messy.episodes.sums) == np.stack(clean.episodes.sums)).all()
    assert messy.episodes["at.x"].equals(clean.episodes["at.x"])


@pytest.mark.parametrize(
    ("quirk", "message"),
    [
        ({"result": lambda r: (*r[:3], r[4])}, "four values, as in the old Gym API"),
        ({"result": lambda r: None}, r"step\(\) returned None"),
        ({"observation": lambda o: o[:, None]}, r"shape \(2, 1\), but observation_space says"),
        ({"observation": lambda o: o[0]}, r"shape \(\), but"),
        ({"observation": lambda o: [1, None]}, "not an array of real numbers"),
        ({"observation": lambda o: o + 1j}, "not an array of real numbers"),
        ({"observation": lambda o: np.array([0, 2e15])}, r"observation\[1\] is 2e\+15, beyond"),
        ({"observation": lambda o: np.array([-1e200, 0])}, r"observation\[0\] is -1e\+200"),
        ({"reward": lambda r: float("inf")}, "reward is inf"),
        ({"reward": lambda r: np.float32("nan")}, "reward is nan"),
        ({"reward": lambda r: np.zeros(2)}, "not one number"),
        ({"reward": lambda r: None}, "not one number"),
        ({"flag": lambda f: np.array([f, f])}, "not one boolean"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_what_cannot_be_meant_is_explained(quirk, message):
    with pytest.raises(Failed) as caught:
        Serial(altered(**quirk), PPO).collect()
    assert caught.value.failure.source == "environment"
    assert caught.value.failure.advice
    with pytest.raises(ValueError, match=message):
        raise ValueError(caught.value.failure.message)


def test_a_nan_action_never_reaches_the_environment():
    training = Serial(Walk("box"), PPO)
    policy = training.learner.policy_spec()
    policy.layers[-1].biases[:] = np.nan
    with pytest.raises(Failed) as caught:
        training.collector.collect(policy, 1)
    assert (caught.value.failure.source, caught.value.failure.field) == ("learner", "action")
    assert [player.env.t for player in training.collector.players] == [0, 0]
