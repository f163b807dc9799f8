"""An environment from differential equations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlnb._util.arguments import number, whole
from rlnb._util.wording import suggest
from rlnb.envs.arguments import LARGEST, Array, names_for, vector
from rlnb.envs.plant import Hook, Plant, extras_of
from rlnb.envs.signals import SignalSource, values_at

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
    Each also gets `signals`, `rng` or `previous_action`, if it has a further parameter of that
    name without a default. `dynamics` can get only `signals`.

    Args:
        dynamics: Returns the derivative of the state.
        initial_state: The state at t = 0, or a function that draws it from a NumPy generator.
        action_limits: One (low, high) pair for each action.
        action_choices: In place of `action_limits`, the values that the action chooses among.
        sample_time: Seconds from one action to the next.
        reward: Returns the reward for the sample.
        observe: Returns what the agent sees. By default, the state.
        terminate: Returns True to end the episode.
        info: Returns a dict of statistics.
        signals: Set points and disturbances by name, or a function that draws such a dict from a
            NumPy generator. Each is a number, a function of time, or a Series indexed by seconds.
        max_steps: The episode is truncated after this many samples.
        delay: Samples that an action takes to reach the plant. Those on their way are appended
            to the observation.
        solver: "RK4", or a method of SciPy's `solve_ivp`: "Radau", "BDF" and "LSODA" suit stiff
            plants.
        substeps: RK4 steps in each sample.
        tolerance: Relative tolerance of SciPy's solvers; the absolute one is a thousandth of it.
        state_names, action_names, observation_names: A name for each element, for traces, `track`
            and error messages.
        units: {name: unit}, for the labels of figures. Nothing is converted.

    Attributes:
        t: The time in seconds.
        state: The state, an array.
    """

    _start_option = "state"
    _keys: Sequence[str] = ()  # The states' names. A plant that release 1.0 pickled has none.
    _dynamics_takes_signals = False

    def __init__(
        self,
        dynamics: Hook[ArrayLike],
        *,
        initial_state: ArrayLike | Callable[[np.random.Generator], ArrayLike],
        action_limits: ArrayLike | None = None,
        action_choices: ArrayLike | None = None,
        sample_time: float,
        reward: Hook[float],
        observe: Hook[ArrayLike] | None = None,
        terminate: Hook[bool] | None = None,
        info: Hook[Mapping[str, Any]] | None = None,
        signals: SignalSource | None = None,
        max_steps: int = 200,
        delay: int = 0,
        solver: str = "RK4",
        substeps: int = 4,
        tolerance: float = 1e-6,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        observation_names: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        self._dynamics_takes_signals = bool(extras_of("dynamics", dynamics, ["signals"]))
        if str(solver).lower() not in SOLVERS:
            raise ValueError(f"There is no solver {solver!r}. {suggest(solver, SOLVERS.values())}")
        self._dynamics, self._initial_state = dynamics, initial_state
        self._solver = SOLVERS[solver.lower()]
        self._substeps = whole("substeps", substeps)
        self._tolerance = number("tolerance", tolerance, 0, above=True)
        example = self._draw(np.random.default_rng(0))
        self._keys = names_for("state", state_names, example.size)
        self._names = [
            f"state[{index}]" if state_names is None else f"state {key!r}"
            for index, key in enumerate(self._keys)
        ]
        super().__init__(
            example,
            action_limits=action_limits,
            action_choices=action_choices,
            sample_time=sample_time,
            reward=reward,
            observe=observe,
            terminate=terminate,
            info=info,
            signals=signals,
            max_steps=max_steps,
            delay=delay,
        )
        self._check_signals(())
        self._set_names(self._keys, action_names, observation_names, units)

    def _draw(self, rng: np.random.Generator) -> Array:
        given = self._initial_state
        return _finite("initial_state", self._ordered(given(rng) if callable(given) else given))

    def _ordered(self, state: Any) -> Any:
        """A Series with the states' names, such as a row of a log, may have them in any order."""
        is_named = hasattr(state, "iloc") and set(state.index) == set(self._keys)
        return state.loc[list(self._keys)] if is_named else state

    def _start(self, given: Any) -> None:
        self.state = self._draw(self.np_random)
        if given is None:
            return
        if isinstance(given, Mapping):
            for name in given.keys() - self._keys:
                raise ValueError(f'The option "state" names {name!r}. {suggest(name, self._keys)}')
            given = [given.get(name, drawn) for name, drawn in self._named_state().items()]
        state = _finite('The option "state"', self._ordered(given))
        if state.size != self.state.size:
            raise ValueError(
                f'The option "state" has {state.size} element(s), but the state has '
                f"{self.state.size}. Give them all, or a dict of some by name."
            )
        self.state = state

    def _check_signals(self, added: Collection[str]) -> None:
        for name in self._signals:
            if name in added:
                raise ValueError(
                    f'The option "signals" names {name!r}, which the plant does not have. '
                    + suggest(name, [other for other in self._signals if other not in added])
                )
            if name in self._keys:
                raise ValueError(f"{name!r} names both a signal and a state. Rename one of them.")

    def _named_state(self) -> dict[str, Any]:
        return dict(zip(self._keys, self.state.tolist(), strict=False))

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

    def _fixed_steps(self, slope: Slope, finer: int = 1) -> Array:
        state, h = self.state, self.sample_time / (count := finer * self._substeps)
        for substep in range(count):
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
        extras = {"signals": self._signals_during(t)} if self._dynamics_takes_signals else {}
        try:
            slope = vector("The result of dynamics()", self._dynamics(t, *given, **extras))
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

    def _signals_during(self, t: float) -> dict[str, Any]:
        """Read from just inside the sample, so that a jump at its edge acts on one side only."""
        margin = 1e-9 * self.sample_time
        inside = min(max(t, self.t + margin), self.t + self.sample_time - margin)
        return values_at(self._signals, inside)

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


def _finite(name: str, value: Any) -> Array:
    state = vector(name, value)
    if not state.size or not np.isfinite(state).all():
        raise ValueError(f"{name} must hold finite numbers, but it is {state}.")
    return state


def next_state_twice(env: ODEEnv, action: Any) -> tuple[Array, Array, Array] | None:
    """The state, and the next by RK4 as it is set and with far finer steps. Nothing moves.

    None with another solver, or where the plant blows up.
    """
    slope = partial(env._slope, action=env._legal(action))
    with suppress(RuntimeError), np.errstate(all="ignore"):
        if env._solver == "RK4":
            return env.state, env._fixed_steps(slope), env._fixed_steps(slope, finer=8)
    return None


def unstable_rate(env: ODEEnv, action: Any) -> float:
    """The size of the plant's fastest eigenvalue here for which RK4 is unstable, or else 0."""
    if env._solver != "RK4":
        return 0.0
    slope = partial(env._slope, env.t, action=env._legal(action))
    state, h = env.state, env.sample_time / env._substeps

    def rate(share: float) -> float:
        nudges, usual = share * (np.abs(state) + 1e-3), slope(state)
        jacobian = np.array([slope(state + nudge) - usual for nudge in np.diag(nudges)]).T / nudges
        z = h * np.linalg.eigvals(jacobian)
        growth = np.abs(1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24)
        # Within 2.6 RK4 is stable for every mode that decays, and follows those that grow.
        unstable = (np.abs(z) > 2.6) & (growth > np.maximum(1, np.exp(z.real)))
        return float(np.abs(z[unstable]).max(initial=0) / h)

    with suppress(Exception), np.errstate(all="ignore"):  # A nudge may leave the model's range.
        # At a jump in the dynamics, the Jacobian depends on the nudge and means nothing.
        if (found := rate(1e-6)) and abs(rate(1e-4) - found) < 0.1 * found:
            return found
    return 0.0
