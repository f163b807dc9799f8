"""How a process ended, and what is known of the cause."""

import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

# Windows has no signals. A crash there is an exit code from 0xC0000000 up.
_CRASHES = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a damaged heap",
    0xC0000409: "an abort",
}
_LAST_ERROR = re.compile(r"^[\w.]*(Error|Exception)\b.*\Z", re.MULTILINE)


def end_at_once_on_crash() -> None:
    """Windows would hold a crashed process for a dialog or a debugger, which looks like a hang."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)


def describe_exit(code: int | None) -> str:
    """Complete the sentence "The process ..."."""
    if code is None:
        return "ended without a word"
    if code >= 0xC0000000:
        return f"crashed with {_CRASHES.get(code, f'the code 0x{code:X}')}"
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def was_killed(code: int) -> bool:
    """Whether another process ended it. Windows only hints at that, by the usual tools' codes."""
    return code in (-1, -2, -9, -15) or (sys.platform == "win32" and code in (1, 15))


def last_error(code: int | None, output: str) -> str:
    """The exception that ended a Python process, if its exit code and output say that one did."""
    found = _LAST_ERROR.search(output.rstrip()) if code == 1 else None
    return found[0] if found else ""


def memory_kills() -> int:
    """How many processes Linux has killed for lack of memory, in our control group if it tells."""
    files, root = [], Path("/sys/fs/cgroup")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "memory":
                files.append(Path(f"{root}/memory{group}/memory.oom_control"))
            elif not controllers:
                files.append(Path(f"{root}{group}/memory.events"))
    for file in (*files, Path("/proc/vmstat")):
        with suppress(OSError):
            if count := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
                return int(count[1])
    return 0


def killed_for_memory(code: int | None, kills_at_start: int) -> bool:
    """SIGKILL alone is no evidence, since people and schedulers send it too."""
    return code == -9 and memory_kills() > kills_at_start
