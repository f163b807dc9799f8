"""Prioritised replay, against values worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.algorithms.priorities import Priorities, weights
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.learners import DQNLearner


def rows(first, stop):
    return SimpleNamespace(first=first, stop=stop)


def shares(priorities, count=10_000):
    places, counts = np.unique(priorities.draw(np.random.default_rng(0), count), return_counts=True)
    return pytest.approx(dict(zip(places.tolist(), counts / count, strict=True)), abs=2 / count)


def test_places_come_up_in_proportion_to_their_priorities():
    priorities = Priorities(100)
    priorities.assign(np.array([0, 15, 16, 99]), np.array([1.0, 2.0, 3.0, 4.0]))
    assert shares(priorities) == {0: 0.1, 15: 0.2, 16: 0.3, 99: 0.4}


@pytest.mark.parametrize("edge", [0.0, 1 - 2**-53])
def test_rounding_never_draws_an_empty_place(edge):
    priorities, filled = Priorities(100), np.array([3, 20, 21, 70])
    priorities.assign(filled, np.array([0.1, 0.7, 0.2, 1e-3]))
    rng = SimpleNamespace(random=lambda count: np.full(count, edge))
    assert set(priorities.draw(rng, 1001)) <= set(filled)


def test_weights_undo_the_bias_and_the_largest_is_1():
    np.testing.assert_allclose(weights(np.array([1.0, 4.0, 16.0]), 0.5), [1, 0.5, 0.25])
    np.testing.assert_allclose(weights(np.array([[2.0, 8.0], [3.0, 3.0]]), 1), [[1, 0.25], [1, 1]])


def test_errors_become_priorities_and_new_rows_get_the_highest():
    priorities = Priorities(3)
    priorities.admit(rows(0, 3))
    for places, _ in priorities.batches(np.random.default_rng(0), 2, 6, 1.0):
        priorities.report(np.array([0.999, -31.999, 0.999])[places])  # 32 ** 0.6 is 8
    assert shares(priorities) == {0: 0.1, 1: 0.8, 2: 0.1}
    priorities.admit(rows(1, 4))  # the ring wraps
    np.testing.assert_allclose(priorities.saved(rows(1, 4)), [8, 1, 8], rtol=1e-5)


def test_rows_that_no_update_has_seen_are_saved_with_the_highest():
    assert Priorities(4).saved(rows(0, 3)).tolist() == [1, 1, 1]


def test_priorities_survive_a_checkpoint_into_a_buffer_of_another_size():
    agent = rlnb.DQN(prioritized=True, learning_starts=0, buffer_size=50, batch_size=16)
    first = Serial(Walk, agent)
    first.train(3)
    second = Serial(Walk, agent.with_changes(buffer_size=200, learning_starts=1000))
    second.learner.restore_state(*first.learner.checkpoint_state())
    saved, replay = first.learner.checkpointed_replay(), second.learner.checkpointed_replay()
    replay.first = replay.stop = saved.first
    while replay.stop < saved.stop:
        replay.restore(saved.rows(replay.stop, 50), after_gap=False)
    second.train(1)
    before, after = (each.learner._priorities.saved(saved) for each in (first, second))
    assert len(set(before)) > 20
    np.testing.assert_array_equal(after, before)


def test_errors_in_a_column_are_refused_since_all_would_get_the_last_ones_priority():
    class Column(DQNLearner):
        def critic_loss(self, batch):
            values = self.critic(batch.observations).gather(1, batch.actions)
            errors = values - self.targets(batch)[:, None]
            return (self.importance_weights(batch, errors) * errors[:, 0].square()).mean()

    agent = rlnb.DQN(learner=Column, prioritized=True, learning_starts=0, batch_size=16)
    with pytest.raises(TypeError, match=r"shape \(16, 1\), but priorities need"):
        Serial(Walk, agent).train(1)


def test_a_loss_that_would_ignore_the_weights_is_refused():
    class Ignores(DQNLearner):
        def critic_loss(self, batch):
            return (self.state_values(batch.observations) - self.targets(batch)).square().mean()

    class Adds(DQNLearner):
        def critic_loss(self, batch):
            return 2 * super().critic_loss(batch)[0]

    AlgorithmConfig.of(rlnb.DQN(learner=Adds, prioritized=True))
    with pytest.raises(TypeError, match="importance_weights"):
        AlgorithmConfig.of(rlnb.DQN(learner=Ignores, prioritized=True))
