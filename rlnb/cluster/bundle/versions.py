"""Whether another machine has the same Python and packages."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping

from rlnb._util.wording import listing
from rlnb.store.failure import Failure

Versions = dict[str, str]  # by the name that is imported, and "Python"

CORE = ("rlnb", "numpy", "gymnasium", "cloudpickle")


def loaded(names: Iterable[str]) -> Versions:
    """Python's version, and those of the named packages that this process has imported."""
    found = {n: getattr(sys.modules.get(n), "__dict__", {}).get("__version__") for n in names}
    known = {name: str(version) for name, version in found.items() if isinstance(version, str)}
    return {"Python": platform.python_version(), **known}


def mismatch(
    expected: Versions, found: Mapping[str, str | None], node: str, needed: Iterable[str] = ()
) -> Failure | None:
    if missing := [name for name in needed if not found.get(name)]:
        return Failure(
            "machine",
            f"{node} cannot import {listing(missing)}.",
            "Install rlnb with its 'cluster' extra for the Python that runs there.",
        )
    differences = [
        f"{name} {theirs} (not {ours})"
        for name, ours in expected.items()
        if (theirs := found.get(name)) and _release(name, theirs) != _release(name, ours)
    ]
    if not differences:
        return None
    return Failure(
        "machine",
        f"{node} has other versions than the run was started with: {listing(differences)}.",
        "Install the same on both sides. The first two numbers of a version must agree, and all "
        "of rlnb's.",
    )


def _release(name: str, version: str) -> list[str]:
    return [version] if name == "rlnb" else re.findall(r"\d+", version)[:2]
