"""Memory, masks, mixed actions, hindsight and priorities in whole runs."""

import gymnasium as gym
import numpy as np
import pytest
from support.feature_tasks import Bits, Doors, MaskedGearbox
from support.runs import QUICK_PPO, QUICK_SAC, assert_tables_go_forward, failing, train, weights
from support.tasks import Walk

import rlnb
from rlnb.cli import main

pytestmark = pytest.mark.release
DQN = rlnb.DQN(learning_starts=100, batch_size=32, hidden=(16,))


@pytest.mark.parametrize(
    ("env", "agent", "options"),
    [
        (MaskedGearbox, QUICK_PPO.with_changes(memory=8), {"masks": True}),
        (lambda: Walk("box"), QUICK_SAC.with_changes(memory=8, updates_per_step=0.1), {}),
        (lambda: Bits(5), DQN.with_changes(hindsight=True, prioritized=True), {}),
    ],
    ids=["ppo", "sac", "dqn"],
)
def test_any_workers_give_the_same_bits_also_after_a_resume(tmp_path, env, agent, options):
    options = {**options, "n_envs": 3, "eval_every": 300, "eval_episodes": 2}
    one, two = (train(tmp_path / f"{n}", env, agent, 400, workers=n, **options) for n in (1, 2))
    before = weights(one.policy())
    assert before == weights(two.policy())
    one.resume(steps=600, show=False, workers=2), two.resume(steps=600, show=False, workers=1)
    assert before != weights(one.policy()) == weights(two.policy())
    assert_tables_go_forward(one)
    assert np.isfinite(one.episodes[["q0", "discounted_reward"]].to_numpy(float)).all()
    assert np.isfinite(one.critic()(env().reset(seed=0)[0]))


def test_masks_on_the_command_line_in_the_critic_and_in_watch(tmp_path):
    settings = ["--set", "learning_starts=100", "--steps", "500", "--workers", "1", "--quiet"]
    env = "support.feature_tasks:Doors"
    assert main(["train", env, "dqn", "--masks", "--folder", f"{tmp_path}/run", *settings]) == 0
    run, seen = rlnb.open_run(tmp_path / "run"), np.zeros(1)
    critic = run.critic()
    assert critic(seen, mask=[0, 1, 0, 0]) == pytest.approx(critic(seen, 1))
    with pytest.raises(ValueError, match="Give mask="):
        critic(seen)
    with pytest.raises(ValueError, match="cannot change masks"):
        run.resume(masks=False)
    rlnb.watch(run.policy(), Doors).close()  # which raises at a forbidden action


def test_train_warns_of_an_unused_mask(tmp_path):
    with pytest.warns(RuntimeWarning, match="masks=True"):
        train(tmp_path, gym.make("Taxi-v4"), steps=100, workers=1)


def test_a_failure_with_mixed_actions_is_replayed(tmp_path):
    class Stalls(MaskedGearbox):
        def action_masks(self):
            return [self.t < 4] * 3

    error = failing(tmp_path, Stalls, masks=True, workers=1)
    assert "allows no action" in str(error)
    with pytest.raises(ValueError, match="allows no action"):
        error.run.replay_failure()
