"""A table whose rows are not what `from_table` would take them for."""

import numpy as np
import pandas as pd
import pytest

from rlnb import Dataset

pytestmark = pytest.mark.filterwarnings("error")
STEPS = np.arange(20)


def log(time, **more):
    return pd.DataFrame({"time": time, "x": STEPS, "u": 0, "r": 1, "end": STEPS == 19, **more})


def dated(day, **options):
    return log(pd.date_range(f"2020-01-{day}", periods=20, freq="5s", **options))


def read(*logs, **options):
    return Dataset.from_table(pd.concat(logs, ignore_index=True), ["x"], ["u"], "r", **options)


@pytest.mark.parametrize(
    "logs",
    [
        (log(0.5 * STEPS), log(0.5 * STEPS)),
        (dated(2), dated(1)),
        (dated(1, tz="UTC"), dated(2, tz="UTC")),
    ],
)
def test_the_joint_of_two_logs_shows_in_their_time(logs):
    with pytest.warns(UserWarning, match="jumps between rows 19 and 20 .* episode=") as caught:
        read(*logs)
    assert [each.filename for each in caught] == [__file__]
    read(*(each.assign(run=number) for number, each in enumerate(logs)), episode="run")
    read(*logs, terminated="end")
    Dataset.from_table(pd.concat(logs), ["x"], ["u"])  # Imitation takes each row alone.


def test_two_logs_that_number_their_episodes_alike():
    with pytest.warns(UserWarning, match="jumps between rows 9 and 20"):
        read(*[log(STEPS, run=STEPS // 10)] * 2, episode="run")


def test_one_log_has_no_joint():
    read(log(STEPS), log(STEPS + 20))  # in two files
    read(log(STEPS + (STEPS > 9)))  # with a lost sample
    read(log(STEPS // 3))  # with a coarse clock
    read(log(1.5**STEPS))  # with no sample time
    Dataset.from_table(log(STEPS % 7), ["time"], ["u"], "r")  # of an observed time of day


def test_a_set_of_columns_has_no_order():
    with pytest.raises(TypeError, match="a set has no order"):
        Dataset.from_table(log(STEPS), {"x", "r"}, ["u"])
