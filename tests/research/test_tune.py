"""Studies on a landscape whose optimum is known, written by hand, and a few of real trials."""

import math
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import optuna
import pytest
from scipy import stats
from support.runs import until
from support.written_runs import WrittenRun

import rlnb
from rlnb.experiments import runner, tune
from rlnb.store.failure import Failure

RATES = {"learning_rate": (1e-6, 1e-1, "log"), "gae_lambda": (0.8, 1)}
POOR = rlnb.PPO(learning_rate=1e-6)


def merit(algorithm):
    return -abs(math.log10(algorithm.learning_rate) + 3)


class Scripted:
    """Stands for a run and its control. Each look at its status brings another fifth of it."""

    def __init__(self, trial, world):
        self.folder, self._control, self._world = trial.folder, self, world
        self._written = WrittenRun(trial.folder, trial.point.settings, seed=trial.seed)
        self._algorithm = trial.point.arguments["algorithm"]
        self._luck = np.random.default_rng(trial.seed).normal(0, 0.05) + world.luck(trial)
        world.begun.append(trial)

    def status(self):
        written = self._written
        if written.status.state != "running":
            return written.status
        if self._algorithm.learning_rate > self._world.diverges:
            written.end("failed", reason="It diverged.", failure=Failure("learner", "it diverged."))
            return written.status
        score = self._world.merit(self._algorithm) + self._luck
        written.tables.add("evaluations", {"step": written.status.steps + 200, "reward": score})
        written.episodes(20, error=lambda n: -score)
        if written.status.steps == 1000:
            written.end()
        return written.status

    def stop(self):
        self._written.end("stopped")


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = SimpleNamespace(merit=merit, luck=lambda trial: 0, diverges=math.inf, begun=[])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "_begin", lambda trial, run: Scripted(trial, world))
    monkeypatch.setattr(runner, "TICK", 0.0005)
    monkeypatch.setattr(tune, "check_algorithms_fit", lambda plan: None)
    return world


def study(trials, algorithm=POOR, space=RATES, env="Pendulum-v1", **options):
    options = {"steps": 1000, "n_jobs": 1, "folder": "study", "show": False, "seeds": 3} | options
    return rlnb.tune(env, algorithm, space, trials, **options)


def test_from_a_poor_start_it_finds_the_optimum_and_says_so(world, tmp_path):
    world.diverges = 0.01
    with pytest.warns(RuntimeWarning, match="trials failed.*It diverged"):
        result = study(24)
    table = result.table()
    assert table.loc[0, ["learning_rate", "gae_lambda"]].tolist() == [1e-6, 0.9]
    assert (len(table), len(result.runs), len(result.study.trials)) == (24, 24, 24)
    assert set(table.state) == {"complete", "pruned", "failed"}
    assert merit(result.best) > -0.3
    assert (table.state[8:] == "failed").mean() < 0.25  # It learns where runs diverge.
    assert result.best.given == {"learning_rate", "gae_lambda"}

    pruned, complete = (table[table.state == state] for state in ("pruned", "complete"))
    assert pruned.trained.between(400, 800).all()
    assert pruned.score.max() < complete.score.max()

    defaults, *finalists = finals = result.finals.table("evaluation").index
    assert finalists == [f"trial {number}" for number in complete.score.nlargest(3).index]
    searched, fresh = ({r.settings["seed"] for r in x.runs} for x in (result, result.finals))
    assert (len(fresh), searched & fresh) == (3, set())
    scores = np.reshape([run.evaluations.reward.iloc[-1] for run in result.finals.runs], (4, 3))
    best = scores[scores.mean(axis=1).argmax()]
    welch = stats.ttest_ind(best, scores[0], equal_var=False).confidence_interval(1 - 0.05 / 3)
    assert (result.difference.low, result.difference.high) == pytest.approx(welch)
    assert result.beats_defaults
    assert "It beats the defaults beyond the noise" in repr(result)
    assert rlnb.compare("study/finals").table().index.equals(finals)

    figure = result.plot()
    figure.savefig(tmp_path / "figure.png")
    assert figure.axes[1].get_yticklabels()[0].get_text() == "learning_rate"
    assert figure.axes[2].get_xticklabels()[0].get_text() == defaults


def test_a_lucky_seed_is_not_best(world):
    world.merit = lambda algorithm: 0.0 if algorithm.learning_rate == 1e-6 else -1.0
    world.luck = lambda trial: 5 * (trial.seed == 2)
    result = study(4, prune=False)
    assert result.study.best_trial.number == 2
    assert (result.best, result.beats_defaults) == (POOR, False)
    assert "No trial is shown to beat the defaults" in repr(result)


def test_a_default_that_is_named_is_a_finalist_where_that_makes_another_agent(world):
    world.merit = lambda algorithm: float(algorithm.desired_kl is None)
    result = study(3, "ppo", {"learning_rate": [1e-3]})
    assert result.beats_defaults
    assert result.best == rlnb.PPO(learning_rate=1e-3)
    assert len(result.finals.table()) == 2
    assert study(2, "ppo", {"gamma": [0.99]}, folder="same").finals is None


def test_any_statistic_can_be_minimised(world):
    result = study(8, objective="error", direction="minimize", finalists=1)
    table = result.table()
    assert table.loc[table.score.idxmin(), "learning_rate"] == result.best.learning_rate
    assert result.difference.high < 0
    assert result.beats_defaults
    assert result.runs[0].settings["eval_every"] is None


def test_it_goes_on_from_its_folder_as_if_it_had_not_stopped(world, tmp_path):
    whole = study(7, finalists=0, folder="whole").table()
    study(3, finalists=0)
    with (tmp_path / "study" / "study.journal").open("ab") as journal:
        journal.write(b'{"op_code":')  # as a crash may leave it
    world.begun.clear()
    assert study(7, finalists=0).table().equals(whole)
    assert study(7, finalists=0).table().equals(whole)
    assert len(world.begun) == 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"steps": 2000}, "steps=1000, where this study has 2000"),
        ({"objective": "error"}, "another objective"),
        ({"direction": "minimize"}, "another direction"),
        ({"space": {**RATES, "gae_lambda": (0.9, 1)}}, r"another space\['gae_lambda'\]"),
        ({"callbacks": lambda episode: {"n": 2}}, "code has changed.*same_code=True"),
    ],
)
def test_a_folder_with_another_study_is_refused(world, changes, words):
    given = {"finalists": 0, "callbacks": lambda episode: {"n": 1}}
    study(1, **given)
    with pytest.raises(ValueError, match=words):
        study(2, **given | changes)
    assert len(world.begun) == 1


def test_a_misspelt_objective_costs_one_trial_and_the_folder_stays_usable(world):
    with pytest.raises(ValueError, match="Did you mean 'error'"):
        study(5, objective="eror")
    assert len(world.begun) == 1
    table = study(2, objective="error", finalists=0).table()
    assert (table.state.tolist(), table.learning_rate.iloc[0]) == (["complete"] * 2, 1e-6)


def test_if_all_fail_the_result_says_why(world):
    world.diverges = 0
    with pytest.warns(RuntimeWarning, match="2 of 2 trials failed"):
        result = study(2)
    assert "Trial 0 and 1 more failed. It diverged." in repr(result)
    assert result.plot().axes
    with pytest.raises(RuntimeError, match=r"No trial has a score.*diverged"):
        result.best  # noqa: B018


def test_the_space_takes_every_kind_of_key_and_value(world):
    world.merit = lambda algorithm: algorithm.n_epochs / 10
    space = {
        "hidden": [(8,), (64, 64)],
        "n_epochs": (11, 2e1),
        "ent_coef": (0, 1),
        "learning_rate": optuna.distributions.FloatDistribution(1e-4, 1e-2, log=True),
        "n_envs": optuna.distributions.CategoricalDistribution([2, 4]),
        "env_kwargs.g": (1, 10),
    }
    result = study(4, "ppo", space, finalists=0, env_kwargs={"g": 9.8, "render_mode": None})
    first, last = (result.table().iloc[place] for place in (0, -1))
    assert first[:6].tolist() == ["(64, 64)", 10, "auto", 1e-3, 8, 9.8]
    assert result.runs[0].settings["n_envs"] == 8
    assert 0 < last.ent_coef < 1
    assert result.best.n_epochs == result.table().n_epochs.max()
    assert result.best.hidden in space["hidden"]
    assert result.best_options.keys() == {"n_envs", "env_kwargs"}
    assert result.best_options["env_kwargs"].keys() == {"g", "render_mode"}


@pytest.mark.parametrize("name", ["ppo", "a2c", "dqn", "ddpg", "td3", "sac"])
def test_each_agent_has_a_usual_space_around_its_defaults(world, name):
    first, second = study(2, name, None, finalists=0).study.trials
    assert second.state.name == "COMPLETE"
    assert {"learning_rate", "gamma", "n_steps"} <= second.params.keys()
    auto = {"ent_coef"} if name == "ppo" else set()  # which lies in no space
    # These runs are very short.
    assert second.params.keys() - first.params.keys() <= {"n_steps"} | auto


def test_a_range_has_the_kind_of_number_that_its_setting_takes_also_where_that_is_auto(world):
    space = {"learning_starts": (1e2, 2e3), "ent_coef": (0, 1), "max_grad_norm": (1, 2)}
    drawn = study(2, "sac", space, finalists=0).study.trials[1].params
    assert [type(drawn[key]) for key in space] == [int, float, float]


def test_a_float_whose_default_is_written_as_a_whole_number_gets_fractions(world):
    @dataclass(frozen=True, kw_only=True)
    class Weighted(rlnb.PPO):
        weight: float = 1

    drawn = study(2, Weighted(), {"weight": (0, 2)}, finalists=0).study.trials[1].params
    assert drawn["weight"] % 1


def test_keys_that_shorten_alike_keep_their_own_columns(world):
    def pendulum(tau=1.0, score=1.0, g=10.0):
        return gym.make("Pendulum-v1", g=g)

    space = {"tau": (0.1, 0.2)} | {f"env_kwargs.{k}": (5.0, 6.0) for k in ("tau", "score", "g")}
    last = study(2, "sac", space, pendulum, finalists=0).table().iloc[-1]
    assert last.tau < 1 < min(last["env_kwargs.tau"], last["env_kwargs.score"], last.g)


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"space": {"learnin_rate": (0.1, 1)}}, ValueError, "Did you mean 'learning_rate'"),
        ({"space": {"gamma": (0.9, 2)}}, ValueError, "gamma must be"),
        ({"space": {"gamma": (0.99, 0.9)}}, ValueError, "high end.*above 0.99"),
        ({"space": {"gamma": (0, 1, "log")}}, ValueError, "low end.*above 0"),
        ({"space": {"gamma": (0.9, 0.95, 0.99)}}, TypeError, "For choices, give a list"),
        ({"space": {"hidden": (32, 64)}}, TypeError, "For choices, give a list"),
        ({"space": {"critic_hidden": (32, 64)}}, TypeError, "For choices, give a list"),
        ({"space": {"gamma": 0.9}}, TypeError, "must be a list"),
        ({"space": {"seed": [1, 2]}}, TypeError, "lucky"),
        ({"space": {}}, TypeError, "must be a dict"),
        ({"trials": 0}, ValueError, "at least 1"),
        ({"direction": "up"}, ValueError, "'maximize'"),
        ({"eval_every": 2000, "steps": 1000}, ValueError, "no trial would be evaluated"),
        ({"gamma": 0.9}, TypeError, "setting of the algorithm"),
    ],
)
def test_a_wrong_argument_raises_before_anything_starts(tmp_path, monkeypatch, given, error, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=words):
        rlnb.tune("CartPole-v1", **given)
    assert not any(tmp_path.iterdir())


def test_without_optuna_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "rlnb.experiments.space", raising=False)
    with pytest.raises(ImportError, match="pip install optuna"):
        rlnb.tune("CartPole-v1")


SCRIPT = """
import sys, rlnb
space = {"learning_rate": (1e-4, 1e-2, "log")}
options = {"steps": 6000, "n_envs": 2, "eval_episodes": 2, "n_jobs": 2, "finalists": 0}
result = rlnb.tune("CartPole-v1", rlnb.PPO(n_epochs=1), space, 2, folder="study", **options)
print(*result.table().state, "torch" in sys.modules)
"""


@pytest.mark.release
def test_a_study_survives_the_death_of_its_process(tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, cwd=tmp_path) as script:
        try:
            until(lambda: any(run.steps for run in rlnb.list_runs(tmp_path / "study")))
        finally:
            script.kill()
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "complete complete False\n"
    runs = rlnb.list_runs(tmp_path / "study")
    assert [run.state for run in runs] == ["finished"] * 2
    assert max(run._store.lease().number for run in runs) == 2
