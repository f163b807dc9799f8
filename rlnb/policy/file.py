"""A policy as a safetensors file: arrays, and a description in JSON among the metadata."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rlnb.policy import spaces
from rlnb.policy.actions import actions_of
from rlnb.policy.exploration import HEADS
from rlnb.policy.observations import Layout, Scaling
from rlnb.policy.policy import Encoder, Policy

FORMAT = 1


def contents(policy: Policy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """All that a policy consists of: its description, and its arrays by name."""
    encoder = policy._encoder
    description = {
        "format": FORMAT,
        "observation_space": spaces.describe(policy.observation_space),
        "action_space": spaces.describe(policy.action_space),
        "layers": len(policy._layers),
        "activation": policy._activation,
        "head": policy._head.__class__.__name__,
        "exploration": asdict(policy._head),  # type: ignore[call-overload]
        "encoder": encoder and ("custom" if encoder.factory else "cnn"),
        "gamma": policy._gamma,
    }
    arrays: dict[str, np.ndarray] = {}
    for number, (weights, biases) in enumerate(policy._layers):
        arrays |= {f"layers.{number}.weights": weights, f"layers.{number}.biases": biases}
    if policy._scaling:
        arrays |= {f"scaling.{name}": array for name, array in asdict(policy._scaling).items()}
    if encoder:
        arrays |= {f"encoder.{name}": array for name, array in encoder.weights.items()}
    if encoder and encoder.factory:
        arrays["encoder_pickle"] = np.frombuffer(encoder.factory, np.uint8)
    return description, arrays


def to_bytes(policy: Policy) -> bytes:
    description, arrays = contents(policy)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(arrays, {"rlnb_policy": json.dumps(description)})


def load_policy(path: str | PathLike[str]) -> Policy:
    """Read a policy that `Policy.save` wrote, or one from a run's `policies` folder.

    Nothing is unpickled, unless the policy has a custom encoder: that is loaded at the first call.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. For a run, use rlnb.open_run(folder).policy().")
    data = path.read_bytes()
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        description = json.loads(header["__metadata__"]["rlnb_policy"])
        if description["format"] <= FORMAT:
            return _assemble(description, safetensors.numpy.load(data))
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise ValueError(
            f"{path} is not a policy file written by rlnb, or it is damaged. "
            "Write it again with run.policy().save(path)."
        ) from error
    raise ValueError(f"{path} was written by a newer rlnb. Upgrade rlnb to load it.")


def _assemble(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    def under(prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    action_space = spaces.build(description["action_space"])
    factory = arrays["encoder_pickle"].tobytes() if "encoder_pickle" in arrays else None
    exploration = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description["exploration"].items()
    }
    return Policy(
        action_space,
        Layout(spaces.build(description["observation_space"])),
        Scaling(**under("scaling.")) if under("scaling.") else None,
        Encoder(factory, under("encoder.")) if description["encoder"] else None,
        tuple(
            (arrays[f"layers.{number}.weights"], arrays[f"layers.{number}.biases"])
            for number in range(description["layers"])
        ),
        description["activation"],
        HEADS[description["head"]](**exploration),
        actions_of(action_space),
        description["gamma"],
    )
