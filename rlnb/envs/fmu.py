"""An environment from a Functional Mock-up Unit."""

import math
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from rlnb._util.wording import listing, suggest
from rlnb.envs.arguments import LARGEST, Array, choice_rows, limit_pairs, vector
from rlnb.envs.fmu_description import NOT_NUMBERS, Description, Variable, describe
from rlnb.envs.fmu_session import Session
from rlnb.envs.fmu_unit import UnitError, Values
from rlnb.envs.plant import Hook, Plant
from rlnb.envs.signals import SignalSource, draw, prepare, values_at
from rlnb.policy.labels import element_names

Outputs = dict[str, Any]
StartValues = Mapping[str, Any]


class FMUEnv(Plant[Outputs]):
    """An environment from an FMI 2.0 or 3.0 unit. Needs rlnb's `fmu` extra.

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
        inputs: The inputs and tunable parameters that the action sets, in order. By default, all
            inputs that no signal drives. A bus's name stands for all its members.
        outputs: The variables or buses to read, of any causality. By default, all outputs.
        start_values: Parameters and start values by name, or a function that draws such a dict
            from a NumPy generator for each episode.
        action_limits: {input: (low, high)}, or one pair for each element of the action.
            By default, the inputs' min and max in the model description.
        action_choices: In place of `action_limits`, the values that the action chooses among.
        sample_time: Seconds from one action to the next.
        reward: Returns the reward for the sample.
        observe: Returns what the agent sees. By default, the outputs in order. It is called
            once with all outputs at 1, to learn the size of its result.
        terminate: Returns True to end the episode. The unit can end it too.
        info: Returns a dict of statistics.
        signals: As for `ODEEnv`. One that is named like an input or a tunable parameter drives it.
        max_steps: The episode is truncated after this many samples.
        delay: Samples that an action takes to reach the plant. Those on their way are appended
            to the observation.
        reload: Load the unit anew for every episode. Only for a unit whose reset reports success
            but keeps old state; one whose reset fails is reloaded anyway.
        observation_names: A name for each element of `observe`'s result.
        units: {name: unit}, besides those in the model description. Nothing is converted.

    Attributes:
        t: The unit's time in seconds.
        state: The outputs by name.
    """

    _start_option = "start_values"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        start_values: StartValues | Callable[[np.random.Generator], StartValues] | None = None,
        action_limits: Mapping[str, tuple[ArrayLike, ArrayLike]] | ArrayLike | None = None,
        action_choices: ArrayLike | None = None,
        sample_time: float,
        reward: Hook[float],
        observe: Hook[ArrayLike] | None = None,
        terminate: Hook[bool] | None = None,
        info: Hook[Mapping[str, Any]] | None = None,
        signals: SignalSource | None = None,
        max_steps: int = 200,
        delay: int = 0,
        reload: bool = False,
        observation_names: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        given = Path(path).expanduser()
        # As text, because a Path that was pickled on Windows does not load on a Linux cluster.
        self._paths = given.as_posix(), given.absolute().as_posix()
        self._model = model = describe(given)
        if inputs is None:
            driven = draw(prepare(signals), np.random.default_rng(0))
            inputs = [name for name in model.inputs if name not in driven]
        self._inputs = _inputs(model, inputs)
        self._outputs = _variables(model, "output", model.outputs if outputs is None else outputs)
        self._start_values = {} if start_values is None else start_values
        self._reload = reload
        self._session: Session | None = None
        self._draw(np.random.default_rng(0))  # So that a wrong name is reported now.
        if action_choices is None:
            action_limits = _limits(self._inputs, {} if action_limits is None else action_limits)
        else:
            _check_width(
                "Each of the action_choices", "value", choice_rows(action_choices).T, self._inputs
            )
        super().__init__(
            {output.name: output.decode(np.ones(output.size)) for output in self._outputs},
            action_limits=cast(ArrayLike | None, action_limits),
            action_choices=action_choices,
            sample_time=sample_time,
            reward=reward,
            observe=observe,
            terminate=terminate,
            info=info,
            signals=signals,
            max_steps=max_steps,
            delay=delay,
            start_time=model.start_time,
        )
        if misfit := _step_misfit(model, self.sample_time):
            if model.fixed_step:
                raise ValueError(misfit)
            warnings.warn(f"{misfit} Otherwise its outputs may lag, or a step fail.", stacklevel=2)
        self._check_signals(())
        ports = [*self._inputs, *self._outputs, *self._driven()]
        declared = {port.name: port.unit for port in ports if port.unit}
        states, actions = _element_names(self._outputs), _element_names(self._inputs)
        self._set_names(states, None, observation_names, units, declared, actions)

    def close(self) -> None:
        """Free the unit and remove its unpacked files. A later `reset()` loads it again."""
        session, self._session, self._running = self._session, None, False
        if session is not None:
            session.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_session": None, "_running": False}

    def _draw(self, rng: np.random.Generator) -> Values:
        given = self._start_values(rng) if callable(self._start_values) else self._start_values
        return self._encode_start(given)

    def _encode_start(self, given: Any) -> Values:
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

    def _start(self, given: Any) -> None:
        if self._session is None:
            self._session = self._unpack()
        chosen = self._draw(self.np_random), self._encode_start({} if given is None else given)
        # The unit starts with the action that the hooks are told of.
        values = self._model.merged(self._split(self._held), *chosen, self._signal_inputs())
        self._held_before = self._held = np.concatenate(
            [values[v.name] for v in self._inputs], dtype=float
        )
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
        self._check_start(outputs, values)
        self._read(outputs, self.t)

    def _check_start(self, outputs: Values, values: Values) -> None:
        bad = [
            f"{name!r} is {listing(numbers)}"
            for name, numbers in outputs.items()
            if _blown(numbers)
        ]
        if not bad:
            return
        unset = [repr(name) for name in self._model.inputs if name not in values]
        inputs = f"These inputs had no start value, and kept the unit's: {listing(unset)}. "
        raise RuntimeError(
            f"At the start of {self._model.name}, before any step, {listing(bad)}. "
            + (inputs if unset else "")
            + f"The values given were {values}. The unit may divide by an input at 0, or take its "
            "logarithm. Set such inputs with start_values or signals, or leave this output out."
        )

    def _check_signals(self, added: Collection[str]) -> None:
        model = self._model
        is_read = any("signals" in extras for extras in self._extras.values())
        for name in self._signals:
            if variable := model.variables.get(name):
                _check_driven(variable, self._inputs)
            elif name in added or not is_read:
                raise ValueError(
                    f"The signal {name!r} would do nothing: it is no input of {model.name}, and "
                    + (
                        "not among the plant's signals. "
                        if is_read
                        else "no hook takes `signals`. "
                    )
                    + suggest(name, [n for n in (*model.inputs, *self._signals) if n != name])
                )
        self._signal_inputs()  # So that a wrong shape is reported now.

    def _driven(self) -> list[Variable]:
        return [self._model.variables[n] for n in self._signals if n in self._model.variables]

    def _signal_inputs(self) -> Values:
        inputs = {}
        for variable in self._driven():
            name = variable.name
            numbers = vector(name, values_at({name: self._signals[name]}, self.t)[name])
            if numbers.size != variable.size:
                raise ValueError(
                    f"The signal {name!r} has {numbers.size} element(s) at t = {self.t:g} s, but "
                    f"that variable of {self._model.name} has {variable.size}."
                )
            inputs[name] = variable.encode(numbers)
        return inputs

    def _named_state(self) -> dict[str, Any]:
        return dict(self.state)

    def _advance(self, action: Array) -> bool:
        assert self._session is not None
        inputs = self._split(action) | self._signal_inputs()
        names = [output.name for output in self._outputs]
        try:
            outputs, ended = self._session.unit.step(self.t, self.sample_time, inputs, names)
        except UnitError as error:
            what = f"failed in the step from t = {self.t:g} s, with the inputs {inputs}"
            fix = _step_misfit(self._model, self.sample_time) or (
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
            if _blown(numbers):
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


def _blown(numbers: list[Any]) -> bool:
    return not all(abs(number) < LARGEST for number in numbers)


def _element_names(variables: list[Variable]) -> list[str]:
    return [name for v in variables for name in element_names(v.name, v.shape)]


def _variables(model: Description, causality: str, given: Iterable[str]) -> list[Variable]:
    argument, given = f"{causality}s", [given] if isinstance(given, str) else given
    names = [member for name in given for member in model.members(name, causality)]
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


def _inputs(model: Description, names: Sequence[str]) -> list[Variable]:
    variables = _variables(model, "input", names)
    for variable in variables:
        if not variable.drivable:
            raise ValueError(
                f"{variable.name!r} is not an input or a tunable parameter of {model.name}: its "
                f"causality is {variable.causality!r}. {suggest(variable.name, model.inputs)}"
            )
    return variables


def _check_driven(variable: Variable, actions: list[Variable]) -> None:
    if not variable.drivable or variable.kind in NOT_NUMBERS:
        raise ValueError(
            f"The signal {variable.name!r} is named like a variable that it cannot drive, of "
            f"causality {variable.causality!r}. Rename the signal, or use start_values for a "
            "parameter that stays fixed."
        )
    if {*_element_names([variable])} & {*_element_names(actions)}:
        raise ValueError(
            f"Both the action and a signal would set {variable.name!r}. Leave it out of one of "
            "`inputs` and `signals`."
        )


def _check_width(subject: str, noun: str, rows: Array, inputs: list[Variable]) -> None:
    if len(rows) != (size := sum(variable.size for variable in inputs)):
        raise ValueError(
            f"{subject} has {len(rows)} {noun}(s), but the action has {size} element(s), "
            f"for {listing(variable.name for variable in inputs)}."
        )


def _limits(inputs: list[Variable], given: Any) -> Array:
    if not isinstance(given, Mapping):
        pairs = limit_pairs(given)
        _check_width("action_limits", "pair", pairs, inputs)
        return pairs
    names, limits = [variable.name for variable in inputs], dict[str, Any]()
    for key in sorted(given, key=lambda key: len(str(key))):  # A member overrules its bus.
        if not (members := [name for name in names if f"{name}.".startswith(f"{key}.")]):
            raise ValueError(
                f"action_limits names {key!r}, which is not among the inputs. {suggest(key, names)}"
            )
        limits |= dict.fromkeys(members, given[key])
    return np.concatenate([_limits_of(variable, limits.get(variable.name)) for variable in inputs])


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


def _step_misfit(model: Description, sample_time: float) -> str:
    """What to do if the unit's fixed step does not divide the sample time, or else nothing."""
    if not (step := model.fixed_step or model.internal_step):
        return ""
    nearest = max(1, round(sample_time / step)) * step
    if math.isclose(nearest, sample_time, rel_tol=1e-6):
        return ""
    return (
        f"sample_time is {sample_time:g} s, but {model.name} declares fixed steps of {step:g} s. "
        f"Use a multiple of that, such as {nearest:g}."
    )
