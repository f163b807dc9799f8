"""The sample time and the names that a policy carries, and a warning where they do not fit."""

import gymnasium as gym
import pytest
from support.runs import train

import rlnb
from rlnb.envs import ODEEnv
from rlnb.envs.labels import labels_of


def plant(states=("level", "flow"), actions=("inlet", "outlet"), sample_time=0.1, **more):
    return ODEEnv(
        lambda t, state, action: action,
        initial_state=[1, 0],
        sample_time=sample_time,
        reward=lambda t, state, action: -abs(state[0]),
        max_steps=12,
        state_names=states,
        action_names=actions,
        **more or {"action_limits": [(-1, 1)] * 2},
    )


def skipping(env):
    return gym.wrappers.MaxAndSkipObservation(env, 2)


def test_an_export_has_the_sample_time_of_repeated_actions(tmp_path):
    run = train(tmp_path, plant, steps=128, wrappers=[skipping], workers=0)
    header = run.policy().export(tmp_path / "tank.c")[1].read_text()
    assert "#define TANK_SAMPLE_TIME 0.2\n" in header


@pytest.mark.skipif(not hasattr(gym.wrappers, "RepeatAction"), reason="it came with Gymnasium 1.3")
def test_repeats_multiply_from_the_outermost_sample_time_on():
    env = gym.wrappers.RepeatAction(skipping(plant()), 3)
    assert labels_of(env).sample_time == 0.6
    assert rlnb.simulate(lambda _: [0, 0], env).table.time[1] == pytest.approx(0.6)
    env.env.sample_time = 5
    assert labels_of(env).sample_time == 15
    assert labels_of(gym.wrappers.StickyAction(plant(), 0.5, 3)).sample_time == 0.1
