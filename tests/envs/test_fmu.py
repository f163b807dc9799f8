import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
from functools import cache, partial

import cloudpickle
import fmpy
import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from support.fmus import build_ball, build_fmu, cart_env, edited_fmu

from rlnb.envs import FMUEnv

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
    def reword(*pairs, rich=False):
        def edit(name, data):
            for old, new in zip(pairs[::2], pairs[1::2], strict=True):
                data = data.replace(old, new) if name.endswith(".xml") else data
            return name, data

        return edited_fmu(unit(rich=rich), tmp_path / "edited.fmu", edit)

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
        ({"signals": {"force": 1}}, "Both the action and a signal would set 'force'"),
        ({"signals": {"mass": 1}}, "'mass' is named like a variable that it cannot drive"),
        ({"signals": {"gaer": 1}}, "'gaer' would do nothing.*Did you mean 'gear'"),
        ({"signals": {"push": 1}}, "'push' has 1 element.* has 2"),
        ({"action_choices": [(0, 1), (1, 0)]}, "has 2 value.* 1 element"),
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
        (b"<CoSimulation", b"<ScheduledExecution", "Export it again as .* co-simulation"),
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


ONE_STEP_SIZE = b'StepSize="true"', b'StepSize="false"'


@pytest.mark.filterwarnings("error")
def test_the_sample_time_must_fit_a_fixed_step(reworded, version):
    fixed = b"<CoSimulation", b'<CoSimulation fixedInternalStepSize="0.1"'
    assert cart_env(reworded(*fixed), sample_time=0.3).sample_time == 0.3
    if version == 3:  # FMI 2.0 has no such attribute.
        message = r"fixed steps of 0\.1 s.*such as 0\.3"
        with pytest.raises(ValueError, match=message):
            cart_env(reworded(*fixed, *ONE_STEP_SIZE), sample_time=0.28)
        with pytest.warns(UserWarning, match=message):  # This one says that it takes any step.
            cart_env(reworded(*fixed), sample_time=0.28)


def test_simulinks_fixed_step_is_recognised(reworded):
    def made_by(tool):
        named = b"modelName", b'generationTool="%b" modelName' % tool
        return reworded(b"startTime", b'stepSize="0.5" startTime', *ONE_STEP_SIZE, *named)

    with pytest.raises(ValueError, match=r"0\.1 s, but .* steps of 0\.5 s.*such as 0\.5"):
        cart_env(made_by(b"Simulink (R2022b)"), sample_time=0.1)
    assert cart_env(made_by(b"Simulink (R2022b)"), sample_time=1).sample_time == 1
    with pytest.warns(UserWarning, match="such as 0.5"):  # From another tool, it may be a hint.
        env = cart_env(made_by(b"Other"), sample_time=0.1, start_values={"fail_at": 0.25})
    with env, pytest.raises(RuntimeError, match=r"(?s)failed in the step.*such as 0\.5\.$"):
        episode(env)


@pytest.mark.parametrize(("start_values", "expected"), [({}, 46), ({"force": 48}, 48)])
def test_the_unit_starts_with_the_action_that_the_hooks_are_told_of(unit, start_values, expected):
    options = {"action_limits": (46, 50), "info": lambda t, state, action: {"told": action[0]}}
    with cart_env(unit(), outputs=["force"], start_values=start_values, **options) as env:
        observation, info = env.reset()
    assert observation[0] == info["told"] == expected


@pytest.mark.parametrize(
    ("inputs", "drawn", "option", "expected"),
    [
        ("push", {"push[2]": 0.5}, {}, [0, 0.5]),
        ("push", {}, {"push[1]": 0.5}, [0.5, 0]),
        (["push[2]", "push[1]"], {"push": [0.25, 0.5]}, {}, [0.5, 0.25]),
        ("push", {"push[2]": 0.5}, {"push": [1, 0.75]}, [1, 0.75]),
    ],
)
@pytest.mark.parametrize("version", [2], indirect=True)  # FMI 3.0 has no variables for elements
def test_start_values_of_an_array_and_of_its_elements_meet(unit, inputs, drawn, option, expected):
    options = {"inputs": inputs, "outputs": inputs, "info": lambda t, state, u: {"told": u}}
    with cart_env(unit(rich=True), start_values=drawn, **options) as env:
        observation, info = env.reset(options={"start_values": option})
    assert observation.tolist() == info["told"].tolist() == expected


def test_a_hook_may_change_an_array_output_in_place(unit):
    def reward(t, state, action):
        error = state["both"]
        error -= 100
        return -abs(error[0])

    with cart_env(
        unit(rich=True), inputs="force", outputs=["both", "position"], reward=reward
    ) as env:
        env.reset(seed=0)
        observation = env.step(0)[0]
    assert observation[0] == observation[2]


def test_a_subclass_keeps_its_own_units_and_names(unit):
    class Mine(FMUEnv):
        units, action_names = "SI", ("push",)

    env = Mine(unit(), sample_time=1, reward=lambda t, state, action: 0)
    assert (env.units, env.action_names) == ("SI", ("push",))


def test_a_small_change_of_a_large_output_is_observed(unit):
    with cart_env(unit(), start_values={"position0": 1e7 + 0.25}) as env:
        assert env.reset()[0].tolist()[0] == 1e7 + 0.25


def test_an_infinite_output_at_the_start_is_named_with_the_unset_inputs(unit):
    env = cart_env(unit(rich=True), inputs="push", outputs="log_force", signals={"gear": 1})
    message = "'log_force' is -inf.*no start value, and kept the unit's: 'force' and 'brake'"
    with env:
        with pytest.raises(RuntimeError, match=message):
            env.reset()
        assert env.reset(options={"start_values": {"force": 1}})[0] == [0]


def test_signals_drive_inputs_and_reach_the_hooks(unit):
    driven = cart_env(
        unit(rich=True),
        signals={"push": lambda t: [t, 1], "gear": 1, "brake": False, "target": 2},
        reward=lambda t, state, action, signals: signals["target"] - state["position"],
    )
    with driven, cart_env(unit(), action_limits=(-9, 9)) as plain:
        assert driven.action_names == ["force"]
        for options, target in ((None, 2), ({"signals": {"target": 5}}, 5)):
            driven.reset(seed=0, options=options)
            plain.reset(seed=0)
            for action in ACTIONS:
                position = plain.step(action + plain.t + 1)[0][0]
                assert driven.step(action)[1] == pytest.approx(target - position)


def test_a_reset_sets_start_values_and_inputs_for_one_episode(unit):
    with cart_env(unit(rich=True), inputs="force", outputs=["position", "gear"]) as env:
        drawn = env.reset(seed=0)[0].tolist()
        options = {"start_values": {"position0": 7}, "signals": {"gear": 3}}
        assert env.reset(seed=0, options=options)[0].tolist() == [7, 3]
        with pytest.warns(UserWarning, match="ignores the option 'state'.*start_values"):
            assert env.reset(seed=0, options={"state": [7, 3]})[0].tolist() == drawn


def test_a_tunable_parameter_can_be_a_choice_of_the_agents(unit):
    tuned = cart_env(unit(), inputs="stiffness", action_choices=[1, 4], start_values={})
    with tuned, cart_env(unit(), start_values={"stiffness": 4}) as fixed:
        tuned.reset()
        fixed.reset()
        assert_array_equal(tuned.step(1)[0], fixed.step(0)[0])
        assert tuned.step(0)[0][1] != fixed.step(0)[0][1]


def test_a_bus_goes_by_its_prefix(reworded):
    buses = {"force": "in.a", "gear": "in.b", "position": "out.x", "both": "out.pair.y"}
    pairs = [f'name="{name}'.encode() for pair in buses.items() for name in pair]
    limits = {"in.b": (1, 2), "in": (0, 5)}
    options = {"inputs": "in", "outputs": "out", "action_limits": limits, "start_values": {}}
    env = cart_env(reworded(*pairs, rich=True), **options)
    assert (env.action_names, env.action_space.high.tolist()) == (["in.a", "in.b"], [5, 2])
    assert env.observation_names == ["out.x", "out.pair.y[1]", "out.pair.y[2]"]
    assert env.units == {"out.x": "m"}


@pytest.fixture(scope="module")
def ball(version, tmp_path_factory):
    path = build_ball(tmp_path_factory.mktemp("ball"), version)
    return partial(FMUEnv, path, sample_time=0.25, reward=lambda t, state, action: 0)


def test_a_model_exchange_unit_matches_simulate_fmu_through_its_events(ball):
    edges = 0.25 * np.arange(len(ACTIONS) + 1)
    stairs = list(zip(np.repeat(edges, 2)[1:-1], np.repeat(ACTIONS, 2), strict=True))
    expected = fmpy.simulate_fmu(
        str(ball.args[0]),
        stop_time=edges[-1],
        output_interval=0.25,
        record_events=False,
        validate=False,
        input=np.array(stairs, dtype=[("time", float), ("thrust", float)]),
    )
    with ball() as env:
        found = episode(env)
        assert_array_equal(episode(env), found)
    assert_allclose(found, np.array(expected.tolist())[:, 1:], atol=1e-6)
    assert found[-1, 2] >= 2
    assert found[-1, 3] == 7


def test_a_model_exchange_unit_takes_a_tunable_parameter_and_can_stop(ball):
    with ball(inputs="gravity", action_limits=(1, 20), start_values={"most_bounces": 1}) as env:
        env.reset()
        assert_allclose(env.step(2)[0][:2], [1 - 0.25**2, -0.5], atol=1e-6)
        assert [env.step(20)[2] for _ in range(2)] == [False, True]


def test_a_failure_inside_cvode_is_not_lost(ball):
    with ball(start_values={"fail_at": 0.6}) as env:
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"ball\.fmu failed in the step .*Derivatives"):
                episode(env)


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
