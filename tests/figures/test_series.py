import numpy as np
import pandas as pd
import pytest

from rlnb.figures.data import Column
from rlnb.figures.series import BUCKETS, Series, thinned, with_gaps


def series_of(values, pieces=1):
    series = Series()
    for end in np.linspace(0, len(values), pieces + 1)[1:].astype(int):
        series.follow(values[:end], np.zeros(end), None)
    return series


@pytest.mark.parametrize("pieces", [1, 97])
def test_every_spike_survives_in_a_million_values(pieces):
    values = np.zeros(1_000_003)
    spikes = {0: 7, 123_457: -5, 600_001: 9, 1_000_002: 3}
    values[list(spikes)] = list(spikes.values())
    rows, lows, highs = series_of(values, pieces).extremes()
    assert BUCKETS / 2 <= len(rows) <= BUCKETS
    assert list((lows + highs)[lows != highs]) == list(spikes.values())
    assert rows[lows != highs] == pytest.approx(list(spikes), abs=len(values) / BUCKETS)


@pytest.mark.parametrize(("count", "window"), [(1, 5), (3, 5), (5, 5), (300, 1), (5000, 20)])
def test_the_moving_average_is_that_of_pandas(count, window):
    values = np.random.default_rng(0).normal(size=count)
    rows, means = series_of(values).average(window)
    assert rows[-1] == count - 1
    assert means == pytest.approx(pd.Series(values).rolling(window, 1).mean()[rows].to_numpy())


def test_a_first_gap_that_comes_late_is_left_out():
    values = np.arange(5000.0)
    values[3000] = np.nan
    series = series_of(values, pieces=10)
    assert series.rows.tolist() == series.values.tolist() == [*range(3000), *range(3001, 5000)]
    assert series.extremes()[2].max() == 4999


def test_a_burst_of_episodes_becomes_one_point_and_gaps_stay():
    x = np.array([101, 102, 103, 501, 502, np.nan, 999, 1000])
    places, means = thinned(x, np.arange(8.0))
    np.testing.assert_array_equal(places, [103, 502, np.nan, 1000])
    assert list(means) == [2, 4, 5, 7]


def test_a_huge_value_spoils_no_later_average():
    _, means = series_of(np.array([1e73, *[1.0] * 50])).average(5)
    assert means[-1] == 1


def test_a_worker_gets_its_own_values_without_gaps():
    series = Series()
    series.follow(np.array([1, 2, np.nan, 4, 5]), np.array([0, 1, 0, 1, 0]), 0)
    assert (list(series.rows), list(series.values)) == ([0, 4], [1, 5])


def test_a_line_breaks_at_a_long_gap_but_not_between_regular_values():
    (broken,) = with_gaps(np.array([0, 10, 20, 500, 510]), np.ones(5))
    assert list(np.isnan(broken)) == [False, False, False, True, False, False]


def test_a_label_is_the_same_whether_or_not_its_block_had_text():
    column = Column("N", 0)
    column.extend(["N", 1, None])
    column.extend(np.array([1.0, 2.5, np.nan]))
    assert column.labels == {"N": 0, "1": 1, "2.5": 2}
