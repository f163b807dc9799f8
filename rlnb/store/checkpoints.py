"""Checkpoints: a state file, the replay chunks it needs, and a manifest that is written last."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rlnb.store.files import read_json, replace, write_json

Arrays = dict[str, np.ndarray]
FileEntry = dict[str, Any]  # a name and a checksum; for a chunk also its "first" and "stop" rows


class Damaged(Exception):
    """A file of a checkpoint is missing, or is not what was written."""


@dataclass(frozen=True)
class Checkpoint:
    number: int
    values: dict[str, Any]  # counters, generators and how far each table had got
    arrays: Arrays
    chunks: list[FileEntry]


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def numbers(self) -> list[int]:
        """Newest first."""
        stems = (path.stem for path in self._directory.glob("*.json"))
        return sorted((int(stem) for stem in stems if stem.isdigit()), reverse=True)

    def newest_values(self) -> dict[str, Any]:
        """The counters and table marks in the newest manifest that can be read, if any."""
        for number in self.numbers():
            with suppress(OSError, ValueError, KeyError, TypeError):
                return dict(read_json(self._directory / f"{number}.json")["values"])
        return {}

    def remove_unfinished(self) -> None:
        """Give back the room that a checkpoint took before its writing failed."""
        for path in self._directory.glob(f"{self._next()}.*"):
            with suppress(OSError):
                path.unlink()

    def add_chunk(self, first: int, stop: int, arrays: Arrays) -> FileEntry:
        """Write replay rows for the next checkpoint. A chunk never changes afterwards."""
        entry = self._write(f"{self._next()}.replay-{first}", arrays)
        return {**entry, "first": first, "stop": stop}

    def save(
        self, values: dict[str, Any], arrays: Arrays, chunks: list[FileEntry], after: int | None
    ) -> int:
        """Write a checkpoint, and drop all others but the one that it comes `after`."""
        number = self._next()
        state = self._write(f"{number}.state", arrays)
        manifest = {"values": values, "state": state, "chunks": chunks}
        write_json(self._directory / f"{number}.json", manifest, durable=True)
        self._prune(keep=[number, after] if after else [number])
        return number

    def load(self, number: int) -> Checkpoint:
        try:
            manifest = read_json(self._directory / f"{number}.json")
            arrays = self.read(manifest["state"])
            return Checkpoint(number, manifest["values"], arrays, manifest["chunks"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{number}.json cannot be read") from error

    def read(self, entry: FileEntry) -> Arrays:
        return safetensors.numpy.load(self._checked(entry))

    def intact(self, entry: FileEntry) -> bool:
        try:
            self._checked(entry)
        except Damaged:
            return False
        return True

    def _checked(self, entry: FileEntry) -> bytes:
        try:
            data = (self._directory / Path(entry["file"]).name).read_bytes()
        except FileNotFoundError:
            raise Damaged(f"{entry['file']} is missing") from None
        if zlib.crc32(data) != entry["crc32"]:
            raise Damaged(f"{entry['file']} does not match its checksum")
        return data

    def _next(self) -> int:
        return max(self.numbers(), default=0) + 1

    def _write(self, stem: str, arrays: Arrays) -> FileEntry:
        data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
        replace(self._directory / f"{stem}.safetensors", data, durable=True)
        return {"file": f"{stem}.safetensors", "crc32": zlib.crc32(data)}

    def _prune(self, keep: list[int]) -> None:
        needed = {name for number in keep for name in self._files_of(number)}
        # Manifests go first, so that none ever names a file that is gone.
        for path in sorted(self._directory.iterdir(), key=lambda path: path.suffix != ".json"):
            if path.name not in needed:
                with suppress(OSError):
                    path.unlink()

    def _files_of(self, number: int) -> Iterator[str]:
        yield f"{number}.json"
        with suppress(OSError, ValueError, KeyError):
            manifest = read_json(self._directory / f"{number}.json")
            yield from (entry["file"] for entry in [manifest["state"], *manifest["chunks"]])
