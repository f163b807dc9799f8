"""Files of run folder format 2 and policy format 2, as release 1.1.0 wrote them, keep working.

`release-1.1/` is frozen. Never write it again to make a test pass.
"""

import json
import pickle
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support.released import actions_in_turn
from support.runs import assert_tables_go_forward

import rlnb

FILES = Path(__file__).parent / "release-1.1"
EXPECTED = json.loads((FILES / "expected.json").read_text())

pytestmark = pytest.mark.skipif(
    list(sys.version_info[:2]) != EXPECTED["python"],
    reason="these pickles hold the bytecode of Python {}.{}".format(*EXPECTED["python"]),
)


def unpickled(name):
    return pickle.loads((FILES / "pickles" / f"{name}.pickle").read_bytes())


def assert_acts_as_it_did(policy, name):
    expected = EXPECTED["actions"][name]
    np.testing.assert_allclose(actions_in_turn(policy), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED["actions"])
def test_a_run_acts_as_it_did_and_resumes(name, tmp_path):
    run = rlnb.open_run(shutil.copytree(FILES / name, tmp_path / name))
    assert_acts_as_it_did(run.policy(), name)
    episodes, updates, settings = run.episodes, run.updates, run.settings["algorithm"]
    run.resume(384, show=False)
    assert (run.state, run.steps, len(run.episodes)) == ("finished", 384, 48)
    assert run.episodes.reward[:32].equals(episodes.reward)
    assert run.updates.updates.iloc[-1] > updates.updates.iloc[-1]
    assert run.episodes[episodes.columns].iloc[-1].notna().all()
    assert {key: run.settings["algorithm"][key] for key in settings} == settings
    assert_tables_go_forward(run)


def test_stages_and_a_baseline_open():
    run = rlnb.open_run(FILES / "ppo-stages")
    assert run.stages.step.tolist() == [0, 128]
    assert actions_in_turn(run.policy(stage=0)) != actions_in_turn(run.policy())
    assert len(run.baseline) > 0


def test_a_study_goes_on_with_another_trial(tmp_path):
    folder = shutil.copytree(FILES / "study", tmp_path / "study")
    result = rlnb.tune(
        "Pendulum-v1",
        rlnb.A2C(hidden=(8,)),
        trials=3,
        finalists=1,
        seeds=2,
        steps=128,
        env_kwargs={"max_episode_steps": 8},
        folder=folder,
        show=False,
    )
    assert result.table().score.notna().tolist() == [True] * 3
    for run in result.runs[:2]:
        assert run.episodes.equals(rlnb.open_run(FILES / "study" / run.folder.name).episodes)


def test_pickles_load():
    policies, values = unpickled("policies"), unpickled("values")
    for name, policy in policies.items():
        assert_acts_as_it_did(policy, name)
    for (module, name), thing in unpickled("names").items():
        assert thing is getattr(import_module(module), name)
    rewards = rlnb.evaluate(policies["sac-tank"], values["tank"], episodes=3).reward
    np.testing.assert_allclose(rewards, EXPECTED["rewards"], rtol=1e-4)
    again = rlnb.simulate(policies["sac-tank"], values["tank"]).table
    np.testing.assert_allclose(again, values["trace"].table, rtol=1e-4)
    assert values["agent"].given == {"learning_rate", "memory"}
    assert isinstance(values["data"], rlnb.Dataset)
