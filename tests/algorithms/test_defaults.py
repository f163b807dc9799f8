"""The ingredients of the default agents."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.algorithms.auto import critic_layers, critic_rate
from rlnb.algorithms.core import Task
from rlnb.algorithms.factory import make_learner
from rlnb.algorithms.normalizer import Normalizer
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.policy.observations import Layout

BOX = {"actions": "box"}
SINGLY = {"learning_starts": 0, "train_freq": 1, "updates_per_step": 0.5}  # an update a round


def last_biases(spec):
    return spec.layers[-1].biases


@pytest.mark.parametrize("agent", [rlnb.SAC(**SINGLY, averaging=1), rlnb.A2C(averaging=1)])
def test_the_policy_is_the_mean_of_those_that_collected(agent):
    serial, collected = Serial(Walk, agent, env_kwargs=BOX), []
    for _ in range(6):
        policy = serial.train(1)
        collected.append(last_biases(serial.learner.policy_spec()))
    assert last_biases(policy.spec) == pytest.approx(np.mean(collected, axis=0), abs=1e-6)
    assert last_biases(policy.spec) != pytest.approx(collected[-1], abs=1e-5)

    resumed = Serial(Walk, agent, env_kwargs=BOX)
    resumed.learner.restore_state(*serial.learner.checkpoint_state())
    assert (last_biases(resumed.train(0).spec) == last_biases(policy.spec)).all()


def test_averaging_leaves_the_learning_alone():
    pair = [Serial(Walk, rlnb.SAC(**SINGLY, averaging=a), env_kwargs=BOX) for a in (0, 0.5)]
    latest, _ = (serial.train(6) for serial in pair)
    assert (last_biases(latest.spec) == last_biases(pair[1].learner.policy_spec())).all()


def test_sacs_actor_takes_every_third_update():
    serial = Serial(Walk, rlnb.SAC(**SINGLY, policy_delay=3, averaging=0), env_kwargs=BOX)
    biases = [last_biases(serial.train(rounds).spec)[0] for rounds in (0, 1, 1, 1, 1, 1, 1)]
    assert (np.diff(biases) != 0).tolist() == [False, False, True] * 2


@pytest.mark.parametrize(
    ("agent", "widths"),
    [
        (rlnb.SAC(), (128, 128)),
        (rlnb.TD3().with_changes(gamma=0.9), (128, 128)),
        (rlnb.SAC(hidden=(64, 64)), (64, 64)),
        (rlnb.SAC().with_changes(hidden=(64, 64)), (64, 64)),
        (replace(rlnb.SAC(), hidden=(32,)), (32,)),
        (rlnb.SAC(critic_hidden=(8,)), (8,)),
        (rlnb.PPO(), (64, 64)),
    ],
)
def test_a_critic_grows_with_its_inputs_unless_widths_are_given(agent, widths):
    def layers(agent, inputs):
        return critic_layers(learner_of(agent, spaces.Box(-1, 1)).settings, inputs)

    assert layers(agent, 13) == layers(AlgorithmConfig.of(agent).load(), 13) == widths
    assert layers(rlnb.SAC(), 12) == (64, 64)


@pytest.mark.parametrize(
    ("agent", "size", "width"),
    [(rlnb.SAC(), 3, 64), (rlnb.TD3(), 4, 128), (rlnb.SAC(hidden=(64, 64)), 4, 64)],
)
def test_an_actor_grows_with_its_actions_unless_widths_are_given(agent, size, width):
    learner = learner_of(AlgorithmConfig.of(agent).load(), spaces.Box(-1, 1, (size,)))
    assert learner.settings.hidden == (width, width)
    assert learner.settings.actor_decay == (5000 if size > 3 else None)
    assert len(learner.policy_spec().layers[0].biases) == width


def test_auto_gives_dqn_its_default_widths():
    learner = learner_of(rlnb.DQN(hidden="auto"), spaces.Discrete(2))
    assert learner.settings.hidden == rlnb.DQN().hidden


def test_a_learning_rate_that_is_given_holds_for_the_critic_too():
    agents = rlnb.PPO(gamma=0.9), rlnb.PPO(learning_rate=1e-3), rlnb.PPO(learning_rate=1e-4)
    assert [critic_rate(AlgorithmConfig.of(a).load()) for a in agents] == [3e-3, None, None]


@pytest.mark.parametrize(
    ("agent", "name", "usual"), [(rlnb.PPO, "desired_kl", 0.01), (rlnb.TD3, "actor_decay", 5000)]
)
def test_a_learning_rate_that_is_given_follows_no_schedule_of_ours(agent, name, usual):
    def settled(**given):
        stored = AlgorithmConfig.of(agent(**given)).load()
        return getattr(learner_of(stored, spaces.Box(-1, 1, (4,))).settings, name)

    assert repr(agent(learning_rate=1e-3)) == f"{agent.__name__}(learning_rate=0.001)"
    assert settled(gamma=0.9) == usual
    assert settled(learning_rate=1e-3) is settled(learning_rate=1e-4) is None
    assert settled(final_learning_rate=0) is None
    assert settled(learning_rate=1e-4, **{name: 7}) == 7


def test_a_resume_with_the_usual_learning_rate_ends_only_what_was_left_to_us():
    with pytest.warns(UserWarning, match="keeps its desired_kl=0.03"):
        resumed = AlgorithmConfig.of(rlnb.PPO(desired_kl=0.03)).resumed_with(
            rlnb.PPO(learning_rate=1e-3)
        )
    assert (resumed.values["desired_kl"], resumed.values["critic_learning_rate"]) == (0.03, None)


@pytest.mark.parametrize(("inputs", "updates"), [(20, 5000), (50, 2000), (300, 1000)])
def test_an_actor_with_many_inputs_slows_sooner(inputs, updates):
    task = Task(spaces.Box(-1, 1, (inputs,)), spaces.Box(-1, 1, (4,)), 100_000, 1, 0)
    assert make_learner(rlnb.SAC(), task).settings.actor_decay == updates


def rates(serial, rounds):
    """Of each round, as reported."""
    learner = serial.learner
    return [serial.train(1) and learner.take_statistics()["learning_rate"] for _ in range(rounds)]


@pytest.mark.parametrize(("kl", "change", "limit"), [(10, 1.2, 5e-3), (1e-12, 1 / 1.2, 5e-5)])
def test_ppos_rate_moves_towards_the_desired_kl_and_survives_a_resume(kl, change, limit):
    agent = rlnb.PPO(n_steps=8, n_epochs=2, desired_kl=kl, target_kl=None)
    serial, resumed = Serial(Walk, agent), Serial(Walk, agent)
    found = rates(serial, 20)
    assert found[:3] == pytest.approx([1e-3, 1e-3 * change, 1e-3 * change**2])
    assert found[-1] == pytest.approx(limit)
    resumed.learner.restore_state(*serial.learner.checkpoint_state())
    assert rates(resumed, 1) == found[-1:]


def test_the_actors_steps_shrink_with_the_root_of_the_updates_down_to_a_fifth():
    def first_step(updates):
        agent = rlnb.DDPG(**SINGLY, actor_decay=100, averaging=0)
        serial = Serial(Walk, agent, env_kwargs=BOX)
        serial.learner.updates = updates - 1
        before = last_biases(serial.learner.policy_spec())
        return abs(last_biases(serial.train(1).spec) - before).max()  # Adam's is its rate

    steps = [first_step(updates) for updates in (100, 400, 10**6)]
    assert steps == pytest.approx([1e-3, 5e-4, 2e-4], rel=0.01)


def learner_of(agent, actions, steps=100_000, **task):
    return make_learner(agent, Task(spaces.Box(-1, 1, (2,)), actions, steps, 1, 0, **task))


@pytest.mark.parametrize(
    ("agent", "actions", "weight"),
    [
        (rlnb.PPO(), spaces.Discrete(3), 0.01),
        (rlnb.PPO(), spaces.Box(-1, 1), 0),
        (rlnb.PPO(), spaces.Tuple([spaces.Box(-1, 1), spaces.Discrete(2)]), 0.01),
        (rlnb.PPO(ent_coef=0), spaces.Discrete(3), 0),
        (rlnb.A2C(), spaces.Discrete(3), 0),
    ],
)
def test_ppo_keeps_discrete_choices_in_play(agent, actions, weight):
    before = repr(agent)
    assert learner_of(agent, actions).settings.ent_coef == weight
    assert repr(agent) == before


@pytest.mark.parametrize(
    ("agent", "size", "task", "steps"),
    [
        (rlnb.SAC(), 3, {}, 500),
        (rlnb.SAC(), 4, {}, 5000),
        (rlnb.TD3(), 4, {"steps": 10_000}, 2000),
        (rlnb.DDPG(), 4, {"steps": 1000}, 500),
        (rlnb.SAC(), 4, {"warm": True}, 500),
        (rlnb.SAC(learning_starts=500), 4, {}, 500),
    ],
)
def test_many_actions_are_tried_at_random_for_longer(agent, size, task, steps):
    assert learner_of(agent, spaces.Box(-1, 1, (size,)), **task).settings.learning_starts == steps


def test_a_resume_with_more_steps_does_not_go_back_to_random_actions():
    actions = spaces.Box(-1, 1, (4,))
    short, long = learner_of(rlnb.SAC(), actions, 3000), learner_of(rlnb.SAC(), actions)
    assert long.policy_spec().head.uniform
    short.steps, short.updates = 3000, 2400
    long.restore_state(*short.checkpoint_state())
    assert not long.policy_spec().head.uniform


class Endless(Walk):
    def __init__(self, size):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (size,))

    def step(self, action):
        return self.np_random.normal(size=2), 0.0, False, False, {}


def resumed_with_more_steps(size, steps, forgets=None):
    """A learner at the end of so many steps, and one that goes on from it to 100,000."""
    agent = rlnb.SAC(hidden=(8,), batch_size=8, train_freq=50, updates_per_step=0.02)
    short, long = (Serial(Endless(size), agent, steps=total) for total in (steps, 100_000))
    short.train(steps // 100)
    values, arrays = short.learner.checkpoint_state()
    values.pop(forgets, None)
    long.learner.restore_state(values, arrays)
    long.learner.checkpointed_replay().restore(short.learner._replay.rows(0, steps), False)
    return short, long


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("forgets", [None, "learning_starts"])  # as older checkpoints do
@pytest.mark.parametrize("steps", [1000, 3000])
def test_a_resume_with_more_steps_goes_on_updating(steps, forgets):
    short, long = resumed_with_more_steps(4, steps, forgets)
    long.train(1)
    assert long.learner.updates == short.learner.updates + 2
    assert forgets or long.learner.settings.learning_starts == max(500, steps // 5)
    critic = learner_of(rlnb.SAC(hidden=(8,)), long.learner.action_space, 1)  # as run.critic() does
    critic.restore_state(*short.learner.checkpoint_state())


def test_a_resume_with_more_steps_does_not_go_back_to_wide_noise():
    short, long = (serial.learner.policy_spec().head for serial in resumed_with_more_steps(1, 1000))
    assert long == short


@pytest.mark.parametrize(
    ("agent", "share"), [(rlnb.SAC, 0.5), (partial(rlnb.SAC, prefer_recent=False), 0.25)]
)
def test_sac_prefers_recent_steps(agent, share):
    serial = Serial("Pendulum-v1", agent(batch_size=4000, learning_starts=1000))
    serial.train(50)
    newest = serial.learner._replay.rows(300, 100)["actions"]
    drawn = serial.learner._sample_batch().actions
    assert np.isin(drawn, newest).mean() == pytest.approx(share, abs=0.03)


def test_a_signal_that_mostly_rests_is_not_blown_up():
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    normalizer = Normalizer(Layout(space), rlnb.SAC(), Task(space, space, 1, 1, 0))
    rows = np.column_stack([300.0 + 7 * (np.arange(1000) % 100 == 99), np.arange(1000) / 1000])
    for part in np.split(rows, 10):
        normalizer._add(part)
    normalizer._refresh()
    assert normalizer.scaling.std == pytest.approx([7, rows[:, 1].std()], rel=0.01)


def test_where_every_step_costs_the_same_ppo_explores():
    serial = Serial("Acrobot-v1", rlnb.PPO(), 8)
    serial.train(1)
    rows = serial.collect().experience.observations[0]
    assert serial.learner.estimate_returns(rows).mean() > -50  # never arriving is worth -100


def test_a_running_cost_does_not_mislead_ppo():
    vessel = rlnb.envs.ODEEnv(
        lambda t, level, pump: (pump - level) / 10,
        initial_state=lambda rng: [rng.uniform(0.5, 1.4)],
        action_limits=[(0, 0.5)],
        sample_time=2,
        substeps=1,
        max_steps=40,
        reward=lambda t, level, pump: -1 - abs(level[0] - 1),
    )
    assert Serial(vessel, rlnb.PPO(), 8).train(6)([0.3])[0] > 0.3
