"""From an exception to a `Failure`, with a traceback that shows the user's code and not ours."""

import os
import re
import traceback
from bdb import BdbQuit
from pathlib import Path
from typing import Any

from gymnasium.error import UnregisteredEnv

from rlnb.policy.spaces import Unfit
from rlnb.store.code import cell_names
from rlnb.store.failure import LEAK, LESS_MEMORY, Failure, Source

_PACKAGE = Path(__file__).resolve().parent.parent


def diagnose(error: BaseException, source: Source, advice: str = "", **place: Any) -> Failure:
    if isinstance(error, Unfit):
        return Failure(
            source, error.message, error.advice, field=error.field, index=error.index, **place
        )
    if isinstance(error, MemoryError):
        source, advice = ("machine", LESS_MEMORY) if source == "learner" else (source, LEAK)
    elif isinstance(error, KeyboardInterrupt):
        advice = "rlnb did not send it. Look for code that raises it, or that signals the process."
    elif isinstance(error, BdbQuit):
        advice = (
            "It reached breakpoint() in a process that has no keyboard. With workers=0, train() "
            "and resume() run in your own process, where the debugger works."
        )
    elif isinstance(error, SystemExit):
        advice = "It called exit(). Raise an exception instead, or end the episode."
    elif isinstance(error, ModuleNotFoundError):
        advice = f"Install {error.name} for the Python that runs the workers, or mend the import."
    elif isinstance(error, UnregisteredEnv):
        advice = "Each process has a registry of its own: register the id where it is made."
    message = f"{type(error).__name__}: {_text(error):.2000}".removesuffix(": ")
    return Failure(source, message, advice, traceback=_traceback(error), **place)


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not is_ours(frame.filename)]
    if theirs:  # without any, the fault may well be ours, and our frames tell where
        report.stack[:] = theirs
    return shorten_paths("".join(report.format()))[-20_000:]


def is_ours(filename: str) -> bool:
    path = Path(filename)
    return path.is_relative_to(_PACKAGE) and not path.is_relative_to(_PACKAGE / "envs")


def shorten_paths(text: str) -> str:
    """Name cells as the notebook does, and files from where the user or a package starts."""
    for filename, name in cell_names.items():
        text = text.replace(f'File "{filename}"', name)
    text = re.sub(r'File "[^"]*[/\\]site-packages[/\\]', 'File "', text)
    for root in (os.getcwd(), _PACKAGE.parent):
        text = text.replace(f'File "{root}{os.sep}', 'File "')
    return text
