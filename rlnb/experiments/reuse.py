"""Which of a folder's runs are a sweep's trials already, and where its other trials go."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from rlnb._util.warn import warn
from rlnb._util.wording import listing
from rlnb.algorithms.settings import DEFERS_TO, own_names
from rlnb.config.algorithm import AlgorithmConfig
from rlnb.config.start import is_controller
from rlnb.experiments.grouping import DEFAULT, Group, Settings, code_entries, traits
from rlnb.experiments.manifest import Manifest, code_of, is_varied
from rlnb.experiments.scan import read_settings, run_folders
from rlnb.experiments.trials import Point, Trial
from rlnb.store.code import Code
from rlnb.store.folder import RunFolder
from rlnb.store.identity import CODE

_END = re.compile(r"(^|,)(version=\d+,)?seed=\d+$")  # what follows the stem in a folder's name


class SweepFolder:
    """A trial's run is found by its point's stem, its seed and the digests of its code."""

    def __init__(self, root: Path, same_code: bool) -> None:
        check_free(root)
        self._root, self._same_code, self._last = root, same_code, Manifest.read(root)
        readable, damaged = read_settings(run_folders(root))
        self._runs = {folder.name: settings for folder, settings in readable.items()}
        self._taken = {folder.name for folder in (*readable, *damaged)}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in self._runs:
            stem = self._last.adopted.get(name, {}).get("stem", _END.sub("", name))
            self._by_stem[stem].append(name)
        self._claimed: dict[str, Point] = {}
        self._adopted = dict(self._last.adopted)
        self._warnings: dict[str, str] = {}  # one for each topic

    def place(self, plan: Sequence[Point], seeds: Sequence[int]) -> tuple[list[Trial], Manifest]:
        """Raises if the folder holds another sweep. Nothing is written."""
        former = [self._of_format_1(point) for point in plan]
        plan = self._inheriting(plan, former)
        slots = [(place, seed) for seed in seeds for place in range(len(plan))]
        # Runs with the same code are claimed first, so that no namesake adopts one of them.
        names = {(p, seed): self._same(plan[p], seed) for p, seed in slots}
        for p, seed in slots:
            names[p, seed] = names[p, seed] or self._adopt(plan[p], seed, former[p])
        for name, settings in self._runs.items():
            point = self._claimed.get(name)
            varied = {} if point else plan[0].values
            check_same_settings(self._root / name, settings, point or plan[0], varied, "sweep")
        groups, trials = [Group(point.values) for point in plan], []
        for p, seed in slots:  # Going seed by seed, the picture soon has a curve for every point.
            folder = self._root / (names[p, seed] or self._new_name(plan[p], seed))
            groups[p].folders.append(folder)
            trials.append(Trial(plan[p], seed, folder))
        for text in self._warnings.values():
            warn(text)
        return trials, Manifest(groups, self._adopted, self._remarks())

    def _inheriting(self, plan: Sequence[Point], former: list[list[str]]) -> list[Point]:
        """Defaults may have changed since the first trials, and new seeds must match the old."""
        if not self._runs:
            return list(plan)
        shared = [] if "algorithm" in plan[0].values else list(self._runs)
        by_run: dict[object, dict[str, Any]] = {}
        points = []
        for point, old in zip(plan, former, strict=True):
            own = self._by_stem.get(point.stem) or old
            names = (own or shared)[:1]
            key = (*names, bool(own), point.values.get("algorithm"))
            if key not in by_run:
                found = inherited(point, self._runs[names[0]]) if names else {}
                by_run[key] = {  # Another point's "auto" or None may follow from its own values.
                    k: v
                    for k, v in found.items()
                    if own or v not in ("auto", None) or DEFERS_TO.get(k) not in point.values
                }
            # Format 1 has no say in how pictures are read, so a sweep over that begins anew.
            if names and "images" not in point.values:
                point = replace(point, first_format=self._runs[names[0]].get("first_format", 1))
            points.append(replace(point, inherited=by_run[key]) if by_run[key] else point)
        if words := dict.fromkeys(f"{k}={v!r}" for e in by_run.values() for k, v in e.items()):
            self._warnings["inherited"] = (
                f"The trials in {self._root} have {listing(words)}, which this call does not name. "
                "The sweep goes on with those values. For the defaults, choose a new folder."
            )
        return points

    def _of_format_1(self, point: Point) -> list[str]:
        """The point's runs from before code had digests, which only their names can tell."""
        for stem in point.former_stems() if self._without_digests else ():
            names = [name for name in self._by_stem.get(stem, ()) if name in self._without_digests]
            if names and (stem == point.stem or _has_named_settings(self._runs[names[0]], point)):
                return names
        return []

    @cached_property
    def _without_digests(self) -> set[str]:
        return {name for name in self._runs if self._code(name) is None}

    def _code(self, name: str) -> dict[str, str] | None:
        own, adopted = code_of(self._runs[name]), self._last.adopted.get(name)
        return adopted["has"] if adopted and adopted["had"] == own else own

    def _free(self, names: Sequence[str], seed: int) -> Iterator[str]:
        return (n for n in names if self._runs[n].get("seed") == seed and n not in self._claimed)

    def _same(self, point: Point, seed: int) -> str | None:
        for name in self._free(self._by_stem.get(point.stem, ()), seed):
            if self._code(name) == code_of(point.settings):
                self._claimed[name] = point
                return name
        return None

    def _adopt(self, point: Point, seed: int, former: list[str]) -> str | None:
        """A run whose code is not known to be the point's, but that may go on as its trial."""
        for name in self._free([*former, *self._earlier(point)] if self._runs else (), seed):
            settings = self._runs[name]
            if name in self._without_digests:
                if any("pickle" in entry for _, entry in code_entries(settings)):
                    self._warnings["unknown"] = (
                        f"The trials in {self._root} are older than rlnb's record of code, and are "
                        "taken to have this call's. If you have edited it, choose a new folder."
                    )
            elif not self._same_code and (
                RunFolder(self._root / name).status().state != "failed"
                or _keeps_another_start(settings, point)
            ):
                continue
            had, has = code_of(settings), code_of(point.settings)
            self._adopted[name] = {"stem": point.stem, "had": had, "has": has}
            self._claimed[name] = point
            return name
        return None

    def _earlier(self, point: Point) -> list[str]:
        """The runs that the last call had under this label, or else all of a lone stem's."""
        if names := self._by_label.get(str(point.values)):
            return names
        return (
            []
            if any(c.label != c.name for c in point.choices)
            else self._by_stem.get(point.stem, [])
        )

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        return {
            str(each.values): [f.name for f in each.folders if f.name in self._runs]
            for each in self._last.groups
        }

    def _new_name(self, point: Point, seed: int) -> str:
        if self._runs and (name := next(self._free(self._earlier(point), seed), None)):
            self._warnings["changed"] = (
                f"The code has changed since the trials in {self._root} ran "
                f"({changes(self._runs[name], point.settings)}), so they run afresh beside the old "
                "ones. If the change cannot alter a result, interrupt and pass same_code=True."
            )
        versions = (f"version={number}," if number > 1 else "" for number in count(1))
        names = (f"{point.stem},{version}seed={seed}".lstrip(",") for version in versions)
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def _remarks(self) -> list[str]:
        """A failed run says by itself that it was mended, once it goes on."""
        kept = [
            changes(self._runs[name], point.settings)
            for name, point in self._claimed.items()
            if code_of(self._runs[name]) not in (None, code_of(point.settings))
            and (
                RunFolder(self._root / name).written_status().state == "finished"
                or _keeps_another_start(self._runs[name], point)
            )
        ]
        total = f"{len(kept)} of the runs"
        return [f"{total} had other code ({how}), and count by same_code=True." for how in kept[:1]]


def check_free(root: Path) -> None:
    if root.is_file() or (root / "settings.json").exists():
        raise ValueError(f"folder={str(root)!r} is a file or a single run. Choose a new folder.")


def inherited(point: Point, settings: Settings) -> dict[str, Any]:
    """Where an earlier run differs from the defaults that the point's algorithm leaves alone."""
    algorithm, ours = point.arguments["algorithm"], point.config.algorithm
    unnamed = ours.values.keys() - algorithm.given - own_names(algorithm)
    theirs = None if settings.get("recorded") else _algorithm_of(settings)
    return {
        name: value
        for name, value in (theirs.values if theirs and theirs.label == ours.label else {}).items()
        if name in unnamed and not isinstance(value, Code) and value != ours.values[name]
    }


def _algorithm_of(settings: Settings) -> AlgorithmConfig:
    entry = {  # Only the names of code matter here, so no pickle is read.
        key: {"name": value["name"]} if isinstance(value, dict) else value
        for key, value in settings["algorithm"].items()
    }
    return AlgorithmConfig.read(entry, Path())


def _keeps_another_start(settings: Settings, point: Point) -> bool:
    """A resume can take a mended controller, but no other data, policy or run to start from."""
    had, has = ((code_of(each) or {}).get("start_from") for each in (settings, point.settings))
    return had != has and not is_controller(point.arguments.get("start_from"))


def _has_named_settings(settings: Settings, point: Point) -> bool:
    theirs, ours = traits(settings), traits(point.settings)
    return all(theirs.get(name) == ours.get(name) for name in point.arguments["algorithm"].given)


def check_same_settings(
    run: Path, settings: Settings, point: Point, varied: Mapping[str, Any], what: str
) -> None:
    """Raise unless a run has the point's settings, but for those that the `varied` keys change."""
    theirs, ours = traits(settings, tables=True), traits(point.settings, tables=True)
    for key in {**ours, **theirs}:
        was, wanted = theirs.get(key, DEFAULT), ours.get(key, DEFAULT)
        if was != wanted and not is_varied(key, varied):
            raise ValueError(
                f"folder={str(run.parent)!r} holds another {what}: its trial {run.name} has "
                f"{key}={was!r}, where this {what} has {wanted!r}. Choose a new folder, or give "
                "the same settings to finish that one."
            )


def changes(old: Settings, new: Settings) -> str:
    """How the code of two runs differs, in a few words."""
    words = []
    for (key, was), (_, now) in zip(code_entries(old, True), code_entries(new, True), strict=False):
        before, after = (entry.get("holds", {}) for entry in (was, now))
        if before.get("digest") != after.get("digest"):
            a, b = before.get("values", {}), after.get("values", {})
            parts = [
                name if CODE in (a.get(name, CODE)[0], text[0]) else f"{name} {a[name]} to {text}"
                for name, text in b.items()
                if a.get(name) != text
            ]
            words.append(f"{key}: {', '.join(parts[:3])}" if parts else key)
    return "; ".join(words)
