"""`start_from`, packed so that the new run no longer depends on its source.

A controller is kept as the user's code. The others become a dict of plain values, so that the
pickle names no class of ours: "policy" (a policy file), "critic" (arrays), or "dataset" (fields)
with its "labels".
"""

from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlnb._legacy.formats import upgrade_learner
from rlnb.config.algorithm import pack
from rlnb.policy.dataset import Dataset, packed_fields, packed_labels
from rlnb.policy.file import to_bytes
from rlnb.policy.policy import Policy, load_policy
from rlnb.store.checkpoints import Checkpoints, Damaged
from rlnb.store.code import Code
from rlnb.store.folder import RunFolder
from rlnb.store.identity import identify
from rlnb.worker.controller import check_controller

_OF_THE_CRITIC = ("critic.", "log_temperature.", "normalizer.returns.")


def pack_start(name: str, source: Any) -> Code:
    if isinstance(getattr(source, "folder", None), Path) and hasattr(source, "policy"):  # a Run
        if getattr(source, "job", None):  # Its checkpoints may still be on the cluster.
            with suppress(RuntimeError):
                source.critic()
        return _of_run(name, source.folder, source.policy())
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(
                f"{name}={str(source)!r} is neither a run folder nor a policy file: there is "
                f"nothing at {path.resolve()}."
            )
        if path.is_file():
            return pack(name, {"policy": to_bytes(load_policy(path).spec)}, f"policy {path}")
        if not (last := RunFolder.open(path).policy_path("last")).exists():
            raise ValueError(f"The run in {path} has no policy to start from.")
        return _of_run(name, path, load_policy(last))
    if isinstance(source, Policy):
        label = f"policy {source.spec.origin}".strip()
        return pack(name, {"policy": to_bytes(source.spec)}, label)
    if isinstance(source, Dataset):
        steps = {"dataset": packed_fields(source)}
        code = pack(name, steps | {"labels": packed_labels(source)}, repr(source).strip("<>"))
        return replace(code, holds=identify(steps))  # The labels change no result.
    if hasattr(source, "columns"):
        raise TypeError(f"{name} is a table. Name its columns with rlnb.Dataset.from_table.")
    code = pack(name, check_controller(name, source))
    if code.path and hasattr(source, "reset"):
        raise TypeError(
            f"{name} is an imported function with a reset(), so all copies of the environment in a "
            "worker would share its state. Make it an object with __call__ and reset."
        )
    return code


def is_controller(source: Any) -> bool:
    return callable(source) and not isinstance(source, Policy)


def check_steps(steps: int, source: Any) -> None:
    if not steps and (source is None or is_controller(source)):
        raise ValueError(
            "steps must be at least 1, not 0. To learn from logged data alone, pass "
            "start_from=rlnb.Dataset.from_table(...)."
        )


def _of_run(name: str, path: Path, policy: Policy) -> Code:
    packed: dict[str, Any] = {"policy": to_bytes(policy.spec)}
    label, checkpoints = f"run {path.resolve()}", Checkpoints(RunFolder.open(path).checkpoints)
    for number in checkpoints.numbers():
        with suppress(Damaged):  # or just removed by a trainer that has written a newer one
            saved = checkpoints.load(number)
            arrays = upgrade_learner(saved.values["learner"], saved.arrays)[1]
            packed["critic"] = {
                key: array
                for key, array in sorted(arrays.items())
                if key.startswith(_OF_THE_CRITIC) and ".adam." not in key
            }
            return pack(name, packed, f"{label} at step {saved.values['status']['steps']:,}")
    return pack(name, packed, label)
