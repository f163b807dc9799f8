import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rlnb.envs import ODEEnv
from rlnb.envs.labels import labels_of
from rlnb.policy.labels import Labels


def lag(t, state, action):
    return action - state


def make(dynamics=lag, **options):
    defaults = {
        "initial_state": 1.0,
        "action_limits": (-1, 3),
        "sample_time": 0.1,
        "reward": lambda t, state, action: -state[0],
    }
    return ODEEnv(dynamics, **defaults | options)


def states(env, actions):
    env.reset(seed=0)
    return np.array([(env.step(action), env.state)[1] for action in actions])


@pytest.mark.parametrize("solver", ["rk4", "RK23", "RK45", "DOP853", "Radau", "BDF", "lsoda"])
def test_held_actions_match_the_exact_discretisation(solver):
    actions = np.random.default_rng(0).uniform(-1, 3, 20)
    exact = [1.0]
    for action in actions:
        exact.append(action + (exact[-1] - action) * math.exp(-0.1))
    found = states(make(solver=solver, tolerance=1e-9), actions)
    assert_allclose(found[:, 0], exact[1:], atol=1e-6)


@pytest.mark.parametrize("solver", ["RK4", "LSODA"])
def test_an_oscillator_driven_at_resonance_matches_its_closed_form(solver):
    env = make(lambda t, x, u: [x[1], math.cos(t) - x[0]], initial_state=[0, 0], solver=solver)
    t = 0.1 * np.arange(1, 61)
    assert_allclose(states(env, np.zeros(60))[:, 0], t * np.sin(t) / 2, atol=1e-4)
    assert env.t == pytest.approx(6)


def test_twice_the_substeps_cut_the_error_sixteenfold():
    coarse, fine = (states(make(substeps=n), [0] * 10)[-1, 0] - math.exp(-1) for n in (1, 2))
    assert coarse / fine == pytest.approx(16, rel=0.1)


def stiff(t, state, action):
    return [-state[0], 1e5 * (state[0] - state[1])]


@pytest.mark.parametrize("solver", ["Radau", "BDF", "LSODA"])
def test_stiff_solvers_follow_a_stiff_plant(solver):
    found = states(make(stiff, initial_state=[1, 0], solver=solver), [0] * 10)[-1]
    assert_allclose(found, math.exp(-1) * np.array([1, 1e5 / (1e5 - 1)]), rtol=1e-4)


def test_rk4_on_a_stiff_plant_names_the_state_and_the_way_out():
    env = make(stiff, initial_state=[1, 0], state_names=["speed", "current"])
    with pytest.raises(RuntimeError, match=r"'current' blew up at t = 0\.0\d+ s.*LSODA"):
        states(env, [0] * 10)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("solver", ["RK4", "RK45", "Radau", "BDF", "LSODA"])
def test_a_finite_escape_is_reported_near_its_time(solver):
    env = make(lambda t, x, u: [-x[0], x[1] ** 2], initial_state=[5, 1], solver=solver)
    with pytest.raises(RuntimeError, match=r"state\[1\] blew up at t = (0\.99|1 |1\.0)"):
        states(env, [0] * 20)


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        (lambda t, x, u: [0, math.exp(x[1])], r"state\[1\] blew up at t = 0\.3"),
        (lambda t, x, u: [0, np.sqrt(0.21 - t)], r"derivative of state\[1\] is NaN at t = 0\.21"),
        (lambda t, x, u: [0], "returned 1 derivative.* has 2"),
        (lambda t, x, u: None, r"dynamics\(\) must be a number.*None"),
    ],
)
def test_bad_derivatives_are_explained(dynamics, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=message):
        states(make(dynamics, initial_state=[0, 1]), [0] * 20)


def test_delayed_actions_arrive_late_and_are_observed_meanwhile():
    env = make(lambda t, x, u: u, initial_state=0, sample_time=1, delay=2)
    for _ in range(2):
        assert env.reset()[0].tolist() == [0, 0, 0]
        seen = [env.step(action)[0] for action in (1, 2, 3, -1)]
        assert_allclose(seen, [[0, 0, 1], [0, 1, 2], [1, 2, 3], [3, 3, -1]])


def test_the_plant_never_gets_an_illegal_action_even_before_the_first_arrives():
    env = make(lambda t, x, u: u, initial_state=0, sample_time=1, delay=1, action_limits=(2, 5))
    assert_allclose(states(env, [9, -9, 3])[:, 0], [2, 7, 9])


def test_the_functions_get_the_end_of_the_sample_and_the_held_action():
    env = make(
        lambda t, x, u: u,
        sample_time=0.5,
        reward=lambda t, x, u: 100 * t + 10 * x[0] + u[0],
        observe=lambda t, x, u: [t, x[0], u[0]],
        terminate=lambda t, x, u: x[0] > 2.5,
        info=lambda t, x, u: {"level": x[0]},
    )
    assert env.reset()[1] == {"level": 1}
    observation, *rest = env.step([2])
    assert_allclose(observation, [0.5, 2, 2])
    assert rest == [pytest.approx(72), False, False, {"level": pytest.approx(2)}]
    assert env.step([2])[2:4] == (True, False)


def test_episodes_are_truncated_at_max_steps():
    env = make(max_steps=3)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[2:4] for _ in range(3)] == [(False, False)] * 2 + [(False, True)]


def test_the_initial_state_is_drawn_from_the_seed():
    env = make(initial_state=lambda rng: rng.normal(size=1))
    first, other, again = (env.reset(seed=seed)[0][0] for seed in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "radua"}, "Did you mean 'Radau'"),
        ({"sample_time": 0}, "sample_time must be above 0"),
        ({"delay": 0.5}, "delay must be a whole number"),
        ({"max_steps": 0}, "max_steps must be at least 1"),
        ({"action_limits": (1, -1)}, "low below high"),
        ({"action_limits": (0, np.inf)}, "both finite"),
        ({"action_limits": ([0, 0, 0], [1, 1, 1])}, r"one \(low, high\) pair for each"),
        ({"initial_state": [np.nan]}, "initial_state must hold finite"),
        ({"state_names": ["a", "b"]}, "2 name.* has 1"),
        ({"reward": lambda state: 0}, r"reward must be a function of \(t, state, action\)"),
        ({"terminate": True}, "terminate must be a function"),
        ({"reward": lambda t, x, u, signal: 0}, "it may take signals, rng and previous_action"),
        ({"dynamics": lambda t, x, u, rng: 0}, r"it may take signals\."),
        ({"action_choices": [0, 1]}, "either action_limits"),
        ({"action_limits": None}, "either action_limits"),
        ({"action_limits": None, "action_choices": [1]}, "two or more choices"),
        ({"action_limits": None, "action_choices": [0, np.nan]}, "must hold finite"),
        ({"action_names": ["a", "b"]}, "2 name.* has 1"),
        ({"state_names": "speed", "units": {"sped": "m/s"}}, "Did you mean 'speed'"),
        ({"state_names": "a", "signals": {"a": 1}}, "both a signal and a state"),
        ({"signals": [1]}, "signals must be a dict"),
        ({"signals": {"a": lambda rng: 1}}, "'a' is a function of rng"),
        ({"signals": {"a": lambda t: None}}, "'a' must be a number"),
        ({"signals": {"a": np.nan}}, "'a' must be finite"),
        ({"signals": {"a": pd.Series([1, np.nan])}}, "'a' has gaps"),
        ({"signals": {"a": pd.Series([1, 2], [5, 0])}}, "go backwards"),
        ({"signals": {"a": pd.Series([1], pd.to_datetime(["2020"]))}}, "indexed by seconds"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**options)


@pytest.mark.parametrize(
    ("options", "action", "message"),
    [
        ({}, [1, 2], "takes 1 number"),
        ({}, np.nan, "none of them NaN"),
        ({"reward": lambda t, x, u: np.nan}, 0, r"one finite number, but at t = 0\.1 s"),
        ({"observe": lambda t, x, u: [1] * (1 + (t > 0))}, 0, "must always hold 1"),
        ({"observe": lambda t, x, u: t * 1e300}, 0, "must always hold 1 finite"),
        ({"info": lambda t, x, u: 3}, 0, "must return a dict"),
    ],
)
def test_bad_values_in_a_step_are_explained(options, action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        states(make(**options), [action])


@pytest.mark.parametrize(
    ("reward", "words"),
    [(lambda t, x, u: 0, r"observation blew up at t = 7 s"), (lambda t, x, u: x[1] ** 2, "3.5 s")],
)
def test_a_slow_blow_up_is_named_before_a_worker_would_refuse_it(reward, words):
    options = {"initial_state": [1, 1], "state_names": ["place", "speed"], "reward": reward}
    with pytest.raises(RuntimeError, match=f"{words}.*state 'speed' has reached"):
        states(make(lambda t, x, u: [0, 5 * x[1]], **options), [0] * 100)


def test_functions_may_change_their_arguments_in_place():
    def dynamics(t, state, action):
        action -= state
        state[:] = 0
        return action

    def reward(t, state, action):
        state[:] = action[:] = 0
        return 0

    assert_allclose(states(make(dynamics, reward=reward), [2, 3]), states(make(), [2, 3]))


def test_a_small_change_of_a_large_value_is_observed():
    env = make(lambda t, x, u: u, initial_state=1e7, sample_time=1)
    assert env.reset()[0] - env.step(0.25)[0] == [-0.25]


@pytest.mark.parametrize("solver", ["RK4", "LSODA"])
@pytest.mark.parametrize("jump", [lambda t: t > 1, lambda t: t >= 1])
def test_a_signal_that_jumps_between_two_samples_acts_only_in_the_second(jump, solver):
    options = {"initial_state": 0, "sample_time": 1, "signals": {"d": jump}, "solver": solver}
    env = make(lambda t, x, u, signals: signals["d"], **options)
    assert_allclose(states(env, [0, 0])[:, 0], [0, 1], atol=1e-9)


@pytest.mark.parametrize("index", [[1, 3], pd.to_timedelta([1, 3], unit="s")])
def test_a_series_is_interpolated_and_holds_its_ends(index):
    signals = {"d": pd.Series([10, 20], index)}
    env = make(sample_time=1, signals=signals, observe=lambda t, x, u, signals: signals["d"])
    assert [env.reset()[0][0], *(env.step(0)[0][0] for _ in range(4))] == [10, 10, 15, 20, 20]


def test_signals_and_noise_are_drawn_from_the_seed():
    env = make(
        signals=lambda rng: {"target": rng.normal()},
        observe=lambda t, x, u, rng, signals: [signals["target"], rng.normal()],
    )
    first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    assert (first == again).all()
    assert (first != other).all()
    assert (env.step(0)[0] == first).tolist() == [True, False]


def test_a_hook_can_have_the_previous_action():
    env = make(reward=lambda t, x, u, *, previous_action: u[0] - previous_action[0])
    for _ in range(2):
        env.reset()
        assert [env.step(action)[1] for action in (2, 9, 1)] == [2, 1, -2]


def test_parameters_with_a_default_or_among_the_first_three_get_nothing_new():
    env = make(reward=lambda t, signals, rng, previous_action=7, **more: previous_action + rng[0])
    env.reset()
    assert env.step(2)[1] == 9


def test_an_action_can_be_a_choice():
    options = {"action_limits": None, "action_choices": [(5, 0), (-1, 1), (0, 3)], "delay": 1}
    env = make(lambda t, x, u: u, initial_state=[0, 0], sample_time=1, **options)
    assert env.action_space == gym.spaces.Discrete(3)
    assert_allclose(states(env, [0, np.int64(2), True]), [(-1, 1), (4, 1), (4, 4)])
    for action in (-1, 3, 0.5, [0, 1]):
        with pytest.raises(ValueError, match="action_choices, from 0 to 2"):
            env.step(action)


@pytest.fixture
def named():
    return make(
        initial_state=lambda rng: rng.normal(size=2),
        signals=lambda rng: {"target": rng.normal(), "load": rng.normal()},
        state_names=["T", "p"],
        action_names=["heat"],
        units={"T": "K", "heat": "W"},
        delay=1,
    )


def test_a_reset_overrules_what_it_names_for_one_episode(named):
    def start(**options):
        named.reset(seed=0, options=options)
        return named.named_values()

    drawn = start()
    assert start(state=[1, 2]) == drawn | {"T": 1, "p": 2}
    assert start(state={"p": 2}, signals={"target": 3}) == drawn | {"p": 2, "target": 3}
    with pytest.warns(UserWarning, match="ignores the option 'signal'. Did you mean 'signals'"):
        assert start(signal={"target": 3}) == drawn


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": [1]}, "has 1 element.* has 2"),
        ({"state": {"t": 1}}, "Did you mean 'T'"),
        ({"signals": {"traget": 1}}, "Did you mean 'target'"),
    ],
)
def test_bad_options_of_a_reset_are_refused(named, options, message):
    with pytest.raises(ValueError, match=message):
        named.reset(options=options)


def test_labels_are_read_through_wrappers_that_leave_the_values_alone(named):
    units = {"T": "K", "heat": "W", "heat_pending_1": "W"}
    expected = Labels(0.1, ("T", "p", "heat_pending_1"), ("heat",), (), units)
    assert labels_of(gym.wrappers.TimeLimit(named, 5)) == expected
    assert labels_of(gym.wrappers.NormalizeObservation(named)).observation_names == ()
    rescaled = labels_of(gym.wrappers.RescaleAction(named, np.float32(0), np.float32(1)))
    assert (rescaled.action_names, len(rescaled.observation_names)) == ((), 3)


def test_any_environment_may_have_labels_and_unfit_ones_are_passed_over():
    env = gym.make("CartPole-v1")
    assert labels_of(env) == Labels()
    attributes = {"action_choices": [-10, 10], "action_names": ["force"], "sample_time": 0.02}
    vars(env.unwrapped).update(attributes, units=64, observation_names=["too", "few"])
    assert labels_of(env) == Labels(0.02, (), ("force",), ((-10,), (10,)))


@pytest.mark.parametrize("way", ["instance", "class", "property"])
@pytest.mark.parametrize("name", ["units", "action_names", "observation_names", "named_values"])
def test_a_subclass_keeps_its_own_attribute_of_a_labels_name(name, way):
    members = {"class": {name: 3}, "property": {name: property(lambda self: 3)}}.get(way, {})
    env = ODEEnv.__new__(type("Mine", (ODEEnv,), members))
    if way == "instance":
        setattr(env, name, 3)
    env.__init__(lag, initial_state=1, action_limits=(0, 1), sample_time=1, reward=lag, delay=1)
    states(env, [0])
    assert getattr(env, name) == 3
    assert labels_of(env).sample_time == 1


def test_a_subclass_keeps_its_previous_value_but_not_a_label_that_it_passes():
    class Mine(ODEEnv):
        units, _previous = "SI", 3

    given = {"initial_state": 1, "action_limits": (0, 1), "units": {"state_0": "m"}}
    states(env := Mine(lag, sample_time=1, reward=lag, **given), [0])
    assert (env.units, env._previous) == ({"state_0": "m"}, 3)


@pytest.mark.filterwarnings("error")
def test_a_row_of_a_table_sets_the_state_by_its_labels():
    row = pd.Series({"speed": 2, "angle": 1})
    env = make(initial_state=lambda rng: row, state_names=["angle", "speed"])
    assert env.reset()[0].tolist() == [1, 2]
    assert env.reset(options={"state": 10 * row})[0].tolist() == [10, 20]
    assert env.reset(options={"state": pd.Series([3, 4])})[0].tolist() == [3, 4]


@pytest.mark.filterwarnings("error")
def test_a_hook_whose_parameters_look_swapped_gets_a_warning():
    for swapped in (lambda x, t, u: u - x, lambda x, u, t: u - x, lambda t, u, x: u - x):
        with pytest.warns(UserWarning, match=r"dynamics takes .* may be in the wrong order"):
            make(swapped)
    for sound in (lambda time, t, u: u - t, lambda _, t, q: q - t, lambda t, u, i: i - u):
        make(sound)


@pytest.mark.filterwarnings("error")
def test_a_series_that_lies_outside_the_episode_gets_a_warning():
    log = pd.Series(np.arange(100.0))
    env = make(signals={"load": log[19:], "constant": log[50:51]})
    env.reset()
    for outside in (log[20:], log.set_axis(log.index - 200)):
        with pytest.warns(
            UserWarning, match="'load' has no times within the episode, from 0 to 20"
        ):
            env.reset(options={"signals": {"load": outside}})
