"""A run's config: declared once, stored as JSON, and read back the same."""

import json
from dataclasses import FrozenInstanceError

import pytest
from support.tasks import Walk

import rlnb
from rlnb.cli import main
from rlnb.config.cluster import Dask
from rlnb.config.options import OPTIONS
from rlnb.config.run import RunConfig, new_config, resumed_config
from rlnb.store.folder import RunFolder

DASK = "tcp://127.0.0.1:1"  # nothing connects to it


def stored(config, path, without=()):
    folder = RunFolder.create(path)
    folder.write_settings(
        {k: v for k, v in config.to_json(folder.code).items() if k not in without}
    )
    return folder


@pytest.fixture(params=[None, DASK, rlnb.Slurm(nodes=2, setup=["module load x"], time=5)])
def config(request, tmp_path):
    options = {
        "env_kwargs": {"actions": ("box",)},
        "workers": 2,
        "track": {"ticket": "sum"},
        "callbacks": [lambda episode: {}, json.dumps],
        "stop_when": rlnb.When("reward", above=1),
        "save_when": [rlnb.When("length", below=2, window=3)],
        "step_timeout": None,
        "cluster": request.param,
        "files": tmp_path,
    }
    return new_config(Walk, rlnb.PPO(encoder=lambda space: None), options)


def test_a_config_comes_back_from_its_folder_as_it_was(config, tmp_path):
    assert RunConfig.read(stored(config, tmp_path / "run")) == config
    assert resumed_config(config, {}) == config
    with pytest.raises(FrozenInstanceError):
        config.steps = 1


def test_an_option_that_an_old_run_lacks_takes_its_default(config, tmp_path):
    folder = stored(config, tmp_path / "run", ("env_kwargs", "callbacks", "step_timeout"))
    old = RunConfig.read(folder)
    assert (old.env_kwargs.load(), old.callbacks, old.step_timeout) == ({}, (), 600)


def test_codes_lists_all_the_users_code(config):
    names = ["Walk", "<lambda>", "actions=('box',)", "<lambda>", "dumps"]
    assert [code.name for code in config.codes()] == names


def test_each_option_explains_itself_in_help_and_on_the_command_line(capsys):
    with pytest.raises(SystemExit):
        main(["resume", "--help"])
    flags = capsys.readouterr().out
    assert "--eval-every" in flags
    assert "--seed" not in flags
    for function in (rlnb.train, rlnb.start):
        text = " ".join(function.__doc__.split())
        assert all(f"{name}: {option.help}" in text for name, option in OPTIONS.items())


@pytest.mark.parametrize(
    ("options", "workers", "n_envs"),
    [
        ({}, 8, 8),
        ({"n_envs": 30}, 12, 30),
        ({"workers": -1}, 12, 12),
        ({"workers": -3}, 10, 10),
        ({"workers": -1, "n_envs": 4}, 4, 4),
        ({"workers": -99}, 1, 8),
    ],
)
def test_workers_on_dask_are_counted_from_its_free_slots(options, workers, n_envs):
    config = new_config(Walk, "ppo", {"cluster": DASK, **options}, {DASK: 12}.get)
    assert (config.cluster, config.workers, config.n_envs) == (Dask(DASK), workers, n_envs)


@pytest.mark.parametrize("change", [{"seed": 1}, {"n_envs": 3}])
def test_a_resume_cannot_change_what_a_checkpoint_depends_on(change):
    old = new_config(Walk, "ppo", {"seed": 0, "n_envs": 2})
    assert resumed_config(old, {"seed": 0, "n_envs": 2}) == old
    with pytest.raises(ValueError, match=f"cannot change {next(iter(change))}"):
        resumed_config(old, change)
