"""A calculation as a list of primitive steps, recorded by running NumPy code on a `Value`.

Every step gives a vector of fixed size, and one of size 1 broadcasts. A step is named after the
NumPy function that it stands for. To allow another function, add it to each format's `STEPS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

LEAVES = ("input", "number", "constant", "matrix")


@dataclass(frozen=True, eq=False)
class Step:
    op: str
    size: int
    dtype: np.dtype[Any]
    operands: tuple["Step", ...] = ()
    # The name of an input, the array of another leaf, the start of a slice, or the places to take.
    detail: Any = None


class Value(NDArrayOperatorsMixin):
    """Stands in for a batch of vectors, so every operation is along the last axis."""

    def __init__(self, step: Step) -> None:
        self.step = step  # An operation in place puts its result here.

    @classmethod
    def input(cls, name: str, size: int, dtype: Any) -> "Value":
        return cls(Step("input", size, np.dtype(dtype), detail=name))

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.step.size

    def then(self, op: str, size: int, dtype: Any = None, detail: Any = None) -> "Value":
        """The result of a step that has this as its only operand."""
        return Value(Step(op, size, np.dtype(dtype or self.step.dtype), (self.step,), detail))

    def astype(self, dtype: Any) -> "Value":
        same = self.step.dtype == dtype
        return Value(self.step) if same else self.then("astype", self.step.size, dtype)

    def sum(self, axis: int = -1, keepdims: bool = True) -> "Value":
        return self.then("sum", 1)

    def all(self) -> "Value":
        return self.then("all", 1)

    def argmax(self) -> "Value":
        return self.then("argmax", 1, np.float64)

    def __getitem__(self, index: Any) -> "Value":
        every = np.arange(self.step.size)
        places = every[index[-1] if isinstance(index, tuple) else index]
        if np.array_equal(places, every):
            return Value(self.step)
        if (np.diff(places) == 1).all():
            return self.then("slice", len(places), detail=int(places[0]))
        return self.then("take", len(places), detail=places)

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Any, out: Any = ()) -> "Value":
        if ufunc is np.matmul:
            x, weights = operands
            matrix = Step("matrix", weights.size, weights.dtype, detail=weights)
            result = Value(Step("matmul", weights.shape[1], x.step.dtype, (x.step, matrix)))
        else:
            steps = _in_one_dtype(operands)
            dtype = ufunc.resolve_dtypes((*(step.dtype for step in steps), None))[-1]
            result = Value(Step(ufunc.__name__, max(step.size for step in steps), dtype, steps))
        for target in out:
            target.step = result.step
        return result

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, __: Any) -> Any:
        if function is np.where:
            steps = args[0].step, *_in_one_dtype(args[1:])
            return Value(Step("where", max(step.size for step in steps), steps[1].dtype, steps))
        if function is np.concatenate:
            steps = _in_one_dtype(args[0])
            whole = Step("concatenate", sum(step.size for step in steps), steps[0].dtype, steps)
            return Value(whole if len(steps) > 1 else steps[0])
        return NotImplemented


def _in_one_dtype(operands: Sequence[Any]) -> tuple[Step, ...]:
    """Casts are steps of their own, by NumPy's rules, since each language has other rules."""
    dtype = np.result_type(*(x.step.dtype if isinstance(x, Value) else x for x in operands))

    def step(x: Any) -> Step:
        if isinstance(x, Value):
            return x.astype(dtype).step
        array = np.asarray(x, dtype)
        return Step("constant" if array.ndim else "number", array.size, dtype, detail=array)

    return tuple(map(step, operands))


@dataclass(frozen=True)
class Program:
    action: Step
    # What a policy with memory carries: the input "memory", which starts at 0, and its next value.
    memory: Step | None
    array_names: dict[int, str]  # by the array's id

    @property
    def results(self) -> list[Step]:
        return [self.action, self.memory] if self.memory else [self.action]

    @property
    def mask(self) -> Step | None:
        """The input "mask", for a policy that takes one."""
        return next((s for s in self.steps if s.op == "input" and s.detail == "mask"), None)

    @cached_property
    def steps(self) -> list[Step]:
        """Every step that the results need, each after its operands."""
        done: dict[Step, None] = {}
        waiting = self.results[::-1]
        while waiting:
            if missing := [step for step in waiting[-1].operands if step not in done]:
                waiting.append(missing[0])
            else:
                done[waiting.pop()] = None
        return list(done)

    @cached_property
    def constants(self) -> dict[Step, str]:
        """A name for each constant and matrix, which is valid in every language."""
        names, numbers = dict[Step, str](), count(1)
        for step in self.steps:
            if step.op in ("constant", "matrix"):
                name = self.array_names.get(id(step.detail))
                is_free = name and name not in names.values()
                names[step] = name if name and is_free else f"constant_{next(numbers)}"
        return names
