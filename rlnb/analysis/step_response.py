"""The usual measures of a step response, with the definitions of python-control and MATLAB."""

import math
from typing import NamedTuple

import numpy as np

RISE = (0.1, 0.9)  # shares of the step
# The last part of the time for which a response must stay in the band, to count as settled. Around
# its own last value that is more, because any slow drift stays near its end for a while.
_STAY_AT_REFERENCE, _STAY_ELSEWHERE = 0.1, 0.25


class StepInfo(NamedTuple):
    rise_time: float
    settling_time: float  # infinite if it never settles
    overshoot: float  # per cent of the step
    steady_state_error: float
    iae: float


def step_info(
    t: np.ndarray, y: np.ndarray, reference: float, band: float, least_step: float
) -> StepInfo:
    """Measure a response from its first sample on. `reference` is NaN if there is none.

    The step goes from the first value to the final one. Times between two samples are interpolated.
    """
    t = t - t[0]
    errors = float(reference - y[-1]), float(np.trapezoid(np.abs(reference - y), t))
    goal = y[-1] if math.isnan(reference) else reference
    if abs(goal - y[0]) <= least_step or _is_recovery(t, y, goal):
        return StepInfo(math.nan, math.nan, math.nan, *errors)
    final, settling_time = _settling(t, y, reference, band) or (goal, math.inf)
    share = (y - y[0]) / (final - y[0])
    begin, end = (_first_time_at(t, share, level) for level in RISE)
    rise_time = end - begin if end < math.inf else math.inf
    return StepInfo(rise_time, settling_time, 100 * max(float(share.max()) - 1, 0.0), *errors)


def _is_recovery(t: np.ndarray, y: np.ndarray, goal: float) -> bool:
    """Whether it starts near its goal, is pushed far away by a disturbance, and turns back."""
    error = np.abs(goal - y)
    last = _tail(t, error, _STAY_AT_REFERENCE).max()
    return bool(error[0] < 0.1 * error.max() and last < 0.9 * error.max())


def _settling(
    t: np.ndarray, y: np.ndarray, reference: float, band: float
) -> tuple[float, float] | None:
    """The value at which the response settles and when it does, or None."""
    candidates = [(reference, _STAY_AT_REFERENCE), (float(y[-1]), _STAY_ELSEWHERE)]
    if np.ptp(_tail(t, y, _STAY_ELSEWHERE)) < 0.25 * abs(reference - y[-1]):
        candidates.reverse()  # It has come to rest beside the reference, as under P control.
    for final, stay in candidates:
        if abs(final - y[0]) > 0:
            entry = _settling_time(t, (y - y[0]) / (final - y[0]), band)
            if entry <= (1 - stay) * t[-1]:
                return final, entry
    return None


def _tail(t: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    return np.asarray(values[t >= (1 - share) * t[-1]])


def _first_time_at(t: np.ndarray, share: np.ndarray, level: float) -> float:
    reached = np.flatnonzero(share >= level)
    return _crossing(t, share, reached[0] - 1, level) if reached.size else math.inf


def _settling_time(t: np.ndarray, share: np.ndarray, band: float) -> float:
    last = np.flatnonzero(np.abs(share - 1) > band)[-1]  # The first sample is always outside.
    if last == len(t) - 1:
        return math.inf
    return _crossing(t, share, last, 1 + math.copysign(band, share[last] - 1))


def _crossing(t: np.ndarray, share: np.ndarray, before: int, level: float) -> float:
    part = (level - share[before]) / (share[before + 1] - share[before])
    return float(t[before] + part * (t[before + 1] - t[before]))
