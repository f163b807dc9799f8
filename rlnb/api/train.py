"""`train` and `start`: make a run folder, start a trainer on it, and follow it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any, ParamSpec

from rlnb._util.arguments import check_path
from rlnb.algorithms.fields import optional
from rlnb.api.launch import free_slots, launcher
from rlnb.api.progress import check_show
from rlnb.api.run import Run, TrainingError, follow
from rlnb.config.options import Option, Options, options_of
from rlnb.config.run import RunConfig, new_config
from rlnb.store.folder import new_folder

P = ParamSpec("P")


@dataclass(frozen=True, kw_only=True)
class _Arguments(Options):
    """The options, and two arguments that concern the call and are not stored with the run."""

    folder: Option[Path | None] = Option(
        None, optional(check_path), "The run folder. By default a new one under `runs`."
    )
    show: Option[Any] = Option(True, check_show, "False for silence, or a list of panels.")


def _takes(declared: Callable[P, Options]) -> Callable[[Callable[..., Run]], Callable[P, Run]]:
    """Give a function the declared arguments, as type checkers, `help` and Shift-Tab see them."""
    options = options_of(declared)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(declared).parameters.values()
    ]
    entries = [
        fill(f"{name}: {option.help}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, option in options.items()
    ]

    def declare(function: Any) -> Any:
        function.__signature__ = inspect.Signature(parameters, return_annotation=Run)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *entries])
        return function

    return declare


@_takes(_Arguments)
def train(env: Any, algorithm: Any = "ppo", **options: Any) -> Run:
    """Train an agent on parallel workers, show it live, wait for the end and return the run.

    An interrupt stops the run with a checkpoint. A run that fails raises `TrainingError`.
    """
    return _begin(env, algorithm, options, wait=True)


@_takes(_Arguments)
def start(env: Any, algorithm: Any = "ppo", **options: Any) -> Run:
    """Like `train`, and with the same arguments, but return the run at once.

    The notebook stays free and the dashboard's controls work. `run.wait()` or `await run` waits
    for the end.
    """
    return _begin(env, algorithm, options, wait=False)


def _begin(env: Any, algorithm: Any, options: dict[str, Any], wait: bool) -> Run:
    folder, show = options.pop("folder", None), check_show("show", options.pop("show", True))
    config = new_config(env, algorithm, options, free_slots)
    return start_run(config, folder, show, wait)


def start_run(config: RunConfig, folder: Any, show: Any = False, wait: bool = False) -> Run:
    launch = launcher(config, wait)
    with new_folder(folder, config.env.name, config.algorithm.name) as store:
        if not launch(store):
            raise TrainingError(Run(store.path))
    return follow(Run(store.path), show, wait)
