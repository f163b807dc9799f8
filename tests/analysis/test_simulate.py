import io
import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from support.fmus import build_fmu, cart_env

import rlnb
from rlnb.envs import HeatedTank, ODEEnv


class PI:
    def reset(self):
        self.integral = 0.0

    def __call__(self, observation):
        self.integral += observation[0]
        return 2e5 + 3e4 * observation[0] + 500 * self.integral


def plant(dynamics=lambda t, x, u: u, **options):
    defaults = {
        "initial_state": 0,
        "action_limits": (-9, 9),
        "sample_time": 0.5,
        "reward": lambda t, x, u: x[0],
        "max_steps": 3,
    }
    return ODEEnv(dynamics, **defaults | options)


def test_a_controller_is_reset_after_the_plant_as_in_evaluate():
    env = plant(initial_state=2)

    class Bumpless:
        def reset(self):
            self.start = env.state[0]

        def __call__(self, observation):
            return self.start

    rewards = rlnb.evaluate(Bumpless(), env, episodes=2).reward.tolist()
    assert [rlnb.simulate(Bumpless(), env).table.reward.sum()] * 2 == rewards


def test_a_row_holds_the_values_then_and_the_action_and_reward_from_then_on():
    env = plant(state_names="x", action_names="u", signals={"target": lambda t: t}, delay=1)
    table = rlnb.simulate(lambda observation: 20, env).table
    expected = {
        "time": [0, 0.5, 1, 1.5],
        "x": [0, 0, 4.5, 9],
        "target": [0, 0.5, 1, 1.5],
        "u_pending_1": [0, 9, 9, 9],
        "u": [9, 9, 9, np.nan],
        "reward": [0, 4.5, 9, np.nan],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, dtype=float))


def test_controllers_play_the_same_episodes_as_in_evaluate():
    trace = rlnb.simulate(
        {"a": PI(), "b": PI(), "off": lambda o: 0}, HeatedTank, seed=3, episodes=2
    )
    table = trace.table.set_index(["controller", "episode"])
    assert table.loc["a"].equals(table.loc["b"])
    assert table.loc["a"].flow.equals(table.loc["off"].flow)
    played = rlnb.evaluate(PI(), HeatedTank, episodes=2, seed=3, track={"T": "max", "flow": "last"})
    by_episode = table.loc["a"].groupby("episode")
    assert_allclose(played.reward, by_episode.reward.sum())
    assert_allclose(played["T"], by_episode["T"].apply(lambda values: values.iloc[1:].max()))
    assert_allclose(played.flow, by_episode.flow.last())
    assert trace.units["heat"] == "W"


def test_track_suggests_a_plants_names():
    with pytest.raises(ValueError, match="Did you mean 'power'"):
        rlnb.evaluate(PI(), HeatedTank(max_steps=2), episodes=1, track=["powr"])


def test_any_environment_gets_numbered_columns_and_counts_steps():
    trace = rlnb.simulate(lambda observation: observation[2] > 0, "CartPole-v1")
    names = [f"observation_{index}" for index in range(4)]
    assert list(trace.table) == ["time", *names, "action_0", "reward"]
    assert trace.table.time.tolist() == list(range(len(trace.table)))
    assert trace.plot().axes[-1].get_xlabel() == "step"
    with pytest.warns(UserWarning, match="cut at max_steps=2"):
        cards = rlnb.simulate(lambda observation: 0, gym.make("CliffWalking-v1"), max_steps=2)
    assert cards.table.observation_0.tolist() == [36, 24, 12]


def test_a_choice_shows_as_its_value_and_a_noisy_observation_beside_its_state():
    env = plant(
        action_limits=None,
        action_choices=[-2, 4],
        observe=lambda t, x, u, rng: x + rng.uniform(0.1, 0.2),
        state_names="x",
        observation_names="x",
    )
    table = rlnb.simulate(lambda observation: observation[0] < 1, env).table
    assert table.action_0[:3].tolist() == [4, -2, -2]
    assert (table.observation_x - table.x).between(0.1, 0.2).all()


def test_a_repeated_name_is_numbered():
    env = plant(lambda t, x, u: x, initial_state=[1, 2], state_names=["x", "x"], units={"x": "m"})
    trace = rlnb.simulate(lambda observation: 0, env)
    assert trace.table.loc[0, ["x[1]", "x[2]"]].tolist() == [1, 2]
    assert trace.units["x[2]"] == "m"


def test_an_fmu_gives_its_own_names_and_units(tmp_path):
    track = {"position": "last", "both[2]": "max"}
    with cart_env(
        build_fmu(tmp_path, rich=True), inputs="push", outputs=["position", "both"]
    ) as env:
        trace = rlnb.simulate(lambda observation: [1, 2], env)
        tracked = rlnb.evaluate(lambda observation: [1, 2], env, episodes=1, track=track)
    table = trace.table
    assert list(table) == ["time", "position", "both[1]", "both[2]", "push[1]", "push[2]", "reward"]
    assert tracked.position[0] == table["both[1]"].iloc[-1]
    assert tracked["both[2]"][0] == table["both[2]"][1:].max()
    assert trace.units == {"time": "s", "position": "m"}


@pytest.mark.parametrize("play", [rlnb.simulate, rlnb.evaluate])
@pytest.mark.parametrize(
    ("controller", "env", "message"),
    [
        (PI, HeatedTank, r"Pass an object of it: PI\(\)"),
        (lambda observation: None, HeatedTank, "the controller returned None"),
        (lambda observation: [1, 2], HeatedTank, r"returned \[1, 2\].*fit Box"),
        (lambda observation: 0.5, "CartPole-v1", "a whole number in Discrete"),
        (lambda observation: 2, "CartPole-v1", "a whole number in Discrete"),
    ],
)
def test_a_bad_controller_is_explained(play, controller, env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        play(controller, env)


def test_the_figure_has_an_axis_for_each_signal():
    trace = rlnb.simulate({"PI": PI(), "_$off$": lambda observation: 0}, HeatedTank)
    figure = trace.plot()
    temperature, _, flow, heat = figure.axes
    assert [ax.get_ylabel() for ax in figure.axes] == [
        "T (K)",
        "power (W)",
        "flow (kg/s)",
        "heat (W)",
    ]
    assert heat.get_xlabel() == "time (s)"
    assert [line.get_linestyle() for line in temperature.lines] == ["-", "-", "--"]
    assert_array_equal(temperature.lines[2].get_ydata(), trace.table.target[:101])
    assert len(flow.lines) == 1
    assert [line.get_drawstyle() for line in heat.lines[:2]] == ["steps-post"] * 2
    assert [line.get_ydata()[0] for line in heat.lines[2:]] == [0, 4e5]
    labels = [text.get_text().strip() for text in figure.legends[0].texts]
    assert labels == ["PI", r"_\$off\$", "target", "limits"]
    figure.savefig(io.BytesIO())
    assert len(trace.plot("T", references={}).axes[0].lines) == 2
    with pytest.raises(ValueError, match="Did you mean 'heat'"):
        trace.plot(["haet"])


def test_where_a_name_is_too_long_to_stand_beside_its_axis_all_stand_above():
    env = plant(state_names="Measurement.Grid.P", action_names="u", units={"u": "V"})
    axes = rlnb.simulate(lambda observation: 0, env).plot().axes
    assert [ax.get_title("left") for ax in axes] == ["Measurement.Grid.P", "u"]
    assert [ax.get_ylabel() for ax in axes] == ["", "(V)"]


@pytest.mark.parametrize(
    ("signals", "dashed"),
    [({"b_ref": 1}, [0, 1]), ({"target": 1}, [1, 0]), ({"speed": 1}, [0, 0])],
)
def test_a_set_point_is_told_by_its_name(signals, dashed):
    env = plant(lambda t, x, u: x, initial_state=[1, 2], state_names=["a", "b"], signals=signals)
    axes = rlnb.simulate(lambda observation: 0, env).plot().axes[:2]
    assert [sum(line.get_linestyle() == "--" for line in ax.lines) for ax in axes] == dashed


def response(dynamics, start, target, *, seconds=20, **options):
    """The trace of a closed loop, whose slope is `dynamics(y, speed, target)`."""
    env = plant(
        lambda t, x, u, signals: dynamics(*x, signals["target"]),
        initial_state=[start, 0],
        state_names=["y", "speed"],
        signals={"target": target},
        sample_time=0.05,
        substeps=1,
        max_steps=20 * seconds,
        **options,
    )
    return rlnb.simulate(lambda observation: 0, env)


def lag(y, speed, target):
    return [target - y, 0]


STEPS = pytest.mark.parametrize(("start", "target"), [(0, 1), (0, -3), (350, 355), (2e5, 1e5)])


@STEPS
def test_a_first_order_step_has_its_known_measures(start, target):
    info = response(lag, start, target).step_info("y", reference="target")
    size = abs(target - start)
    found = [info.rise_time, info.settling_time, info.overshoot, info.iae / size]
    assert_allclose(found, [math.log(9), math.log(50), 0, 1], rtol=1e-3)
    assert info.steady_state_error == pytest.approx((target - start) * math.exp(-20), rel=1e-3)


@STEPS
def test_a_second_order_step_has_its_known_measures(start, target):
    damping, frequency = 0.5, math.sqrt(0.75)
    trace = response(lambda y, v, target: [v, target - y - 2 * damping * v], start, target)

    def time_at(level, low, high):
        def error(t):
            swing = math.cos(frequency * t) + damping / frequency * math.sin(frequency * t)
            return 1 - math.exp(-damping * t) * swing - level

        return brentq(error, low, high)

    rise, settling = time_at(0.9, 0, 3) - time_at(0.1, 0, 3), time_at(0.98, 7.3, 9)
    overshoot = 100 * math.exp(-math.pi * damping / frequency)
    assert_allclose(trace.step_info("y", "target")[:3], [rise, settling, overshoot], rtol=1e-3)


@pytest.mark.parametrize("gain", [0.8, 0.99, 1.015])
def test_a_response_that_settles_beside_its_reference_is_measured_to_where_it_settles(gain):
    trace = response(lambda y, speed, target: [gain * target - y, 0], 0, 10)
    expected = [math.log(9), math.log(50), 0, 10 * (1 - gain)]
    assert_allclose(trace.step_info("y", 10)[:4], expected, rtol=1e-3)
    assert trace.step_info("y").isna().tolist() == [False, False, False, True, True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", [1, 1.001])
def test_the_recovery_from_a_disturbance_has_errors_but_no_step(start):
    trace = response(lambda y, v, target: [target - y + 1 - v, 1 - v], start, 1)
    info = trace.step_info("y", "target")
    assert info[:3].isna().all()
    assert info.iae == pytest.approx(start, rel=1e-3)  # of (start - 1 + t) exp(-t)


@pytest.mark.filterwarnings("error")
def test_what_is_left_of_a_settled_step_is_no_new_one_but_a_small_new_one_is():
    trace = response(lag, 0, lambda t: 1000 + (t >= 20), seconds=40)
    assert trace.step_info("y", "target", start=5, end=20)[:3].isna().all()
    assert trace.step_info("y", "target", start=20).rise_time == pytest.approx(math.log(9), 1e-3)


@pytest.mark.parametrize("reference", ["target", None])
@pytest.mark.parametrize(
    "dynamics",
    [
        lambda y, v, target: [v, target - y],
        lambda y, v, target: [v, target - y + v],
        lambda y, v, target: [(target - y) / 10, 0],
    ],
    ids=["swings", "unstable", "slow"],
)
def test_a_response_that_never_settles_says_so(dynamics, reference):
    with pytest.warns(UserWarning, match="'y' does not settle within 2%"):
        assert response(dynamics, 0, 1).step_info("y", reference).settling_time == math.inf


def test_the_measures_begin_at_the_references_last_step_or_where_they_are_told():
    trace = response(lag, 0, lambda t: 1 + 2 * (t >= 15), seconds=30)
    last, first = trace.step_info("y", "target"), trace.step_info("y", "target", end=15)
    assert_allclose([last.settling_time, first.settling_time], math.log(50), rtol=1e-3)
    assert_allclose([last.iae, first.iae], [2, 1], rtol=1e-3)
    with pytest.raises(ValueError, match="'target' still changes at 15"):
        trace.step_info("y", "target", start=5)
    with pytest.raises(ValueError, match="three samples or more"):
        trace.step_info("y", start=99)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["y", "target"])
def test_a_gap_is_refused_unless_the_step_ends_before_it(name, value):
    trace = response(lag, 0, 1)
    table = trace._data.table
    table.loc[table.time.between(14.99, 16), name] = value
    with pytest.raises(ValueError, match=f"'{name}' is {value} at time 15.*end="):
        trace.step_info("y", "target")
    assert trace.step_info("y", "target", end=14).rise_time == pytest.approx(math.log(9), 1e-3)


def test_only_an_action_and_the_reward_may_lack_their_last_sample():
    trace = response(lag, 0, 1, reward=lambda t, x, u: x[0])
    assert trace.step_info("reward", 1).rise_time == pytest.approx(math.log(9), 1e-3)
    assert trace.step_info("action_0", 1).iae == pytest.approx(20)
    trace._data.table.loc[400, "y"] = np.nan
    with pytest.raises(ValueError, match="'y' is nan at time 20"):
        trace.step_info("y")


@pytest.mark.filterwarnings("ignore:.*does not settle")
def test_several_controllers_get_a_row_each():
    trace = rlnb.simulate({"PI": PI(), "off": lambda observation: 0}, HeatedTank)
    info = trace.step_info("T", "target")
    assert info.index.tolist() == ["PI", "off"]
    assert info.loc["PI"].equals(rlnb.simulate(PI(), HeatedTank).step_info("T", "target"))
