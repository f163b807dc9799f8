"""Time and events for a model-exchange unit, which brings equations but no solver."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rlnb.envs.fmu_description import Description

TOLERANCE = 1e-5  # for a unit that asks for none, as in fmpy.simulate_fmu
MOST_STEPS = 100_000  # of CVode between two events
MOST_UPDATES = 1000  # of the discrete states in one event


class Solver:
    """Integrates one instance with FMPy's CVode, and handles its time, state and step events."""

    def __init__(self, fmu: Any, description: Description) -> None:
        self._fmu, self._model = fmu, description
        self._cvode: Any = None
        self._jumped, self._next_event = True, math.inf
        self._error: Exception | None = None

    def start(self) -> None:
        """Finish the event that initialisation ends in."""
        if self._finish_event():
            raise RuntimeError("The unit asked to stop while it was being initialised")

    def change_inputs(self, set_inputs: Callable[[], None]) -> bool:
        """A jump of an input is an event. Returns whether the unit asks to end."""
        self._fmu.enterEventMode()
        set_inputs()
        return self._finish_event()

    def step(self, t: float, h: float) -> bool:
        """Go from t to t + h. Returns whether the unit asks to end."""
        self._cvode = self._cvode or self._make_cvode(t, h)
        end, slack = t + h, 1e-9 * h
        while t < end - slack:
            if self._jumped:  # CVode's history is of no use across an event.
                self._cvode.reset(t)
                self._jumped = False
            goal = self._next_event if self._next_event < end - slack else end
            state_event = False
            if goal > t + slack:
                state_event, t = self._integrate(t, goal)
            self._fmu.setTime(t)
            step_event = False
            if self._model.needs_completed_step:
                step_event, ended = self._fmu.completedIntegratorStep()
                if ended:
                    return True
            if time_event := t >= self._next_event - slack:
                self._fmu.setTime(max(t, self._next_event))  # The unit may compare exactly.
            if state_event or step_event or time_event:
                self._fmu.enterEventMode()
                if self._finish_event():
                    return True
        return False

    def _integrate(self, t: float, goal: float) -> tuple[bool, float]:
        try:
            state_event, _, reached = self._cvode.step(t, goal)
        finally:
            if self._error:
                raise self._error
        return state_event, reached

    def _finish_event(self) -> bool:
        fmu = self._fmu
        update = fmu.newDiscreteStates if self._model.version == 2 else fmu.updateDiscreteStates
        for _ in range(MOST_UPDATES):
            again, ended, _, _, is_scheduled, when = update()
            if ended:
                return True
            if not again:
                self._next_event = when if is_scheduled else math.inf
                self._jumped = True
                fmu.enterContinuousTimeMode()
                return False
        raise RuntimeError(f"An event has not settled after {MOST_UPDATES} updates")

    def _make_cvode(self, t: float, h: float) -> Any:
        from fmpy.sundials import CVodeSolver

        fmu, model = self._fmu, self._model
        slopes = fmu.getDerivatives if model.version == 2 else fmu.getContinuousStateDerivatives
        return CVodeSolver(
            nx=model.n_states,
            nz=model.n_event_indicators,
            get_x=fmu.getContinuousStates,
            get_nominals=self._nominals,
            set_x=self._guarded(fmu.setContinuousStates),
            get_dx=self._guarded(slopes),
            get_z=self._guarded(fmu.getEventIndicators),
            set_time=self._guarded(fmu.setTime),
            input=SimpleNamespace(apply=lambda t: None),  # Inputs are held during a sample.
            startTime=t,
            maxStep=h,
            relativeTolerance=model.tolerance or TOLERANCE,
            maxNumSteps=MOST_STEPS,
        )

    def _nominals(self, nominals: Any, count: int) -> None:
        """The states' usual sizes. Some units report 0, which CVode cannot scale by."""
        self._fmu.getNominalsOfContinuousStates(nominals, count)
        for index in range(count):
            nominals[index] = abs(nominals[index]) or 1.0

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., None]:
        """CVode calls this from C, where an exception would be lost. So it is kept for later."""

        def call(*arguments: Any) -> None:
            try:
                if self._error is None:
                    function(*arguments)
            except Exception as error:
                self._error = error

        return call
