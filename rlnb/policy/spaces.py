"""Gymnasium spaces as plain data, to store, send and compare."""

from typing import Any

import numpy as np
from gymnasium import spaces

Space = spaces.Space[Any]
Description = dict[str, Any]

ABSURD = 1e15  # beyond this a value is taken for a blow-up


class Unfit(ValueError):
    """A space or a value that training cannot use."""

    def __init__(
        self,
        message: str,
        advice: str,
        field: str | None = None,
        index: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(f"{message} {advice}")
        self.message, self.advice, self.field, self.index = message, advice, field, index


def check_sane(value: Any, field: str) -> None:
    """Raise `Unfit`, naming the element, if `value` holds anything NaN, infinite or absurd."""
    array = np.asarray(value, dtype=np.float64)
    bad = ~(np.abs(array) <= ABSURD)
    if bad.any():
        index = tuple(int(i) for i in np.argwhere(bad)[0]) if array.ndim else ()
        name = field + (str(list(index)) if index else "")
        beyond = f", beyond the limit of {ABSURD:g}" if np.isfinite(array[index]) else ""
        raise Unfit(
            f"{name} is {array[index]:.6g}{beyond}.",
            "Look for a division by zero, a root or logarithm of a negative number, or a state "
            "that grows without bound. End the episode before the state runs away, and check "
            "that the action limits are ones that the model can stand.",
            field,
            index or None,
        )


def describe(space: Space, name: str = "the space") -> Description:
    match space:
        case spaces.Box():
            limits = {"low": _limit(space.low), "high": _limit(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **limits}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **counts, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            usable = [key for key, part in space.items() if _is_usable(part)]
            if name == "observation_space" and 0 < len(usable) < len(space):
                key = next(key for key in space.spaces if key not in usable)
                raise Unfit(
                    f"{name}[{key!r}] is a {type(space[key]).__name__}, which rlnb cannot use.",
                    "If the agent can do without it, pass wrappers=[lambda env: "
                    f"gymnasium.wrappers.FilterObservation(env, {usable})]. Otherwise turn it "
                    "into numbers.",
                    f"{name}[{key!r}]",
                )
            parts: list[list[Any]] = [
                [key, describe(part, f"{name}[{key!r}]")] for key, part in space.items()
            ]
            return {"type": "Dict", "parts": parts}
        case spaces.Tuple():
            parts = [[i, describe(part, f"{name}[{i}]")] for i, part in enumerate(space.spaces)]
            return {"type": "Tuple", "parts": parts}
    kind = f"{type(space).__module__}.{type(space).__name__}"
    raise Unfit(
        f"{name} is {space!r} ({kind}), which rlnb cannot use.",
        "Use gymnasium.spaces' Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple "
        "of those.",
        name,
    )


def _is_usable(space: Space) -> bool:
    try:
        return bool(describe(space))
    except Unfit:
        return False


def _limit(limit: np.ndarray) -> Any:
    """One number where all are equal. Infinities become text, which strict JSON can hold."""
    values = limit.astype(object)
    values[np.isinf(limit)] = [str(value) for value in limit[np.isinf(limit)]]
    return values.flat[0] if limit.size and (limit == limit.flat[0]).all() else values.tolist()


def build(description: Description) -> Space:
    d = description
    match d["type"]:
        case "Box":
            low, high = (
                np.broadcast_to(np.array(d[side], dtype=object), d["shape"]).astype(d["dtype"])
                for side in ("low", "high")
            )
            return spaces.Box(low, high, tuple(d["shape"]), np.dtype(d["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(d["n"], start=d["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(d["nvec"], dtype=d["dtype"], start=d["start"])
        case "MultiBinary":
            return spaces.MultiBinary(d["n"])
        case "Dict":
            return spaces.Dict([(key, build(part)) for key, part in d["parts"]])
        case _:
            return spaces.Tuple([build(part) for _, part in d["parts"]])


def in_float32(description: Description) -> Description:
    """The description with each float64 part narrowed, to compare two whatever their precision."""
    if "parts" in description:
        parts = [[key, in_float32(part)] for key, part in description["parts"]]
        return description | {"parts": parts}
    if description.get("dtype") != "float64":
        return description
    with np.errstate(over="ignore"):
        return describe(build(description | {"dtype": "float32"}))


def difference(ours: Any, theirs: Any, name: str) -> tuple[str, str, str] | None:
    """The first field in which two descriptions differ, with our value and theirs."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        if "parts" in ours and [k for k, _ in ours["parts"]] == [k for k, _ in theirs["parts"]]:
            pairs = zip(ours["parts"], theirs["parts"], strict=True)
            found = (difference(a, b, f"{name}[{key!r}]") for (key, a), (_, b) in pairs)
        else:
            found = (difference(ours[key], theirs[key], f"{name}.{key}") for key in ours)
        return next(filter(None, found), None)
    return None if ours == theirs else (name, f"{ours!r:.200}", f"{theirs!r:.200}")
