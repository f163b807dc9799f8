"""Each finding on tables that are written to order, beside the healthy run that looks most like it.

benchmarks/health.py does the same with real training.
"""

from dataclasses import replace

import numpy as np
import pytest
from support.runs import train
from support.serial import Serial
from support.written_runs import WrittenRun

import rlnb
from rlnb.cli import main
from rlnb.envs import HeatedTank, ODEEnv
from rlnb.envs.labels import labels_of
from rlnb.policy.file import to_bytes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

REWARDS = ("reward", "q0", "discounted_reward", "step_reward", "step_reward_spread", "final_reward")


@pytest.fixture(scope="module")
def policy():
    spec = Serial(HeatedTank, rlnb.PPO()).learner.policy_spec()
    return to_bytes(replace(spec, labels=labels_of(HeatedTank())))


def learning(done):
    return -50 - 450 * np.exp(-15 * done)


def written(
    path, policy, unit=1, reward=learning, noise=20, gamma=0.99, more=(), start=None, **changes
):
    """A run of 300 episodes. A change is a column's value, or a function of the share done."""
    algorithm = {"name": "ppo", "gamma": gamma, "learning_rate": 1e-3, "log_std_init": -0.5}
    run = WrittenRun(path, algorithm=algorithm, steps=30_000, start_from=start)
    run.store.policy_path("last").write_bytes(policy)

    def add(table, row, done=1):
        given = {
            k: v(done) if callable(v) else v
            for k, v in changes.items()
            if k in row and table != "baseline"
        }
        run.tables.add(
            table, {k: v * unit if k in REWARDS else v for k, v in (row | given).items()}
        )

    for number in range(300):
        done, step = number / 300, 100 * (number + 1)
        total = reward(done) + noise * run.rng.normal()
        row = {"step": step, "reward": total, "length": 100, "terminated": False}
        add("episodes", row | {"q0": 0.6 * reward(done), "discounted_reward": 0.6 * total}, done)
        if number % 10 == 9:
            row = {"step": step, "approx_kl": 0.01, "clip_fraction": 0.1, "entropy": 0.5}
            row |= {"learning_rate": 1e-3, "explained_variance": 0.9, "final_reward": -5}
            row |= {"heat.mean": 2e5, "heat.spread": 1e5, "heat.at_limits": 0.05}
            add("updates", row | {"step_reward": -1, "step_reward_spread": 0.5}, done)
    for table, row in more:
        add(table, row)
    return run.set(steps=30_000, episodes=300)


def flat(done):
    return -500


def inputs(size=4, **one_way):
    return [("inputs", {"step": 30_000, "steps_seen": 30_000, "size": size, "one_way": one_way})]


def evaluations(mean):
    return [("evaluations", {"step": 30_000, "reward": mean + each}) for each in range(10)]


ENDS_SOONER = {"length": lambda done: 100 if done < 0.1 else 10, "terminated": lambda d: d >= 0.1}
STUCK_SENSOR = {"T": {"first": 300, "last": 300, "moves": 0}}
FAULTS = [
    ({"reward": flat}, "no progress", "After 30,000 steps"),
    ({"reward": lambda done: 0.0 + (done == 0.5), "noise": 0}, "no signal", "All but 1 of 300"),
    ({"heat.mean": 399e3, "heat.spread": 4e3}, "stuck action", "its upper limit, 400,000 W"),
    (
        {"heat.spread": 2e3, "heat.at_limits": 0},
        "stuck action",
        "uses only 196,000 to 204,000 W",
    ),
    (
        {**ENDS_SOONER, "more": [("baseline", {"terminated": i < 2}) for i in range(10)]},
        "quitting pays",
        "100% of the latest episodes end early, against 20% under the baseline",
    ),
    (ENDS_SOONER, "quitting pays", "after 10 steps (50 s)"),
    ({"approx_kl": 0.23}, "steps too large", "rlnb.PPO(learning_rate=0.0001, target_kl=0.02)"),
    ({"explained_variance": 0, "q0": 0}, "blind critic", "explains 0%"),
    ({"q0": 900}, "blind critic", "far from the real return"),
    ({"reward": flat, "entropy": -4}, "exploration gone", "0.22% of its range"),
    ({"reward": lambda done: learning(done) - 400 * (done > 0.8)}, "forgot", 'policy("best")'),
    ({"more": evaluations(-400)}, "evaluation differs", "at step 30,000"),
    ({"more": inputs(**STUCK_SENSOR)}, "dead input", "T is always 300 K"),
    ({"more": inputs(t={"first": 0, "last": 9, "moves": 99})}, "dead input", "t only ever grows"),
    ({"gamma": 0.9, "discounted_reward": 0, "q0": 0}, "short horizon", "gamma=0.99,"),
    ({"reward": lambda done: 400 * done - 500}, "unfinished", "run.resume(steps=60_000)"),
]
HEALTHY = {
    "plain": {"more": evaluations(-60)},
    "bang-bang": {"heat.mean": 2e4, "heat.spread": 87e3, "heat.at_limits": 1},
    "hurrying to a goal": {**ENDS_SOONER, "final_reward": 0},
    "solved, with nothing left to explain": {"explained_variance": -2},
    "at the best reward from early on": {"reward": lambda d: min(500, 2e4 * d), "noise": 0},
    "many inputs, one unused": {"more": inputs(100, **STUCK_SENSOR)},
    "sure of itself after progress": {"entropy": -4},
}


@pytest.mark.parametrize(("changes", "kind", "words"), FAULTS, ids=[row[1] for row in FAULTS])
def test_each_fault_comes_first_in_any_units(tmp_path, policy, changes, kind, words):
    for unit in (1, 1e-9, 1e9):
        first = written(tmp_path / str(unit), policy, unit, **changes).end().health().findings[0]
        assert first.kind == kind
        assert words in f"{first.message} {first.advice}"


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_has_no_findings(tmp_path, policy, name):
    health = written(tmp_path / "run", policy, **HEALTHY[name]).end().health()
    assert health.findings == []
    assert repr(health).startswith("No findings. The reward has gone from")


def test_a_warm_start_need_not_rise_but_must_not_fall(tmp_path, policy):
    def kinds(name, reward):
        run = written(tmp_path / name, policy, reward=reward, noise=0, start={"name": "pi"})
        return [each.kind for each in run.end().health().findings]

    assert kinds("level", lambda done: -50) == []
    assert kinds("falling", lambda done: -50 - 400 * (done > 0.3)) == ["forgot"]


def test_a_harder_stage_is_no_forgetting(tmp_path, policy):
    run = written(tmp_path / "run", policy, reward=lambda d: learning(d) - 400 * (d >= 0.5))
    assert run.run.health().findings[0].kind == "forgot"
    run.tables.add("stages", {"step": 15_000, "repair": False})
    assert run.end().health().findings == []


def test_a_live_run_is_given_time_and_is_never_unfinished(tmp_path, policy):
    run = written(tmp_path / "flat", policy, reward=flat)
    assert [each.kind for each in run.run.health().findings] == ["no progress"]
    assert not run.set(steps=9000).run.health().findings
    assert not written(tmp_path / "rising", policy, reward=lambda d: 400 * d).run.health().findings


def test_runs_without_episodes_or_rewards_say_that_they_tell_little(tmp_path):
    assert "0 episodes in 0 steps tell little" in repr(WrittenRun(tmp_path / "a").end().health())
    with rlnb.record(tmp_path / "b", {"algorithm": "mine", "steps": "many"}, show=False) as log:
        for number in range(40):
            log.episode(reward=number % 2, length=3)
            log.update(number + 1, approx_kl=1.0, note="text")
    kinds = [each.kind for each in rlnb.open_run(tmp_path / "b").health().findings]
    assert kinds == ["no progress"]


def test_a_recording_without_steps_is_judged_by_its_episodes(tmp_path):
    with rlnb.record(tmp_path, show=False) as log:
        for _ in range(100):
            log.episode(reward=-200)
    assert [each.kind for each in rlnb.open_run(tmp_path).health().findings] == ["no signal"]


def test_a_real_run_says_it_at_its_end_and_in_rlnb_status(tmp_path, capsys):
    env = ODEEnv(
        lambda t, state, action: [action[0] - state[0], 0],
        initial_state=lambda rng: [rng.uniform(), 7],
        action_limits=[(0, 5)],
        sample_time=0.1,
        substeps=1,
        max_steps=10,
        reward=lambda t, state, action: action[0],
        state_names=["level", "<b>"],
        action_names=["pump"],
        units={"pump": "l/s"},
    )
    algorithm = rlnb.PPO(n_steps=16, hidden=(16,), learning_rate=0.003, gamma=0.5)
    run = train(tmp_path, env, algorithm, 4000, workers=0, show=True)
    main(["status", str(run.folder)])
    for text in capsys.readouterr():
        assert "Stuck action: pump sits at its upper limit, 5 l/s" in text
    assert "&lt;b&gt; is always 7" in run.health()._repr_html_()
    assert run.plot(["pump.at_limits"]).axes[0].lines
