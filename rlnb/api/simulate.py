"""`simulate`: controllers on the same episodes, sample by sample."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlnb._util.arguments import choice, number, whole
from rlnb._util.wording import listing
from rlnb.analysis.evaluate import opened
from rlnb.analysis.rollout import roll_out
from rlnb.analysis.step_response import StepInfo, step_info
from rlnb.analysis.trace import TraceData, tabulate
from rlnb.worker.controller import check_controller

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def simulate(
    controller: Any,
    env: Any,
    *,
    seed: int = 0,
    episodes: int = 1,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    reset_options: dict[str, Any] | None = None,
    max_steps: int = 10_000,
) -> "Trace":
    """Play an episode in this process, and return its trace: a table, a figure and step metrics.

    Args:
        controller: A `Policy`, or any function from an observation to an action, whose `reset()`
            is called before each episode if it has one. A dict of them by name plays each on
            the same episodes.
        env, env_kwargs, wrappers: As for `train`.
        reset_options: Passed to each `reset`. For a plant, its start and its signals.
        seed, episodes: Episode `i` is reset with `seed + i`, as in `evaluate`.
        max_steps: An episode that has not ended by then is cut, with a warning.
    """
    seed, episodes = whole("seed", seed, 0), whole("episodes", episodes)
    max_steps, controllers, played = whole("max_steps", max_steps), _named(controller), []
    with opened(env, env_kwargs, wrappers) as made:
        for name, each in controllers:
            called = f"The policy {name['controller']!r}" if name else "The policy"
            for episode in range(episodes):
                keys = name | ({"episode": episode} if episodes > 1 else {})
                options = seed + episode, max_steps, reset_options
                subject = None if episode else called
                played.append((keys, roll_out(each, made, *options, subject=subject)))
    if not all(trajectory.ended for _, trajectory in played):
        warnings.warn(f"An episode was cut at max_steps={max_steps:,}.", stacklevel=2)
    return Trace(tabulate(played))


def _named(given: Any) -> list[tuple[dict[str, object], Any]]:
    if isinstance(given, list | tuple) or (isinstance(given, Mapping) and not given):
        raise TypeError('Give several controllers by name, like {"PI": pi, "SAC": policy}.')
    if not isinstance(given, Mapping):
        return [({}, check_controller("controller", given))]
    return [
        ({"controller": str(name)}, check_controller(f"The controller {name!r}", each))
        for name, each in given.items()
    ]


class Trace:
    """What `simulate` recorded. As a cell's last line, it shows its figure."""

    def __init__(self, data: TraceData) -> None:
        self._data = data

    @property
    def table(self) -> pd.DataFrame:
        """A row for each sample: `time`, the values then, the action from then on, its `reward`.

        `controller` and `episode` come first, where there are several.
        """
        return self._data.table.copy()

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that has one."""
        return {name: unit for name, unit in self._data.units.items() if unit}

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        *,
        references: Mapping[str, str] | None = None,
    ) -> "Figure":
        """A matplotlib figure with an axis for each signal against time.

        Args:
            names: The columns to draw. By default the states, signals and actions.
            references: {column: its set point}, which is drawn dashed on the same axis. By default
                they are told by names such as `target` and `T_ref`.
        """
        from rlnb.figures.style import style
        from rlnb.figures.trace import plot_trace

        names = [names] if isinstance(names, str) else list(() if names is None else names)
        references = self._data.references() if references is None else references
        for name in (*names, *references, *references.values()):
            choice("name", name, self._data.units)
        with style():
            return plot_trace(self._data, names, references)

    def step_info(
        self,
        name: str,
        reference: str | float | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
        band: float = 0.02,
    ) -> "pd.Series[float] | pd.DataFrame":
        """A step's `rise_time`, `settling_time`, `overshoot`, `steady_state_error` and `iae`.

        The result is a Series, or a DataFrame with a row for each controller and episode. The rise
        goes from 10% to 90% of the step, and the overshoot is in per cent of it. A response that
        never settles gets an infinite settling time, and a warning.

        Args:
            name: The column that responds.
            reference: The set point, as a column's name or a number. The errors need one.
            start, end: The times to look between. By default, from the reference's last step to
                the episode's end.
            band: The response has settled once it stays within this share of the step.
        """
        data, band = self._data, number("band", band, 0, 0.5, above=True)
        choice("name", name, data.units)
        if isinstance(reference, str):
            choice("reference", reference, data.units)
        elif reference is not None:
            reference = number("reference", reference)
        keys, found = [], []
        for key, rows in data.episodes():
            # An episode's last row has no action and no reward, so the ones before still hold.
            held = {n: [*rows[n].iloc[:-1], rows[n].iloc[-2]] for n in (*data.limits, "reward")}
            window, level = _window(rows := rows.assign(**held), reference, start, end)
            t, y = window.time.to_numpy(), _finite(window, name)
            earlier, least_step = rows[rows.time < t[0]], 1e-12 * abs(y[0])
            if isinstance(reference, str) and earlier[reference].tolist()[-1:] == [level]:
                # What is left of an earlier step is no new one.
                least_step += band * np.nan_to_num(earlier[name].max() - earlier[name].min())
            keys.append(key)
            found.append(step_info(t, y, level, band, least_step))
        if unsettled := [
            k for k, i in zip(keys, found, strict=True) if i.settling_time == math.inf
        ]:
            which = listing(" ".join(f"{k} {v!r}" for k, v in key.items()) for key in unsettled)
            warnings.warn(
                f"{name!r} does not settle within {100 * band:.3g}% of its step"
                f"{which and ' for '}{which}, so its settling_time is inf. If it is only slow, "
                "play a longer episode; if it ripples, widen band=.",
                stacklevel=2,
            )
        if not data.keys:
            return pd.Series(found[0], StepInfo._fields, name=name)
        return pd.DataFrame(found, pd.DataFrame(keys).set_index(data.keys).index)

    def __repr__(self) -> str:
        columns = listing(self._data.table.columns)
        return f"<Trace of {len(self._data.table):,} samples: {columns:.200}>"

    def _repr_png_(self) -> Any:
        return self.plot()._repr_png_()  # type: ignore[attr-defined]


def _finite(rows: pd.DataFrame, name: str) -> np.ndarray:
    values = rows[name].to_numpy(float)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        row = rows.iloc[bad[0]]
        whose = f" for controller {row.controller!r}" if "controller" in row else ""
        raise ValueError(
            f"{name!r} is {values[bad[0]]} at time {row.time:g}{whose}, so the step cannot be "
            "measured. Mend the environment, or give a start= and an end= that leave this out."
        )
    return values


def _window(
    rows: pd.DataFrame, reference: str | float | None, start: float | None, end: float | None
) -> tuple[pd.DataFrame, float]:
    """The rows that hold one step, and the reference during it."""
    times = rows.time.to_numpy()
    slack = 1e-6 * (times[1] - times[0])
    first = -math.inf if start is None else number("start", start) - slack
    last = math.inf if end is None else number("end", end) + slack
    rows = rows[(times >= first) & (times <= last)]
    if len(rows) < 3:
        raise ValueError(
            f"A step response needs three samples or more between start={start} and end={end}, "
            f"but the episode has {len(rows)} there. It goes from {times[0]:g} to {times[-1]:g}."
        )
    if not isinstance(reference, str):
        return rows, math.nan if reference is None else reference
    levels = _finite(rows.iloc[:-1], reference)  # A step at the last sample has had no effect.
    steps = np.flatnonzero(np.diff(levels)) + 1
    # With `start` at a step such as t > 100, the reference changes at the second sample.
    if steps.size and (steps[-1] > 1 if start is not None else steps[-1] > len(rows) - 3):
        raise ValueError(
            f"The reference {reference!r} still changes at {rows.time.iloc[steps[-1]]:g}. Give "
            "a start= and an end= between which it is constant."
        )
    return rows.iloc[steps[-1] if steps.size and start is None else 0 :], float(levels[-1])
