"""The bundle: the user's modules and files, copied into the run folder as they are at submission.

The copy keeps their places relative to each other and to the working folder, so that relative
paths lead to the same files.
"""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from typing import Any

from rlnb.cluster.bundle import scan, versions
from rlnb.config.run import RunConfig
from rlnb.store.files import read_json, write_json
from rlnb.worker.launchers import as_subprocess
from rlnb.worker.supervisor import Supervised

FILES = "cluster/files"
_MANIFEST = "cluster/shipment.json"


@dataclass(frozen=True)
class Bundle:
    """A copy's table of contents. Paths are relative to the copy, with forward slashes."""

    directory: str  # the working folder
    paths: list[str]  # where modules are imported from
    files: list[str]
    folders: list[str]
    versions: versions.Versions

    @classmethod
    def read(cls, run_folder: Path) -> "Bundle":
        return cls(**read_json(run_folder / _MANIFEST))

    def make_folders(self, root: Path) -> None:
        for name in self.folders:
            (root / name).mkdir(parents=True, exist_ok=True)

    def paths_in(self, root: Path) -> list[str]:
        return [str(root / path) for path in self.paths]

    def start_worker(self, root: Path, log: Path, step_timeout: float | None) -> Supervised:
        """A worker that works in the copy at `root`, and imports the modules there."""
        directory, paths = str(root / self.directory), self.paths_in(root)
        launcher = partial(as_subprocess, directory=directory, paths=paths)
        return Supervised(launcher, log, step_timeout)


class Packing:
    """Finds what a run needs. Nothing is written until `write`."""

    def __init__(self, config: RunConfig) -> None:
        self.directory = Path(config.directory)
        self.files: set[Path] = set()
        self.folders = {self.directory}
        self.texts: set[Any] = set()  # all that the code mentions, for `paths` to look through
        self._search = [path for path in config.paths if not _is_installed(Path(path))]
        self._roots = {self.directory}
        self._names: set[str] = set()
        for path in map(Path, config.files or ()):
            self._add_data(path)
        for code in config.codes():
            self._follow(scan.in_code(code))

    def write(self, run_folder: Path) -> Bundle:
        """Copy over an earlier bundle and remove nothing: environments may have written there."""
        places = self.folders | self._roots | {file.parent for file in self.files}
        top = Path(os.path.commonpath([p for p in places if p.anchor == self.directory.anchor]))

        def name(path: Path) -> str:
            if path.is_relative_to(top):
                return path.relative_to(top).as_posix()
            return Path(
                "drive-" + "".join(filter(str.isalnum, path.drive)), *path.parts[1:]
            ).as_posix()

        order = {Path(path): rank for rank, path in enumerate(self._search)}
        bundle = Bundle(
            name(self.directory),
            [name(root) for root in sorted(self._roots, key=lambda r: order.get(r, len(order)))],
            sorted(map(name, self.files)),
            sorted(map(name, places)),
            versions.loaded({*versions.CORE, *self._names} - sys.stdlib_module_names),
        )
        bundle.make_folders(run_folder / FILES)
        for file in self.files:
            copy = run_folder / FILES / name(file)
            copy.unlink(missing_ok=True)  # it may be read-only
            shutil.copy2(file, copy)
        write_json(run_folder / _MANIFEST, asdict(bundle))
        return bundle

    def _add_data(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"files names {str(path)!r}, which is gone. Pass files= again.")
        found = [path]
        if path.is_dir():
            self.folders.update(folder for folder, _ in _walk(path))
            found = [file for _, files in _walk(path) for file in files]
        self.files.update(found)

    def _follow(self, found: scan.Mentions) -> None:
        self.texts |= found.texts
        for name in sorted({name.partition(".")[0] for name in found.modules}):
            if name.isidentifier() and name not in self._names:
                self._names.add(name)
                for file in self._module_files(name):
                    self.files.add(file)
                    if file.suffix == ".py":
                        self._follow(scan.in_file(file))

    def _module_files(self, name: str) -> Iterator[Path]:
        """A module of the user's, or all the code in their package."""
        if name in ("rlnb", "__main__"):
            return
        # What is loaded comes first: an editable install need not be on the path.
        spec: ModuleSpec | None = getattr(sys.modules.get(name), "__spec__", None)
        if not (spec := spec or PathFinder.find_spec(name, self._search)):
            return
        origin = [spec.origin] if spec.has_location and spec.origin else []
        for place in (Path(os.path.abspath(p)) for p in spec.submodule_search_locations or origin):
            if place.exists() and not _is_installed(place):
                place = place.parent.resolve() / place.name  # the config's paths are resolved too
                self._roots.add(place.parent)
                inside = (file for _, files in _walk(place, code=True) for file in files)
                yield from [place] if place.is_file() else inside


def _walk(top: Path, code: bool = False) -> Iterator[tuple[Path, list[Path]]]:
    """Folders and their files, through links, without caches, environments and runs."""
    for folder, folders, files in os.walk(top, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name
            for name in folders
            if (name.isidentifier() or not code) and _is_worth_taking(here / name)
        ]
        wanted = (here / name for name in files if not code or name.endswith(tuple(all_suffixes())))
        yield here, [file for file in wanted if file.is_file()]


def _is_worth_taking(folder: Path) -> bool:
    is_run = (folder / "leases").is_dir() and (folder / "tables").is_dir()
    is_loop = folder.is_symlink() and folder.resolve() in map(Path.resolve, folder.parents)
    is_tool = folder.name in (".git", "__pycache__", ".ipynb_checkpoints")
    return not (is_run or is_loop or is_tool or (folder / "pyvenv.cfg").exists())


def _is_installed(path: Path) -> bool:
    pythons = (sysconfig.get_path("stdlib"), Path(sys.base_prefix, "DLLs"))
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        path.resolve().is_relative_to(Path(place).resolve()) for place in pythons
    )
