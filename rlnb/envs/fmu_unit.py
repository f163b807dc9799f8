"""One instance of a unit in this process, alike for FMI 2.0 and 3.0."""

import ctypes
import os
from collections import deque
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cache
from typing import Any

from rlnb.envs.fmu_description import Description
from rlnb.envs.fmu_solver import Solver

Values = dict[str, list[Any]]

STATUSES = ("ok", "warning", "discard", "error", "fatal")
DISCARD, FATAL = 2, 4
LOG_LINES = 20

# FMPy's FMI 2.0 logger is one C pointer for the whole process, so it cannot belong to an instance.
# Each message goes to the log of the unit that is being called.
_listening: list[deque[str]] = []


class UnitError(Exception):
    """The unit refused a call, or crashed. The arguments are the cause and the unit's log."""


def _log(*arguments: Any) -> None:
    status, _category, message = arguments[-3:]
    level = STATUSES[status] if status in range(len(STATUSES)) else status
    line = f"[{level}] {(message or b'').decode(errors='replace').rstrip()}"
    if _listening:
        _listening[-1].append(line)
    else:  # From a unit that the user runs through FMPy directly.
        print(line)


@cache
def _fmi2_logger() -> Any:
    """Kept for good, because C code may hold its address for longer than any instance lives."""
    from fmpy import fmi2

    return fmi2.fmi2CallbackLoggerTYPE(_log)


def _fmi2_callbacks() -> Any:
    from fmpy import calloc, fmi2, free

    callbacks = fmi2.fmi2CallbackFunctions()
    callbacks.logger = _fmi2_logger()
    callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(calloc)
    callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(free)
    with suppress(OSError):  # Without the proxy for this processor, "%g" stays unfilled.
        from fmpy.logging import addLoggerProxy

        addLoggerProxy(ctypes.byref(callbacks))
    return callbacks


class Unit:
    """A loaded and instantiated unit. After a `UnitError`, only `close` may be called."""

    def __init__(self, description: Description, folder: str) -> None:
        from fmpy.fmi2 import FMU2Model, FMU2Slave
        from fmpy.fmi3 import FMU3Model, FMU3Slave

        self._description = description
        self._fmi2 = description.version == 2
        self._lines: deque[str] = deque(maxlen=LOG_LINES)
        self._running = self._corrupt = False
        kinds = (FMU2Model, FMU3Model) if description.model_exchange else (FMU2Slave, FMU3Slave)
        # FMPy changes the working folder to load a library, and stays there if that fails.
        with self._calling(), chdir(os.getcwd()):
            self._fmu = (kinds[0] if self._fmi2 else kinds[1])(
                guid=description.token,
                modelIdentifier=description.identifier,
                unzipDirectory=folder,
            )
            logging = {"callbacks": _fmi2_callbacks()} if self._fmi2 else {"logMessage": _log}
            try:
                self._fmu.instantiate(**logging)
            except Exception:
                self._fmu.freeLibrary()
                raise
        self._solver = Solver(self._fmu, description) if description.model_exchange else None
        self._inputs: Values = {}

    def start(self, values: Values, outputs: list[str]) -> Values:
        """Initialise a new or reset instance with start values, and read its outputs."""
        model = self._description
        tolerance = None if self._solver else model.tolerance  # It is for whoever integrates.
        experiment = {"tolerance": tolerance, "startTime": model.start_time}
        inputs = {n: v for n, v in values.items() if model.variables[n].causality == "input"}
        with self._calling():
            if self._fmi2:
                self._fmu.setupExperiment(**experiment)
            self._set({name: value for name, value in values.items() if name not in inputs})
            self._fmu.enterInitializationMode(**({} if self._fmi2 else experiment))
            self._set(inputs)
            self._fmu.exitInitializationMode()
            self._running, self._inputs = True, values
            if self._solver:
                self._solver.start()
            return self._get(outputs)

    def step(self, t: float, h: float, inputs: Values, outputs: list[str]) -> tuple[Values, bool]:
        """Go from t to t + h. Returns the outputs, and whether the unit asks to end there."""
        with self._calling():
            if self._solver:
                changed = {n: v for n, v in inputs.items() if v != self._inputs.get(n)}
                ended = bool(changed) and self._solver.change_inputs(lambda: self._set(changed))
                ended, self._inputs = ended or self._solver.step(t, h), inputs
            else:
                self._set(inputs)
                ended = self._step_fmi2(t, h) if self._fmi2 else self._fmu.doStep(t, h)[1]
            return self._get(outputs), bool(ended)

    def reset(self) -> None:
        self._lines.clear()
        with self._calling():
            self._terminate()
            self._fmu.reset()

    def close(self) -> None:
        if self._corrupt:  # After a fatal error the standard allows no call at all.
            return
        with suppress(UnitError), self._calling():
            self._terminate()
        if not self._corrupt:
            with suppress(UnitError), self._calling():
                self._fmu.freeInstance()

    def _terminate(self) -> None:
        if self._running:
            self._running = False
            self._fmu.terminate()

    def _step_fmi2(self, t: float, h: float) -> bool:
        from fmpy.fmi1 import FMICallException
        from fmpy.fmi2 import fmi2Terminated

        try:
            self._fmu.doStep(t, h)
        except FMICallException as error:
            # FMI 2.0 has one status for "the simulation is over" and for "the step failed".
            with suppress(FMICallException):
                if error.status == DISCARD and self._fmu.getBooleanStatus(fmi2Terminated):
                    return True
            raise
        return False

    def _set(self, values: Values) -> None:
        for name, value in values.items():
            variable = self._description.variables[name]
            getattr(self._fmu, f"set{variable.kind}")(variable.references, value)

    def _get(self, names: list[str]) -> Values:
        values = {}
        for name in names:
            variable = self._description.variables[name]
            count = () if self._fmi2 else (variable.size,)
            values[name] = getattr(self._fmu, f"get{variable.kind}")(variable.references, *count)
        return values

    @contextmanager
    def _calling(self) -> Iterator[None]:
        _listening.append(self._lines)
        try:
            yield
        except Exception as error:  # FMPy raises plain Exceptions.
            self._running = False
            self._corrupt = getattr(error, "status", None) == FATAL
            raise UnitError(str(error), list(self._lines)) from error
        finally:
            _listening.pop()
