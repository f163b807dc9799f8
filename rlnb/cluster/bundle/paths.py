"""Paths that work here and will not on the cluster."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath, PureWindowsPath

from rlnb._util.warn import warn
from rlnb.cluster.bundle import scan
from rlnb.cluster.bundle.packing import Packing
from rlnb.store.code import Code

Missing = Callable[[list[str]], Iterable[str]]  # which of these absolute paths are not there

_DRIVE = re.compile(r"[A-Za-z]:[\\/]|\\\\\w[\w.-]+\\\w")


def check_paths(env_kwargs: Code, packing: Packing, missing: Missing, windows: bool) -> None:
    """Raise for a path in `env_kwargs`. One that code merely mentions may never be opened, so it
    gets a warning. `windows` says whether the cluster runs that."""
    problems = _problems(packing, missing, windows)
    advice = "List what it needs in files=, and name it by a relative path with forward slashes."
    for text in scan.in_code(env_kwargs).texts & problems.keys():
        raise ValueError(f"env_kwargs holds the path {problems[text]}. {advice}")
    for problem in sorted(problems.values()):
        warn(f"Your code mentions the path {problem}. {advice}")


def _problems(packing: Packing, missing: Missing, windows: bool) -> dict[str | PurePath, str]:
    def here(text: str | PurePath) -> Path:
        return Path(os.path.abspath(packing.directory / text))

    texts = list(filter(_looks_like_a_path, packing.texts))
    present = [text for text in texts if os.path.exists(here(text))]
    relative = [text for text in present if not os.path.isabs(text)]
    # An object that keeps both forms of a path, as FMUEnv does, falls back on the relative one.
    files = {here(text).resolve() for text in relative}
    spare = {text for text in present if os.path.isabs(text) and here(text).resolve() in files}
    absolute = [text for text in present if os.path.isabs(text) and text not in spare]
    absent = set(missing(list(map(str, absolute)))) if absolute else set()
    taken = {*packing.files, *packing.folders, *(p for f in packing.files for p in f.parents)}

    reasons = {text: "does not exist on the cluster" for text in absolute if str(text) in absent}
    reasons |= {text: "is not among files=" for text in relative if here(text) not in taken}
    for text in () if windows else set(texts) - spare:
        if _DRIVE.match(str(text)):
            reasons[text] = "is on a Windows drive that the cluster does not have"
        elif isinstance(text, PureWindowsPath) or (text in relative and "\\" in str(text)):
            reasons[text] = "is written for Windows; as text with forward slashes it would work"
    return {text: f"'{text}', which {reason}" for text, reason in reasons.items()}


def _looks_like_a_path(text: str | PurePath) -> bool:
    if isinstance(text, PurePath):
        return True
    # A bare word, "/" or ".." is more often something else.
    return len(text) < 1000 and text.isprintable() and bool(re.search(r"\w[/\\]|[./\\]\w", text))
