"""`start_from` with real trainers and workers."""

import numpy as np
import pandas as pd
import pytest
from support.runs import QUICK_SAC, failing, start, train, weights
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.config.start import pack_start

BOX = {"env_kwargs": {"actions": "box"}}
FEW_STEPS = rlnb.When("step", above=100)
SEEN = np.array([[-1.0, 1], [0.2, 3], [1, 5]])


def homing(observation):
    return -0.5 * observation[:1]


def test_a_controller_teaches_the_same_for_any_workers_and_the_run_resumes(tmp_path):
    options = {"start_from": homing, "stop_when": rlnb.When("length", above=0, window=1), **BOX}
    runs = [start(tmp_path / str(n), Walk, steps=900, workers=n, **options) for n in (1, 2)]
    one, two = (run.wait() for run in runs)
    assert weights(one.policy()) == weights(two.policy())
    assert one.steps == 512  # The rule ignored the three rounds that the controller played.
    one.resume(stop_when=None, show=False)
    assert one.updates.imitation_loss.count() == 1
    assert one.updates.learning_rate.max() < 0.2 * one.settings["algorithm"]["learning_rate"]
    assert one.policy().predict(SEEN)[0] == pytest.approx(-0.5 * SEEN[:, :1], abs=0.1)
    with pytest.raises(ValueError, match="cannot change start_from from 'homing' to None"):
        one.resume(2000, start_from=None)


def test_no_rule_judges_an_episode_that_the_controller_began(tmp_path):
    class Long(Walk):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward, False, self.t == 200, {}

    any_episode = rlnb.When("length", above=0, window=1)
    options = {"start_from": homing, "stop_when": any_episode, "n_envs": 1, "workers": 1, **BOX}
    run = train(tmp_path, Long, steps=450, **options)  # taught for the first third
    assert (run.steps, len(run.episodes)) == (400, 2)
    run.resume(stop_when=None, show=False)
    assert rlnb.compare([run]).time_to(any_episode).steps.tolist() == [400]


def test_a_run_gives_its_policy_and_critic_and_is_left_alone(tmp_path):
    source = train(tmp_path / "source", Walk, QUICK_SAC, 300, **BOX)
    files = {path: path.read_bytes() for path in source.folder.rglob("*.safetensors")}
    still = QUICK_SAC.with_changes(learning_rate=1e-12)
    run = train(tmp_path, Walk, still, 400, seed=1, start_from=source, **BOX)
    assert run.settings["start_from"]["name"] == f"run {source.folder} at step 320"
    assert run.policy().predict(SEEN)[0] == pytest.approx(
        source.policy().predict(SEEN)[0], abs=1e-4
    )
    assert run.critic()(SEEN) == pytest.approx(source.critic()(SEEN), rel=0.3)
    assert len({pack_start("start_from", source).holds["digest"] for _ in range(3)}) == 1
    assert files == {path: path.read_bytes() for path in source.folder.rglob("*.safetensors")}


def test_no_steps_learn_from_data_alone(tmp_path):
    class Untouched(Walk):
        def reset(self, **arguments):
            raise AssertionError

    x = np.linspace(-2, 2, 200)
    log = pd.DataFrame({"x": x, "t": np.arange(200) % 7, "u": -0.5 * x})
    data = rlnb.Dataset.from_table(log, ["x", "t"], ["u"])
    run = train(tmp_path, Untouched, steps=0, start_from=data, workers=1, **BOX)
    assert (run.state, run.steps, run.critic().steps) == ("finished", 0, 0)
    assert run.policy().predict(SEEN)[0] == pytest.approx(-0.5 * SEEN[:, :1], abs=0.05)
    assert run.plot().axes
    run.resume(256, env=Walk, show=False)
    assert run.policy().predict(SEEN)[0] == pytest.approx(-0.5 * SEEN[:, :1], abs=0.1)


def test_a_controller_that_fails_is_named(tmp_path):
    error = failing(tmp_path, Walk, start_from=lambda observation: [np.nan], workers=1, **BOX)
    assert "in start_from (<lambda>), the controller returned [nan]" in str(error)
    with pytest.warns(RuntimeWarning, match="starts again"):
        mended = error.run.resume(64, start_from=lambda observation: [0.5], workers=0, show=False)
    assert mended.state == "finished"


def test_check_tries_it():
    data = rlnb.Dataset.from_table(pd.DataFrame({"x": [1, 2], "u": 0}), ["x"], ["u"])
    for source, cause in [(lambda _: 1 / 0, "ZeroDivisionError"), (data, "1 numbers")]:
        (problem,) = rlnb.check(Walk, "sac", start_from=source, **BOX).problems
        assert cause in problem


def test_a_source_with_memory_teaches_an_agent_without(tmp_path):
    source = Serial(Walk, rlnb.PPO(memory=4)).train(0)
    run = start(
        tmp_path, Walk, steps=10**5, start_from=source, workers=1, stop_when=FEW_STEPS
    ).wait()
    assert run.episodes.q0.notna().all()
