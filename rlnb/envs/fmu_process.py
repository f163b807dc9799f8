"""A unit in a process of its own, for those that allow only one instance in a process."""

import os
import signal
import sys
from typing import Any, cast

from rlnb._util import messages
from rlnb._util.child import Child, ChildEnded
from rlnb.envs.fmu_description import Description
from rlnb.envs.fmu_unit import Unit, UnitError, Values

COMMAND = [sys.executable, "-P", "-c", "from rlnb.envs.fmu_process import serve; serve()"]
CLOSE_SECONDS = 5


class UnitProcess:
    """`Unit`'s methods, carried out by a child process."""

    def __init__(self, description: Description, folder: str) -> None:
        # The child finds rlnb and FMPy wherever its parent did.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._child = Child(COMMAND, apart=False, env=environment)
        try:
            self._call("open", description, folder)
        except BaseException:
            self.close()
            raise

    def start(self, values: Values, outputs: list[str]) -> Values:
        return cast(Values, self._call("start", values, outputs))

    def step(self, t: float, h: float, inputs: Values, outputs: list[str]) -> tuple[Values, bool]:
        return cast(tuple[Values, bool], self._call("step", t, h, inputs, outputs))

    def reset(self) -> None:
        self._call("reset")

    def close(self) -> None:
        self._child.close(CLOSE_SECONDS)  # The child frees the unit when its input ends.

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            reply = self._child.call(method, *arguments)
        except ChildEnded as ended:
            raise UnitError(f"Its process {ended}.", []) from None
        if reply.error:
            raise reply.error
        return reply.value


class _Server:
    """The first request opens the unit, and all later ones go to it."""

    unit: Unit | None = None

    def open(self, description: Description, folder: str) -> None:
        self.unit = Unit(description, folder)

    def answer(self, request: bytes) -> messages.Reply:
        try:
            return messages.Reply(messages.dispatch(self.unit or self, request), None, None)
        except UnitError as error:
            return messages.Reply(None, error, None)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # An interrupt is the parent's business.
    messages.serve(messages.to_parent(), (server := _Server()).answer)
    if server.unit:
        server.unit.close()
