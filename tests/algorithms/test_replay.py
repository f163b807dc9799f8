"""The replay buffer, against values worked out by hand."""

import numpy as np
import pytest

from rlnb.algorithms.replay import ReplayBuffer
from rlnb.policy.experience import Experience


def buffer(capacity=100):
    return ReplayBuffer(capacity, np.zeros(1, "f4"), np.zeros(1, "f4"), gamma=0.5)


def fragment(*rewards, copy=0, continued=True, ended=(), terminated=(), **extras):
    """One copy's steps. A step's reward is its observation too, and minus its next one."""
    column = np.array(rewards, float)[:, None]
    flags = np.isin(column, terminated), np.isin(column, [*ended, *terminated])
    rows = column[..., None].astype("f4")
    extras = {name: np.array(values)[:, None] for name, values in extras.items()}
    ends = np.array([copy]), np.array([continued])
    return Experience(*ends, rows, rows, column, -rows, *flags, extras)


def transitions(replay, n_steps=3):
    """For each step: the sum of rewards, the discount on what follows, and the last step."""
    batch = replay.sample(np.random.default_rng(0), 500, n_steps)
    rest = batch["rewards"], batch["discounts"], -batch["next_observations"][:, 0]
    return dict(zip(batch["observations"][:, 0].tolist(), zip(*rest, strict=True), strict=True))


@pytest.mark.parametrize("cut", [1, 2, 3])
@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ({}, [(2.75, 0.125, 3), (3.5, 0.25, 3), (3, 0.5, 3)]),
        ({"ended": [2]}, [(2, 0.25, 2), (2, 0.5, 2), (3, 0.5, 3)]),
        ({"terminated": [2]}, [(2, 0, 2), (2, 0, 2), (3, 0.5, 3)]),
    ],
)
def test_n_step_returns_end_with_the_episode_and_not_with_the_fragment(cut, end, expected):
    replay, rewards = buffer(), [1, 2, 3]
    replay.add(fragment(*rewards[:cut], **end))
    replay.add(fragment(10, 20, copy=1))  # another worker's, as in async mode
    if rewards[cut:]:
        replay.add(fragment(*rewards[cut:], continued=not (end and cut == 2), **end))
    assert [transitions(replay)[step] for step in rewards] == expected


def test_the_ring_keeps_the_newest_steps_and_their_links():
    replay = buffer(5)
    for rewards in np.split(np.arange(18), [3, 11, 14]):
        replay.add(fragment(*rewards))
    last_steps = {step: last for step, (*_, last) in transitions(replay).items()}
    assert last_steps == {13: 15, 14: 16, 15: 17, 16: 17, 17: 17}
    assert replay.rows(13, 100)["rewards"].tolist() == [13, 14]  # up to where the ring wraps


def test_restored_rows_keep_their_links_but_none_across_a_gap_or_the_resume():
    saved, whole, holed = buffer(), buffer(), buffer()
    saved.add(fragment(*range(6)))
    for first in (0, 2, 4):
        whole.restore(saved.rows(first, 2), after_gap=False)
    assert transitions(whole) == transitions(saved)
    holed.restore(saved.rows(0, 2), after_gap=False)
    holed.restore(saved.rows(4, 2), after_gap=True)
    holed.add(fragment(6))
    assert {k: v[2] for k, v in transitions(holed).items()} == {0: 1, 1: 1, 4: 5, 5: 5, 6: 6}


def test_rows_of_format_1_serve_as_the_transitions_that_they_were():
    replay, rows = buffer(), np.float32([[1], [2]])
    old = {"rewards": np.float32([7, 8]), "discounts": np.float32([0.125, 0.25])}
    replay.restore(
        {"observations": rows, "actions": rows, "next_observations": -rows, **old}, False
    )
    assert transitions(replay) == {1: (7, 0.125, 1), 2: (8, 0.25, 2)}


def test_extras_stay_with_their_step():
    replay = buffer()
    replay.add(fragment(1, 2, 3, note=[10, 20, 30]))
    batch = replay.sample(np.random.default_rng(0), 20, n_steps=2)
    assert (batch["note"] == 10 * batch["observations"][:, 0]).all()


@pytest.mark.parametrize(
    ("prefer_recent", "newest_quarter", "oldest_tenth"), [(False, 0.25, 0.1), (True, 0.5, 0.051)]
)
def test_recent_steps_can_be_preferred_and_none_is_forgotten(
    prefer_recent, newest_quarter, oldest_tenth
):
    replay = buffer(100)
    replay.add(fragment(*range(130)))
    drawn = replay.sample(np.random.default_rng(0), 50_000, 1, prefer_recent)["rewards"]
    assert set(drawn) == set(range(30, 130))
    assert (drawn >= 105).mean() == pytest.approx(newest_quarter, abs=0.01)
    assert (drawn < 40).mean() == pytest.approx(oldest_tenth, abs=0.005)
