"""Action masks. `Doors` raises at any forbidden action."""

import numpy as np
import pytest
import torch
from support.feature_tasks import Doors
from support.serial import Serial

import rlnb
from rlnb.policy.exploration import Greedy
from rlnb.policy.masks import forbid, read_mask
from rlnb.policy.spaces import Unfit
from rlnb.store.failure import Failed
from rlnb.worker import inspection

DQN = rlnb.DQN(learning_starts=32, n_steps=2, hidden=(8,), batch_size=32)
PPO = rlnb.PPO(n_steps=16, hidden=(8,), n_epochs=2, ent_coef=0.1)
SEEN = np.zeros(1, np.float32)


@pytest.mark.parametrize("via", ["info", "method"])
@pytest.mark.parametrize(("agent", "counts"), [(DQN, 4), (PPO, [2, 3]), (rlnb.A2C(memory=4), 4)])
def test_nothing_takes_a_forbidden_action(agent, counts, via, tmp_path):
    env = Doors(counts, via)
    Serial(env, agent, masks=True).train(3).save(tmp_path / "policy")
    policy = rlnb.load_policy(tmp_path / "policy")
    for deterministic in (True, False):
        assert rlnb.evaluate(policy, env, 3, deterministic=deterministic).length.sum() == 15
    assert len(rlnb.simulate(policy, env).table) == 6


@pytest.mark.parametrize("masks", [True, False])
def test_a_policy_obeys_the_mask_that_it_is_given(masks):
    policy = Serial(Doors, PPO, masks=masks).train(0)
    assert [policy(SEEN, mask=mask) for mask in np.eye(4)] == [0, 1, 2, 3]
    assert policy.predict(SEEN, action_masks=[False, False, True, False])[0] == 2
    batch = np.stack([SEEN] * 4)
    assert policy.predict(batch, None, None, False, np.eye(4))[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="3 masks for 4"):
        policy.predict(batch, action_masks=np.eye(4)[:3])
    if masks:
        with pytest.raises(ValueError, match="trained with masks=True"):
            policy(SEEN)


def test_random_actions_are_spread_evenly_over_the_allowed_ones():
    outputs = forbid(np.zeros((4, 5)), np.array([[0, 1, 0, 0, 1]] * 4))
    noise = np.array([[0, 0], [0, 0.49], [0, 0.5], [0, 0.999]])
    assert Greedy(1.0).explore(outputs, noise, {}).ravel().tolist() == [1, 1, 4, 4]


def test_probabilities_are_shared_among_the_allowed_actions():
    training = Serial(Doors, PPO, masks=True)
    experience = training.collect().experience
    allowed = experience.observations[..., 1:].sum(axis=2)
    np.testing.assert_allclose(experience.extras["log_probs"], -np.log(allowed), atol=1e-6)
    inputs, actions = torch.tensor([[0.0, 1, 0, 1, 1]]), torch.tensor([[2]])
    log_prob, entropy = training.learner.log_probs(inputs, actions)
    assert (log_prob.item(), entropy.item()) == pytest.approx((-np.log(3), np.log(3)))


def test_a_target_takes_the_best_action_that_the_next_mask_allows():
    learner = (training := Serial(Doors, DQN.with_changes(normalize=False), masks=True)).learner
    training.train(1)
    for network in (learner.critic, learner.target_critic):  # each door is worth its number
        network.layers[-1].matrix.data[:] = 0
        network.layers[-1].matrix.data[:, -1] = torch.arange(4)
    learner._gradients = {}
    batch = learner._sample_batch()
    best = (batch.next_observations[:, 1:] * torch.arange(4)).amax(dim=1)
    assert len(best.unique()) > 2
    torch.testing.assert_close(learner.targets(batch), batch.rewards + batch.discounts * best)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (([1, 0], [0, 0, 0]), r"allows no value of action\[1\]"),
        ([1, 4], r"must have 2 \+ 3 zeros and ones"),
        ([1, 0, 0.5, 1, 0], "zeros and ones"),
        ([1, 0, np.nan, 1, 0], "zeros and ones"),
        (None, "zeros and ones"),
        ("yes", "zeros and ones"),
    ],
)
def test_a_bad_mask_is_explained(mask, words):
    with pytest.raises(Unfit, match=words):
        read_mask(mask, (2, 3))


class Stuck(Doors):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def lock(self):
        observation, info = super().lock()
        return observation, {"action_mask": info["action_mask"] * (self.t != self.at)}


def test_a_mask_may_allow_nothing_only_at_an_episodes_end():
    Serial(Stuck(5), PPO, masks=True).train(1)
    with pytest.raises(Failed, match="allows no action") as caught:
        Serial(Stuck(3), PPO, masks=True).train(1)
    assert (caught.value.failure.step, caught.value.failure.field) == (3, "action_mask")


def test_masks_need_discrete_actions_and_a_mask():
    with pytest.raises(Unfit, match="forbids discrete actions"):
        Serial("Pendulum-v1", PPO, masks=True)
    with pytest.raises(Failed, match="has no method action_masks"):
        Serial("CartPole-v1", PPO, masks=True).train(1)


def test_an_unused_mask_is_pointed_out_and_checks_obey_a_used_one(monkeypatch):
    monkeypatch.setattr(inspection, "SECONDS", 0.05)
    taxi = Serial("Taxi-v4", PPO)
    assert "masks=True" in taxi.collect().warnings["masks"]
    assert any("masks=True" in f.text for f in inspection.random_actions(taxi.collector.players))
    doors = Serial(Doors([2, 3]), PPO, masks=True)
    assert not doors.collect().warnings
    for trial in (inspection.random_actions, inspection.extreme_actions):
        assert {finding.level for finding in trial(doors.collector.players)} == {"ok"}
