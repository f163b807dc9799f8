"""The command line, with its exit codes."""

import sys
from pathlib import Path

import pytest

import rlnb
from rlnb.cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Régulateur de José").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.windows
def test_train_status_plot_resume_and_stop(capsys):
    train = "train support.tasks:Walk a2c --steps 2e2 --workers 1 --track ticket"
    more = "--set gamma=0.5 --set hidden=8,8 --env-kwarg actions=box --stop-when reward>=1e9"
    assert main([*train.split(), *more.split()]) == 0
    assert "finished, reward" in capsys.readouterr().err  # the progress bar
    run = rlnb.open_run()
    assert run.settings["algorithm"]["hidden"] == [8, 8]
    assert run.policy().action_space.shape == (1,)

    assert main(["status"]) == 0
    assert "finished: 256 of 200 steps" in capsys.readouterr().out
    assert main(["plot", "--panel", "ticket", "-o", "out.png"]) == 0
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert main(["plot", "--panel", "tikcet"]) == 2

    assert main(["resume", "--steps", "1e9", "--detach"]) == 0
    assert main(["resume"]) == 2
    assert main(["stop", str(run.folder)]) == 0
    assert run.state == "stopped"


def test_a_failed_run_exits_with_1(capsys):
    assert main(["train", "support.tasks:Faulty", "--env-kwarg", "fault=raise", "--quiet"]) == 1
    assert "the gear ratio is zero" in capsys.readouterr().err
    assert main(["status"]) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("status", "There are no runs"),
        ("stop .", "is not a run folder"),
        ("train nowhere:Env", "cannot be imported"),
        ("train CartPole-v1 --set gama=1", "Did you mean 'gamma'"),
        ("train CartPole-v1 --stop-when reward", "should be like"),
    ],
)
def test_a_mistake_exits_with_2(capsys, command, message):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "status", "stop", "resume", "plot", "export"])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "exit codes" in capsys.readouterr().out
