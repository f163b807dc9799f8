"""Following what a run's processes print, and picking as much of it as a reader wants."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MOST_LINES = 30  # of prints, and again of warnings
_MOST_ALIKE = 5  # lines that differ only in their numbers
_WIDEST = 500
# As `warnings.formatwarning` writes one, with the line of source that may follow.
_WARNING_OR_LINE = re.compile(r"^(?:(\S.*:\d+: \w*Warning: .*)\n(?:  .*\n)?|(.*)\n)", re.MULTILINE)
_NOT_THE_USERS = "resource_tracker:"  # joblib tidying up after a process that was killed
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Line(NamedTuple):
    text: str
    is_warning: bool = False


class Output:
    """Gives each line once, however many workers and steps print it."""

    def __init__(self, logs: Path, more: str = " run.logs() has the rest.") -> None:
        self._logs, self._more = logs, more
        self._offsets: dict[Path, int] = {}
        self._forget()

    def start_over(self) -> None:
        """Pass over all output so far, and make room for that of a resume."""
        self.read(final=True)
        self._forget()

    def _forget(self) -> None:
        self._seen: set[str] = set()
        self._alike: Counter[str] = Counter()
        self._given: Counter[bool] = Counter()
        self._left_out = False

    def read(self, final: bool = False) -> list[Line]:
        """The lines since the last call. With `final`, also those that lack their end."""
        lines = []
        for path in sorted([*self._logs.glob("worker*.log"), self._logs / "trainer.log"]):
            for warning, printed in _WARNING_OR_LINE.findall(self._new_text(path, final)):
                line = Line((warning or printed).rstrip()[:_WIDEST], bool(warning))
                if not line.text or line.text in self._seen or _NOT_THE_USERS in warning:
                    continue
                if self._has_room(line):
                    lines.append(line)
                elif not self._left_out:
                    self._left_out = True
                    lines.append(Line(f"[More output like this is left out.{self._more}]"))
        return lines

    def _has_room(self, line: Line) -> bool:
        if self._given[line.is_warning] >= MOST_LINES:
            return False
        if self._alike[kind := re.sub(r"[-+\s]*\d[\d.e+\-\s]*", "0", line.text)] >= _MOST_ALIKE:
            return False
        self._seen.add(line.text)
        self._alike[kind] += 1
        self._given[line.is_warning] += 1
        return True

    def _new_text(self, path: Path, final: bool) -> str:
        data, start = b"", self._offsets.get(path, 0)
        with suppress(OSError), path.open("rb") as file:
            if file.seek(0, 2) < start:  # It has been trimmed.
                start = 0
            file.seek(start)
            data = file.read()
        if not final:
            data = data[: data.rfind(b"\n") + 1]
        self._offsets[path] = start + len(data)
        text = _COLOURS.sub("", data.decode(errors="replace"))
        return "".join(f"{line}\n" for line in text.splitlines())
