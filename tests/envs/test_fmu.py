import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
from functools import cache

import cloudpickle
import fmpy
import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from support.fmus import build_fmu, cart_env, edited_fmu

ACTIONS = np.random.default_rng(0).uniform(-2, 3, 12)


@pytest.fixture(scope="module", params=[2, 3], ids=["fmi2", "fmi3"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def unit(version, tmp_path_factory):
    @cache
    def build(*faults, rich=False):
        return build_fmu(tmp_path_factory.mktemp("unit"), version, faults=faults, rich=rich)

    return build


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("RLNB_SCRATCH", str(folder))
    return folder


@pytest.fixture
def reworded(unit, tmp_path):
    def reword(old, new):
        def edit(name, data):
            return name, data.replace(old, new) if name.endswith(".xml") else data

        return edited_fmu(unit(), tmp_path / "edited.fmu", edit)

    return reword


def episode(env, seed=0):
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in ACTIONS)])


def unit_processes(parent=None):
    children = psutil.Process(parent).children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "fmu_process" in " ".join(child.cmdline())]


@pytest.mark.parametrize("start", [0, 5])
def test_it_matches_simulate_fmu(reworded, start):
    path = reworded(b'startTime="0"', b'startTime="%d"' % start)
    values = {"mass": 2.0, "position0": -0.5, "velocity0": 0.3}
    edges = start + 0.25 * np.arange(len(ACTIONS) + 1)
    stairs = list(zip(np.repeat(edges, 2)[1:-1], np.repeat(ACTIONS, 2), strict=True))
    expected = fmpy.simulate_fmu(
        str(path),
        stop_time=edges[-1],
        output_interval=0.25,
        start_values=values,
        input=np.array(stairs, dtype=[("time", float), ("force", float)]),
    )
    with cart_env(path, start_values=values) as env:
        for _ in range(2):
            env.reset()
            found = [(env.t, *env.state.values())]
            for action in ACTIONS:
                env.step(action)
                found.append((env.t, *env.state.values()))
            assert_allclose(found, expected.tolist(), rtol=1e-12)


@pytest.mark.filterwarnings("ignore:.*(Box|spec)")
def test_it_passes_gymnasiums_checks(unit):
    with cart_env(unit(), delay=1) as env:
        check_env(env)


def test_start_values_are_drawn_for_each_episode_from_the_seed(unit):
    with cart_env(unit()) as env:
        first, other, again = (env.reset(seed=seed)[0][0] for seed in (1, 2, 1))
    assert first == again != other


def test_arrays_go_in_and_out_by_name(unit):
    rich = cart_env(
        unit(rich=True),
        inputs=["push"],
        outputs=["position", "both", "table", "corner"],
        start_values={"weights": [2, -1], "table": [[1, 2, 3], [4, 5, 6]]},
    )
    with rich, cart_env(unit(), start_values={}) as plain:
        rich.reset()
        plain.reset()
        observation, expected = rich.step([1.5, 0.5])[0], plain.step(2.5)[0]
    assert_array_equal(observation, [expected[0], *expected, 1, 2, 3, 4, 5, 6, 3])
    assert rich.state["table"].shape == (2, 3)


def test_integers_booleans_and_strings_keep_their_types(unit):
    rich = cart_env(
        unit(rich=True),
        inputs=["force", "gear", "brake"],
        outputs=["position", "moving_right", "label_length"],
        start_values={"label": "hello"},
        action_limits={"gear": (0, 3)},
    )
    with rich, cart_env(unit(), start_values={"damping": 1.1}) as plain:
        rich.reset()
        plain.reset()
        assert_array_equal(rich.step([1, 1.7, 0.8])[0], [plain.step(2)[0][0], 1, 5])


def test_signals_and_limits_come_from_the_description_unless_given(unit):
    env = cart_env(unit(rich=True), action_limits={"gear": (1, 5)})
    assert list(env.state) == ["position", "velocity", "moving_right", "both"]
    assert env.action_space.low.tolist() == [-2, 1, 0, -1, -1]
    assert env.action_space.high.tolist() == [3, 5, 1, 4, 4]
    for limits in ({"push": (0, [1, 2])}, [(0, 1), (0, 2)]):
        space = cart_env(unit(rich=True), inputs="push", action_limits=limits).action_space
        assert (space.low.tolist(), space.high.tolist()) == ([0, 0], [1, 2])


def test_a_delay_holds_actions_back(unit):
    with cart_env(unit(), delay=1) as late, cart_env(unit()) as prompt:
        prompt.reset(seed=0)
        expected = [prompt.step(action)[0] for action in [0, *ACTIONS[:-1]]]
        assert_array_equal(episode(late)[1:, :2], expected)


def test_the_unit_can_end_the_episode(unit):
    with cart_env(unit(), start_values={"stop_at": 0.5}) as env:
        for _ in range(2):
            env.reset()
            assert [env.step(0)[2] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("faults", "reload"),
    [(["NO_RESET"], False), (["FALSE_RESET"], True), (["ONCE", "NO_RESET"], False)],
)
def test_a_unit_that_cannot_reset_still_starts_afresh(unit, scratch, faults, reload):
    outputs = ["position", "steps"]
    with cart_env(unit(), outputs=outputs) as good:
        expected = episode(good)
    with cart_env(unit(*faults), outputs=outputs, reload=reload) as env:
        for _ in range(3):
            assert_array_equal(episode(env), expected)
        assert len(list(scratch.iterdir())) == 1
        assert len(unit_processes()) == ("ONCE" in faults)


def test_copies_of_a_single_instance_unit_each_get_a_process(unit, scratch):
    with cart_env(unit()) as good:
        expected = [episode(good, seed)[1:] for seed in (0, 1)]
    with cart_env(unit("ONCE")) as first, cart_env(unit("ONCE")) as second:
        for _ in range(2):
            first.reset(seed=0)
            second.reset(seed=1)
            found = [[first.step(action)[0], second.step(action)[0]] for action in ACTIONS]
            assert_array_equal(np.swapaxes(found, 0, 1), expected)
        assert len(unit_processes()) == 2
    assert not unit_processes()
    assert not list(scratch.iterdir())


def test_a_crash_of_the_units_process_is_reported_and_survived(unit):
    with cart_env(unit("ONCE"), start_values={"crash_at": 0.6}) as env:
        with pytest.raises(
            RuntimeError, match=r"cart\.fmu failed .* t = 0\.5 s.* killed by SIGKILL"
        ):
            episode(env)
        assert env.reset()[0].tolist() == [1, 0]


def test_the_units_process_ends_when_its_owner_is_killed(unit):
    script = "import pickle, sys; e = pickle.load(sys.stdin.buffer); e.reset(); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as owner:
        cloudpickle.dump(cart_env(unit("ONCE")), owner.stdin)
        owner.stdin.flush()
        owner.stdout.readline()
        [child] = unit_processes(owner.pid)
        owner.kill()

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 10
    while not gone() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert gone()


@pytest.mark.parametrize("faults", [(), ("ONCE",)])
def test_a_failed_step_shows_the_units_own_log(unit, faults):
    with cart_env(unit(*faults), start_values={"fail_at": 0.6}) as env:
        env.reset()
        with cart_env(unit()) as later:  # Its logger must not displace the first one's.
            later.reset()
        del later
        gc.collect()
        env.step(0)
        env.step(0)
        message = r"(?s)cart\.fmu failed .* t = 0\.5 s.*'force': \[2\.0\].*not converge at 0\.6"
        with pytest.raises(RuntimeError, match=message):
            env.step(2)
        assert env.reset()[0].tolist() == [1, 0]


def test_a_refused_start_shows_the_log_and_the_values(unit):
    message = r"(?s)could not start.*mass must be positive, not -1.*'mass': \[-1"
    env = cart_env(unit(), start_values={"mass": -1})
    with env, pytest.raises(RuntimeError, match=message):
        env.reset()


def test_an_output_that_blows_up_is_named(unit):
    env = cart_env(unit(), start_values={"stiffness": -1e4})
    with env, pytest.raises(RuntimeError, match=r"at t = 0\.5 s.* 'velocity' has reached"):
        episode(env)
    blind = dict.fromkeys(("reward", "observe"), lambda t, state, action: 0)
    env = cart_env(unit(), start_values={"stiffness": -1e4}, **blind)
    with env, pytest.raises(RuntimeError, match=r"'position' of cart\.fmu blew up at t = 0\.75 s"):
        episode(env)


def test_files_are_unpacked_late_and_removed_even_without_close(unit, scratch):
    env = cart_env(unit())
    assert not list(scratch.iterdir())
    for _ in range(2):
        env.reset()
        assert len(list(scratch.iterdir())) == 1
        env.close()
        env.close()
        assert not list(scratch.iterdir())
    env.reset()
    del env
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_copy_pickled_in_use_runs_by_itself_in_another_folder(unit, tmp_path, monkeypatch):
    monkeypatch.chdir(unit().parent)
    with cart_env("cart.fmu") as env:
        expected = episode(env)
        monkeypatch.chdir(tmp_path)
        with pickle.loads(cloudpickle.dumps(env)) as copy:
            with pytest.raises(gym.error.ResetNeeded):
                copy.step(0)
            assert_array_equal(episode(copy), expected)
        assert_array_equal(episode(env), expected)


def test_a_relative_path_is_found_after_the_folder_moves(unit, tmp_path, monkeypatch):
    shutil.copytree(unit().parent, tmp_path / "here")
    monkeypatch.chdir(tmp_path / "here")
    with cart_env("cart.fmu", start_values={}) as env:
        monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "there"))
        assert env.reset()[0].tolist() == [1, 0]


def test_a_file_that_lost_a_variable_meanwhile_is_reported(reworded):
    env = cart_env(reworded(b"", b""))
    reworded(b'"velocity"', b'"speed"')
    with pytest.raises(RuntimeError, match=r"has changed .* 'velocity' is gone"):
        env.reset()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["forse"]}, "inputs names 'forse'.*Did you mean 'force'"),
        ({"outputs": ["Velocity"]}, "outputs names 'Velocity'.*Did you mean 'velocity'"),
        ({"start_values": lambda rng: {"mas": 1}}, "start_values names 'mas'.*mean 'mass'"),
        ({"action_limits": {"forc": (0, 1)}}, "action_limits names 'forc'.*mean 'force'"),
        ({"inputs": ["mass"]}, "'mass' is not an input"),
        ({"inputs": ["force", "force"]}, "'force' twice"),
        ({"inputs": ["gear"]}, "description gives 'gear' no finite range.*action_limits="),
        ({"outputs": ["label"]}, "'label' is a String"),
        ({"outputs": []}, "at least one"),
        ({"action_limits": [(0, 1), (0, 1)]}, "2 pair.* 1 element"),
        ({"action_limits": {"force": 3}}, r"'force': \(low, high\)"),
        ({"start_values": {"position": 1}}, "'position' cannot be set"),
        ({"start_values": {"weights": 1}}, r"shape \(2,\)"),
        ({"start_values": {"table": np.ones((3, 2))}}, r"shape \(2, 3\)"),
        ({"start_values": {"gear": 1.5}}, "'gear' must be one value of type Int"),
        ({"start_values": {"mass": "heavy"}}, "'mass' must be a number"),
        ({"start_values": {"mass": lambda rng: 1}}, "a function that draws one"),
    ],
)
def test_bad_arguments_are_refused_at_once(unit, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cart_env(unit(rich=True), **{"inputs": ["force"]} | options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<CoSimulation", b"<ModelExchange", "for model exchange only.*co-simulation"),
        (b"</ModelVariables>", b"", "modelDescription.xml .* cannot be read"),
        (b'max="3"', b'max="1.7976931348623157e308"', "no finite range"),
    ],
)
def test_an_unfit_description_is_explained(reworded, old, new, message):
    with pytest.raises(ValueError, match=message):
        cart_env(reworded(old, new))


def test_a_structural_parameter_is_refused(reworded):
    path = reworded(b'causality="parameter"', b'causality="structuralParameter"')
    with pytest.raises(ValueError, match="'position0' cannot be set: it is a structural"):
        cart_env(path)


def test_the_sample_time_must_fit_a_fixed_step(reworded, version):
    path = reworded(b"<CoSimulation", b'<CoSimulation fixedInternalStepSize="0.1"')
    assert cart_env(path, sample_time=0.3).sample_time == 0.3
    if version == 3:  # FMI 2.0 has no such attribute.
        with pytest.raises(ValueError, match=r"fixed steps of 0\.1 s.*such as 0\.3"):
            cart_env(path, sample_time=0.28)


def test_a_unit_for_another_platform_says_which(unit, tmp_path):
    def move(name, data):
        return name if name.endswith(".xml") else "binaries/win32/cart.dll", data

    with pytest.raises(ValueError, match=r"no binary for this platform .* binaries for win32"):
        cart_env(edited_fmu(unit(), tmp_path / "other.fmu", move))


def test_a_library_that_does_not_load_leaves_the_working_folder_alone(unit, tmp_path):
    def damage(name, data):
        return name, data if name.endswith(".xml") else b"not a library"

    before = os.getcwd()
    env = cart_env(edited_fmu(unit(), tmp_path / "broken.fmu", damage))
    with env, pytest.raises(RuntimeError, match=r"broken\.fmu could not be loaded"):
        env.reset()
    assert os.getcwd() == before


def test_files_that_are_no_fmu_are_explained(unit, tmp_path):
    (tmp_path / "text.fmu").write_text("hello")
    edited_fmu(unit(), tmp_path / "nested.fmu", lambda name, data: (f"cart/{name}", data))
    with pytest.raises(ValueError, match="not an FMU: it is not a zip"):
        cart_env(tmp_path / "text.fmu")
    with pytest.raises(ValueError, match="not an FMU: it has no modelDescription"):
        cart_env(tmp_path / "nested.fmu")
    with pytest.raises(FileNotFoundError, match=r"Did you mean '\S*text\.fmu'"):
        cart_env(tmp_path / "texd.fmu")


def test_without_fmpy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fmpy", None)
    with pytest.raises(ImportError, match="'fmu' extra"):
        cart_env("cart.fmu")
