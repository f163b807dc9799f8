"""The kernel's end of a drawing process."""

import os
import pickle
import subprocess
from typing import Any

from rlnb._util.child import Child, ChildEnded
from rlnb._util.processes import python_command, user_paths


class DrawingError(RuntimeError):
    """A request failed. `fatal` says that the process is gone."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


class DrawingProcess:
    """Runs a `rlnb.figures.renderer.Renderer`. One thread asks; any may kill it."""

    def __init__(self) -> None:
        self.cost = 0.0  # processor seconds that the last request took
        command = [*python_command("rlnb.figures.renderer"), str(os.getpid())]
        self._child = Child(command, stderr=subprocess.DEVNULL)

    def set_up(self, source: str, *arguments: Any) -> None:
        """Make the figure source, given as "module:name", from the arguments."""
        self.ask("set_up", user_paths(), source, pickle.dumps(arguments))

    def ask(self, request: str, *arguments: Any) -> Any:
        try:
            value, error, self.cost = self._child.call(request, *arguments)
        except ChildEnded as ended:
            raise DrawingError(f"The process that draws it {ended}.", fatal=True) from None
        if error:
            raise DrawingError(error)
        return value

    def kill(self) -> None:
        """End it now. A request under way raises DrawingError."""
        self._child.kill()

    def close(self) -> None:
        self._child.close()
