"""Every agent finds known answers in both modes, and workers never change a sync result."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.forked import fresh_trainers
from support.runs import start, train, until, weights
from support.tasks import Lopsided, Picture, TwoAnswers, Walk, action_space_for, right_share

import rlnb
from rlnb.store.checkpoints import Checkpoints

COMMON = {"gamma": 0.9, "hidden": (32, 32), "learning_rate": 3e-3, "final_learning_rate": 1e-4}
REPLAYING = {**COMMON, "batch_size": 64, "learning_starts": 200, "updates_per_step": 0.5}
AGENTS = {
    "ppo": (rlnb.PPO(**COMMON, n_steps=16, batch_size=64, n_epochs=4), 12_000),
    "a2c": (rlnb.A2C(**COMMON, n_steps=4), 16_000),
    "dqn": (rlnb.DQN(**REPLAYING, target_update_interval=50), 4000),
    "ddpg": (rlnb.DDPG(**REPLAYING, tau=0.1, noise="ou", noise_std=0.3, normalize="rewards"), 4000),
    "td3": (rlnb.TD3(**REPLAYING, tau=0.1, noise_std=0.3), 4000),
    "sac": (rlnb.SAC(**REPLAYING, tau=0.1, ent_coef=0.005), 4000),
}


@pytest.mark.parametrize("mode", ["sync", pytest.param("async", marks=pytest.mark.release)])
@pytest.mark.parametrize("name", AGENTS)
def test_known_answers(tmp_path, name, mode):
    (algorithm, steps), kwargs = AGENTS[name], {"actions": action_space_for(name)}
    run = train(tmp_path, TwoAnswers, algorithm, steps, env_kwargs=kwargs, mode=mode)

    # Taking the time limit for an end would give 2.71 at most.
    endless = run.episodes.query("endless").tail(30)
    assert endless.q0.mean() == pytest.approx(10, abs=0.6)
    assert endless.discounted_reward.mean() == pytest.approx(10, abs=0.6)
    played = rlnb.evaluate(run.policy(), TwoAnswers, 40, env_kwargs=kwargs)
    assert played.query("not endless").reward.mean() > 0.93  # ignoring the cue gives 0.5 at best

    updates = run.updates
    assert (updates.lag.mean() > 0) == (mode == "async" or name not in ("ppo", "a2c"))
    assert updates.learning_rate.iloc[-1] < 0.1 * algorithm.learning_rate
    if name not in ("ppo", "a2c"):
        assert (updates.updates == (updates.step - 200) // 2).all()
        store = Checkpoints(run.folder / "checkpoints")
        replay = store.read(store.load(1).chunks[0])
        # An episode has one drawn observation, so a transition across a reset would change it.
        assert (replay["observations"] == replay["next_observations"]).all()
        assert replay["rewards"].max() < 2.72  # raw, whatever is normalised


SMALL = {"hidden": (64, 33), "normalize": True}
TWINS = {
    "ppo": rlnb.PPO(**SMALL, n_steps=20, batch_size=33),  # leaves a last minibatch of one
    "a2c": rlnb.A2C(**SMALL),
    "dqn": rlnb.DQN(**SMALL, learning_starts=100),
    "ddpg": rlnb.DDPG(**SMALL, learning_starts=300, noise="ou"),
    "td3": rlnb.TD3(**SMALL, learning_starts=300),
    "sac": rlnb.SAC(**SMALL, learning_starts=300),
}


@pytest.mark.parametrize("name", TWINS)
def test_workers_change_nothing(tmp_path, monkeypatch, name):
    """The three run at once, under different thread variables, and one of them evaluates."""
    runs = []
    for workers in (1, 2, 3):
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            monkeypatch.setenv(variable, str(workers))
        tally = None if workers == 2 else str(tmp_path / f"tally-{workers}")
        options = {
            "env_kwargs": {"actions": action_space_for(name), "tally": tally},
            "eval_every": 200 if workers == 2 else None,
            "track": ["ticket"],
            "callbacks": [right_share],
        }
        folder = tmp_path / str(workers)
        with fresh_trainers() if workers == 2 else nullcontext():  # which could read the variables
            runs.append(start(folder, Walk, TWINS[name], 600, workers=workers, n_envs=5, **options))
    first, *others = (run.wait() for run in runs)

    def table(run):
        return run.episodes.drop(columns=["time", "worker"])

    for run in others:
        assert table(run).equals(table(first))
        assert weights(run.policy()) == weights(first.policy())
    assert len(runs[1].evaluations) == 30
    assert set(runs[2].episodes.worker) == {0, 1, 2}
    ended = sorted(map(int, (tmp_path / "tally-3").read_text().split()))
    assert sorted(runs[2].episodes.ticket) == ended
    assert first.episodes.right_share.between(0, 1).all()
    assert np.isfinite(first.updates.to_numpy()).all()


def test_sac_keeps_to_lopsided_limits_and_finds_the_optimum_near_them(tmp_path):
    run = train(tmp_path, Lopsided, rlnb.SAC(batch_size=64), steps=2500, workers=3)
    miss = np.abs(run.policy()([0.0]) - Lopsided.best)
    assert (miss < [0.25, 15]).all()


def test_workers_collect_while_an_agent_with_replay_learns(tmp_path):
    tally = tmp_path / "tally"

    class Counted(Walk):
        def step(self, action):
            with tally.open("a") as file:
                file.write(".")
            return super().step(action)

    class Patient(rlnb.learners.SACLearner):
        def update_networks(self, batch):
            if self.steps < 128:
                until(lambda: tally.stat().st_size == self.steps + 32, "the next round", 20)
            super().update_networks(batch)

    algorithm = rlnb.SAC(learner=Patient, learning_starts=0, batch_size=8, updates_per_step=0.25)
    run = train(tmp_path, Counted, algorithm, steps=128, env_kwargs={"actions": "box"})
    assert run.updates.lag.tolist() == [0.75]  # only the first of four rounds has the newest policy
    assert tally.stat().st_size == 128  # and no step of a slow simulator is wasted at the end


def test_async_discards_what_is_too_stale(tmp_path):
    algorithm = rlnb.PPO(n_steps=16, max_lag=0, hidden=(16,))
    run = train(tmp_path, Walk, algorithm, steps=4000, mode="async")
    assert run.updates.discarded.mean() > 0.1
    assert (run.updates.lag == 0).all()


def test_async_workers_wait_for_a_slow_learner(tmp_path):
    tally = tmp_path / "tally"
    options = {"env_kwargs": {"actions": "box", "tally": str(tally)}, "mode": "async"}
    run = train(tmp_path, Walk, rlnb.SAC(learning_starts=0), steps=800, **options)
    in_flight = 2 * 8 * 4  # two fragments of four steps from each environment, at most
    assert 0 <= len(tally.read_text().split()) - len(run.episodes) <= in_flight


def test_images_get_a_cnn_and_are_stored_as_bytes(tmp_path):
    algorithm = rlnb.DQN(learning_starts=100, batch_size=32, exploration_fraction=1.0, images=True)
    run = train(tmp_path, Picture, algorithm, steps=600, workers=1)
    assert rlnb.evaluate(run.policy(), Picture, 20).reward.min() == 1
    store = Checkpoints(run.folder / "checkpoints")
    stored = store.read(store.load(1).chunks[0])["observations"]
    assert (stored.dtype, stored.shape[1]) == (np.uint8, 12 * 12 * 3 + 3 * 4)


def test_a_custom_encoder_learns_and_travels_with_the_policy(tmp_path):
    class Encoder(torch.nn.Module):
        def __init__(self, space):
            super().__init__()
            self.linear = torch.nn.Linear(space.shape[0], 8)

        def forward(self, observations):
            return self.linear(observations).tanh()

    algorithm = rlnb.PPO(encoder=Encoder, hidden=(), n_steps=16, learning_rate=0.01)
    run = train(tmp_path, TwoAnswers, algorithm, steps=2000, workers=1)
    run.policy().save(tmp_path / "policy.safetensors")
    policy = rlnb.load_policy(tmp_path / "policy.safetensors")
    assert [policy([0, cue, 0]) for cue in (-1, 1)] == [0, 1]
    assert policy.to_torch()(torch.tensor([[0.0, -1, 0], [0, 1, 0]])).tolist() == [0, 1]


def test_an_overridden_loss_changes_the_weights_and_reports_its_numbers(tmp_path):
    class Timid(rlnb.learners.SACLearner):
        def actor_loss(self, batch):
            loss, numbers = super().actor_loss(batch)
            effort = self.sample(batch.observations)[0].square().mean()
            return loss + 100 * effort, {**numbers, "effort": effort}

    algorithm = rlnb.SAC(learner=Timid, batch_size=32, learning_starts=100)
    run = train(tmp_path, Lopsided, algorithm, steps=320).resume(640, show=False)
    # The penalty holds the action near the middle, where plain SAC makes for the lower limits.
    assert run.policy()([0.0]) == pytest.approx([2.5, 149.5], rel=0.25)
    assert run.updates.effort.notna().all()
    assert run.updates.step.iloc[-1] == 640
    assert run.plot(["effort"]).axes[0].has_data()
