"""Which runs a sweep takes for its own. Trials are written by hand, so that none trains."""

import cProfile
import json
import pstats
import warnings
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from support.written_runs import WrittenRun

import rlnb
from rlnb.experiments import runner, sweep
from rlnb.experiments.reuse import SweepFolder
from rlnb.experiments.trials import points


@pytest.fixture(autouse=True)
def started(monkeypatch, tmp_path):
    """The folders of the trials that were started. Each scores its environment's `prize`."""
    folders = []

    def begin(trial, run):
        given = trial.point.arguments
        prize = float(getattr(given["env"], "prize", 0))
        written = WrittenRun(trial.folder, trial.point.settings, seed=trial.seed)
        folders.append(trial.folder.name)
        return written.episodes(20, reward=lambda n: prize + trial.seed / 10).end()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "_begin", begin)
    monkeypatch.setattr(sweep, "check_algorithms_fit", lambda plan: None)
    return folders


def slot(value):
    class Slot(gym.Env):
        prize = value

    return Slot


def run(env=None, grid=None, seeds=1, algorithm="ppo", **options):
    return rlnb.sweep(env, algorithm, grid, seeds, folder="sweep", show=False, n_jobs=1, **options)


def means(result):
    return result.table()["mean"].round(6).to_dict()


def as_if_format_1(**algorithm):
    for each in rlnb.list_runs("sweep"):
        settings = json.loads(json.dumps(each.settings), object_hook=without_digests)
        each._store.write_settings({**settings, "algorithm": settings["algorithm"] | algorithm})
    (each.folder.parent / "sweep.json").unlink()


def without_digests(entry):
    return {key: value for key, value in entry.items() if key != "holds"}


def test_other_classes_from_one_factory_run_afresh_and_known_ones_do_not(started):
    assert means(run(grid={"env": [slot(0), slot(10)]})) == {
        "Slot(prize=0)": 0,
        "Slot(prize=10)": 10,
    }
    assert list(means(run(grid={"env": [slot(3), slot(7)]})).values()) == [3, 7]
    started.clear()
    assert list(means(run(grid={"env": [slot(7), slot(5), slot(0)]})).values()) == [7, 5, 0]
    assert len(started) == 1
    assert means(rlnb.compare("sweep")) == {f"Slot(prize={n})": n for n in (10, 3, 7, 5, 0)}


def test_after_an_edit_no_interval_mixes_two_versions(started):
    run(slot(1), seeds=2)
    with pytest.warns(UserWarning, match=r"code has changed.*\(env: prize 1 to 2\)"):
        assert means(run(slot(2), seeds=3)) == {"all runs": 2.1}
    assert means(rlnb.compare("sweep")) == {"Slot(prize=1)": 1.05, "Slot(prize=2)": 2.1}
    assert means(run(slot(1), seeds=2)) == {"all runs": 1.05}  # The edit is undone.
    assert len(started) == 5


def test_the_name_of_a_keyword_argument_counts(started):
    run(lambda: gym.make("Tank-v0", area=2, flow=1))
    with pytest.warns(UserWarning, match="code has changed"):
        run(lambda: gym.make("Tank-v0", flow=2, area=1))
    assert started == ["seed=0", "version=2,seed=0"]


def test_the_class_behind_an_id_that_a_factory_makes_counts(started, monkeypatch):
    for prize in (1, 1, 2):
        spec = gym.envs.registration.EnvSpec("OneArm-v0", slot(prize))
        monkeypatch.setitem(gym.registry, spec.id, spec)
        with warnings.catch_warnings(action="ignore"):
            run(lambda: gym.make("OneArm-v0"))
    assert started == ["seed=0", "version=2,seed=0"]


def test_same_code_keeps_the_trials_for_good_and_says_so(started):
    run(slot(1))
    for options in ({"same_code": True}, {}):
        result = run(slot(2), seeds=2, **options)
        assert "1 of the runs had other code (env: prize 1 to 2)" in repr(result)
        assert repr(rlnb.compare("sweep")) == repr(result)
    assert started == ["seed=0", "seed=1"]


def test_a_folder_gives_the_table_and_the_figure_that_its_sweep_did():
    grid = {"eval_episodes": [9, 2], "env": [slot(4), slot(1)], "hidden": [(8,)], "gamma": [0.5]}
    result, again = run(grid=grid, seeds=2), rlnb.compare("sweep")
    assert again.table().equals(result.table())
    assert again.table().index.names == list(grid)
    assert [text.get_text() for text in again.plot().legends[0].texts] == [
        text.get_text() for text in result.plot().legends[0].texts
    ]


def test_a_file_that_is_edited_in_mid_sweep_splits_the_result(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "reuse_plant.py").write_text("def make(): return 1")
    begin = runner._begin

    def edit_and_begin(trial, run):
        file.write_text(f"def make(): return {trial.seed}")
        vars(trial.point).pop("settings", None)
        return begin(trial, run)

    monkeypatch.setattr(runner, "_begin", edit_and_begin)
    result = run(__import__("reuse_plant").make, seeds=2)
    assert result.table().seeds.to_dict() == {"make(make #1)": 1, "make(make #2)": 1}


@pytest.mark.parametrize(
    "cell",
    [
        "import LAB.models.tank\ndef make(): return LAB.models.tank.build()",
        "def make():\n from LAB.models import pump, tank\n return tank.build()",
    ],
)
def test_a_file_that_a_cell_reaches_through_its_package_counts(
    started, tmp_path, monkeypatch, cell
):
    monkeypatch.syspath_prepend(tmp_path)
    package = f"reuse_lab_{len(cell)}"
    (folder := tmp_path / package / "models").mkdir(parents=True)
    for name, gain in [("tank", 1), ("unused", 2), ("tank", 2)]:
        (folder / f"{name}.py").write_text(f"def build(): return {gain}")
        exec(cell.replace("LAB", package), names := {"__name__": "__main__"})
        with warnings.catch_warnings(action="ignore"):
            run(names["make"])
    assert started == ["seed=0", "version=2,seed=0"]


def logged(action):
    return rlnb.Dataset.from_table(pd.DataFrame({"x": range(9), "u": action}), "x", "u")


def teacher(action):
    return lambda observation: action


@pytest.mark.parametrize(
    ("source", "edit", "same_code", "goes_on"),
    [
        (logged, 1, False, False),
        (logged, 1, True, True),
        (logged, 0, False, True),
        (teacher, 1, False, True),
    ],
)
def test_a_failed_trial_runs_afresh_for_other_data_to_start_from(source, edit, same_code, goes_on):
    def place(prize, start, same_code=False):
        plan = points(slot(prize), "ppo", None, {"start_from": start})
        (trial,), manifest = SweepFolder(Path("sweep").resolve(), same_code).place(plan, [0])
        return trial, manifest.remarks

    first, _ = place(1, source(0))
    WrittenRun(first.folder, first.point.settings, seed=0).end("failed")
    with warnings.catch_warnings(record=True, action="always") as warned:
        second, remarks = place(2, source(edit), same_code)
    assert (second.folder == first.folder) == goes_on
    assert any("start_from" in str(each.message) for each in warned) != goes_on
    assert any("start_from" in remark for remark in remarks) == same_code


@pytest.mark.parametrize(
    ("algorithm", "key", "usual", "others"),
    [("ppo", "learning_rate", 1e-3, [1e-4, 3e-4]), ("sac", "hidden", (64, 64), [(8,), (9,)])],
)
@pytest.mark.parametrize("grids", [([1], [0, 1]), ([0], [1, 0]), ([0, 1], [1, 2]), ([], [0, 1])])
def test_a_grid_moves_around_a_default_that_turns_off_others(algorithm, key, usual, others, grids):
    for places in grids:
        grid = {key: [[usual, *others][place] for place in places]} if places else None
        with warnings.catch_warnings(action="error"):
            result = run("Pendulum-v1", grid, algorithm=algorithm)
    fresh = [point.settings["algorithm"] for point in points("Pendulum-v1", algorithm, grid, {})]
    assert [each.settings["algorithm"] for each in result.runs] == fresh


def test_a_damaged_trial_runs_afresh(started, tmp_path):
    run(slot(1), seeds=2)
    (tmp_path / "sweep" / "seed=0" / "settings.json").unlink()
    assert run(slot(1), seeds=2).table().seeds.item() == 2
    assert started[2:] == ["version=2,seed=0"]


def test_a_folder_of_format_1_goes_on_until_the_code_is_edited(started):
    run(slot(1))
    as_if_format_1()
    with pytest.warns(UserWarning, match="older than rlnb's record of code"):
        run(slot(1), seeds=2)
    with warnings.catch_warnings(action="error"):
        assert run(slot(1), seeds=2).table().seeds.item() == 2
    assert started == ["seed=0", "seed=1"]
    with pytest.warns(UserWarning, match="code has changed"):
        assert means(run(slot(2))) == {"all runs": 2}


def test_classes_in_a_grid_of_format_1_go_by_their_place(started):
    runs = run(grid={"env": [slot(1), slot(2)]}).runs
    as_if_format_1()
    for each, name in zip(runs, ("1_of_2-209429", "2_of_2-03d28f"), strict=True):
        each.folder.rename(f"sweep/env=property_{name},seed=0")
    with pytest.warns(UserWarning, match="older than"):
        run(grid={"env": [slot(1), slot(2)]})
    assert list(means(run(grid={"env": [slot(2), slot(1)]})).values()) == [2, 1]
    assert len(started) == 2


@pytest.mark.parametrize("algorithm", [rlnb.SAC(), rlnb.SAC(normalize=False, learning_rate=1e-3)])
def test_algorithms_in_a_grid_of_format_1_stay_the_agents_that_they_were(started, algorithm):
    run("Pendulum-v1", {"algorithm": ["sac"]})
    as_if_format_1(normalize=False, learning_rate=1e-3, tau=0.5, actor_decay=None)
    with pytest.warns(UserWarning, match=r"tau=0\.5.*, which this call does not name"):
        result = run("Pendulum-v1", {"algorithm": [rlnb.SAC(normalize=True), algorithm]}, seeds=2)
    found = [run.settings["algorithm"] for run in result.runs]
    assert [(each["normalize"], each["tau"] == 0.5) for each in found] == [
        *[(True, False)] * 2,
        *[(False, True)] * 2,
    ]
    assert len(started) == 4


def test_the_work_before_the_first_trial_is_linear_in_the_points(monkeypatch):
    def first_trial(trial, run):
        raise KeyboardInterrupt

    def calls(side):
        grid = {"gamma": [n / side for n in range(side)], "n_epochs": range(1, side + 1)}
        with cProfile.Profile() as profile, pytest.raises(KeyboardInterrupt):
            rlnb.sweep(slot(1), grid=grid, seeds=5, show=False, folder=str(side))
        return pstats.Stats(profile).total_calls

    monkeypatch.setattr(runner, "_begin", first_trial)
    assert calls(24) < 4 * calls(12)
