"""Mistakes in a user's loss that torch would let pass in silence."""

import traceback
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])
_PRODUCTS = ("matmul", "mm")  # of a column and a row, these mean to give a square
_REDUCING = ("loss", "entropy", "kl_div")  # these broadcast too, and then hide the square


def split_result(name: str, result: Any) -> tuple[Tensor, dict[str, float]]:
    """The loss and the statistics that the method `name` returned."""
    loss, statistics = result if isinstance(result, tuple) else (result, {})
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and isinstance(statistics, dict)):
        raise TypeError(
            f"{name} must return a tensor of one element, or that and a dict of numbers; "
            f"it returned {result!r:.200}. A batch of losses needs .mean()."
        )
    return loss, {str(k): _number(k, v) for k, v in {**statistics, name: loss}.items()}


def _number(name: str, value: Any) -> float:
    try:
        return float(value.detach() if isinstance(value, Tensor) else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"a loss's statistic {name!r} is {value!r:.100}, but must be one number. "
            "Take its .mean()."
        ) from None


class BroadcastWatch(TorchFunctionMode):
    """While it is entered, warns where a column of a batch meets a row of it."""

    def __init__(self, size: int, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._size, self._warn = size, warn

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, n, name = func(*args, **(kwargs or {})), self._size, getattr(func, "__name__", "")
        shapes = [
            tuple(x.shape) for x in (*args, *(kwargs or {}).values()) if isinstance(x, Tensor)
        ]
        column = next((shape for shape in shapes if shape[-2:] == (n, 1)), None)
        row = next((shape for shape in shapes if shape[-2:] in ((n,), (1, n))), None)
        is_square = isinstance(result, Tensor) and result.shape[-2:] == (n, n)
        hides_it = name.endswith(_REDUCING) and name != "cross_entropy"
        if (
            n > 1
            and column
            and row
            and name.strip("_") not in _PRODUCTS
            and (is_square or hides_it)
        ):
            self._warn(
                f"A loss combines a column of shape {column} with a row of shape {row}, which "
                f"pairs every step of the batch with every other. It is {_users_line()}. Unless "
                "you mean that, drop the column's last axis with [:, 0] or .squeeze(-1)."
            )
        return result


def _users_line() -> str:
    stack = traceback.extract_stack()[:-2]
    # The frames further out than the learner are the trainer's.
    start = max(i for i, frame in enumerate(stack) if frame.name == "_autograd") + 1
    theirs = [f for f in stack[start:] if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))]
    frame = theirs[-1] if theirs else stack[start]
    return f"in {frame.name}, line {frame.lineno}" + (f": `{frame.line}`" if frame.line else "")


def untrained(loss: Tensor, learner: object, trained: Collection[int]) -> Iterator[str]:
    """The names of weights that the loss has a gradient in, though no optimiser has them.

    Args:
        trained: The ids of the parameters that the learner's optimisers have.
    """
    members = dict(_members(vars(learner), "self"))
    optimizers = [m for m in members.values() if isinstance(m, torch.optim.Optimizer)]
    theirs = {id(p) for each in optimizers for group in each.param_groups for p in group["params"]}
    names: dict[int, str] = {}
    for name, member in members.items():
        for tensor in member.parameters() if isinstance(member, nn.Module) else [member]:
            names.setdefault(id(tensor), name)
    for leaf in _leaves(loss):
        is_weight = id(leaf) in names or isinstance(leaf, nn.Parameter)
        if is_weight and id(leaf) not in trained and id(leaf) not in theirs:
            yield names.get(id(leaf), f"a parameter of shape {tuple(leaf.shape)}")


def _members(attributes: dict[str, Any], owner: str) -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        inside = value.values() if isinstance(value, dict) else value
        items = inside if isinstance(value, dict | list | tuple) else [value]
        for number, item in enumerate(items):
            if isinstance(item, nn.Module | Tensor | torch.optim.Optimizer):
                yield f"{owner}.{name}" + ("" if item is value else f" (item {number})"), item


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    nodes: list[Any] = [loss.grad_fn]
    seen = set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
