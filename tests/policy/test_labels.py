"""The sample time and the names that a policy carries, and a warning where they do not fit."""

import shutil
import warnings
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support.runs import train

import rlnb
from rlnb.config.run import RunConfig, resumed_config
from rlnb.config.start import pack_start
from rlnb.envs import ODEEnv
from rlnb.envs.labels import labels_of
from rlnb.store.folder import RunFolder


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


@contextmanager
def warned(text):
    """Exactly one warning with this text, or none at all for None."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    texts = [str(each.message) for each in caught if each.category in (UserWarning, RuntimeWarning)]
    assert [text in each for each in texts] == ([True] if text else []), texts


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return train(tmp_path_factory.mktemp("source"), plant, steps=128, workers=0).policy()


SWAPPED = {"states": ("flow", "level")}
IN_ANOTHER_ORDER = "observations are level, flow against flow, level"
each_change = pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({}, None),
        ({"states": ("h", "q"), "actions": None}, None),
        (SWAPPED, IN_ANOTHER_ORDER),
        ({"actions": ("outlet", "inlet")}, "actions are inlet, outlet against outlet, inlet"),
        ({"sample_time": 0.5}, "sample time is 0.1 s against 0.5 s"),
        ({"sample_time": 0.5, **SWAPPED}, IN_ANOTHER_ORDER),
    ],
)


@each_change
def test_a_policy_that_plays_here(policy, changes, text):
    with warned(text):
        rlnb.evaluate(policy, plant(**changes), 2)
    with warned(text):
        rlnb.simulate({"agent": policy, "idle": lambda _: [0, 0]}, plant(**changes), episodes=2)


def test_choices_in_another_order(tmp_path):
    def relay(*choices):
        return plant(action_choices=[[choice, 0] for choice in choices])

    policy = train(tmp_path, relay(0, 1, 2), steps=128, workers=0).policy()
    with warned("action_choices are (0, 0), (1, 0), (2, 0) against (2, 0), (1, 0), (0, 0)"):
        rlnb.evaluate(policy, relay(2, 1, 0), 1)
    with warned(None):
        rlnb.evaluate(policy, relay(0, 2, 4), 1)


@pytest.mark.parametrize("option", ["start_from", "baseline"])
@pytest.mark.parametrize(("changes", "text"), [({}, None), (SWAPPED, IN_ANOTHER_ORDER)])
def test_a_policy_in_training(tmp_path, policy, option, changes, text):
    with warned(text):
        train(tmp_path, plant(**changes), steps=128, workers=0, **{option: policy})


def test_a_resume_on_another_plant(tmp_path):
    run = train(tmp_path, plant(), steps=128, workers=0)
    with warned(IN_ANOTHER_ORDER):
        run.resume(256, env=plant(**SWAPPED), show=False)
    with warned(None):
        run.resume(384, show=False)


LOG = pd.DataFrame(
    np.random.default_rng(0).uniform(-1, 1, (20, 5)),
    pd.date_range("2020-01-01", periods=20, freq="100ms"),
    ["level", "flow", "inlet", "outlet", "reward"],
)


@pytest.fixture
def _few_updates(monkeypatch):
    monkeypatch.setattr("rlnb.algorithms.imitation.LEAST_UPDATES", 1)


@each_change
@pytest.mark.usefixtures("_few_updates")
def test_a_log(tmp_path, changes, text):
    data = rlnb.Dataset.from_table(LOG, ["level", "flow"], ["inlet", "outlet"])
    with warned(text):
        train(tmp_path, plant(**changes), steps=0, workers=0, start_from=data)


def test_check_warns_of_a_log_that_misses_how_gymnasium_sorts_a_dict():
    def with_keys(env):
        parts = dict.fromkeys(["level", "flow"], gym.spaces.Box(-9, 9, (1,), float))
        return gym.wrappers.TransformObservation(
            env, lambda x: {"level": x[:1], "flow": x[1:]}, gym.spaces.Dict(parts)
        )

    data = rlnb.Dataset.from_table(LOG, ["level", "flow"], ["inlet", "outlet"])
    report = rlnb.check(plant(), wrappers=[with_keys], start_from=data)
    assert sum(IN_ANOTHER_ORDER in text for text in report.warnings) == 1


def test_a_sweep_knows_a_log_by_what_it_teaches():
    logs = LOG, LOG.rename(columns={"flow": "q"})
    packed = [
        pack_start("start_from", rlnb.Dataset.from_table(log, log.columns[:2], "inlet"))
        for log in logs
    ]
    assert packed[0].holds == packed[1].holds


@pytest.mark.usefixtures("_few_updates")
@pytest.mark.parametrize(
    ("choices", "text"), [([1, 0], "1 will mean inlet = 0"), ([0, 1], None), ([0, 1, 5], None)]
)
def test_a_log_with_the_values_of_choices_in_place_of_their_numbers(tmp_path, choices, text):
    env = ODEEnv(
        lambda t, state, action: action,
        initial_state=[0],
        sample_time=1,
        reward=lambda t, state, action: 0,
        max_steps=4,
        action_choices=choices,
        action_names=["inlet"],
    )
    table = rlnb.simulate(lambda _: choices.index(1), env).table.dropna()
    data = rlnb.Dataset.from_table(table, ["state_0"], ["inlet"])
    with warned(text):
        train(tmp_path, env, steps=0, workers=0, start_from=data)


@each_change
def test_an_eval_env(tmp_path, changes, text):
    options = {"eval_every": 128, "eval_episodes": 1, "eval_env_kwargs": changes}
    with warned(text and text.partition(" ")[0]):
        train(tmp_path, plant, steps=256, workers=0, **options)


def test_a_baseline_is_compared_with_the_eval_env_that_it_plays_on(tmp_path, policy):
    with warned("The evaluation's environment does not match training's"):
        train(tmp_path, plant(**SWAPPED), steps=128, workers=0, baseline=policy, eval_env=plant())


@pytest.mark.parametrize(("told", "text"), [(None, "self.sample_time = 0.3"), (0.3, None)])
def test_a_wrapper_of_one_s_own_that_repeats_actions(tmp_path, told, text):
    class Thrice(gym.Wrapper):
        sample_time = told

        def step(self, action):
            return [self.env.step(action) for _ in range(3)][-1]

    with warned(text):
        train(tmp_path, plant, steps=128, workers=0, wrappers=[Thrice])


def test_a_run_that_kept_no_labels_of_its_log_takes_that_log_again(tmp_path):
    folder = Path(__file__).parents[1] / "release" / "release-1.1" / "a2c-data"
    old = RunConfig.read(RunFolder.open(shutil.copytree(folder, tmp_path / "run")))
    log = pd.DataFrame({"x": np.linspace(-1, 1, 40), "t": 0.5, "push": np.linspace(1, -1, 40)})
    resumed_config(old, {"start_from": rlnb.Dataset.from_table(log, ["x", "t"], ["push"])})
    with pytest.raises(ValueError, match="cannot change start_from"):
        resumed_config(old, {"start_from": rlnb.Dataset.from_table(-log, ["x", "t"], ["push"])})
