"""How much memory there is to be had, and sparing it."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

LARGE = 32 << 20  # bytes; an array beyond this is worked on in parts, to spare copies of it
WIDE = 4096  # floats in an observation, beyond which memory matters more than small overheads
_M_MMAP_THRESHOLD = -3  # glibc's


def in_parts(array: np.ndarray) -> list[np.ndarray]:
    """Views along the first axis, none of them large even as float64."""
    count = min(len(array), 1 + 8 * array.size // LARGE)
    return np.array_split(array, count) if count > 1 else [array]


def return_freed_blocks() -> None:
    """glibc keeps freed blocks of up to 32 MB, as wide networks' copies are, for each thread."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4_000_000)


def machine_memory() -> int:
    """What the machine has, or the limit of a container or a batch job if that is less."""
    limits, root = [psutil.virtual_memory().total], Path("/sys/fs/cgroup")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # not there, or "max"
                        limits.append(int((root / file).read_text()))
    return min(limits)


def process_memory() -> int:
    """What one process may have, which `ulimit` can make less."""
    limits = [machine_memory()]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(k)[0] for k in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)  # -1 stands for no limit
