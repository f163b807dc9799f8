"""What evaluation plays on, and what it records."""

from functools import partial

import numpy as np
import pytest
from support.runs import failing, train, weights
from support.tasks import Wage

import rlnb
from rlnb import When, load_policy
from rlnb.config.run import new_config
from rlnb.stats.callbacks import returns_values
from rlnb.worker.activity import Activity


def test_evaluation_has_its_own_environment_noise_and_statistics_for_any_workers(tmp_path):
    class Counting(rlnb.Callback):
        count = 0

        def on_episode_end(self, episode):
            self.count += 1
            return {"count": self.count, "worked": episode.actions.mean()}

    def write(episode):
        with open(tmp_path / "episodes.txt", "a") as file:
            print(episode.env.pay, file=file)

    options = {"steps": 256, "track": "pay", "eval_every": 128, "eval_episodes": 6}
    options |= {"eval_env_kwargs": {"pay": -3.0, "limit": 2.0}, "eval_deterministic": False}
    options |= {"best_by": "-worked", "save_when": When("evaluation.pay", below=0)}
    one = train(tmp_path / "1", Wage, workers=1, callbacks=[Counting(), write], **options)
    two = train(tmp_path / "2", Wage, workers=2, callbacks=Counting(), **options)
    table = one.evaluations
    assert table.equals(two.evaluations)
    assert (set(table.pay), set(table["count"]), set(one.episodes.pay)) == ({-3}, {1}, {1})
    assert table.reward.equals(-12 * table.worked + 0)
    assert ((table.worked > 0) & (table.worked < 1)).any()
    assert one.episodes["count"].tolist() == np.repeat(range(1, 9), 8).tolist()
    assert (tmp_path / "episodes.txt").read_text().split() == ["1.0"] * 64

    worked = table.groupby("step").worked.mean()
    assert weights(one.policy("best")) == weights(
        one.policy(128 if worked.idxmin() == 128 else "last")
    )
    both, alone = one.plot(["worked", "evaluation.worked"]).axes
    for line in (both.lines[-1], alone.lines[-1]):
        assert line.get_xydata().tolist() == worked.reset_index().to_numpy().tolist()


def test_a_resume_plays_the_evaluation_in_which_the_run_ended(tmp_path):
    options = {"steps": 128, "eval_every": 128, "eval_episodes": 2, "workers": 0}
    run = failing(tmp_path, Wage, eval_env_kwargs={"breaks_after": 2}, **options).run
    assert (run.steps, len(run.evaluations)) == (128, 0)
    run.resume(eval_env_kwargs={}, show=False)
    assert run.evaluations.step.tolist() == [128, 128]
    assert weights(load_policy(run.folder / "policies/best.safetensors")) == weights(run.policy())
    run.resume(256, eval_env_kwargs={"pay": 2.0}, show=False)
    assert run.evaluations.step.tolist() == [128, 128, 256, 256]


def test_a_failed_evaluation_does_not_hold_up_a_resume_that_mends_nothing(tmp_path):
    options = {"steps": 256, "eval_every": 256, "eval_episodes": 2, "workers": 0}
    run = failing(tmp_path, Wage, eval_env_kwargs={"breaks_after": 2}, **options).run
    assert run.resume(384, show=False).state == "finished"


def test_an_eval_env_that_does_not_fit_fails_before_training(tmp_path):
    error = failing(tmp_path, Wage, eval_env=Wage(size=2), eval_every=10**5, workers=1)
    assert "shape is [1] in training, but [2] in the evaluation" in str(error)
    assert error.run.steps == 0


@pytest.mark.parametrize(
    ("options", "pay", "limit"),
    [
        ({}, 2, 5),
        ({"eval_env_kwargs": {"pay": 3}}, 3, 5),
        ({"eval_env": Wage, "eval_env_kwargs": {"pay": 3}}, 3, 1),
        ({"eval_env": Wage(4)}, 4, 1),
    ],
)
def test_env_kwargs_reach_the_evaluation_unless_it_has_its_own_environment(options, pay, limit):
    options = {"env_kwargs": {"pay": 2, "limit": 5}, "eval_every": 1, **options}
    env = new_config(Wage, "ppo", options).for_workers().guarded_env(-1, Activity()).env
    assert (env.pay, env.observation_space.high[0]) == (pay, limit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_env": Wage, "eval_every": None}, "eval_env is for the evaluation, which needs"),
        ({"best_by": "-evaluation.x", "eval_every": None}, "best_by names 'evaluation.x'"),
        ({"stop_when": When("evaluation.x", 1), "eval_every": None}, "needs eval_every"),
        ({"eval_env_kwargs": {"pey": 1}}, "eval_env_kwargs: Wage has no argument 'pey'"),
        ({"eval_env": Wage(), "eval_env_kwargs": {"pay": 1}}, "eval_env_kwargs cannot apply"),
        ({"eval_env": "Nothing-v0"}, "eval_env='Nothing-v0' is not a registered"),
        ({"best_by": When("x", 1)}, "best_by takes a statistic's name"),
    ],
)
def test_wrong_options_are_refused_by_name(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        new_config(Wage, "ppo", {"eval_every": 1, **options})


def test_callbacks_that_cannot_return_a_value_are_known():
    def silent(episode):
        if episode.terminated:
            return
        print(episode.reward)

    def sometimes(episode):
        return {"x": 1} if episode.terminated else None

    class Stepping(rlnb.Callback):
        def on_step(self, env, transition):
            pass

    assert not any(map(returns_values, [silent, partial(silent), Stepping()]))
    assert all(map(returns_values, [sometimes, partial(sometimes), vars]))
