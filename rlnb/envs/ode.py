"""An environment from differential equations."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlnb._util.arguments import number, whole
from rlnb._util.wording import suggest
from rlnb.envs.arguments import LARGEST, Array, vector
from rlnb.envs.plant import Hook, Plant, check_hook

SOLVERS = {
    name.lower(): name for name in ("RK4", "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
}

Slope = Callable[[float, Array], Array]


def rk4(slope: Slope, t: float, x: Array, h: float) -> Array:
    """One step of the classical Runge-Kutta method."""
    k1 = slope(t, x)
    k2 = slope(t + h / 2, x + h / 2 * k1)
    k3 = slope(t + h / 2, x + h / 2 * k2)
    k4 = slope(t + h, x + h * k3)
    return x + h / 6 * (k1 + 2 * (k2 + k3) + k4)


class ODEEnv(Plant[Array]):
    """An environment from differential equations, with the action held between samples.

        env = ODEEnv(
            lambda t, state, action: [state[1], action[0]],
            initial_state=lambda rng: rng.uniform(-1, 1, size=2),
            action_limits=[(-1, 1)],
            sample_time=0.1,
            reward=lambda t, state, action: -state[0] ** 2,
        )

    `reward`, `observe`, `terminate` and `info` are functions of (t, state, action), like
    `dynamics`. They get the time and state at the end of a sample, and the action held during it.

    Args:
        dynamics: Returns the derivative of the state.
        initial_state: The state at t = 0, or a function that draws it from a NumPy generator.
        action_limits: One (low, high) pair for each action.
        sample_time: Seconds from one action to the next.
        reward: Returns the reward for the sample.
        observe: Returns what the agent sees. By default, the state.
        terminate: Returns True to end the episode.
        info: Returns a dict of statistics.
        max_steps: The episode is truncated after this many samples.
        delay: Samples that an action takes to reach the plant. Those on their way are appended
            to the observation.
        solver: "RK4", or a method of SciPy's `solve_ivp`: "Radau", "BDF" and "LSODA" suit stiff
            plants.
        substeps: RK4 steps in each sample.
        tolerance: Relative tolerance of SciPy's solvers; the absolute one is a thousandth of it.
        state_names: A name for each element of the state, for error messages.

    Attributes:
        t: The time in seconds.
        state: The state, an array.
    """

    def __init__(
        self,
        dynamics: Hook[Array, ArrayLike],
        *,
        initial_state: ArrayLike | Callable[[np.random.Generator], ArrayLike],
        action_limits: ArrayLike,
        sample_time: float,
        reward: Hook[Array, float],
        observe: Hook[Array, ArrayLike] | None = None,
        terminate: Hook[Array, bool] | None = None,
        info: Hook[Array, Mapping[str, Any]] | None = None,
        max_steps: int = 200,
        delay: int = 0,
        solver: str = "RK4",
        substeps: int = 4,
        tolerance: float = 1e-6,
        state_names: Sequence[str] | None = None,
    ) -> None:
        check_hook("dynamics", dynamics)
        if str(solver).lower() not in SOLVERS:
            raise ValueError(f"There is no solver {solver!r}. {suggest(solver, SOLVERS.values())}")
        self._dynamics, self._initial_state = dynamics, initial_state
        self._solver = SOLVERS[solver.lower()]
        self._substeps = whole("substeps", substeps)
        self._tolerance = number("tolerance", tolerance, 0, above=True)
        example = self._draw(np.random.default_rng(0))
        self._names = _names(state_names, example.size)
        super().__init__(
            example,
            action_limits=action_limits,
            sample_time=sample_time,
            reward=reward,
            observe=observe,
            terminate=terminate,
            info=info,
            max_steps=max_steps,
            delay=delay,
        )

    def _draw(self, rng: np.random.Generator) -> Array:
        given = self._initial_state
        state = vector("initial_state", given(rng) if callable(given) else given)
        if not state.size or not np.isfinite(state).all():
            raise ValueError(f"initial_state must hold finite numbers, but it is {state}.")
        return state

    def _start(self) -> None:
        self.state = self._draw(self.np_random)

    def _flat_state(self) -> Array:
        return self.state

    def _state_names(self) -> list[str]:
        return self._names

    def _advance(self, action: Array) -> bool:
        integrate = self._fixed_steps if self._solver == "RK4" else self._adaptive_steps
        with np.errstate(all="ignore"):  # `_check` says more than NumPy's warnings would.
            state = integrate(partial(self._slope, action=action))
        self._check(self.t + self.sample_time, state)
        self.state = state
        return False

    def _fixed_steps(self, slope: Slope) -> Array:
        state, h = self.state, self.sample_time / self._substeps
        for substep in range(self._substeps):
            state = rk4(slope, self.t + substep * h, state, h)
        return state

    def _adaptive_steps(self, slope: Slope) -> Array:
        from scipy.integrate import solve_ivp

        span = (self.t, self.t + self.sample_time)
        solution = solve_ivp(
            slope, span, self.state, self._solver, rtol=self._tolerance, atol=self._tolerance / 1e3
        )
        state: Array = solution.y[:, -1].copy()
        if not solution.success:
            raise self._blow_up(
                solution.t[-1], state, f"{self._solver} gave up: {solution.message}"
            )
        return state

    def _slope(self, t: float, state: Array, action: Array) -> Array:
        # Checked at every stage, or one infinity would spread to all states and hide the culprit.
        self._check(t, state)
        given = state.copy(), action.copy()  # dynamics() may change them in place
        try:
            slope = vector("The result of dynamics()", self._dynamics(t, *given))
        except OverflowError as error:
            raise self._blow_up(t, state, "dynamics() overflowed.") from error
        if slope.size != state.size:
            raise ValueError(
                f"dynamics() returned {slope.size} derivative(s) at t = {t:g} s, but the state "
                f"has {state.size} element(s). Return one derivative for each."
            )
        if np.isnan(slope).any():
            raise RuntimeError(
                f"The derivative of {self._names[np.isnan(slope).argmax()]} is NaN at t = {t:g} s, "
                f"for the state {state} and the action {action}. Look in dynamics() for 0/0, "
                "or for the root or logarithm of a negative number."
            )
        return slope

    def _check(self, t: float, state: Array) -> None:
        if not np.abs(state).max() < LARGEST:
            raise self._blow_up(t, state)

    def _blow_up(self, t: float, state: Array, cause: str = "") -> RuntimeError:
        worst = int(np.abs(state).argmax())
        sentences = [
            f"{self._names[worst]} blew up at t = {t:g} s: it reached {state[worst]:.3g}, "
            f"from {self.state[worst]:.3g} at t = {self.t:g} s.",
            cause,
            "If the plant is unstable, end the episode sooner with `terminate`.",
        ]
        if self._solver not in ("Radau", "BDF", "LSODA"):
            more_steps = ", or more `substeps`" if self._solver == "RK4" else ""
            sentences.append(f'If it is stiff, use solver="LSODA"{more_steps}.')
        return RuntimeError(" ".join(filter(None, sentences)))


def _names(given: Sequence[str] | None, size: int) -> list[str]:
    if given is None:
        return [f"state[{index}]" for index in range(size)]
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != size:
        raise ValueError(f"state_names has {len(names)} name(s), but the state has {size}.")
    return [f"state {name!r}" for name in names]
