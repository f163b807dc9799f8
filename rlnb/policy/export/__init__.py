"""A policy as code for other tools.

`lowering.py` turns a policy into a `Program` of primitive steps, and `interface.py` says what goes
in and comes out. Each format only spells those two, and knows nothing of layers, heads or spaces.
"""

import os
from collections.abc import Callable
from pathlib import Path

from rlnb._util.arguments import check_path
from rlnb._util.wording import listing
from rlnb.policy.export import to_c, to_fmu, to_matlab, to_onnx, to_python
from rlnb.policy.export.interface import MARK
from rlnb.policy.spec import PolicySpec
from rlnb.store.files import replace

# Each gives the contents of the file that was asked for, and then of any that goes with it.
FORMATS: dict[str, Callable[[PolicySpec, Path], dict[Path, bytes]]] = {
    ".c": to_c.files,
    ".fmu": to_fmu.files,
    ".onnx": to_onnx.files,
    ".mat": to_matlab.files,
    ".py": to_python.files,
}


def export(policy: PolicySpec, path: str | os.PathLike[str]) -> list[Path]:
    target = check_path("path", path).expanduser()
    if (suffix := target.suffix.lower()) not in FORMATS:
        raise ValueError(
            f"{target.name!r} names no format to export to. End it in {listing(FORMATS, 'or')}: "
            "a .c file comes with its .h, and a .mat file with its .m. For a file that "
            "rlnb.load_policy reads, use policy.save(path)."
        )
    if policy.encoder and suffix != ".onnx":
        what = "has a custom encoder" if policy.encoder.factory else "looks at images"
        raise ValueError(
            f"This policy {what}, which a {suffix} file cannot hold. Export it to "
            f"{target.with_suffix('.onnx').name!r}."
        )
    files = FORMATS[suffix](policy, target)
    before = {each: each.read_bytes() for each in files if each.exists()}
    for other, data in before.items():
        if other != target and MARK.encode() not in data:
            raise FileExistsError(
                f"{target.name} comes with {other.name}, but {other} exists and rlnb did not write "
                "it. Choose another name, or move that file."
            )
    target.parent.mkdir(parents=True, exist_ok=True)
    _write_all_or_none(files, before)
    return list(files)


def _write_all_or_none(files: dict[Path, bytes], before: dict[Path, bytes]) -> None:
    written = []
    try:
        for path in sorted(files, key=lambda path: len(files[path])):  # the least to undo first
            replace(path, files[path])
            written.append(path)
    except BaseException:
        for path in written:
            path.unlink()
            if path in before:
                replace(path, before[path])
        raise
