"""An FMU unpacked for one environment, and the instance that runs from there."""

import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from rlnb.envs.fmu_description import describe
from rlnb.envs.fmu_process import UnitProcess
from rlnb.envs.fmu_unit import Unit, UnitError


class Session:
    """Owns all that cannot be pickled, and cleans it up even if nobody calls `close`."""

    def __init__(self, path: Path) -> None:
        from fmpy import extract

        self.description = describe(path, to_run=True)  # Afresh: it may have been exported again.
        # A folder for each copy also gives it its own library, and so its own global variables.
        # rlnb removes RLNB_SCRATCH after a worker that was killed.
        scratch = os.environ.get("RLNB_SCRATCH") or None
        self._folder = os.path.abspath(tempfile.mkdtemp(prefix="rlnb-fmu-", dir=scratch))
        self._unit: Unit | UnitProcess | None = None
        self._instance = ExitStack()
        self._resets = True
        self.close = weakref.finalize(self, _clean_up, self._instance, self._folder)
        extract(str(path), self._folder)

    def fresh_unit(self, reload: bool) -> Unit | UnitProcess:
        """An instance that is ready to start: the last one reset if it can be, else a new one."""
        if self._unit is not None and self._resets and not reload:
            with suppress(UnitError):
                self._unit.reset()
                return self._unit
            self._resets = False
        self.discard_unit()
        kind = UnitProcess if self.description.once_per_process else Unit
        self._unit = kind(self.description, self._folder)
        self._instance.callback(self._unit.close)
        return self._unit

    @property
    def unit(self) -> Unit | UnitProcess:
        assert self._unit is not None
        return self._unit

    def discard_unit(self) -> None:
        self._unit = None
        self._instance.close()


def _clean_up(instance: ExitStack, folder: str) -> None:
    try:
        instance.close()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
