"""Memory: the sequences, the state that travels with each step, and a policy that keeps its own."""

import pickle

import numpy as np
import pytest
import torch
from support.feature_tasks import Cue
from support.serial import Serial
from support.tasks import Faulty, Walk

import rlnb
from rlnb.algorithms.core import Sequences
from rlnb.algorithms.memory import ages, in_rollout, shuffled_sequences
from rlnb.algorithms.replay import ReplayBuffer
from rlnb.policy.experience import flat

PPO = rlnb.PPO(memory=6, n_steps=20, n_epochs=1, sequence_length=4, normalize=False)
ENDED = np.array([[0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0]], bool).T


def test_a_rollout_is_cut_at_each_episodes_end_and_at_the_length():
    found = ages(ENDED, 3)
    assert found.T.tolist() == [[0, 1, 0, 1, 2, 0], [0, 1, 2, 0, 1, 2]]
    places, times, numbers, _ = in_rollout(np.array([8, 9, 6]), found)
    assert places.T.tolist() == [[4, 6, 8], [7, 9, 11]]
    assert (times.tolist(), numbers.tolist()) == ([2, 1, 1], [0, 1, 0])
    order = shuffled_sequences(np.random.default_rng(0), found)
    runs = np.split(order, np.flatnonzero(found.ravel()[order] == 0)[1:])
    assert sorted(run.tolist() for run in runs) == [[0, 2], [1, 3, 5], [4, 6, 8], [7, 9, 11], [10]]


@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_the_state_has_the_last_action_and_lasts_for_exactly_one_episode(actions):
    def env():
        return Faulty("raise", episode=2, actions=actions)

    training = Serial(env, PPO.with_changes(log_std_init=1), on_error="continue")
    first, second = (training.collect(steps).experience for steps in (2, 18))
    assert training.failures
    before, after = (
        np.vstack([e.extras[k] for e in (first, second)]) for k in first.extras if "mem" in k
    )
    ended, chosen = (
        np.vstack([first.ended, second.ended]),
        np.vstack([first.actions, second.actions]),
    )
    assert not before[0].any()
    np.testing.assert_array_equal(before[1:], after[:-1] * ~ended[:-1, :, None])
    previous = chosen.clip(-1, 1) if actions == "box" else np.eye(2)[chosen[..., 0]]
    np.testing.assert_array_equal(after[..., :-12], previous)


def test_the_learner_sees_what_the_worker_saw_and_bootstraps_from_the_last_state():
    training = Serial(Walk, PPO.with_changes(gae_lambda=0))
    learner, experience = training.learner, training.collect().experience
    learner._ages, rollout = ages(experience.ended, 4), learner._rollout(experience)
    (batch,) = learner._batches(rollout, [np.arange(experience.size)])
    before, after, actions = map(
        torch.tensor, (batch.observations, batch.next_observations, batch.actions)
    )
    np.testing.assert_allclose(
        before[:, 2:], flat(experience.extras["next_memory"])[:, 2:8], atol=1e-5
    )
    with torch.no_grad():
        np.testing.assert_allclose(
            learner.log_probs(before, actions)[0], batch.log_probs, atol=1e-5
        )
        targets = batch.rewards + batch.discounts * learner.state_values(after).numpy()
    assert (experience.ended & ~experience.terminated).any()
    np.testing.assert_allclose(batch.returns, targets, atol=1e-5)


def test_replayed_sequences_stay_in_their_episode_and_end_where_the_returns_do():
    agent = rlnb.SAC(memory=3, n_steps=3, learning_starts=999, buffer_size=50, normalize=False)
    training = Serial(lambda: Walk("box"), agent.with_changes(sequence_length=8))
    training.train(9)
    learner, replay = training.learner, training.learner._replay
    steps, sequences = replay.sequences(np.random.default_rng(0), 2000, 8, 3)
    places, times, numbers, _ = sequences
    clock = steps["observations"][places, 1]  # Walk observes the step's number
    assert (clock[times, numbers] == clock[0, numbers] + times).all()
    assert set(places[times, numbers]) >= set(range(50))
    recalled, plain = (
        learner._recall(steps, sequences),
        replay.transitions(places[times, numbers], 3),
    )
    for name, features in recalled.items():
        np.testing.assert_array_equal(features[:, :2], plain[name])
    alone = Sequences(places[times, numbers][None], 0 * times, np.arange(2000))
    expected = learner._recall(steps, alone)["observations"]
    np.testing.assert_allclose(recalled["observations"], expected, atol=1e-5)


def test_a_step_is_replayed_as_often_whatever_follows_it():
    lengths = np.array([1, 30, 3, 9, 20, 8])  # A failure that is seldom drawn looks unlikely.
    ages = np.concatenate([np.arange(length) for length in lengths])
    replay = ReplayBuffer(len(ages), np.zeros(1), np.zeros(1), 0.9, memory=1)
    rows = {"rewards": 0 * ages, "previous": ages.clip(0, 1), "memory": ages[:, None]}
    replay.restore(rows, after_gap=False)
    rng, counts = np.random.default_rng(0), np.zeros(len(ages))
    for _ in range(20):
        places, times, numbers, _ = replay.sequences(rng, 8000, 8, 2)[1]
        counts += np.bincount(places[times, numbers], minlength=len(ages))
        assert (ages[places[0, numbers]] == 0)[ages[places[times, numbers]] < 8].all()
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.2)


@pytest.fixture(scope="module")
def policy():
    return Serial(lambda: Cue(3), rlnb.PPO(memory=16, n_steps=32), n_envs=8).train(8)


def test_a_cue_is_recalled_by_evaluate_simulate_and_a_saved_policy(policy, tmp_path):
    policy.save(tmp_path / "policy")
    for each in (policy, rlnb.load_policy(tmp_path / "policy"), pickle.loads(pickle.dumps(policy))):
        assert rlnb.evaluate(each, Cue(3), 12).reward.mean() == 1
    assert rlnb.simulate(policy, Cue(3), episodes=12).table.reward.sum() == 12


def test_predict_carries_a_state_for_each_environment(policy):
    cues, state = np.float32([[1, 0], [-1, 0]]), None
    for seen in (cues, 0 * cues, 0 * cues, [[0, 1], [0, 1]]):
        actions, state = policy.predict(np.float32(seen), state, np.array([False, False]))
    assert actions.tolist() == [1, 0]
    kept, fresh = state.copy(), policy.predict(cues)[1]
    cleared = policy.predict(cues, state, np.array([True, False]))[1]
    assert (cleared == fresh).all(axis=1).tolist() == [True, False]
    assert (state == kept).all()
    policy.reset()
    policy(cues[0])
    assert (policy._memory == fresh[0]).all()
    with pytest.raises(ValueError, match="state must have the shape"):
        policy.predict(cues[0], state)
    with pytest.raises(ValueError, match="with memory"):
        policy.to_torch()


@pytest.mark.parametrize(("kind", "actions"), [(rlnb.SAC, "box"), (rlnb.DQN, "discrete")])
def test_agents_with_replay_recall_a_cue(kind, actions):
    agent = kind(memory=16, sequence_length=4, learning_starts=200, batch_size=64, train_freq=4)
    agent = agent.with_changes(updates_per_step=0.25, hidden=(32,), learning_rate=3e-3)
    policy = Serial(lambda: Cue(2, actions), agent, n_envs=8, steps=1500).train(40)
    assert rlnb.evaluate(policy, Cue(2, actions), 12).reward.mean() == 1


def test_what_cannot_go_together_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="memory cannot go with hindsight=True: "):
        rlnb.SAC(memory=8, hindsight=True)
    with pytest.raises(ValueError, match="memory cannot go with prioritized=True: "):
        rlnb.SAC(memory=8, prioritized=True)
    with pytest.raises(TypeError, match="PPO has no replay buffer"):
        rlnb.PPO(hindsight=True)
