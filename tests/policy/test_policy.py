"""A policy in other people's hands."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.policy import file as policy_file
from rlnb.policy.torch_layers import from_layers


@pytest.fixture(scope="module")
def policy():
    return Serial("Pendulum-v1", rlnb.PPO(n_steps=32)).train(2)


def test_stable_baselines3_can_evaluate_it(policy):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = make_vec_env(lambda: gym.make("Pendulum-v1"), n_envs=2, seed=5)
    rewards, _ = evaluate_policy(policy, envs, 2, return_episode_rewards=True)
    assert rewards == pytest.approx(rlnb.evaluate(policy, "Pendulum-v1", 2, seed=5).reward.tolist())


def test_the_torch_module_can_be_differentiated(policy):
    observation = torch.tensor([[0.6, 0.8, 0.5]], requires_grad=True)
    policy.to_torch()(observation).sum().backward()
    slope = (policy([0.6, 0.8, 0.51]) - policy([0.6, 0.8, 0.49])) / 0.02
    assert observation.grad[0, 2].item() == pytest.approx(slope.item(), rel=0.02)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_the_torch_module_has_torchs_own_layers_and_loads_either_state_dict(layer_norm):
    agent = rlnb.PPO(n_steps=32, hidden=(8,), layer_norm=layer_norm)
    source, other = (Serial("Pendulum-v1", agent, seed=seed).train(1) for seed in (0, 1))
    seen, saved = torch.tensor([[0.6, 0.8, 0.5]]), source.to_torch().state_dict()
    last, buffers = 2 + layer_norm, dict(source.to_torch().named_buffers())
    names = {f"layers.{i}.{name}" for i in (0, layer_norm * 1, last) for name in ("weight", "bias")}
    assert saved.keys() == names | buffers.keys()  # as in release 1.0
    as_matrices = from_layers(source.spec.layers).state_dict(prefix="layers.") | buffers
    for state in (saved, as_matrices):
        (module := other.to_torch()).load_state_dict(state)
        assert module(seen).item() == pytest.approx(source(seen[0].numpy()).item(), rel=1e-4)


def test_evaluate_repeats_and_has_the_columns_of_episodes(policy):
    def play(**options):
        return rlnb.evaluate(policy, "Pendulum-v1", 2, track="last_u", **options).drop(
            columns="time"
        )

    assert play().equals(play())
    assert play(deterministic=False).equals(play(deterministic=False))
    assert not play().equals(play(deterministic=False))
    assert play().step.tolist() == [200, 400]
    assert list(play())[-3:] == ["q0", "discounted_reward", "last_u"]


def test_evaluate_explains_a_mismatch_and_an_endless_episode(policy):
    with pytest.raises(ValueError, match=r"action_space\.low is -2\.0 for the policy"):
        rlnb.evaluate(policy, Walk("box"))
    with pytest.warns(UserWarning, match="cut at max_steps=5"):
        rlnb.evaluate(policy, gym.make("Pendulum-v1").unwrapped, 1, max_steps=5)


def test_a_wrong_observation_is_refused(policy):
    with pytest.raises(ValueError, match=r"has shape \(2,\), but observation_space says \(3,\)"):
        policy(np.zeros(2))


def test_other_files_are_refused(policy, tmp_path, monkeypatch):
    path = tmp_path / "policy"
    for data in (b"", b"not a policy at all", policy_file.to_bytes(policy.spec)[:-9]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="not a policy file"):
            rlnb.load_policy(path)
    with monkeypatch.context() as patch:
        patch.setattr(policy_file, "FORMAT", 99)
        policy.save(path)
    with pytest.raises(ValueError, match="newer rlnb"):
        rlnb.load_policy(path)
