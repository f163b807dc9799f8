"""Starting from a policy, a controller or logged data, in this process."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support.serial import Serial
from support.tasks import TwoAnswers, Walk, action_space_for

import rlnb
from rlnb.algorithms import imitation, warm_start
from rlnb.algorithms.on_policy import OnPolicyLearner
from rlnb.algorithms.settings import ALGORITHMS
from rlnb.policy.actions import actions_of
from rlnb.policy.dataset import as_experience
from rlnb.policy.observations import Layout

SEEN = [[x, t] for x in (-1.0, -0.5, 0.5, 1.0) for t in (1, 4)]
BOX = {"actions": "box"}


@pytest.fixture(autouse=True)
def _few_updates(monkeypatch):
    monkeypatch.setattr(imitation, "LEAST_UPDATES", 200)
    monkeypatch.setattr(warm_start, "CRITIC_UPDATES", 50)
    monkeypatch.setattr(warm_start, "LEAST_OFFLINE_UPDATES", 600)


def handed_over(serial):
    while serial.learner.is_being_taught():
        policy = serial.train(1)
    return policy


def actions(policy, observations=SEEN):
    return np.array([np.ravel(policy(each))[0] for each in observations])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_agent_imitates_a_controller(name):
    kind = action_space_for(name)

    def homing(observation):
        return -0.5 * observation[:1] if kind == "box" else int(observation[0] < 0)

    agent = ALGORITHMS[name](hidden=(32,))
    policy = handed_over(Serial(Walk, agent, env_kwargs={"actions": kind}, start_from=homing))
    assert actions(policy) == pytest.approx(actions(homing, np.array(SEEN)), abs=0.1)


def test_there_is_a_policy_while_the_controller_still_plays():
    serial = Serial(Walk, rlnb.PPO(hidden=(32,)), env_kwargs=BOX, start_from=lambda o: -0.5 * o[:1])
    assert actions(serial.train(2)) == pytest.approx(-0.5 * np.array(SEEN)[:, 0], abs=0.1)
    assert serial.learner.is_being_taught()


def test_each_copy_has_its_own_controller_which_is_reset_and_gets_noise():
    class Counting:
        def reset(self):
            self.count = 0

        def __call__(self, observation):
            self.count += 1
            return [self.count / 20]

    played = Serial(Walk, rlnb.SAC(), env_kwargs=BOX, start_from=Counting()).collect(200).experience
    advice = played.extras["advice"]
    assert advice[..., 0] == pytest.approx((played.observations[..., 1] + 1) / 20)
    assert (played.actions - advice).std() == pytest.approx(0.1, abs=0.02)


class Shifted(Walk):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def observe(self):
        return np.array([5 + self.x, self.t])


@pytest.mark.parametrize("settings", [{}, {"normalize": False}, {"memory": 8}])
def test_copied_weights_act_the_same_while_the_scaling_adapts(settings):
    source = Serial(Shifted, rlnb.PPO(n_steps=32, **settings), env_kwargs=BOX).train(3)
    still = rlnb.PPO(learning_rate=1e-12, memory=settings.get("memory"))
    serial = Serial(Shifted, still, env_kwargs=BOX, start_from=source, seed=1)
    first, later = handed_over(serial), serial.train(4)
    assert (first.spec.scaling.std != later.spec.scaling.std).all()
    seen = np.add(SEEN, [5, 0])
    source.reset()
    expected = actions(source, seen)
    assert np.ptp(expected) > 1e-3
    assert actions(later, seen) == pytest.approx(expected, abs=0.05 * float(np.ptp(expected)))


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_the_critic_learns_in_the_scaling_that_its_weights_have(name, monkeypatch):
    def values():
        agent = ALGORITHMS[name](hidden=(32,))
        serial = Serial(Walk, agent, env_kwargs=BOX, start_from=lambda o: -0.5 * o[:1], steps=900)
        handed_over(serial)
        serial.train(3)
        return serial.learner.estimate_returns(np.float32(SEEN))

    usual = values()
    monkeypatch.setattr(OnPolicyLearner, "_defers_critic", False)  # It takes turns with the actor.
    assert usual.tolist() == values().tolist()


class Waking(Walk):
    """The second signal is noise of the size `quiet`, which grows to 1 over `ramp` steps."""

    def __init__(self, quiet, ramp, wakes_at):
        super().__init__("box")
        self.quiet, self.ramp, self.awake = quiet, ramp, -wakes_at

    def observe(self):
        self.awake += 1
        size = self.quiet + np.clip(self.awake / self.ramp, 0, 1) ** 4
        return np.float32([self.x, size * self.np_random.normal()])


@pytest.mark.parametrize(
    ("source", "quiet", "ramp"),
    [("controller", 1e-5, 1), ("controller", 0, 900), ("policy", 1e-5, 1), ("data", 1e-5, 900)],
)
def test_a_quiet_signal_that_wakes_does_not_drown_the_others(source, quiet, ramp):
    def started(source, wakes_at):
        plant = {"quiet": quiet, "ramp": ramp, "wakes_at": wakes_at}
        return Serial(Waking, rlnb.PPO(hidden=(32,)), env_kwargs=plant, start_from=source)

    if source == "data":
        x, noise = np.random.default_rng(0).normal(size=(2, 500))
        log = pd.DataFrame({"x": x, "noise": quiet * noise, "u": np.clip(-0.5 * x, -1, 1)})
        serial = started(rlnb.Dataset.from_table(log, ["x", "noise"], ["u"]), 0)
    else:
        serial = started(lambda o: -0.5 * o[:1], 700)
        taught = handed_over(serial)
        serial = started(taught, 0) if source == "policy" else serial
    seen = np.array([[x, noise] for x in (-1, 1) for noise in (-1, 0, 1)])
    assert actions(serial.train(8), seen) == pytest.approx(-0.5 * seen[:, 0], abs=0.25)


def test_a_resume_still_knows_which_signals_were_quiet():
    plant = {"quiet": 1e-5, "ramp": 900, "wakes_at": 700}
    options = {"env_kwargs": plant, "start_from": lambda o: -0.5 * o[:1]}
    whole, resumed = (Serial(Waking, rlnb.PPO(hidden=(32,)), **options) for _ in range(2))
    whole.train(8)
    resumed.learner.restore_state(*whole.learner.checkpoint_state())
    experience = whole.collect().experience
    for learner in (whole.learner, resumed.learner):
        learner.observe_steps(experience)
        learner.learn_from(experience)
    assert actions(resumed.train(0)) == pytest.approx(actions(whole.train(0)), abs=0.01)


def test_a_released_policy_is_imitated_by_another_kind_of_agent():
    path = Path(__file__).parents[1] / "release" / "format-1" / "policy.safetensors"
    source = rlnb.load_policy(path)
    serial = Serial(rlnb.envs.SteeringRobot, rlnb.PPO(hidden=(32,)), start_from=path)
    seen = serial.collect().experience.observations[::8, 0]
    assert (actions(serial.train(0), seen) == actions(source, seen)).all()
    student = handed_over(serial)
    assert student.spec.layers[0].weights.shape == (5, 32)
    assert np.abs(actions(student, seen) - actions(source, seen)).mean() < 0.05


def test_a_source_with_wider_limits_is_never_the_runs_policy():
    narrow = Walk("box")
    narrow.action_space = gym.spaces.Box(-0.2, 0.2, (1,))
    source = Serial(Walk("box"), rlnb.PPO()).train(0)
    assert (
        Serial(narrow, rlnb.PPO(), start_from=source).train(0).action_space == narrow.action_space
    )


def test_spaces_that_do_not_fit_are_named():
    source = Serial(Walk, rlnb.PPO()).train(0)
    with pytest.raises(ValueError, match=r"action_space of start_from is Discrete\(2\).*Box"):
        Serial(Walk, rlnb.PPO(), env_kwargs=BOX, start_from=source)
    with pytest.raises(ValueError, match=r"observation_space of start_from.*\(2,\).*\(3,\)"):
        Serial(TwoAnswers, rlnb.PPO(), start_from=source)


@pytest.mark.parametrize("name", ["sac", "td3", "dqn", "ppo"])
def test_rewards_teach_more_than_the_log_did(name):
    rng, kind = np.random.default_rng(0), action_space_for(name)
    cue = rng.choice([-1, 1], 600)
    if kind == "box":
        taken = rng.uniform(-2, 2, 600)
        reward = 1 - (taken - cue) ** 2
    else:  # mostly the wrong one
        reward = 1.0 * (rng.random(600) < 0.3)
        taken = 1 * ((cue > 0) == reward)
    log = pd.DataFrame({"zero": 0, "cue": cue, "action": taken, "reward": reward, "end": True})

    def score(reward):
        data = rlnb.Dataset.from_table(log, ["zero", "cue", "zero"], "action", reward, None, "end")
        agent = ALGORITHMS[name](hidden=(32,), batch_size=64)
        serial = Serial(TwoAnswers, agent, env_kwargs={"actions": kind}, start_from=data, steps=0)
        assert serial.collector.players[0].episode == -1
        return np.diff(actions(serial.train(0), [[0, -1, 0], [0, 1, 0]])).item()

    assert score(None) < 0.4 < 0.9 < score("reward")


LOG = pd.DataFrame(
    {"x": [1.0, 10, 2, 20, 3], "u": 0.5, "r": [1, 2, 3, 4, 5], "run": list("ababa")},
    index=range(100, 105),
)


def experience(data, width=1):
    layout = Layout(gym.spaces.Box(-99, 99, (width,)))
    return as_experience(data, layout, actions_of(gym.spaces.Box(0, 2, (1,))))


def test_no_step_spans_two_episodes():
    steps = experience(rlnb.Dataset.from_table(LOG, ["x"], ["u"], "r", "run"))
    assert steps.observations.ravel().tolist() == [1, 2, 10]
    assert steps.next_observations.ravel().tolist() == [2, 3, 20]
    assert steps.rewards.ravel().tolist() == [1, 3, 2]
    assert steps.ended.ravel().tolist() == [False, True, True]
    assert (steps.actions == -0.5).all()
    assert not steps.terminated.any()


@pytest.mark.parametrize(
    ("changes", "columns", "message"),
    [
        ({}, ["X"], "no columns named 'X'"),
        ({"x": [1, 2, np.nan, 4, 5]}, ["x"], "Column 'x' has no value in row 102"),
        ({"x": [1, "2,5", 3, 4, 5]}, ["x"], "Column 'x' has '2,5' in row 101"),
        ({"x": [1, 2, 3, np.inf, 5]}, ["x"], "Column 'x' has inf in row 103"),
        ({"u": [0, 0, 0, 2.5, 0]}, ["x"], "row 103 .* column 'u' is 2.5, .* limits are 0 to 2"),
        ({}, ["x", "r"], "2 numbers in an observation, .* observation_space has 1"),
    ],
)
def test_bad_data_is_named(changes, columns, message):
    with pytest.raises(ValueError, match=message):
        experience(rlnb.Dataset.from_table(LOG.assign(**changes), columns, ["u"]))


def test_a_minari_dataset(tmp_path, monkeypatch):
    from minari import create_dataset_from_buffers
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, seen, episodes = gym.make("CartPole-v1"), [], []
    for seed in range(2):
        observations, played = [env.reset(seed=seed)[0]], [env.step(1)]
        while not played[-1][2]:
            played.append(env.step(1))
        after, rewards, *ends, _ = map(list, zip(*played, strict=True))
        seen += observations + after[:-1]
        observations = np.array(observations + after)
        episodes.append(
            EpisodeBuffer(seed, seed, None, observations, [1] * len(after), rewards, *ends)
        )
    with pytest.warns(UserWarning, match="is set to None"):
        stored = create_dataset_from_buffers("cartpole/right-v0", episodes, env)
    data = rlnb.Dataset.from_minari(stored)
    steps = as_experience(data, Layout(env.observation_space), actions_of(env.action_space))
    assert (steps.observations[:, 0] == seen).all()
    assert (steps.terminated == steps.ended).all()
    assert (steps.terminated.sum(), steps.actions.min(), steps.rewards.min()) == (2, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 0, "start_from": abs}, "steps must be at least 1"),
        ({"start_from": LOG}, "Dataset.from_table"),
        ({"start_from": "no/such"}, "neither a run folder nor a policy file"),
        ({"start_from": SimpleNamespace()}, "start_from must be"),
    ],
)
def test_wrong_sources_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        rlnb.start(Walk, **options)
