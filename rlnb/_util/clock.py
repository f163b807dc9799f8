"""A clock that stands still while this process is suspended, by a laptop's lid or a scheduler."""

import threading
import time

_LONGEST_GAP = 1.0  # seconds

_lock = threading.Lock()
_wall, _cpu, _awake = time.monotonic(), time.process_time(), 0.0


def awake() -> float:
    """Seconds, as from `time.monotonic`. Some thread must call this a few times a second.

    No system tells a process that it was suspended. So a long gap between two calls counts only
    as far as the process has computed in it, as when C code kept the other threads waiting.
    """
    global _wall, _cpu, _awake
    with _lock:
        wall, cpu = time.monotonic(), time.process_time()
        gap = wall - _wall
        _awake += gap if gap < _LONGEST_GAP else min(gap, cpu - _cpu)
        _wall, _cpu = wall, cpu
        return _awake
