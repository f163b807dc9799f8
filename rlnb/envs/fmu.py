"""An environment from a Functional Mock-up Unit."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlnb._util.wording import listing, suggest
from rlnb.envs.arguments import LARGEST, Array, limit_pairs
from rlnb.envs.fmu_description import NOT_NUMBERS, Description, Variable, describe
from rlnb.envs.fmu_session import Session
from rlnb.envs.fmu_unit import UnitError, Values
from rlnb.envs.plant import Hook, Plant

Outputs = dict[str, Any]
StartValues = Mapping[str, Any]


class FMUEnv(Plant[Outputs]):
    """An environment from an FMI 2.0 or 3.0 co-simulation unit. Needs rlnb's `fmu` extra.

        env = FMUEnv(
            "tank.fmu",
            inputs=["valve"],
            outputs=["level"],
            start_values=lambda rng: {"level0": rng.uniform(0, 2)},
            sample_time=0.1,
            reward=lambda t, state, action: -abs(state["level"] - 1),
        )

    `reward`, `observe`, `terminate` and `info` are functions of (t, state, action), as for
    `ODEEnv`. Here `state` is a dict of the `outputs` at the end of a sample, and `action` is one
    flat array of the `inputs` held during it. The unit is loaded at the first `reset()`.

    Args:
        path: The .fmu file.
        inputs: The variables that the action sets, in order. By default, all inputs.
        outputs: The variables to read, of any causality. By default, all outputs.
        start_values: Parameters and start values by name, or a function that draws such a dict
            from a NumPy generator for each episode.
        action_limits: {input: (low, high)}, or one pair for each element of the action.
            By default, the inputs' min and max in the model description.
        sample_time: Seconds from one action to the next.
        reward: Returns the reward for the sample.
        observe: Returns what the agent sees. By default, the outputs in order. It is called
            once with all outputs at 1, to learn the size of its result.
        terminate: Returns True to end the episode. The unit can end it too.
        info: Returns a dict of statistics.
        max_steps: The episode is truncated after this many samples.
        delay: Samples that an action takes to reach the plant. Those on their way are appended
            to the observation.
        reload: Load the unit anew for every episode. Only for a unit whose reset reports success
            but keeps old state; one whose reset fails is reloaded anyway.

    Attributes:
        t: The unit's time in seconds.
        state: The outputs by name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        start_values: StartValues | Callable[[np.random.Generator], StartValues] | None = None,
        action_limits: Mapping[str, tuple[ArrayLike, ArrayLike]] | ArrayLike | None = None,
        sample_time: float,
        reward: Hook[Outputs, float],
        observe: Hook[Outputs, ArrayLike] | None = None,
        terminate: Hook[Outputs, bool] | None = None,
        info: Hook[Outputs, Mapping[str, Any]] | None = None,
        max_steps: int = 200,
        delay: int = 0,
        reload: bool = False,
    ) -> None:
        given = Path(path).expanduser()
        # As text, because a Path that was pickled on Windows does not load on a Linux cluster.
        self._paths = given.as_posix(), given.absolute().as_posix()
        self._model = model = describe(given)
        self._inputs = _inputs(model, inputs)
        self._outputs = _signals(model, "outputs", model.outputs if outputs is None else outputs)
        self._start_values = {} if start_values is None else start_values
        self._reload = reload
        self._session: Session | None = None
        self._draw(np.random.default_rng(0))  # So that a wrong name is reported now.
        super().__init__(
            {output.name: output.decode(np.ones(output.size)) for output in self._outputs},
            action_limits=_limits(self._inputs, {} if action_limits is None else action_limits),
            sample_time=sample_time,
            reward=reward,
            observe=observe,
            terminate=terminate,
            info=info,
            max_steps=max_steps,
            delay=delay,
            start_time=model.start_time,
        )
        _check_sample_time(model, self.sample_time)

    def close(self) -> None:
        """Free the unit and remove its unpacked files. A later `reset()` loads it again."""
        session, self._session, self._running = self._session, None, False
        if session is not None:
            session.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_session": None, "_running": False}

    def _draw(self, rng: np.random.Generator) -> Values:
        given = self._start_values(rng) if callable(self._start_values) else self._start_values
        if not isinstance(given, Mapping) or any(map(callable, given.values())):
            raise TypeError(
                "start_values must be a dict of names and values, or a function that draws one, "
                f'such as lambda rng: {{"mass": rng.uniform(1, 2)}}, not {given!r}.'
            )
        find = self._model.find
        return {name: find(name, "start_values").encode_start(given[name]) for name in given}

    def _unpack(self) -> Session:
        # The path as given finds a cluster's copy; the absolute one survives a change of folder.
        given, absolute = map(Path, self._paths)
        session = Session(given if given.exists() or not absolute.exists() else absolute)
        self._model = session.description
        for old in self._inputs + self._outputs:
            new = self._model.variables.get(old.name)
            if new is None or (new.kind, new.shape) != (old.kind, old.shape):
                session.close()
                raise RuntimeError(
                    f"{self._model.name} has changed since this FMUEnv was made: {old.name!r} is "
                    "gone, or has another type or shape. Make the FMUEnv again."
                )
        return session

    def _start(self) -> None:
        if self._session is None:
            self._session = self._unpack()
        values = self._draw(self.np_random)
        try:
            unit = self._session.fresh_unit(self._reload)
        except UnitError as error:
            fix = "Check that the libraries, tools and licences that it needs are on this machine."
            raise self._failure("could not be loaded", error, fix) from None
        try:
            outputs = unit.start(values, [output.name for output in self._outputs])
        except UnitError as error:
            fix = f"Check the start values: {values}."
            raise self._failure(f"could not start at t = {self.t:g} s", error, fix) from None
        self._read(outputs, self.t)

    def _advance(self, action: Array) -> bool:
        assert self._session is not None
        inputs, names = self._split(action), [output.name for output in self._outputs]
        try:
            outputs, ended = self._session.unit.step(self.t, self.sample_time, inputs, names)
        except UnitError as error:
            what = f"failed in the step from t = {self.t:g} s, with the inputs {inputs}"
            fix = (
                "Try narrower action_limits, a shorter sample_time, or a `terminate` that ends "
                "the episode before the model leaves its valid range."
            )
            raise self._failure(what, error, fix) from None
        self._read(outputs, self.t + self.sample_time)
        return ended

    def _flat_state(self) -> Array:
        return np.concatenate([np.ravel(self.state[output.name]) for output in self._outputs])

    def _state_names(self) -> list[str]:
        return [repr(output.name) for output in self._outputs for _ in range(output.size)]

    def _split(self, action: Array) -> Values:
        numbers = iter(action.tolist())
        return {v.name: v.encode([next(numbers) for _ in range(v.size)]) for v in self._inputs}

    def _read(self, outputs: Values, t: float) -> None:
        for name, numbers in outputs.items():
            if not all(abs(number) < LARGEST for number in numbers):
                raise RuntimeError(
                    f"{name!r} of {self._model.name} blew up at t = {t:g} s: it is "
                    f"{listing(numbers)}. If the plant is unstable, end the episode sooner with "
                    "`terminate`. If it is stiff, export it with a smaller step or a stiff solver."
                )
        self.state = {output.name: output.decode(outputs[output.name]) for output in self._outputs}

    def _failure(self, what: str, error: UnitError, fix: str) -> RuntimeError:
        """The error for the user. The instance is dropped, so that the next episode can run."""
        assert self._session is not None
        self._session.discard_unit()
        cause, lines = error.args
        log = "\n  ".join(["The unit's log:", *lines]) if lines else "The unit left no log."
        return RuntimeError(f"{self._model.name} {what}. {cause.rstrip('.')}.\n{log}\n{fix}")


def _signals(model: Description, argument: str, names: Iterable[str]) -> list[Variable]:
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise ValueError(f"{argument} must name at least one variable of {model.name}.")
    variables = [model.find(name, argument) for name in names]
    for variable in variables:
        if variable.kind in NOT_NUMBERS:
            raise ValueError(
                f"{argument} takes only numbers, but {variable.name!r} is a {variable.kind}."
            )
        if names.count(variable.name) > 1:
            raise ValueError(f"{argument} names {variable.name!r} twice.")
    return variables


def _inputs(model: Description, names: Sequence[str] | None) -> list[Variable]:
    variables = _signals(model, "inputs", model.inputs if names is None else names)
    for variable in variables:
        if variable.causality != "input":
            raise ValueError(
                f"{variable.name!r} is not an input of {model.name}: its causality is "
                f"{variable.causality!r}. {suggest(variable.name, model.inputs)}"
            )
    return variables


def _limits(inputs: list[Variable], given: Any) -> Array:
    names = [variable.name for variable in inputs]
    if not isinstance(given, Mapping):
        pairs, size = limit_pairs(given), sum(variable.size for variable in inputs)
        if len(pairs) != size:
            raise ValueError(
                f"action_limits has {len(pairs)} pair(s), but the action has {size} element(s), "
                f"for {listing(names)}."
            )
        return pairs
    for name in given:
        if name not in names:
            raise ValueError(
                f"action_limits names {name!r}, which is not among the inputs. "
                + suggest(name, names)
            )
    return np.concatenate([_limits_of(variable, given.get(variable.name)) for variable in inputs])


def _limits_of(variable: Variable, given: Any) -> Array:
    example = f"action_limits={{{variable.name!r}: (low, high)}}"
    try:
        low, high = (
            np.broadcast_to(np.ravel(limit).astype(np.float64), variable.size)
            for limit in ((variable.low, variable.high) if given is None else given)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"Pass {example}, each one number or {variable.size} of them, not {given!r}."
        ) from None
    # Exporters write the largest double where they mean "no limit".
    if not ((low > -LARGEST) & (low < high) & (high < LARGEST)).all():
        source = "The model description" if given is None else "action_limits"
        raise ValueError(
            f"{source} gives {variable.name!r} no finite range: from {low} to {high}. "
            f"Pass {example}, with low below high."
        )
    return np.column_stack([low, high])


def _check_sample_time(model: Description, sample_time: float) -> None:
    if not model.fixed_step:
        return
    nearest = max(1, round(sample_time / model.fixed_step)) * model.fixed_step
    if not math.isclose(nearest, sample_time, rel_tol=1e-6):
        raise ValueError(
            f"sample_time is {sample_time:g} s, but {model.name} moves in fixed steps of "
            f"{model.fixed_step:g} s. Use a multiple of that, such as {nearest:g}."
        )
