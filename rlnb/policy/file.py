"""A policy as a safetensors file: arrays, and a description in JSON among the metadata."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy

from rlnb._legacy.formats import upgrade_policy
from rlnb.policy import layers, spaces
from rlnb.policy.actions import actions_of
from rlnb.policy.exploration import HEADS
from rlnb.policy.labels import Labels
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.reading import Reading, reading_of_format_1
from rlnb.policy.spec import Encoder, PolicySpec

FORMAT = 2

Arrays = dict[str, np.ndarray]


def contents(policy: PolicySpec) -> tuple[dict[str, Any], Arrays]:
    """All that a policy consists of: its description, and its arrays by name."""
    encoder = policy.encoder
    description = {
        "format": FORMAT,
        "observation_space": spaces.describe(policy.layout.space),
        "action_space": spaces.describe(policy.action_space),
        "reading": policy.layout.reading._asdict(),
        "layers": layers.describe(policy.layers),
        "head": type(policy.head).__name__,
        "exploration": asdict(policy.head),  # type: ignore[call-overload]
        "encoder": encoder and ("custom" if encoder.factory else "cnn"),
        "gamma": policy.gamma,
        "labels": asdict(policy.labels),
        "origin": policy.origin,
    }
    arrays: Arrays = {}
    for number, (_, weights, biases) in enumerate(policy.layers):
        if weights is not None:
            arrays |= {f"layers.{number}.weights": weights, f"layers.{number}.biases": biases}
    if policy.layout.masked:
        description["masks"] = True
    if memory := policy.memory:
        description["memory"] = layers.describe([memory])[0]
        arrays |= {"memory.weights": memory.weights, "memory.biases": memory.biases}
    if policy.scaling:
        arrays |= {f"scaling.{name}": array for name, array in asdict(policy.scaling).items()}
    if encoder:
        arrays |= {f"encoder.{name}": array for name, array in encoder.weights.items()}
    if encoder and encoder.factory:
        arrays["encoder_pickle"] = np.frombuffer(encoder.factory, np.uint8)
    return description, arrays


def to_bytes(policy: PolicySpec) -> bytes:
    description, arrays = contents(policy)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description, default=lambda number: number.tolist())
    return safetensors.numpy.save(arrays, {"rlnb_policy": text})


def from_bytes(data: bytes, name: str) -> PolicySpec:
    """`name` is what an error calls the data."""
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        description = json.loads(header["__metadata__"]["rlnb_policy"])
        if description["format"] <= FORMAT:
            return _assemble(*upgrade_policy(description, safetensors.numpy.load(data)))
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise ValueError(
            f"{name} is not a policy file written by rlnb, or it is damaged. "
            "Write it again with run.policy().save(path)."
        ) from error
    raise ValueError(f"{name} was written by a newer rlnb. Upgrade rlnb to load it.")


def _assemble(description: dict[str, Any], arrays: Arrays) -> PolicySpec:
    def under(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    def layer(number: int, entry: dict[str, Any]) -> layers.Layer:
        if entry["kind"] not in layers.FORWARD:
            raise KeyError(entry["kind"])
        names = ("weights", "biases") if "shape" in entry else ()
        return layers.Layer(entry["kind"], *(arrays[f"layers.{number}.{n}"] for n in names))

    seen = spaces.build(description["observation_space"])
    read = description.get("reading") or reading_of_format_1(seen)._asdict()
    action_space = spaces.build(description["action_space"])
    actions = actions_of(action_space)
    factory = arrays["encoder_pickle"].tobytes() if "encoder_pickle" in arrays else None
    return PolicySpec(
        Layout(
            seen,
            Reading(read["precision"], tuple(read["channels"])),
            actions.counts if description.get("masks") else (),
        ),
        Scaling(**under("scaling.")) if under("scaling.") else None,
        Encoder(factory, under("encoder.")) if description["encoder"] else None,
        tuple(layer(*numbered) for numbered in enumerate(description["layers"])),
        HEADS[description["head"]](**_with_tuples(description["exploration"])),
        actions,
        action_space,
        description["gamma"],
        Labels(**_with_tuples(description.get("labels", {}))),
        description.get("origin", ""),
        layers.Layer("lstm", **under("memory.")) if "memory" in description else None,
    )


def _with_tuples(value: Any) -> Any:
    """JSON has made lists of them."""
    if isinstance(value, dict):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
