import numpy as np
from support.runs import failing, train, weights

from rlnb.envs import ODEEnv


def plant():
    return ODEEnv(
        lambda t, state, action: action,
        initial_state=lambda rng: rng.uniform(-1, 1),
        action_choices=[-1, 0, 1],
        sample_time=0.1,
        reward=lambda t, state, action: -abs(state[0]),
        max_steps=8,
        state_names=["x"],
    )


def test_a_baseline_plays_the_evaluations_episodes_and_is_drawn(tmp_path):
    options = {"steps": 128, "eval_every": 128, "eval_episodes": 3, "track": {"x": "max"}}
    first = train(tmp_path / "first", plant(), workers=1, **options)
    assert first.baseline.empty
    run = train(tmp_path / "second", plant(), baseline=first.policy(), **options)
    assert weights(run.policy()) == weights(first.policy())
    assert run.baseline.reward.equals(run.evaluations.reward)
    assert list(run.baseline) == list(run.episodes)
    [line] = [each for each in run.plot(["reward"]).axes[0].lines if each.get_label() == "baseline"]
    assert line.get_ydata()[0] == run.baseline.reward.mean()

    run.resume(256, baseline=lambda observation: 1, show=False)  # which leaves x where it starts
    np.testing.assert_allclose(run.baseline.reward, -8 * run.baseline.x.abs())
    assert len(run.baseline) == 3


def test_a_failing_baseline_is_named(tmp_path):
    def relay(observation):
        return observation[5] > 0

    text = str(failing(tmp_path, plant(), baseline=relay, workers=1))
    assert "under the baseline (relay), IndexError" in text
    assert "run.resume(baseline=...)" in text
