"""Learners and algorithms that researchers write, with public names only."""

import json
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support.runs import train, weights
from support.serial import Serial
from support.tasks import TwoAnswers, Walk
from torch import nn

import rlnb
from rlnb import learners
from rlnb.algorithms.overrides import check_learner
from rlnb.analysis.critic import Critic
from rlnb.policy.spaces import describe
from rlnb.store.checkpoints import Checkpoint

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EARLY = {"learning_starts": 0, "batch_size": 16, "hidden": (16,)}


class ExpectedSarsaLearner(learners.OffPolicyLearner):
    def build_networks(self):
        self.critic = self.add_network("critic", self.make_network(self.action_space.n))
        self.target_critic = self.add_target(self.critic)

    def critic_loss(self, batch):
        with torch.no_grad():
            values, epsilon = self.target_critic(batch.next_observations), self.settings.epsilon
            expected = (1 - epsilon) * values.amax(dim=1) + epsilon * values.mean(dim=1)
        errors = self.action_values(batch.observations, batch.actions) - batch.rewards
        return (errors - batch.discounts * expected).square().mean()

    def exploration_head(self):
        return learners.Greedy(self.settings.epsilon)

    def state_values(self, observations):
        return self.critic(observations).amax(dim=1)

    def action_values(self, observations, actions):
        return self.critic(observations).gather(1, actions)[:, 0]


@dataclass(frozen=True, kw_only=True)
class ExpectedSarsa(rlnb.OffPolicy):
    action_spaces = (spaces.Discrete,)

    epsilon: float = 0.2
    learner: type = ExpectedSarsaLearner


def test_a_whole_new_algorithm_learns_resumes_and_gives_its_critic(tmp_path):
    agent = ExpectedSarsa(gamma=0.9, tau=0.2, learning_rate=0.01, batch_size=64, hidden=(16,))
    run = train(tmp_path, TwoAnswers, agent, steps=800, workers=1).resume(1200, show=False)
    assert run.settings["algorithm"]["epsilon"] == 0.2
    assert [run.policy()([0, cue, 0]) for cue in (-1, 1)] == [0, 1]
    state, critic = torch.get_rng_state(), run.critic()
    assert torch.equal(state, torch.get_rng_state())
    assert critic([1, 1, 0]) == pytest.approx(10, abs=0.5)
    assert critic([[0, 1, 0], [0, 1, 0]], [0, 1]) == pytest.approx([0, 1], abs=0.25)
    assert critic([[0, -1, 0], [0, 1, 0]], 0) == pytest.approx([1, 0], abs=0.25)
    for action, message in (
        (2, "is not in Discrete"),
        (0.5, "is not in"),
        ([0, 1], "has the shape"),
    ):
        with pytest.raises(ValueError, match=message):
            critic([0, 1, 0], action)


def critic_of(training):
    (values, arrays), task = training.learner.checkpoint_state(), training.learner._task
    described = {n: describe(getattr(task, n)) for n in ("observation_space", "action_space")}
    saved = {"learner": values, "spaces": described, "status": {"steps": values["steps"]}}
    return Critic(training.learner.settings, Checkpoint(1, saved, arrays, []))


def test_a_critic_takes_raw_actions_and_answers_in_the_environments_units():
    class Dear(TwoAnswers):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 1000 * reward, *rest

    agent = rlnb.TD3(
        gamma=0, normalize=True, learning_starts=400, learning_rate=0.01, batch_size=64
    )
    training = Serial(Dear("box"), agent)
    training.train(100)
    values = critic_of(training)([[0, 1, 0]] * 3, [[1], [0], [-1]])
    assert values == pytest.approx([1000, 0, -3000], abs=500)
    with pytest.raises(ValueError, match="is not in Box"):
        critic_of(training)([0, 1, 0], [2.5])
    with pytest.raises(ValueError, match="takes no actions"):
        critic_of(Serial(Walk, rlnb.PPO()))([0, 0], 1)


def test_a_new_on_policy_algorithm_needs_only_its_loss():
    class Reinforce(learners.OnPolicyLearner):
        def actor_loss(self, batch):
            return -(self.log_probs(batch.observations, batch.actions)[0] * batch.rewards).mean()

    policy = Serial(TwoAnswers, rlnb.OnPolicy(learner=Reinforce, learning_rate=0.03)).train(15)
    assert [policy([0, cue, 0]) for cue in (-1, 1)] == [0, 1]


def curious(base):
    class Curious(base):
        def build_networks(self):
            super().build_networks()
            self.model = self.add_network("model", nn.Linear(2, 2), learning_rate=0.05)
            self.slow_model = self.add_target(self.model, tau=0.5)
            self.bias = self.add_network("bias", nn.Linear(2, 1), loss="critic")
            self.add_state("errors", [])
            self.add_state("largest", 0.0)
            self.add_state("total", np.zeros(2))
            self.add_state("frozen", nn.Linear(2, 2).requires_grad_(False))

        def model_loss(self, batch):
            loss = (self.model(batch.observations) - batch.next_observations).square().mean()
            self.errors.append(loss.item())
            self.largest = torch.maximum(loss.detach(), torch.as_tensor(self.largest))
            self.total += self.frozen(batch.observations).sum(dim=0).numpy()
            self.frozen.bias += 1
            return loss

        def critic_loss(self, batch):
            return super().critic_loss(batch)[0] + self.bias(batch.observations).square().mean()

    return Curious


@pytest.mark.parametrize("name", ["PPO", "A2C", "DQN", "DDPG", "TD3", "SAC"])
def test_added_networks_are_trained_and_checkpointed_with_added_state(name):
    settings = {"n_steps": 8} if name in ("PPO", "A2C") else EARLY
    settings = settings | ({"target_update_interval": 8} if name == "DQN" else {})
    agent = getattr(rlnb, name)(learner=curious(getattr(learners, f"{name}Learner")), **settings)
    check_learner(agent)
    first, second = (Serial(Walk("discrete" if name == "DQN" else "box"), agent) for _ in range(2))
    first.train(3)
    ours, theirs = first.learner, second.learner
    for network in ("model", "slow_model", "bias"):
        assert not torch.equal(getattr(ours, network).weight, getattr(theirs, network).weight)
    values, arrays = ours.checkpoint_state()
    theirs.restore_state(json.loads(json.dumps(values)), arrays)
    assert theirs.errors == ours.errors != []
    assert isinstance(theirs.largest, torch.Tensor)
    np.testing.assert_equal(theirs.checkpoint_state(), (values, arrays))
    assert "model_loss" in ours.take_statistics()


def test_a_resume_with_another_learner_says_what_starts_afresh_and_what_is_unused():
    plain = Serial(Walk, rlnb.A2C()).learner
    other = Serial(Walk, rlnb.A2C(learner=curious(learners.A2CLearner))).learner
    with pytest.warns(UserWarning, match="has no bias, errors, frozen, .* starts afresh"):
        other.restore_state(*plain.checkpoint_state())
    with pytest.warns(UserWarning, match="model, .* which this learner does not use"):
        plain.restore_state(*other.checkpoint_state())


def test_ppos_batch_has_old_values_rewards_and_next_observations():
    class Looking(learners.PPOLearner):
        def critic_loss(self, batch):
            if not self.updates:
                value = self.state_values
                torch.testing.assert_close(batch.values, value(batch.observations))
                target = batch.rewards + batch.discounts * value(batch.next_observations)
                torch.testing.assert_close(batch.returns, target)
                assert len([*batch]) == 5  # it unpacks as it always did
                assert batch._replace(returns=1).returns == 1
            return super().critic_loss(batch)

    training = Serial(Walk, rlnb.PPO(learner=Looking, gae_lambda=0))
    training.train(1)
    assert training.learner.updates == 10


def warnings_of(learner, agent=rlnb.A2C, actions="discrete", rounds=1, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Serial(Walk(actions), agent(learner=learner, **settings)).train(rounds)
    return {str(warning.message) for warning in caught}


@pytest.mark.parametrize(
    "loss",
    [
        lambda values, returns: (values - returns).square().mean(),
        lambda values, returns: (returns * values).mean(),
        lambda values, returns: nn.functional.mse_loss(values, returns),
        lambda values, returns: -torch.distributions.Normal(values, 1).log_prob(returns).mean(),
    ],
)
def test_a_column_against_a_row_is_named_with_its_shapes_and_line(loss):
    class Obvious(learners.A2CLearner):
        def critic_loss(self, batch):
            return loss(self.critic(batch.observations), batch.returns)

    (message,) = (text for text in warnings_of(Obvious) if text.startswith("A loss"))
    assert "shape (32, 1) with a row of shape (32,)" in message
    assert f"line {loss.__code__.co_firstlineno}: `lambda values, returns" in message


def test_a_warning_reaches_the_user_of_a_real_run(tmp_path):
    class Obvious(learners.DDPGLearner):
        def targets(self, batch):
            return super().targets(batch)[:, None]

    with pytest.warns(RuntimeWarning, match=r"\(16, 1\) with a row of shape \(1, 16\)"):
        train(tmp_path, Walk("box"), rlnb.DDPG(learner=Obvious, **EARLY), steps=32, workers=1)


def test_a_module_that_a_loss_uses_and_nothing_trains_is_named():
    class Forgetful(learners.A2CLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.head, self.scale = nn.Linear(2, 1), torch.ones(1, requires_grad=True)
            self.anchor, self.own = nn.Linear(2, 1).requires_grad_(False), nn.Linear(2, 1)
            self.optimizer = torch.optim.SGD(self.own.parameters(), 0.1)

        def critic_loss(self, batch):
            extra = sum(net(batch.observations) for net in (self.head, self.anchor, self.own))
            return super().critic_loss(batch)[0] + (self.scale * extra).mean()

    named = sorted(text.partition(",")[0] for text in warnings_of(Forgetful))
    assert named == ["A loss uses self.head", "A loss uses self.scale"]


def test_an_update_rule_that_forgets_a_network_is_named():
    class Forgetful(curious(learners.DQNLearner)):
        def update_networks(self, batch):
            self.descend("critic", batch)

    (message,) = warnings_of(Forgetful, rlnb.DQN, rounds=7, updates_per_step=1, **EARLY)
    assert "'model' has had no step" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda s: s.add_network("decoder", nn.Sequential(s.critic.encoder), loss="actor"),
            "'critic' and 'decoder' share weights",
        ),
        (lambda s: setattr(s.actor, "encoder", s.critic.encoder), "'actor' was replaced"),
    ],
)
def test_weights_that_two_networks_share_are_refused(change, message):
    class Shares(learners.A2CLearner):
        def build_networks(self):
            super().build_networks()
            change(self)

    with pytest.raises(TypeError, match=message):
        Serial(Walk, rlnb.A2C(learner=Shares, encoder=nn.Linear(2, 4)))


def test_a_frozen_weight_stays_as_it_is_also_after_a_resume():
    class FixedNoise(learners.A2CLearner):
        def build_networks(self):
            super().build_networks()
            self.actor.log_std.requires_grad_(False)

    free, fixed = (Serial(Walk("box"), rlnb.A2C(learner=kind)) for kind in (None, FixedNoise))
    assert fixed.train(2).spec.head.log_std == (-0.5,)
    before = weights(free.train(2))
    fixed.learner.restore_state(*free.learner.checkpoint_state())
    assert weights(fixed.train(2)) != before
    assert fixed.learner.actor.log_std == free.learner.actor.log_std != -0.5


def test_zero_grad_in_a_loss_changes_nothing():
    class Same(learners.A2CLearner):
        pass

    class Habit(learners.A2CLearner):
        def actor_loss(self, batch):
            self.actor.zero_grad(), self.critic.zero_grad()
            return super().actor_loss(batch)

    same, habit = (Serial(Walk, rlnb.A2C(learner=kind)) for kind in (Same, Habit))
    assert weights(habit.train(0)) != weights(habit.train(3)) == weights(same.train(3))


def variant(**members):
    return type("Variant", (ExpectedSarsaLearner,), members)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (None, "must be a subclass of rlnb.learners.OffPolicyLearner"),
        (learners.DQNLearner, "must be a subclass of rlnb.learners.OffPolicyLearner"),
        (
            learners.OffPolicyLearner,
            "must define build_networks, exploration_head and state_values",
        ),
        (variant(update_network=print), "Did you mean 'update_networks'"),
        (variant(exploration_head=lambda self: learners.Noisy(0.1)), "cannot turn the policy's 2"),
        (variant(critic_loss=None), "needs a method critic_loss"),
        (variant(build_networks=lambda self: self.add_state("x", {1})), "checkpoint cannot hold"),
        (
            variant(build_networks=lambda s: s.add_network("critic", nn.Linear(2, 2))),
            "make_network",
        ),
        (
            variant(update_networks=lambda s, batch: s.descend("critc", batch)),
            "Did you mean 'critic'",
        ),
    ],
)
def test_mistakes_in_a_new_algorithm_are_explained(learner, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Serial(Walk, ExpectedSarsa(learner=learner, **EARLY)).train(1)


def test_a_default_that_would_be_ignored_is_refused():
    class Undecorated(rlnb.SAC):
        gamma: float = 0.9

    @dataclass(frozen=True, kw_only=True)
    class Unannotated(rlnb.SAC):
        learner = learners.SACLearner

    for kind in (Undecorated, Unannotated):
        with pytest.raises(TypeError, match="has no effect unless it is a dataclass field"):
            kind()
