"""Refusing what cannot fit in memory, before anything is allocated.

The estimates are on the low side, so that nothing that could train is refused.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from rlnb._util.memory import machine_memory
from rlnb.algorithms.auto import WIDER
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Unfit

MOST = {"workers": 4096, "n_envs": 100_000, "eval_episodes": 1_000_000, "threads": 1024}
LARGEST_NODE = 2 * 10**12  # bytes that a batch job is taken to have, until it runs

_WORKER = 30_000_000  # bytes of a Python with NumPy and Gymnasium
_STEP = 100  # bytes of a collected step, besides its observation
_WEIGHT = 16  # bytes of a weight, its gradient and Adam's two moments


def check_counts(options: Mapping[str, Any]) -> None:
    for name, most in MOST.items():
        if (options[name] or 0) > most:
            raise ValueError(f"{name}={options[name]:,} is beyond the limit of {most:,}.")


def check_workers(workers: int) -> None:
    """For workers on this machine."""
    if workers * _WORKER > (memory := machine_memory()):
        raise ValueError(
            f"workers={workers:,} need at least {_size(workers * _WORKER)}, and this machine has "
            f"{_size(memory)}. Use about one for each CPU, or a cluster."
        )


def check_memory(
    settings: Mapping[str, Any], n_envs: int, memory: int, layout: Layout | None = None
) -> None:
    """Raise `Unfit` unless a trainer with an algorithm's settings fits in `memory` bytes.

    Without a layout, an observation is taken to be one number.
    """
    needs = list(_needs(settings, n_envs, layout))
    if (total := sum(size for size, *_ in needs)) > memory:
        _, name, what = max(needs)
        rows = f", with observations of {layout.empty().nbytes:,} bytes" if layout else ""
        raise Unfit(
            f"{what} cannot fit{rows}: training needs at least {_size(total)}, and there are "
            f"{_size(memory)}.",
            f"Choose a smaller {name}.",
            name,
        )


def _needs(
    settings: Mapping[str, Any], n_envs: int, layout: Layout | None
) -> Iterator[tuple[int, str, str]]:
    """The bytes of each large thing, the setting that governs it, and its description."""
    row, width = (layout.empty().nbytes, layout.width) if layout else (4, 1)
    inputs = width if layout and not (layout.images or settings["encoder"]) else 1
    hidden = WIDER if settings["hidden"] == "auto" else settings["hidden"]
    layers = {"hidden": hidden, "critic_hidden": settings["critic_hidden"]}
    has_own = layers["critic_hidden"] not in (None, "auto")
    for name in ("hidden", "critic_hidden" if has_own else "hidden"):
        weights = _weights([inputs, *layers[name], 1])
        yield _WEIGHT * weights, name, f"a network with {name}={tuple(layers[name])!s:.80}"
    if cells := settings["memory"]:  # Each of a recurrent layer's gates has a square matrix.
        yield 3 * _WEIGHT * cells**2, "memory", f"a recurrent layer with memory={cells:,}"

    off_policy = "buffer_size" in settings
    name = max(["n_steps", *["train_freq"] * off_policy], key=lambda name: settings[name])
    steps = settings[name] * n_envs
    what = f"a round of {name}={settings[name]:,} steps in each of n_envs={n_envs:,}"
    yield steps * (2 * row + _STEP), name, what

    # A user's own on-policy settings may mean something else by these names.
    batch, epochs = settings.get("batch_size"), settings.get("n_epochs")
    if isinstance(batch, int):
        size = (batch if off_policy else min(batch, steps)) * 8 * (width + sum(hidden))
        yield size, "batch_size", f"a batch of batch_size={batch:,}"
    if isinstance(epochs, int) and not off_policy:
        yield 8 * steps * epochs, "n_epochs", f"the minibatches of n_epochs={epochs:,}"


def _weights(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size < 10**18 else "a billion GB"
