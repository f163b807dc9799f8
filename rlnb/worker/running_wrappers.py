"""Finding wrappers that keep running statistics, from their code and without running it."""

import dis
import inspect
import re
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rlnb._util.wording import listing

_STATISTIC = re.compile(
    r"(^|_)(mean|mu|avg|average|ema|var|variance|std|sigma|m2|rms|scale|peak|norm)s?(_|$)"
)


def running_wrappers(env: Any) -> Iterator[str]:
    """A warning for each wrapper whose steps update statistics that a reset does not wipe."""
    while (inner := getattr(env, "__dict__", {}).get("env")) is not None:
        if getattr(env, "update_running_mean", True) and (names := _running(env)):
            yield (
                f"The wrapper {type(env).__name__} seems to keep running statistics "
                f"({listing(names)}), which stay in the workers. If it scales observations by "
                "them, the saved policy acts wrongly anywhere else; if rewards, the reported "
                "rewards are not the environment's. Leave it out: the algorithm's normalize=True "
                "scales both, and the policy keeps the scaling."
            )
        env = inner


def _running(wrapper: Any) -> list[str]:
    read, written = _attributes(wrapper, "step")
    reset_reads, reset_writes = _attributes(wrapper, "reset")
    # One of these two kinds changes values for certain, so any number that it carries over counts.
    scales = isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
    names = []
    for name, value in vars(wrapper).items():
        if name not in read or name == "env" or name in reset_writes - reset_reads:
            continue
        if name in written:
            is_number = isinstance(value, float | np.floating | np.ndarray)
            is_running = bool(_STATISTIC.search(name)) or (scales and is_number)
        else:  # an object of its own, like Gymnasium's RunningMeanStd
            updated = (each for method in read for each in _attributes(value, method)[1])
            is_running = any(map(_STATISTIC.search, updated))
        names += [name] * is_running
    return names


def _attributes(owner: Any, method: str) -> tuple[set[str], set[str]]:
    """The attributes that a method and those that it calls read, and those that they write."""
    read, written, waiting = set[str](), set[str](), [method]
    while waiting:
        name = waiting.pop()
        for function in (vars(kind).get(name) for kind in type(owner).__mro__):
            for step in dis.get_instructions(function) if inspect.isfunction(function) else ():
                if step.opname == "STORE_ATTR":
                    written.add(step.argval)
                elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval not in read:
                    read.add(step.argval)
                    waiting.append(step.argval)
    return read, written
