"""The kernel's end of a drawing process."""

import os
import pickle
import subprocess
from contextlib import suppress
from typing import Any

from rlnb._util.processes import apart, child_environment, python_command, user_paths
from rlnb.store.logs import describe_exit


class DrawingError(RuntimeError):
    """A request failed. `fatal` says that the process is gone."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


class DrawingProcess:
    """Runs a `rlnb.figures.renderer.Easel`. One thread asks; any may close."""

    def __init__(self) -> None:
        self.cost = 0.0  # processor seconds that the last request took
        self._process = subprocess.Popen(
            [*python_command("rlnb.figures.renderer"), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment(),
            **apart(),
        )

    def set_up(self, painter: str, *arguments: Any) -> None:
        """Make the painter, given as "module:name", from the arguments."""
        self.ask("set_up", user_paths(), painter, pickle.dumps(arguments))

    def ask(self, request: str, *arguments: Any) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        try:
            pickle.dump((request, arguments), requests)
            requests.flush()
            value, error, self.cost = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.kill()
            ending = describe_exit(self._process.wait())
            raise DrawingError(f"The process that draws it {ending}.", fatal=True) from None
        if error:
            raise DrawingError(error)
        return value

    def kill(self) -> None:
        """End it now. A request under way raises DrawingError."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        for stream in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                stream.close()
