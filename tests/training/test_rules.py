"""Rules, evaluation and kept policies."""

import pytest
from support.runs import train, weights
from support.tasks import TwoAnswers, Walk

import rlnb
from rlnb import When
from rlnb.config.run import new_config
from rlnb.store.folder import RunFolder, Status
from rlnb.store.tables import TableWriter
from rlnb.trainer.episode_log import EpisodeLog
from rlnb.trainer.rules import RuleWindow
from rlnb.worker.guarded_env import Finished


def test_a_rule_needs_a_full_window_and_skips_gaps():
    judge = RuleWindow(When("error", below=2, window=3))
    values = [0, None, float("nan"), 0, 9, 3, "text", 1, 1, 2, 0]
    #                                  3  4          4.3 1.7 1.3 1
    assert [judge.see({"error": value}) for value in values] == [False] * 8 + [True] * 3
    assert not judge.see({"error": 3})  # it holds, but is no improvement


def test_a_counter_holds_once():
    judge = RuleWindow(When("step", above=10))
    assert [judge.see({"step": step}) for step in (5, 10, 15)] == [False, True, False]


@pytest.mark.parametrize("bounds", [{}, {"above": 1, "below": 2}, {"above": 1, "window": 0}])
def test_a_rule_that_makes_no_sense_is_refused(bounds):
    with pytest.raises(ValueError, match=r"one bound|window"):
        When("reward", **bounds)


def test_stop_save_and_best_by_evaluation(tmp_path):
    def score(episode):
        return None if episode.env.endless else {"score": episode.reward}

    run = train(
        tmp_path,
        TwoAnswers,
        rlnb.PPO(n_steps=16, hidden=(16,)),
        steps=10**6,
        callbacks=score,
        eval_every=256,
        stop_when=[When("time", above=1e6), When("score", above=0.95, window=100)],
        save_when=[When("step", above=256), When("evaluation", above=-100)],
    )
    assert run.state == "finished"
    assert "100 values of score reached 0.95" in run.reason
    means = run.episodes.dropna(subset="score").set_index("step").score.rolling(100).mean()
    assert run.steps - 128 < means[means >= 0.95].index[0] <= run.steps

    evaluations = run.evaluations.groupby("step").reward.mean()
    assert evaluations.index.tolist() == list(range(256, run.steps + 1, 256))
    assert weights(run.policy("best")) == weights(run.policy(int(evaluations.idxmax())))
    assert weights(run.policy(256)) != weights(run.policy())
    with pytest.raises(ValueError, match=r"Choose 'last', 'best'.* 256"):
        run.policy(7)


def test_a_rule_on_a_statistic_that_nobody_produces_is_reported(tmp_path):
    with pytest.warns(RuntimeWarning, match=r"stop_when names 'rewards'.*Did you mean 'reward'"):
        train(tmp_path, Walk, stop_when=When("rewards", above=0), workers=1)


@pytest.fixture
def ledger(tmp_path):
    """A function from options to a ledger."""
    folder = RunFolder.create(tmp_path / "run")
    tables = TableWriter(folder.tables, 1)
    yield lambda **options: EpisodeLog(folder, tables, Status(), new_config(Walk, "ppo", options))
    tables.close()


def played(reward, **statistics):
    return Finished(reward, 1, True, reward, 1.0, None, statistics)


def test_an_evaluation_with_a_failed_episode_decides_nothing(ledger):
    judged = ledger(eval_every=1, eval_episodes=2, stop_when=When("evaluation", above=0))
    judged.add_evaluation([played(5.0)], policy=None)
    assert not judged.verdict
    judged.add_evaluation([played(5.0), played(3.0)], policy=None)
    assert "reached 4" in judged.verdict


@pytest.mark.parametrize(
    ("best_by", "best"),
    [("reward", 0), ("-reward", 1), ("hit", 2), ("evaluation.hit", 2), ("-hit", 0)],
)
def test_best_goes_by_any_statistic_and_a_tie_by_the_reward(ledger, best_by, best):
    judged = ledger(eval_every=1, eval_episodes=2, best_by=best_by)
    scores = [(9.0, False), (1.0, True), (3.0, True), (2.0, True), (8.0, None), (4.0, False)]
    for number, (reward, hit) in enumerate(scores):
        judged.add_evaluation([played(reward, hit=hit), played(reward, hit="text")], number)
    assert judged._unsaved["best"] == best


def test_a_name_that_no_evaluation_has_is_reported_after_the_first(ledger):
    judged = ledger(eval_every=1, eval_episodes=1, best_by="hits")
    judged.add_evaluation([played(1.0, hit=True)], policy=None)
    judged.check_names()
    [note] = judged._status.notes.values()
    assert "best_by names 'evaluation.hits'" in note
    assert "Did you mean 'evaluation.hit'" in note


@pytest.mark.parametrize("prefix", ["", "0123456789ab "], ids=["format 2", "format 1"])
def test_a_resume_remembers_tracked_names_and_the_best_score(ledger, prefix):
    before = ledger(eval_every=1, eval_episodes=1)
    before.add_evaluation([played(2.0)], policy="better")
    rules = {prefix + key: saved for key, saved in before.state()["rules"].items()}
    after = ledger(eval_every=1, eval_episodes=1, track=["rare", "typo"])
    after.restore({**before.state(), "rules": rules, "names": ["rare"]})
    after.add_evaluation([played(1.0)], policy="worse")
    assert (after._unsaved, list(after._untracked)) == ({}, ["typo"])
