"""Files that a reader sees whole or not at all."""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def replace(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Write `path` atomically. A durable write also survives a power cut."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _retry(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object, *, durable: bool = False) -> None:
    replace(path, json.dumps(value, indent=1, allow_nan=False).encode(), durable=durable)


def read(path: Path) -> bytes:
    """The bytes of a file that another process may be replacing."""
    return _retry(path.read_bytes)


def read_json(path: Path) -> Any:
    return json.loads(read(path))


def _retry(action: Callable[[], T]) -> T:
    # Windows refuses to replace a file that is being read, and to read one being replaced.
    # On NFS, a file that another host has just replaced is "stale".
    for _ in range(50):
        try:
            return action()
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.ESTALE:
                raise
            time.sleep(0.01)
    return action()
