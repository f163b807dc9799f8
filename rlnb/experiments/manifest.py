"""sweep.json: how the last call of a sweep grouped the runs in its folder."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlnb.algorithms.settings import DEFERS_TO
from rlnb.config.options import OPTIONS
from rlnb.experiments.grouping import Group, Settings, code_entries, group
from rlnb.store import files

FILE = "sweep.json"


@dataclass
class Manifest:
    """The file's contents.

    Attributes:
        groups: The grid's points in order, each with the folders of its trials.
        adopted: By folder, the runs that stand for a point although their name or code differs:
            the point's `stem`, and the digests of the code that the run `had` and the point `has`.
        remarks: What the result must say of them.
    """

    groups: list[Group] = field(default_factory=list)
    adopted: dict[str, dict[str, Any]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, root: Path) -> "Manifest":
        """An empty one if the folder has none that can be read."""
        try:
            data = files.read_json(root / FILE)
            groups = [
                Group(dict(each["values"]), [root / Path(name).name for name in each["folders"]])
                for each in data["groups"]
            ]
            return cls(groups, dict(data["adopted"]), list(data["remarks"]))
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    def write(self, root: Path) -> None:
        groups = [{"values": g.values, "folders": [f.name for f in g.folders]} for g in self.groups]
        files.replace(root / FILE, json.dumps({**vars(self), "groups": groups}).encode())

    def grouped(self, runs: Mapping[Path, Settings]) -> list[Group]:
        """The sweep's own groups if they hold all the runs truthfully, else groups by settings."""
        listed = {folder: None for each in self.groups for folder in each.folders}
        if self.groups and runs.keys() <= listed.keys() and self._has_one_version(runs):
            return self.groups
        order = [*(folder for folder in runs if folder not in listed), *listed]
        return group({folder: runs[folder] for folder in order if folder in runs})

    def _has_one_version(self, runs: Mapping[Path, Settings]) -> bool:
        """Whether code differs only where the grid says so. A file may be edited in mid-sweep."""
        seen = defaultdict(set)
        for place, each in enumerate(self.groups):
            for folder in each.folders:
                if folder in runs and folder.name not in self.adopted:
                    for key, digests in (code_of(runs[folder]) or {}).items():
                        seen[key, is_varied(key, each.values) and place + 1].add(digests)
        return all(len(versions) == 1 for versions in seen.values())


def code_of(settings: Settings) -> dict[str, str] | None:
    """The digests of a run's code by setting. None for format 1, which has none."""
    found: dict[str, str] = defaultdict(str)
    for key, entry in code_entries(settings, tables=True):
        if "holds" not in entry:
            return None
        found[key] += entry["holds"]["digest"]
    return dict(found)


def is_varied(key: str, grid: Mapping[str, Any]) -> bool:
    """Whether other values of the grid could change this setting."""
    if key in ("workers", "n_envs") and grid.keys() & {"workers", "mode"}:
        return True
    of_algorithm = key == "algorithm" or key.partition(".")[0] not in OPTIONS
    if of_algorithm and grid.keys() & {"algorithm", "learner"}:
        return True
    return key in grid or key.partition(".")[0] in grid or DEFERS_TO.get(key) in grid
