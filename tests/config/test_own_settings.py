"""A dataclass subclass of an algorithm's settings works wherever the built-in ones do."""

import shutil
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from support.clusters import dask_cluster
from support.written_runs import WrittenRun

import rlnb
from rlnb.cli import main
from rlnb.config.run import new_config

CELL = """
from dataclasses import dataclass
import rlnb

class GentleLearner(rlnb.learners.A2CLearner):
    def critic_loss(self, batch):
        loss, statistics = super().critic_loss(batch)
        return loss, {**statistics, "effort": self.settings.effort}

@dataclass(frozen=True, kw_only=True)
class Gentle(rlnb.A2C):
    effort: float = 0.5
    learner: type = GentleLearner
"""
QUICK = {"steps": 32, "n_envs": 2, "show": False}


def last_effort(run):
    """What the learner in the trainer saw."""
    return run.updates.effort.iloc[-1]


@pytest.fixture(scope="module")
def gentle():
    main, shell = sys.modules["__main__"], InteractiveShell.instance()
    shell.run_cell(CELL, store_history=True).raise_error()
    yield shell.user_ns["Gentle"]
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture(scope="module")
def swept(gentle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return rlnb.sweep("CartPole-v1", gentle(), {"effort": [1.0, 2.0]}, 1, folder=folder, **QUICK)


def test_its_fields_are_keys_of_a_grid_and_are_recorded(swept):
    assert [run.settings["algorithm"]["effort"] for run in swept.runs] == [1, 2]
    assert [last_effort(run) for run in swept.runs] == [1, 2]
    assert swept.table().index.tolist() == [1, 2]


def test_a_field_given_to_train_is_pointed_to_the_class(gentle):
    with pytest.raises(TypeError, match=r"algorithm=Gentle\(effort=1\)"):
        rlnb.train("CartPole-v1", gentle(), effort=1)


def test_compare_labels_it_by_its_class(swept, tmp_path):
    config = new_config("CartPole-v1", "a2c", {"steps": 32, "n_envs": 2})
    plain = WrittenRun(tmp_path, config.to_json()).episodes(5).end()
    labels = [group.label for group in rlnb.compare([swept, plain])._groups]
    assert labels == ["Gentle, effort=1.0", "Gentle, effort=2.0", "A2C"]


def test_a_resume_keeps_it_also_on_a_cluster(swept, tmp_path):
    pytest.importorskip("distributed")
    run = rlnb.Run(shutil.copytree(swept.runs[1].folder, tmp_path / "run"))
    kept = pytest.warns(UserWarning, match="keeps its learner=GentleLearner")
    with dask_cluster(workers=1, threads=1, folder=tmp_path) as client, kept:
        run.resume(96, algorithm=rlnb.A2C(learning_rate=1e-4), cluster=client, show=False)
    algorithm = run.settings["algorithm"]
    assert (algorithm["class"]["name"], algorithm["learning_rate"]) == ("Gentle", 1e-4)
    assert (run.updates.step.iloc[-1], last_effort(run)) == (96, 2)


def test_the_command_line_takes_it_from_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_agents.py").write_text(CELL)
    command = "train CartPole-v1 my_agents:Gentle --set effort=3 --steps 32 --workers 1 --seed 007"
    assert main([*command.split(), "--quiet"]) == 0
    run = rlnb.open_run()
    assert (last_effort(run), run.settings["seed"]) == (3, 7)
