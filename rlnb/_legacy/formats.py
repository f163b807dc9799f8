"""From the contents of format 1's policies and checkpoints to today's."""

import json
import re
from typing import Any

Arrays = dict[str, Any]

# Format 1 numbered only the linear layers. Now the activations between them count too.
_POLICY_ARRAY = re.compile(r"layers\.(\d+)\.(weights|biases)")
_CHECKPOINT_ARRAY = re.compile(r"((?:target_)?(?:actor|critic)(?:\.\d+)?\.layers)\.(\d+)")
_COUNTERS = {"_owed": "_pending_updates", "_epsilon": "_epsilon"}


def upgrade_policy(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if description["format"] > 1:
        return description, arrays
    layers: list[dict[str, Any]] = []
    for number in range(description["layers"]):
        shape = arrays[f"layers.{number}.weights"].shape
        layers += [{"kind": "linear", "shape": shape}, {"kind": description["activation"]}]

    def renamed(name: str) -> str:
        match = _POLICY_ARRAY.fullmatch(name)
        return f"layers.{2 * int(match[1])}.{match[2]}" if match else name

    return {**description, "layers": layers[:-1]}, {renamed(k): v for k, v in arrays.items()}


def pickled_policy(state: dict[str, Any]) -> tuple[list[tuple[Any, ...]], dict[str, Any]]:
    """The layers and the other fields of a `PolicySpec`, from the state of a pickled `Policy`."""
    fields = {name.lstrip("_"): value for name, value in state.items()}
    activation, layers = fields.pop("activation"), list[tuple[Any, ...]]()
    for weights, biases in fields.pop("layers"):
        layers += [("linear", weights, biases), (activation,)]
    return layers[:-1], fields


def upgrade_learner(values: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if "state" in values:
        return values, arrays
    state = {new: json.dumps(values[old]) for old, new in _COUNTERS.items() if old in values}

    def renamed(name: str) -> str:
        match = _CHECKPOINT_ARRAY.fullmatch(name)
        return f"{match[1]}.{2 * int(match[2])}.matrix" if match else name

    return {**values, "state": state}, {renamed(k): v for k, v in arrays.items()}
