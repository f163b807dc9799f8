"""The four ways to a statistic."""

import gymnasium as gym
import numpy as np
import pytest
from support.serial import Serial

import rlnb
from rlnb.store.failure import Failed


class Three(gym.Env):
    """Three steps, with `t` in an attribute, and in `info` something for each kind of value."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(1, start=4)
    where = "environment"

    def reset(self, *, seed=None, options=None):
        self.t, self.state = 0, np.zeros(1, np.float32)
        return self.state, {}

    def step(self, action):
        self.t += 1
        self.state += 1
        info = {"odd": np.bool_(self.t % 2), "phase": "end", "deep": {"er": {3: np.float32(0.5)}}}
        return self.state, self.t, False, self.t == 3, {**info, "reward": -1}


def statistics(env=Three, n_envs=1, **options):
    episodes = Serial(env, rlnb.PPO(), n_envs, **options).collect(6).episodes
    return [episode.statistics for _, _, episode in episodes]


def test_numbers_in_the_last_info_are_recorded_unasked():
    assert statistics() == [{"odd": True, "deep.er.3": 0.5, "env.reward": -1}] * 2


def test_track_looks_in_info_then_wrappers_then_the_environment():
    def wrapped():
        env = gym.Wrapper(Three())
        env.where = env.phase = "wrapper"
        return gym.Wrapper(env)

    row = statistics(wrapped, track=["t", "where", "phase", "action_space.start"])[0]
    assert [row[k] for k in ("t", "where", "phase", "action_space.start")] == [
        3,
        "wrapper",
        "end",
        4,
    ]


@pytest.mark.parametrize(
    ("way", "state", "odd"),
    [
        ("last", 3, True),
        ("sum", 6, 2),
        ("mean", 2, 2 / 3),
        ("min", 1, False),
        ("max", 3, True),
        ("all", [1, 2, 3], [True, False, True]),
    ],
)
def test_track_over_the_steps(way, state, odd):
    for row in statistics(track={"state": way, "odd": way}):
        np.testing.assert_equal((row["state"], row["odd"]), (state, odd))


@pytest.mark.parametrize(("kind", "most"), [(np.int8, 127), (np.uint8, 255), (np.float16, 2**15)])
def test_a_tracked_sum_outgrows_the_type_of_its_array(kind, most):
    class Valves(Three):
        now = then = np.array([1, most], kind)

    for row in statistics(Valves, track={"now": "sum", "then": "mean"}):
        assert (row["now"].tolist(), row["then"].tolist()) == ([3, 3 * most], [1, most])


def test_a_dict_is_tracked_over_the_steps_part_by_part():
    class Terms(Three):
        terms = property(lambda self: {"error": self.t, "effort": {"pump": 2}, "gap": None})

    for row in statistics(Terms, track={"terms": "sum"}):
        assert (row["terms.error"], row["terms.effort.pump"], "terms.gap" in row) == (6, 6, False)
    track = {"terms": "sum", "terms.error": "min", "terms.effort": "sum"}
    for row in statistics(Terms, track=track):
        assert (row["terms.error"], row["terms.effort.pump"]) == (1, 6)


def test_a_function_sees_the_episode_before_the_reset():
    def look(episode):
        assert (episode.env.t, episode.reward, episode.length) == (3, 6, 3)
        assert (episode.terminated, episode.info["phase"]) == (False, "end")
        assert episode.actions.tolist() == [4, 4, 4]
        assert episode.rewards.tolist() == [1, 2, 3]
        return {"seen": episode.observations[:, 0], "length": "mine", "gap": None}

    row = statistics(callbacks=look)[1]
    assert (row["seen"].tolist(), row["env.length"], row["gap"]) == ([0, 1, 2, 3], "mine", None)


def test_each_environment_has_its_own_callback():
    class Count(rlnb.Callback):
        def __init__(self):
            self.calls = []

        def on_episode_start(self, env):
            self.calls.append(f"start{env.t}")

        def on_step(self, env, transition):
            self.calls.append(f"{transition.observation[0]:g}>{transition.next_observation[0]:g}")

        def on_episode_end(self, episode):
            return {"calls": " ".join(self.calls)}

    one = "start0 0>1 1>2 2>3"
    rows = statistics(n_envs=2, callbacks=[Count()])
    assert [row["calls"] for row in rows] == [one, one, f"{one} {one}", f"{one} {one}"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), "a number, a boolean, a string"),
        ([[1], [1, 2]], "regular array"),
        (np.zeros(1_000_001), "the limit is 1,000,000"),
        ("x" * 100_001, "the limit is 100,000"),
    ],
    ids=["object", "ragged", "array", "string"],
)
def test_a_value_that_cannot_be_a_statistic_is_refused(value, message):
    with pytest.raises(Failed) as caught:
        statistics(callbacks=lambda episode: {"mine": value})
    assert (caught.value.failure.source, caught.value.failure.field) == ("callback", "mine")
    assert message in str(caught.value.failure)
