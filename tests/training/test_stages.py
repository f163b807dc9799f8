"""A resume that changes the task."""

import sys

import numpy as np
import pytest
from support.runs import assert_tables_go_forward, failing, train, weights
from support.tasks import Wage

import rlnb
from rlnb.config.run import new_config, resumed_config
from rlnb.store.checkpoints import Checkpoint, Checkpoints
from rlnb.store.folder import Status
from rlnb.trainer.stages import new_stage

DQN = rlnb.DQN(learning_starts=64, batch_size=16, hidden=(16,), gamma=0.1, learning_rate=0.01)
OPTIONS = {"workers": 1, "eval_every": 128, "eval_episodes": 2}


def stored_rewards(run):
    store = Checkpoints(run.folder / "checkpoints")
    chunks = store.load(store.numbers()[0]).chunks
    return np.concatenate([store.read(chunk)["rewards"] for chunk in chunks])


def test_a_curriculum_keeps_each_stage_and_learns_the_new_reward(tmp_path):
    run = train(tmp_path, Wage, DQN, 512, **OPTIONS)
    best, last, first = weights(run.policy("best")), weights(run.policy()), run.evaluations
    assert (len(run.stages), first.reward.max(), "stage" in first) == (1, 4, False)
    with pytest.raises(rlnb.TrainingError, match="pey"):  # which begins no stage, and is no crash
        run.resume(1024, env_kwargs={"pey": -1.0}, show=False)
    with pytest.warns(RuntimeWarning, match="Stage 1 begins.* 512 steps in the replay.* dropped"):
        run.resume(1024, env_kwargs={"pay": -1.0}, show=False)
    assert (len(stored_rewards(run)), stored_rewards(run).max()) == (512, 0)
    assert run.policy("best")([0.0]) == 0 != run.policy("best", stage=0)([0.0])

    run.resume(1152, env_kwargs={"pay": -2.0}, keep_replay=True, show=False)
    assert len(stored_rewards(run)) == 640
    assert (weights(run.policy("best", 0)), weights(run.policy(stage=0))) == (best, last)
    assert weights(run.policy(stage=2)) == weights(run.policy())
    with pytest.raises(ValueError, match="newest, which is 2"):
        run.policy(stage=3)
    stages = run.stages
    assert (stages.step.tolist(), stages.replay.tolist()[1:]) == (
        [0, 512, 1024],
        ["dropped", "kept"],
    )
    assert [s["env_kwargs"]["value"].get("pay") for s in stages.settings] == [None, -1, -2]
    assert run.evaluations.query("stage == 0").drop(columns="stage").equals(first)
    assert run.episodes.groupby("stage").size().tolist() == [128, 128, 32]
    assert_tables_go_forward(run)

    ax = run.plot(["evaluation"]).axes[0]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [512, 1024]
    assert np.flatnonzero(np.isnan(ax.lines[0].get_ydata())).tolist() == [4, 9]


def test_a_repair_loses_nothing(tmp_path):
    run = failing(tmp_path, Wage, DQN, env_kwargs={"breaks_after": 40}, **OPTIONS).run
    best, episodes, rewards = weights(run.policy("best")), run.episodes, stored_rewards(run)
    with pytest.warns(RuntimeWarning, match="are kept, since this looks like a repair"):
        run.resume(512, env_kwargs={}, show=False)
    assert stored_rewards(run)[: len(rewards)].tolist() == rewards.tolist()
    assert len(stored_rewards(run)) == 512
    assert run.episodes.head(len(episodes)).equals(episodes)
    assert weights(run.policy("best", stage=0)) == best


@pytest.mark.parametrize(("first", "then"), [(128, None), (None, 128)])
def test_turning_evaluation_off_or_on_loses_no_best_policy(tmp_path, first, then):
    run = train(tmp_path, Wage, steps=256, **OPTIONS | {"eval_every": first})
    best = weights(run.policy("best"))
    run.resume(512, eval_every=then, show=False)
    assert weights(run.policy("best", stage=0)) == best != weights(run.policy("best"))
    assert run.stages.changes.tolist() == ["", "eval_every"]


def outcome(first, options, **status):
    checkpoint = Checkpoint(1, {"settings": first[1]}, {}, [{"first": 0, "stop": 9}])
    stage = new_stage(checkpoint, resumed_config(first[0], options).to_json(), Status(**status))
    return stage and (*stage.changes, stage.replay, *["repair"] * stage.repair)


def begun(env):
    config = new_config(env, "dqn", {"eval_every": 9})
    return config, config.to_json()


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({"steps": 10**6, "workers": 1, "track": "pay"}, {}, None),
        ({"env": Wage, "env_kwargs": {}}, {}, None),
        ({}, {"keep_replay": True}, None),
        ({}, {"keep_replay": False}, ("replay", "dropped")),
        ({"env": Wage(2)}, {}, ("env", "dropped")),
        ({"env": Wage(2)}, {"after_failure": True}, ("env", "kept", "repair")),
        (
            {"env": Wage(2)},
            {"after_failure": True, "keep_replay": False},
            ("env", "dropped", "repair"),
        ),
        ({"wrappers": lambda env: env}, {}, ("wrappers", "dropped")),
        ({"reset_options": {"far": 1}}, {}, ("reset_options", "kept")),
        ({"eval_env_kwargs": {"pay": 2}}, {}, ("eval_env_kwargs", "kept")),
        ({"eval_every": 18}, {}, None),
        ({"eval_every": None}, {}, ("eval_every", "kept")),
        ({"eval_episodes": 30}, {}, ("eval_episodes", "kept")),
        ({"eval_episodes": 30, "eval_every": None}, {}, ("eval_every", "kept")),
        ({"best_by": "length"}, {}, ("best_by", "kept")),
    ],
)
def test_what_begins_a_stage_and_what_becomes_of_the_replay(options, status, expected):
    assert outcome(begun(Wage), options, **status) == expected


def test_an_edited_file_begins_a_stage_but_drops_nothing_unasked(tmp_path, monkeypatch):
    file = tmp_path / "staged_plant.py"
    file.write_text("def make():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "staged_plant", raising=False)
    first = begun(make := __import__("staged_plant").make)
    file.write_text("def make():\n    return 1  # a comment\n")
    assert outcome(first, {"env": make}) is None
    file.write_text("def make():\n    return 2\n")
    assert outcome(first, {}) == ("env", "kept", "repair")
    assert outcome(first, {"env": make}) == ("env", "dropped")


def test_code_of_format_1_that_may_be_the_same_keeps_its_replay():
    config, settings = begun(Wage)
    del settings["env"]["holds"], settings["env_kwargs"]["holds"], settings["best_by"]
    assert outcome((config, settings), {}) is None
    assert outcome((config, settings), {"env": Wage}) == ("env", "kept", "repair")
    assert outcome((config, settings), {"env_kwargs": {"pay": 2}}) == ("env_kwargs", "dropped")
