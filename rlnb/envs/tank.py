"""A demo task in SI units, with a set point and a disturbance: a heated tank."""

from functools import partial
from typing import Any

import numpy as np

from rlnb.envs.arguments import Array
from rlnb.envs.ode import ODEEnv
from rlnb.envs.signals import Signals

MASS = 200.0  # kg of water
HEAT_CAPACITY = 4180.0  # J/(kg K)
INLET = 300.0  # K
MOST_HEAT = 4e5  # W
HEATER_LAG = 10.0  # s
USUAL_FLOW = 1.0  # kg/s
HEAT_PER_KELVIN = 2e5  # W of a jump in heat that cost as much as 1 K of error


class HeatedTank(ODEEnv):
    """Bring a stirred tank of water to a set point, and hold it there when the flow changes.

    200 kg of water are fed at 300 K. The action `heat` is 0 to 400 kW, which the heater's `power`
    follows with a lag of 10 s. An episode starts at rest, with `T` between 345 and 355 K. Its
    signals are the set point `target`, from 340 to 360 K, and the `flow`, which steps from 1 kg/s
    to between 0.7 and 1.3 kg/s after 200 to 350 s.

    The observation is the `error` (`target` less `T`), `T`, `power` and `flow`. The reward is minus
    the error's size in kelvin, less 1 for each 200 kW between `heat` and `power`, so that chatter
    does not pay. An episode is truncated after `max_steps` samples of 5 s.
    """

    def __init__(self, *, max_steps: int = 100) -> None:
        super().__init__(
            _dynamics,
            initial_state=_at_rest,
            signals=_draw_signals,
            action_limits=[(0, MOST_HEAT)],
            sample_time=5.0,
            reward=_reward,
            observe=_observe,
            max_steps=max_steps,
            substeps=2,
            state_names=["T", "power"],
            action_names=["heat"],
            observation_names=["error", "T", "power", "flow"],
            units={
                "T": "K",
                "target": "K",
                "error": "K",
                "power": "W",
                "heat": "W",
                "flow": "kg/s",
            },
        )


def _cooling(temperature: float, flow: float) -> float:
    return flow * HEAT_CAPACITY * (temperature - INLET)


def _dynamics(t: float, state: Array, action: Array, signals: Signals) -> list[float]:
    temperature, power = state
    warming = (power - _cooling(temperature, signals["flow"])) / (MASS * HEAT_CAPACITY)
    return [warming, (action[0] - power) / HEATER_LAG]


def _at_rest(rng: np.random.Generator) -> list[float]:
    temperature = rng.uniform(345, 355)
    return [temperature, _cooling(temperature, USUAL_FLOW)]


def _flow(t: float, *, change_at: float, to: float) -> float:
    return USUAL_FLOW if t < change_at else to


def _draw_signals(rng: np.random.Generator) -> dict[str, Any]:
    flow = partial(_flow, change_at=5.0 * rng.integers(40, 71), to=rng.uniform(0.7, 1.3))
    return {"target": rng.uniform(340, 360), "flow": flow}


def _reward(t: float, state: Array, action: Array, signals: Signals) -> float:
    temperature, power = state
    return -float(abs(signals["target"] - temperature) + abs(action[0] - power) / HEAT_PER_KELVIN)


def _observe(t: float, state: Array, action: Array, signals: Signals) -> list[float]:
    return [signals["target"] - state[0], *state, signals["flow"]]
