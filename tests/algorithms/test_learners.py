"""Learning traps, and a learner's state."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support.runs import weights
from support.serial import Serial
from support.tasks import Lopsided, Walk, action_space_for

import rlnb
from rlnb.algorithms.core import Diverged, Task
from rlnb.algorithms.factory import make_learner
from rlnb.algorithms.normalizer import Moments
from rlnb.algorithms.settings import ALGORITHMS
from rlnb.policy.layers import ACTIVATIONS
from rlnb.policy.spaces import Unfit


def test_ppo_keeps_unclipped_actions_with_their_log_probs_and_scaling():
    training = Serial(Walk("box"), rlnb.PPO(n_steps=64, log_std_init=1.0))
    training.train(2)  # so that the scaling is no longer the identity
    learner, experience = training.learner, training.collect().experience
    assert np.abs(experience.actions).max() > 2
    first_ratios = []
    learner._gradients["actor"], written = (
        lambda batch: first_ratios.append(s := written(batch)) or s,
        learner._gradients["actor"],
    )
    learner.learn_from(experience)
    assert first_ratios[0]["approx_kl"] == pytest.approx(0, abs=1e-7)


def test_stale_experience_counts_for_less():
    training = Serial(Walk, rlnb.PPO(normalize_advantage=False, gae_lambda=0), stale=True)
    experience = training.collect().experience
    fresh = training.learner._rollout(experience)
    twice_as_likely_then = experience._replace(
        extras={"log_probs": experience.extras["log_probs"] + np.log(2)}
    )
    stale = training.learner._rollout(twice_as_likely_then)
    assert stale["advantages"] == pytest.approx(fresh["advantages"] / 2, rel=1e-4)
    assert stale["log_probs"] == pytest.approx(fresh["log_probs"])


def test_replay_is_normalised_when_sampled():
    training = Serial(Walk, rlnb.DQN(prefer_recent=False, batch_size=4000, learning_starts=10**4))
    training.train(30)
    assert training.learner._replay.rows(0, 960)["observations"][:, 1].mean() > 2
    sampled = training.learner._sample_batch().observations
    assert sampled.mean(axis=0) == pytest.approx([0, 0], abs=0.1)
    assert sampled.std(axis=0) == pytest.approx([1, 1], abs=0.1)


def test_moments_merge_exactly():
    # Batches with means far apart, so that the term between them counts.
    values = np.random.default_rng(0).normal(1e6, 3, (100, 2)) + np.arange(100)[:, None]
    moments = Moments(2)
    for batch in np.split(values, [1, 30]):
        moments.add(batch)
    assert moments.mean == pytest.approx(values.mean(axis=0), rel=1e-14)
    assert moments.variance == pytest.approx(values.var(axis=0), rel=1e-10)


def test_a_buffer_larger_than_memory_is_refused():
    task = Task(spaces.Box(0, 255, (84, 84, 4), np.uint8), spaces.Discrete(2), 10**9, 8, 0)
    with pytest.raises(Unfit, match=r"needs 56,4\d\d.\d GB.*Set buffer_size to"):
        make_learner(rlnb.DQN(buffer_size=10**9), task)


def test_a_device_that_is_not_there_is_refused():
    task = Task(Walk.observation_space, spaces.Discrete(2), 100, 8, 0, device="cuda:99")
    with pytest.raises(Unfit, match="cannot use device='cuda:99'"):
        make_learner(rlnb.PPO(), task)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_restored_learner_takes_the_same_next_step(name):
    early = {} if name in ("ppo", "a2c") else {"learning_starts": 3, "updates_per_step": 0.3}
    algorithm = ALGORITHMS[name](normalize=True, final_learning_rate=0, **early)
    first, second = (Serial(Walk(action_space_for(name)), algorithm, steps=2000) for _ in range(2))
    first.train(3)
    values, arrays = first.learner.checkpoint_state()
    second.learner.restore_state(json.loads(json.dumps(values)), arrays)
    if replay := first.learner.checkpointed_replay():
        second.learner._replay.restore(replay.rows(0, 10**6), after_gap=False)
    experience = first.collect().experience._replace(continued=np.zeros(2, bool))  # as at a resume
    for learner in (first.learner, second.learner):
        learner.learn_from(experience)
        learner.finish_learning()
    ours, theirs = first.learner.checkpoint_state(), second.learner.checkpoint_state()
    assert ours[0] == theirs[0]
    np.testing.assert_equal(ours[1], theirs[1])


def learning_rates(training, rounds):
    return [
        training.train(1) and training.learner.take_statistics()["learning_rate"]
        for _ in range(rounds)
    ]


def test_schedules_are_straight_lines():
    algorithm = rlnb.PPO(n_steps=125, final_learning_rate=0.2e-3, final_clip_range=0)
    training = Serial(Walk, algorithm, steps=1000)
    assert learning_rates(training, 4) == pytest.approx([1e-3, 0.8e-3, 0.6e-3, 0.4e-3])
    assert training.learner.clip_range == pytest.approx(0.05)


def test_the_last_round_learns_though_the_rate_ends_at_zero():
    training = Serial(Walk, rlnb.PPO(n_steps=8, final_learning_rate=0), steps=32)
    assert weights(training.train(1)) != weights(training.train(1))
    assert training.learner.steps == 32


def test_a_function_gives_the_learning_rate_for_the_share_that_is_left():
    training = Serial(Walk, rlnb.A2C(n_steps=125, learning_rate=lambda left: left**2), steps=1000)
    assert learning_rates(training, 3) == pytest.approx([1, 0.75**2, 0.5**2])
    with pytest.raises(TypeError, match=r"learning_rate\(1.0\) must be a number"):
        rlnb.PPO(learning_rate=lambda left: None)


@pytest.mark.parametrize("own", [0.02, lambda left: 0.02 * left])
def test_the_critic_has_its_own_learning_rate_and_layers(own):
    algorithm = rlnb.A2C(critic_learning_rate=own, critic_hidden=(5,), hidden=(3, 3))
    training = Serial(Walk, algorithm)
    training.learner._task = replace(training.learner._task, warm=True)  # no leap to a level
    networks = training.learner._optimizers
    before = {name: each.values.clone() for name, each in networks.items()}
    training.train(1)
    # Adam's first step is as long as the learning rate.
    moved = {name: (each.values - before[name]).abs().max() for name, each in networks.items()}
    assert moved == pytest.approx({"actor": 1e-3, "critic": 0.02}, rel=0.01)
    assert (len(before["critic"]), len(before["actor"])) == (3 * 5 + 6, 3 * 3 + 4 * 3 + 4 * 2)


class Silent(rlnb.learners.PPOLearner):
    def actor_loss(self, batch):
        return super().actor_loss(batch)[0]  # without its approx_kl


@pytest.mark.parametrize("learner", [None, Silent])
def test_target_kl_stops_the_actor_and_not_the_critic(learner):
    def steps_taken(target_kl):
        algorithm = rlnb.PPO(learning_rate=0.01, target_kl=target_kl, learner=learner)
        training = Serial(Walk, algorithm)
        training.train(2)
        return [each._steps.item() for each in training.learner._optimizers.values()]

    assert steps_taken(100) == [20, 20]
    assert steps_taken(1e-6) == [2, 20]  # the first minibatch of each rollout has a KL of 0


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_layer_acts_alike_in_numpy_in_torch_and_from_a_file(tmp_path, activation, layer_norm):
    algorithm = rlnb.A2C(
        activation=activation, layer_norm=layer_norm, learning_rate=0.05, averaging=0
    )
    training = Serial(Walk("box"), algorithm)
    training.train(3).save(tmp_path / "policy")
    spec, learner = rlnb.load_policy(tmp_path / "policy").spec, training.learner
    rows = np.random.default_rng(0).normal(0, 3, (37, 2)).astype("f4")
    expected = learner.actor(torch.tensor(learner._inputs(rows))).detach()
    np.testing.assert_allclose(spec.outputs(rows), expected, atol=1e-4)
    assert (spec.outputs(rows) == np.concatenate([spec.outputs(row[None]) for row in rows])).all()
    assert bool(learner._gradients) == (activation in ("relu", "tanh"))


def test_five_step_returns_sum_five_rewards_across_fragments():
    class Steady(Walk):
        def step(self, action):
            return super().step(action)[0], 1.0, False, False, {}

    training = Serial(Steady, rlnb.DQN(n_steps=5, train_freq=5, gamma=1, normalize=False))
    training.train(20)
    batch = training.learner._replay.sample(np.random.default_rng(0), 2000, 5)
    t = batch["observations"][:, 1]
    assert (batch["rewards"] == np.minimum(5, 100 - t)).all()
    assert (batch["next_observations"][:, 1] == t + batch["rewards"]).all()


@pytest.mark.parametrize("train_freq", [1, 3, 4])
def test_no_n_step_return_spans_a_failure_or_an_end(train_freq):
    class Flaky(Walk):
        def step(self, action):
            if self.np_random.random() < 0.1:
                raise RuntimeError
            return super().step(action)

    training = Serial(Flaky, rlnb.DQN(n_steps=1, train_freq=train_freq), on_error="continue")
    training.train(300 // train_freq)
    replay = training.learner._replay
    rows = replay.rows(0, 600)
    follows = np.append(
        [False, False], (rows["observations"][2:] == rows["next_observations"][:-2]).all(1)
    )
    assert len(training.failures) > 20
    assert (rows["previous"] == 2 * follows).all()


@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_exploration_noise(noise, correlation):
    class Endless(Lopsided):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    algorithm = rlnb.TD3(noise=noise, noise_std=0.05, learning_starts=0)
    actions = Serial(Endless, algorithm, n_envs=1).collect(3000).experience.actions[:, 0, 0]
    assert np.corrcoef(actions[:-1], actions[1:])[0, 1] == pytest.approx(correlation, abs=0.05)
    assert actions.std() == pytest.approx(0.05 / np.sqrt(1 - correlation**2), rel=0.1)


def test_a_weight_that_is_not_finite_is_neither_published_nor_saved():
    learner = Serial(Walk, rlnb.PPO()).learner
    learner._optimizers["actor"].values[3] = torch.inf
    for action in (learner.policy_spec, learner.checkpoint_state):
        with pytest.raises(Diverged):
            action()


def test_a_loss_that_is_not_one_number_is_explained():
    class Forgetful(rlnb.learners.PPOLearner):
        def critic_loss(self, batch):
            return (self.critic(batch.observations)[:, 0] - batch.returns) ** 2

    with pytest.raises(TypeError, match=r"needs \.mean\(\)"):
        Serial(Walk, rlnb.PPO(learner=Forgetful)).train(1)


def test_two_losses_may_return_one_name():
    class Both(rlnb.learners.A2CLearner):
        def actor_loss(self, batch):
            return super().actor_loss(batch)[0], {"penalty": 1}

        def critic_loss(self, batch):
            return super().critic_loss(batch)[0], {"penalty": 3}

    training = Serial(Walk, rlnb.A2C(learner=Both))
    training.train(2)
    report = training.learner.take_statistics()
    assert (report["penalty"], report["critic_penalty"]) == (1, 3)


@pytest.mark.parametrize(
    ("agent", "steps", "until"),
    [
        (rlnb.SAC(updates_per_step=0.01), 100_000, 1600),  # eight episodes
        (rlnb.TD3(updates_per_step=0.01), 4000, 1000),  # a quarter of the run
        (rlnb.SAC(learning_starts=104), 100_000, 104),
        (rlnb.SAC(random_episodes=0), 100_000, 504),
    ],
)
def test_the_first_episodes_get_noise_that_drifts(agent, steps, until):
    serial = Serial("Pendulum-v1", agent, steps=steps)
    actions = serial.collect(150).experience.actions[:, 0, 0]
    assert (np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.6) == (until >= 1000)
    serial = Serial("Pendulum-v1", agent, steps=steps)
    while serial.learner.policy_spec().head.uniform:
        serial.train(1)
    assert serial.learner.steps == until


@pytest.mark.parametrize("kind", [rlnb.SAC, rlnb.TD3])
def test_in_long_first_episodes_the_policys_actions_are_soon_tried(kind):
    """A critic that never sees them overrates them, and its values run away."""

    class Push(Walk):
        def step(self, action):
            return np.float32([0, 0]), float(action[0]), False, False, {}

    agent = kind(hidden=(8,), batch_size=16, gamma=0.5, learning_rate=0.01)
    serial = Serial(Push, agent, env_kwargs={"actions": "box"})
    serial.train(110)
    assert abs(np.median(serial.collect(500).experience.actions)) < 0.4
    serial.train(20)
    actions = serial.collect(500).experience.actions[:, 0, 0]
    assert np.median(actions) > 0.7
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.6
