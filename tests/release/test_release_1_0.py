"""Programs and files from release 1.0.0 keep working.

`names-1.0.txt`, `flags-1.0.json` and `release-1.0/` are frozen. Never write them again to make a
test pass. These tests use public names only, as a user's program does.
"""

import ast
import dataclasses
import json
import pickle
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support.fmus import build_fmu
from support.released import plain_values, probes
from support.runs import assert_tables_go_forward

import rlnb
from rlnb import cli
from rlnb.cli import main

HERE = Path(__file__).parent
FILES = HERE / "release-1.0"
EXPECTED = json.loads((FILES / "expected.json").read_text())
ALGORITHMS = ("PPO", "A2C", "DQN", "DDPG", "TD3", "SAC")

same_python = pytest.mark.skipif(
    list(sys.version_info[:2]) != EXPECTED["python"],
    reason="these pickles hold the bytecode of Python {}.{}".format(*EXPECTED["python"]),
)


def runs(*left_out):
    return [
        pytest.param(name, marks=[same_python] if any(FILES.glob(f"{name}/code/*")) else [])
        for name in EXPECTED["actions"]
        if name not in left_out
    ]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(name):
    return rlnb.open_run(shutil.copytree(FILES / name, name))


def unpickled(name):
    return pickle.loads((FILES / "pickles" / f"{name}.pickle").read_bytes())


def actions_of(policy):
    return np.array([policy(observation) for observation in probes(policy.observation_space)])


def assert_acts_as_it_did(policy, name):
    np.testing.assert_allclose(actions_of(policy), EXPECTED["actions"][name], rtol=1e-4, atol=1e-5)


def test_every_run_opens_and_compares():
    shutil.copytree(FILES, "files")
    found = rlnb.list_runs("files")
    assert [run.folder.name for run in found] == list(EXPECTED["actions"])
    for run in found:
        assert run.state == ("failed" if run.folder.name == "ppo-failed" else "finished")
        assert run.settings["algorithm"]["name"] == run.folder.name.split("-")[0]
        assert len(run.episodes) == run.steps // 8
    assert len(rlnb.compare(found).table()) == len(found)


@pytest.mark.parametrize(("name", "statistic"), [("ppo-cell", "effort"), ("ppo-failed", "length")])
def test_a_run_plots(name, statistic):
    figure = opened(name).plot(["reward", statistic])
    figure.savefig("plot.png")
    assert sum(ax.has_data() for ax in figure.axes) == 2


@pytest.mark.parametrize("name", runs())
def test_a_policy_file_acts_as_it_did(name):
    policy = opened(name).policy()
    assert_acts_as_it_did(policy, name)
    observation = probes(policy.observation_space)[0]
    assert policy.action_space.contains(policy(observation, deterministic=False))
    policy.save("again.safetensors")
    assert_acts_as_it_did(rlnb.load_policy("again.safetensors"), name)


@pytest.mark.parametrize("name", runs("ppo-failed", "sac-defaults"))
def test_a_run_resumes(name):
    if name == "td3-fmu":
        build_fmu(".")
    run = opened(name)
    episodes, updates, kept = run.episodes, run.updates, set(run.folder.glob("policies/step-*"))
    assert all(finding.message for finding in run.health().findings)
    run.resume(384, show=False)
    assert (run.state, run.steps, len(run.episodes)) == ("finished", 384, 48)
    assert run.episodes.reward[:32].equals(episodes.reward)
    assert_tables_go_forward(run)
    # The learner counts on from its checkpoint, and has no second warm-up.
    assert 1.5 <= run.updates.updates.iloc[-1] / updates.updates.iloc[-1] < 1.6
    # The callbacks and the user's losses still report.
    assert run.episodes[episodes.columns].iloc[-1].notna().all()
    assert run.updates[updates.columns].iloc[-1].notna().all()
    # save_when remembers that it has fired.
    assert set(run.folder.glob("policies/step-*")) == kept != set()


@same_python
def test_a_run_with_default_settings_resumes_with_another_learning_rate():
    run = opened("sac-defaults")
    before = run.settings["algorithm"]
    run.resume(648, algorithm=rlnb.SAC(learning_rate=1e-4), show=False)
    after = run.settings["algorithm"]
    assert {name: after[name] for name in before} == before | {"learning_rate": 1e-4}
    assert run.updates.updates.iloc[-1] == 648 - 500
    moved = np.abs(actions_of(run.policy()) - EXPECTED["actions"]["sac-defaults"]).max()
    assert 0 < moved < 0.05


@same_python
def test_a_run_resumes_on_a_plant_that_is_made_anew_and_so_observes_in_float64():
    run = opened("sac-defaults")
    before = run.policy()
    plant = rlnb.envs.ODEEnv(
        lambda t, state, action: -state,
        initial_state=np.ones(before.observation_space.shape),
        action_limits=np.column_stack([before.action_space.low, before.action_space.high]),
        sample_time=0.1,
        reward=lambda t, state, action: 0,
    )
    assert plant.observation_space.dtype != before.observation_space.dtype
    run.resume(run.steps + 8, env=plant, show=False)
    assert run.state == "finished"
    assert run.policy().observation_space == before.observation_space


@same_python
def test_a_failed_run_replays_and_resumes_once_mended():
    run = opened("ppo-failed")
    assert 'raise OverflowError("the slider jammed")' in str(run.failure)
    with pytest.raises(OverflowError, match="the slider jammed"):
        run.replay_failure()
    total = run.steps + 64
    run.resume(total, env_kwargs={"fragile": False}, show=False)
    assert (run.state, len(run.failures)) == ("finished", 1)
    assert run.steps >= total
    assert_tables_go_forward(run)


def test_a_sweep_goes_on_with_another_seed():
    shutil.copytree(FILES / "sweep", "sweep")
    before = {run.folder.name: run.episodes for run in rlnb.list_runs("sweep")}
    result = rlnb.sweep(
        "Pendulum-v1",
        rlnb.SAC(hidden=(8,), batch_size=16, learning_starts=32),
        grid={"learning_rate": [1e-3, 3e-3]},
        seeds=2,
        env_kwargs={"max_episode_steps": 8},
        steps=64,
        n_envs=2,
        folder="sweep",
        show=False,
    )
    assert [run.state for run in result.runs] == ["finished"] * 4
    for run in result.runs:  # The new seeds are the same agents as the old.
        assert not run.settings["algorithm"]["normalize"]
        assert run.settings.get("first_format", 1) == 1
    assert len(result.table()) == len(rlnb.compare("sweep").table()) == len(before) == 2
    for name, episodes in before.items():
        assert rlnb.open_run(Path("sweep", name)).episodes.equals(episodes)


@same_python
def test_pickled_policies_act_as_they_did():
    for name, policy in unpickled("policies").items():
        assert isinstance(policy, rlnb.Policy)
        assert_acts_as_it_did(policy, name)
        policy.save("again.safetensors")
        assert_acts_as_it_did(rlnb.load_policy("again.safetensors"), name)


@same_python
def test_pickled_classes_and_functions_are_todays():
    for (module, name), thing in unpickled("names").items():
        assert thing is getattr(import_module(module), name)


@same_python
def test_pickled_values_load():
    for old, new in zip(unpickled("values"), plain_values(), strict=True):
        assert type(old) is type(new)
        if type(old).__name__ in ALGORITHMS:  # whose defaults may have changed
            changed = dataclasses.replace(old, gamma=0.5)
            assert (changed.learning_rate, changed.hidden, changed.gamma) == (0.002, (8,), 0.5)
        else:
            assert old == new


@same_python
def test_pickled_results_load():
    failed, finished = opened("ppo-failed"), opened("a2c-maze")
    results = unpickled("results")
    assert str(results["failure"]) == str(failed.failure)
    assert results["run"].episodes.equals(finished.episodes)
    assert results["report"].ok


@same_python
def test_a_pickled_comparison_loads():
    shutil.copytree(FILES / "sweep", "sweep")
    old = unpickled("comparison")
    for comparison in (old, pickle.loads(pickle.dumps(old))):
        assert repr(comparison) == repr(rlnb.compare("sweep"))
        assert comparison.table()["mean"].round(2).to_dict() == {1e-3: -39.42, 3e-3: -39.31}
        assert comparison.plot().axes[0].has_data()


@same_python
@pytest.mark.parametrize(
    ("env", "name"), [("ode", "sac-defaults"), ("fmu", "td3-fmu"), ("maze", "a2c-maze")]
)
def test_a_pickled_environment_gives_the_rewards_that_it_did(env, name):
    if env == "fmu":
        build_fmu(".")
    cells, path = unpickled("cells"), FILES / name / "policies" / "last.safetensors"
    rewards = rlnb.evaluate(rlnb.load_policy(path), cells[env], episodes=3).reward
    np.testing.assert_allclose(rewards, EXPECTED["rewards"][env], rtol=1e-4)
    np.testing.assert_allclose(cells["score"](path, cells[env]), rewards[0], rtol=1e-4)


def test_the_module_that_a_queued_job_runs_is_still_there():
    command = [sys.executable, "-m", "rlnb.cluster.head", "--help"]
    assert "folder" in subprocess.check_output(command, text=True)


def signatures(file):
    """The text after each name. `test_promises` holds names.txt to the code."""
    lines = (HERE / file).read_text().splitlines()
    return {name: rest for name, _, rest in (line.partition("(") for line in lines)}


def parameters(text):
    """The names by position, each name's default (`...` for none), and the `*` and `**` ones."""
    found = ast.parse(f"def f({re.sub('<.*?>', 'None', text)}: pass").body[0].args
    ordered = [parameter.arg for parameter in found.args]
    names = ordered + [parameter.arg for parameter in found.kwonlyargs]
    nodes = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    defaults = [ast.literal_eval(node) if node else ... for node in nodes]
    starred = {kind for kind in ("vararg", "kwarg") if getattr(found, kind)}
    return ordered, dict(zip(names, defaults, strict=True)), starred


def accepts_every_call(old, new, defaults_may_change=False):
    (old_order, was, old_starred), (order, now, starred) = parameters(old), parameters(new)
    kept = [name for name in was if was[name] is not ... and not defaults_may_change]
    return (
        order[: len(old_order)] == old_order
        and was.keys() <= now.keys()
        and old_starred <= starred
        and all(now[name] == was[name] for name in kept)
        and all(was.get(name) is ... for name in now if now[name] is ...)
    )


def test_no_released_name_or_argument_is_lost_moved_or_changed():
    released, today = signatures("names-1.0.txt"), signatures("names.txt")
    assert released.keys() - today.keys() == set()
    for name, old in released.items():
        is_algorithm = name.removeprefix("rlnb.") in ALGORITHMS
        assert not old or accepts_every_call(old, today[name], is_algorithm), name


@pytest.mark.parametrize(
    "new", ["b, a, c=1)", "a, c=1)", "a, b, c=2)", "a, b, c)", "a, b, *, c=1)", "a, b, c=1, *, d)"]
)
def test_the_comparison_of_signatures_sees_a_break(new):
    assert accepts_every_call("a, b, c=1)", "a, b=0, c=1, *, d=None)")
    assert not accepts_every_call("a, b, c=1)", new)


@pytest.mark.parametrize(
    ("command", "released"), json.loads((HERE / "flags-1.0.json").read_text()).items()
)
def test_no_released_flag_is_lost(command, released, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    text = capsys.readouterr().out
    usage = " ".join(text.partition("\n\n")[0].split())
    for flag in released["switches"]:
        assert f"[{flag}]" in usage
    for flag in released["with_a_value"]:
        assert re.search(rf"\s{flag}(, --\S+)? [A-Z{{]", text), flag
    assert usage.endswith(released["positional"])


@pytest.mark.parametrize("command", ["train", "resume", "plot"])
def test_a_released_abbreviation_means_what_it_did(command, monkeypatch):
    released, parsed = json.loads((HERE / "flags-1.0.json").read_text())[command], []

    def keep(arguments):
        return parsed.append(arguments) or 0

    keep.__name__ = f"_{command}"
    monkeypatch.setattr(cli, keep.__name__, keep)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = ["--help", *released["switches"], *released["with_a_value"]]
    for flag in flags[1:]:
        for short in (flag[:end] for end in range(3, len(flag))):
            if sum(other.startswith(short) for other in flags) == 1:
                for value in ("",) if flag in released["switches"] else (" 1", "=1"):
                    for name in (flag, short):
                        main(f"{command} somewhere {name}{value}".split())
                    assert parsed.pop() == parsed.pop(), short
    main([command, "--", "--w"])
    assert "--w" in vars(parsed.pop()).values()
