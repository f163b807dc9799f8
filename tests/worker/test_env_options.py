"""`wrappers`, `reset_options` and `env_index`."""

from functools import partial

import gymnasium as gym
import pytest
from support.runs import QUICK_PPO, failing, train, weights
from support.serial import Serial
from support.tasks import Walk

import rlnb
from rlnb.cli import main


class Numbered(gym.Env):
    """One step, which pays the copy's number plus the bonus in the reset's options."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, env_index):
        self.env_index = env_index

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bonus = options["bonuses"].pop()  # A dict that resets shared would now be empty.
        return 0, {}

    def step(self, action):
        return 0, self.env_index + self.bonus, True, False, {}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


OPTIONS = {
    "wrappers": [Doubled, lambda env: gym.wrappers.TransformReward(env, lambda r: r + 1)],
    "reset_options": {"bonuses": [100]},
}


def paid(index):
    return 2 * (index + 100) + 1


def test_every_copy_gets_them_whatever_the_workers_and_after_a_resume(tmp_path):
    options = {"n_envs": 3, "eval_every": 48, "eval_episodes": 3, "baseline": lambda o: 0}
    one, two = (
        train(tmp_path / str(workers), Numbered, steps=96, workers=workers, **options, **OPTIONS)
        for workers in (1, 2)
    )
    assert weights(one.policy()) == weights(two.policy())
    for run in (one, two):
        assert run.episodes.reward.tolist() == list(map(paid, [0, 1, 2] * 32))
        assert run.evaluations.reward.tolist() == list(map(paid, [3, 4, 5] * 2))
        assert run.baseline.reward.tolist() == list(map(paid, [3, 4, 5]))
    one.resume(144, reset_options={"bonuses": [0]}, show=False)
    assert one.episodes.reward.tail(3).tolist() == [1, 3, 5]


def test_the_functions_that_play_here_take_them():
    assert rlnb.evaluate(lambda o: 0, Numbered, 2, **OPTIONS).reward.tolist() == [paid(0)] * 2
    assert rlnb.evaluate(lambda o: 0, Numbered(7), 1, **OPTIONS).reward[0] == paid(7)
    assert rlnb.simulate(lambda o: 0, Numbered, **OPTIONS).table.reward[0] == paid(0)
    seen = []
    spy = partial(gym.wrappers.TransformReward, func=lambda reward: seen.append(reward) or reward)
    rlnb.watch(lambda o: 0, Numbered, wrappers=spy, reset_options={"bonuses": [3]})
    assert seen == [3]


def test_check_takes_them_and_allows_numbered_copies_to_differ():
    report = rlnb.check(Numbered, **OPTIONS)
    assert report.problems == []
    assert [text for text in report.warnings if "action changed nothing" not in text] == []


def test_the_command_line_takes_them(tmp_path):
    command = f"train {__name__}:Numbered --wrapper {__name__}:Doubled --steps 1 --workers 1"
    more = ["--reset-option", "bonuses=[5]", "--set", "n_steps=8", "--folder", str(tmp_path)]
    assert main([*command.split(), *more, "--quiet"]) == 0
    assert rlnb.open_run(tmp_path).episodes.reward[:2].tolist() == [10, 12]


def test_a_failed_evaluation_is_replayed_on_the_copy_that_failed(tmp_path):
    wrapper = partial(gym.wrappers.TransformReward, func=lambda r: 1 / (r - 4))
    options = {"n_envs": 2, "eval_every": 1, "workers": 1, "reset_options": {"bonuses": [0]}}
    run = failing(tmp_path, Numbered, wrappers=[wrapper], **options).run
    with pytest.raises(ZeroDivisionError):
        run.replay_failure()


@pytest.mark.parametrize(
    ("env", "env_kwargs", "indices"),
    [
        (lambda env_index=9: Numbered(env_index), {}, [0, 1]),
        (gym.envs.registration.EnvSpec("Numbered-v0", f"{__name__}:Numbered"), {}, [0, 1]),
        (Numbered, {"env_index": 7}, [7, 7]),
        (partial(Numbered, env_index=7), {}, [7, 7]),
    ],
)
def test_env_index_is_filled_in_unless_the_user_has_set_it(env, env_kwargs, indices):
    players = Serial(env, QUICK_PPO, env_kwargs=env_kwargs).collector.players
    assert [player.env.unwrapped.env_index for player in players] == indices


class NoOptions(Walk):
    def reset(self, *, seed=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrappers": [Doubled(Walk())]}, "wrappers takes a list of wrapper classes"),
        ({"wrappers": "TimeLimit"}, "wrappers takes a list of wrapper classes"),
        ({"wrappers": [gym.wrappers.TimeLimit]}, r"max_episode_steps.*lambda env: TimeLimit\(env"),
        ({"wrappers": [lambda env: None]}, "among the wrappers, returned None"),
        ({"reset_options": [1]}, "reset_options must be a dict"),
        ({"reset_options": {}}, "reset_options were given, but NoOptions.reset"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rlnb.evaluate(lambda o: 0, NoOptions, **options)
