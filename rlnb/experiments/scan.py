"""Reading the settings of many runs, of which some may be damaged."""

from collections.abc import Iterable
from pathlib import Path

from rlnb.experiments.grouping import Settings, traits
from rlnb.store.folder import RunFolder


def is_run(folder: Path) -> bool:
    """Whether a folder has, or had, a run's settings and tables."""
    tables = folder / "tables"
    return tables.is_dir() and ((folder / "settings.json").exists() or any(tables.iterdir()))


def run_folders(root: Path) -> list[Path]:
    """Those directly under `root`, oldest first."""
    found = {path.parent for part in ("settings.json", "tables") for path in root.glob(f"*/{part}")}
    created = {folder: _created(folder) for folder in sorted(found)}
    return sorted((f for f in created if created[f] or is_run(f)), key=created.__getitem__)


def _created(folder: Path) -> str:
    try:
        return str(RunFolder.open(folder).settings()["created"])
    except (OSError, ValueError, KeyError):  # It is damaged, or another program's.
        return ""


def read_settings(folders: Iterable[Path]) -> tuple[dict[Path, Settings], dict[Path, str]]:
    """The settings of those that can be read, and for the others why not."""
    runs: dict[Path, Settings] = {}
    damaged: dict[Path, str] = {}
    for folder in folders:
        try:
            settings = RunFolder.open(folder).settings()
            traits(settings)
            runs[folder] = settings
        except Exception as error:  # A damaged file may hold anything.
            newer = "newer rlnb" in str(error)
            damaged[folder] = str(error) if newer else "Its settings.json is missing or damaged."
    return runs, damaged
