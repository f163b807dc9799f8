"""The maths, against values worked out by hand."""

import numpy as np
import pytest

from rlnb.algorithms.returns import advantages


def column(*values):
    return np.array(values)[:, None]


NEVER = column(False, False, False)
MIDDLE = column(False, True, False)


def gains(terminated=NEVER, ended=NEVER, weights=(1, 1, 1), gae_lambda=0.5):
    # Without an end, the errors are 1 + 2 - 2 = 1, 2 + 4 - 4 = 2 and 3 + 8 - 8 = 3.
    return advantages(
        rewards=column(1.0, 2, 3),
        values=column(2.0, 4, 8),
        next_values=column(4.0, 8, 16),
        terminated=terminated,
        ended=ended,
        gamma=0.5,
        gae_lambda=gae_lambda,
        weights=column(*weights),
    )[:, 0].tolist()


def test_gae():
    assert gains() == [1 + 2.75 / 4, 2 + 3 / 4, 3]
    assert gains(gae_lambda=0) == [1, 2, 3]


def test_a_time_limit_stops_the_sum_but_bootstraps():
    assert gains(ended=MIDDLE) == [1.5, 2, 3]


def test_a_termination_does_not_bootstrap():
    assert gains(ended=MIDDLE, terminated=MIDDLE) == [0.5, -2, 3]


def test_vtrace_targets_match_the_papers_sum():
    weights = np.array([0.5, 0.25, 0.8])
    corrections = weights * gains(weights=weights, gae_lambda=1)
    errors = [1, 2, 3]
    expected = [
        sum(0.5 ** (t - s) * weights[s:t].prod() * weights[t] * errors[t] for t in range(s, 3))
        for s in range(3)
    ]
    assert corrections == pytest.approx(expected)
