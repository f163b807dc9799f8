"""Grouping and statistics, on runs whose every number is known."""

import itertools
import shutil
import warnings

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support.written_runs import WrittenRun

import rlnb
from rlnb.config.run import new_config
from rlnb.envs import Maze, ODEEnv

T_4 = 2.7764451  # the 97.5% point of Student's t with four degrees of freedom


@pytest.fixture
def write(tmp_path):
    """A run with the settings that `train` would record, and 100 episodes of 10 steps."""
    numbers = itertools.count()

    def write(algorithm="ppo", env="Pendulum-v1", reward=0.0, count=100, state="finished", **given):
        number = next(numbers)
        statistics = given.pop("statistics", {})
        settings = new_config(env, algorithm, {"seed": number, **given})
        run = WrittenRun(tmp_path / f"run-{number}", settings.to_json(tmp_path))
        run.episodes(count, reward=reward if callable(reward) else lambda n: reward, **statistics)
        return run.end(state, reason="It broke." if state == "failed" else "")

    return write


def labels(runs):
    return [group.label for group in rlnb.compare(runs)._groups]


def test_the_table_has_the_worked_values(write):
    scores = [1.0, 2.0, 3.0, 4.0, 10.0]
    runs = [write(reward=lambda n, s=s: s if n >= 90 else -50.0) for s in scores]
    half = T_4 * np.sqrt(12.5 / 5)
    expected = {"mean": 4, "low": 4 - half, "high": 4 + half, "iqm": 3, "seeds": 5, "failed": 0}
    assert rlnb.compare(runs).table().to_dict("records") == [pytest.approx(expected)]


def test_the_window_is_a_share_of_the_steps(write):
    comparison = rlnb.compare([write(reward=float)])
    means = [comparison.table(window=w)["mean"].item() for w in (0, 0.1, 1)]
    assert means == [99, 94.5, 49.5]
    assert np.isnan(comparison.table().low.item())  # one seed says nothing of the spread


def test_the_band_is_the_t_interval_and_ends_at_the_table(write):
    comparison = rlnb.compare([write(reward=lambda n, s=s: float(n + s)) for s in range(5)])
    (ax,) = comparison.plot().axes
    (line,), (band,), row = ax.lines, ax.collections, comparison.table().iloc[0]
    corners = band.get_paths()[0].vertices
    at_the_end = corners[corners[:, 0] == 1000, 1]
    assert line.get_xydata()[-1] == pytest.approx([1000, row["mean"]])
    assert [at_the_end.min(), at_the_end.max()] == pytest.approx([row.low, row.high])
    assert row.high - row["mean"] == pytest.approx(T_4 * np.sqrt(2.5 / 5))


def test_the_mean_stops_where_the_shortest_run_does(write):
    (ax,) = rlnb.compare([write(count=40, reward=1.0), write(reward=3.0)]).plot().axes
    mean, survivor = ax.lines
    assert mean.get_xydata()[-1].tolist() == [400, 2]
    assert survivor.get_xydata()[[0, -1]].tolist() == [[400, 3], [1000, 3]]


def test_what_cannot_change_a_result_splits_nothing(write):
    runs = [write(workers=1), write(workers=2, checkpoint_seconds=5, step_timeout=None)]
    runs += [write(detach=True, track=["x"], eval_every=100)]
    assert rlnb.compare(runs).table().seeds.tolist() == [3]


def test_workers_split_only_async_runs(write):
    runs = [write(workers=w, mode=mode) for mode in ("sync", "async") for w in (1, 2)]
    assert labels(runs) == ["mode=sync", "mode=async, workers=1", "mode=async, workers=2"]


def test_algorithms_go_by_name_and_their_settings_only_among_their_kind(write):
    runs = [write(rlnb.PPO(gamma=0.5)), write(rlnb.PPO(gamma=0.6)), write("sac")]
    assert labels(runs[1:]) == ["PPO", "SAC"]
    assert labels(runs) == ["PPO, gamma=0.5", "PPO, gamma=0.6", "SAC"]
    assert rlnb.compare(runs).table().loc[("PPO", 0.6), "seeds"] == 1


def test_a_setting_that_another_turns_off_is_no_difference(write):
    usual, low = (write(rlnb.PPO(learning_rate=rate)) for rate in (1e-3, 3e-4))
    assert labels([usual, low]) == ["learning_rate=0.001", "learning_rate=0.0003"]
    assert labels([write(), low]) == ["learning_rate=0.001", "learning_rate=0.0003"]
    index = rlnb.compare([write(), usual, low]).table().index
    assert index.get_level_values("desired_kl").tolist() == ["auto", "None", "None"]
    widths = [write(rlnb.SAC(hidden=hidden)) for hidden in ((64, 64), (8, 8))]
    assert labels(widths) == ["hidden=(64, 64)", "hidden=(8, 8)"]


def test_a_variant_goes_by_its_learner(write):
    plain, variant = write("sac"), write("sac")
    settings = variant.settings
    settings["algorithm"]["learner"] = {"name": "MySAC", "pickle": "0.pickle"}
    variant._store.write_settings(settings)
    assert labels([plain, variant]) == ["SAC", "MySAC"]


def test_a_class_defined_twice_is_one_environment(write):
    def define():
        class Plant(gym.Env):
            pass

        return Plant

    runs = [write(env=define()), write(env=define()), write(env=Maze)]
    assert runs[0].settings["env"] != runs[1].settings["env"]
    assert labels(runs) == ["Plant", "Maze"]


def test_versions_and_instances_are_labelled_by_what_differs(write):
    def plant(sample_time=0.1, reward=lambda t, state, action: 0):
        limits = {"initial_state": [0], "action_limits": [(-1, 1)]}
        return ODEEnv(lambda t, x, u: u, sample_time=sample_time, reward=reward, **limits)

    runs = [write(env=env) for env in (plant(), plant(0.5), plant())]
    assert labels(runs) == ["ODEEnv(sample_time=0.1)", "ODEEnv(sample_time=0.5)"]
    assert rlnb.compare(runs).table().seeds.tolist() == [2, 1]
    edited = write(env=plant(reward=lambda t, state, action: 1), seed=0)
    assert labels([runs[0], edited]) == ["ODEEnv(reward #1)", "ODEEnv(reward #2)"]


def test_arguments_that_read_the_same_are_told_apart(write):
    class PID:
        def __init__(self, kp):
            self.kp = kp

    runs = [write(env_kwargs={"g": PID(kp)}) for kp in (1, 2, 1)]
    assert labels(runs) == ["g=PID(kp=1)", "g=PID(kp=2)"]
    long = [write(env_kwargs={"g": np.append(np.zeros(50), last)}) for last in (1, 2, 1)]
    assert rlnb.compare(long).table().seeds.tolist() == [2, 1]


def test_a_run_without_digests_joins_the_only_version_of_its_name(write):
    old, *new = (write(callbacks=lambda episode, n=n: {"n": n}) for n in (1, 1, 2))
    settings = old.settings
    del settings["callbacks"][0]["holds"]
    old._store.write_settings(settings)
    assert rlnb.compare([old, new[0]]).table().seeds.tolist() == [2]
    assert rlnb.compare([old, *new]).table().seeds.tolist() == [1, 1, 1]


def test_a_difference_agrees_with_scipy(write):
    a, b = [5.0, 9.0, 4.0, 7.5, 12.0], [4.0, 3.5, 4.5]
    runs = [
        write(rlnb.PPO(gamma=g), reward=s) for g, some in {0.5: a, 0.6: b}.items() for s in some
    ]
    comparison = rlnb.compare(runs)
    found, welch = comparison.difference(), stats.ttest_ind(a, b, equal_var=False)
    assert (found.mean, found.low, found.high) == pytest.approx((3.5, *welch.confidence_interval()))
    assert found.probability == pytest.approx(stats.mannwhitneyu(a, b).statistic / 15)
    assert found.significant == (welch.pvalue < 0.05)
    assert "gamma=0.5 minus gamma=0.6 is +3.5" in repr(comparison)
    turned = comparison.difference(0.6, "gamma=0.5")
    assert (turned.high, turned.probability) == pytest.approx((-found.low, 1 - found.probability))
    with pytest.raises(ValueError, match=r"no group 0\.7.*0\.5 or 0\.6"):
        comparison.difference(0.5, 0.7)


def test_a_difference_without_spread_or_without_seeds(write):
    ones, twos = ([write(reward=reward) for _ in range(2)] for reward in (1.0, 2.0))
    exact = rlnb.compare({"a": twos, "b": ones}).difference("a", "b")
    assert (exact.low, exact.high, exact.probability, exact.significant) == (1, 1, 1, True)
    single = rlnb.compare({"a": twos[0], "b": ones}).difference()
    assert not single.significant
    assert "needs 2 seeds" in repr(single)


def test_the_time_to_a_score_is_a_median_that_counts_those_that_never_got_there(write):
    runs = [write(reward=lambda n, k=k: float(n >= k)) for k in (10, 30, 99)]
    comparison = rlnb.compare({"most": runs, "half": runs[1:]})
    assert comparison.time_to(1).to_dict("index") == {
        "most": {"steps": 500, "time": 1.0, "reached": 2, "seeds": 3},
        "half": {"steps": np.inf, "time": np.inf, "reached": 1, "seeds": 2},
    }
    assert comparison.time_to(rlnb.When("reward", below=0, window=5)).steps.tolist() == [50, 50]


def test_the_time_to_a_score_counts_neither_a_teacher_nor_an_earlier_stage(tmp_path):
    taught, staged, repaired = runs = [WrittenRun(tmp_path / name) for name in "abc"]
    taught.set(taught_until=300)
    staged.tables.add("stages", {"step": 500, "repair": False})
    repaired.tables.add("stages", {"step": 500, "repair": True})
    groups = {n: [run.episodes(100, reward=lambda n: 1).end()] for n, run in enumerate(runs)}
    assert rlnb.compare(groups).time_to(1).steps.tolist() == [500, 700, 200]


def test_a_stage_that_only_judges_anew_keeps_the_earlier_episodes(tmp_path):
    changes = ["best_by", "eval_every, eval_env", "reset_options, best_by"]
    groups = {}
    for number, names in enumerate(changes):
        run = WrittenRun(tmp_path / str(number))
        run.tables.add("stages", {"step": 500, "changes": names, "repair": False})
        groups[number] = [run.episodes(100, reward=lambda n: 1).end()]
    assert rlnb.compare(groups).time_to(1).steps.tolist() == [200, 200, 700]


def test_a_recording_without_steps_has_a_time_but_no_steps_to_a_score(tmp_path):
    with rlnb.record(tmp_path, show=False) as log:
        for _ in range(30):
            log.episode(reward=1)
    (row,) = rlnb.compare([tmp_path]).time_to(1).to_dict("records")
    assert (np.isnan(row["steps"]), row["reached"]) == (True, 1)


def test_evaluations_on_different_plants_are_not_averaged_in_silence(tmp_path):
    def evaluated(seed, g):
        options = {"seed": seed, "eval_every": 100, "eval_env_kwargs": {"g": g}}
        settings = new_config("Pendulum-v1", "ppo", options).to_json(tmp_path)
        run = WrittenRun(tmp_path / str(seed), settings).episodes(20)
        run.tables.add("evaluations", {"step": 200, "reward": g})
        return run.end()

    runs = [evaluated(seed, g) for seed, g in enumerate([5, 5, 15])]
    with warnings.catch_warnings(action="error"):
        rlnb.compare(runs).table()
        rlnb.compare(runs[:2]).table("evaluation")
    with pytest.warns(UserWarning, match="differ in eval_env_kwargs, so their evaluations"):
        rlnb.compare(runs).table("evaluation")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "settings.json").write_text('{"rlnb_for'),
        lambda folder: (folder / "settings.json").write_text('{"rlnb_format": 2}'),
        lambda folder: (folder / "settings.json").unlink(),
        lambda folder: ((path := folder / "tables/episodes.1.jsonl").unlink(), path.mkdir()),
    ],
)
def test_a_damaged_run_is_left_out_and_named(write, tmp_path, damage):
    runs = [write(reward=1.0), write(reward=9.0)]
    damage(runs[1].folder)
    for given in (tmp_path, [run.folder for run in runs]):
        with pytest.warns(UserWarning, match="run-1 cannot be read and is left out"):
            comparison = rlnb.compare(given)
        assert comparison.table()[["mean", "seeds"]].values.tolist() == [[1, 1]]
        assert "run-1 cannot be read" in repr(comparison)


def test_runs_in_which_no_episode_ended_say_so(write):
    comparison = rlnb.compare([write(count=0, state="finished")])
    assert "No episode ended in 0 steps" in repr(comparison)
    assert "nan" not in repr(comparison).lower()
    with pytest.raises(ValueError, match="No episode ended"):
        comparison.table()


def test_a_figure_of_many_groups_shows_the_highest(write):
    runs = [write(env_kwargs={"g": g}, reward=float(g)) for g in range(26)]
    (legend,) = rlnb.compare(runs).plot().legends
    assert [text.get_text() for text in legend.texts] == list(map(str, range(2, 26)))
    assert "24 highest of 26" in legend.get_title().get_text()


def test_namesakes_from_two_modules_stay_apart(write):
    runs = [write(env=Maze), write(env=Maze)]
    runs[1]._store.write_settings(
        {**runs[1].settings, "env": {"name": "Maze", "import": "my:Maze"}}
    )
    assert labels(runs) == ["rlnb.envs.maze:Maze", "my:Maze"]


def test_env_kwargs_split_by_name_even_when_pickled(write):
    def pickled(g):
        return {"g": g, "limits": np.float32([1, 2]), "f": lambda: 0, "shape": (3, 4)}

    assert labels([write(env_kwargs=pickled(g)) for g in (1, 1, 2)]) == ["g=1", "g=2"]
    assert labels([write(env_kwargs={"g": 1}), write()]) == ["g=1", "g=default"]
    assert labels([write(env_kwargs={"g": g}) for g in (1, "1")]) == ["g=1, #1", "g=1, #2"]


def test_failed_and_unfinished_runs_do_not_count_and_are_told(write):
    runs = [write(reward=1.0), write(reward=9.0, state="failed"), write(reward=9, state="stopped")]
    comparison = rlnb.compare(runs)
    assert comparison.table()[["mean", "seeds", "failed"]].values.tolist() == [[1, 1, 1]]
    assert "1 failed and left out. It broke." in repr(comparison)
    assert "1 unfinished" in comparison._repr_html_()
    assert [run.folder for run in comparison.runs] == [run.folder for run in runs]
    assert rlnb.compare(runs[2]).table()["mean"].item() == 9
    assert rlnb.compare(runs[1]).table().seeds.item() == 0


def test_a_repeated_seed_counts_once_unless_the_groups_are_named(write):
    runs = [write(seed=0), write(seed=0, workers=1), write(seed=1)]
    with pytest.warns(UserWarning, match="repeat the seed"):
        assert rlnb.compare(runs).table().seeds.item() == 2
    with warnings.catch_warnings(action="error"):
        named = rlnb.compare({"old": runs[0], "new": runs[1:]}).table()
    assert named.seeds.to_dict() == {"old": 1, "new": 2}


def test_recorded_runs_compare_alone_and_beside_trained_ones(write, tmp_path):
    def record(name, settings, **row):
        with rlnb.record(tmp_path / name, settings, show=False) as log:
            for _ in range(20):
                log.episode(**row)
        return log.run

    own = [record(f"own{n}", {"gain": n // 2, "seed": n}, error=n) for n in range(4)]
    comparison = rlnb.compare(own)
    assert comparison.table("error")["mean"].to_dict() == {0: 0.5, 1: 2.5}
    assert comparison.plot("error").axes[0].get_xlabel() == "episodes"
    assert "gain" in repr(comparison)  # though there is no reward to show

    other = record("other", {"algorithm": "PPO", "gamma": 0.1}, reward=2.0, length=5)
    mixed = rlnb.compare([write(reward=1.0), other])
    assert mixed.table()["mean"].to_dict() == {"PPO": 1, "PPO (recorded)": 2}
    rewardless = rlnb.compare([write(), own[0]])
    assert rewardless.table().seeds.to_dict() == {"PPO": 1, "recorded": 0}
    assert rewardless.plot().legends[0].texts[1].get_text() == "recorded (0 seeds)"


def test_other_tables_folders_and_own_axes(write, tmp_path):
    write(), write()
    assert rlnb.compare(tmp_path).table("critic_loss")["mean"].item() == 1
    moved = shutil.move(tmp_path / "run-0", tmp_path / "moved")
    figure = Figure()
    assert rlnb.compare([moved]).plot(x="time", ax=figure.add_subplot()) is figure
    assert figure.axes[0].lines[0].get_xdata()[-1] == 2
    assert len(rlnb.compare(tmp_path).plot(["reward", "length"]).axes) == 2


def test_a_run_that_is_deleted_leaves_the_comparison(tmp_path):
    for name in ("kept", "deleted"):
        with rlnb.record(tmp_path / name, show=False) as log:
            log.episode(reward=1)
    comparison = rlnb.compare(tmp_path)
    (tmp_path / "deleted" / "settings.json").unlink()
    assert [run.folder.name for run in comparison.runs] == ["kept"]


def test_names_stay_text(write, tmp_path):
    nasty = r"_<b>$\oops$"
    comparison = rlnb.compare(
        [write(env_kwargs={"g": g}, statistics={nasty: float}) for g in (nasty, "plain")]
    )
    figure = comparison.plot(nasty)
    figure.savefig(tmp_path / "figure.png")  # as mathematics it would not parse
    assert len(figure.legends[0].texts) == 2
    assert "<b>" not in comparison._repr_html_(nasty)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda run: rlnb.compare([]), ValueError, "no runs"),
        (lambda run: rlnb.compare([3]), TypeError, "not int"),
        (lambda run: rlnb.compare([run.episodes]), TypeError, "not DataFrame"),
        (lambda run: rlnb.compare(run.folder / "none"), FileNotFoundError, "no folder"),
        (lambda run: rlnb.compare(run).table("rewrd"), ValueError, "Did you mean 'reward'"),
        (lambda run: rlnb.compare(run).plot("end"), ValueError, "holds text"),
        (lambda run: rlnb.compare(run).plot(x="step"), ValueError, "Did you mean 'steps'"),
        (lambda run: rlnb.compare(run).table(window=20), ValueError, "at most 1"),
    ],
)
def test_bad_input_names_its_cause(write, call, error, words):
    with pytest.raises(error, match=words):
        call(write(statistics={"end": str}))
