"""A run folder's settings, status and requests."""

import errno
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, Literal

from rlnb._util.arguments import check_path
from rlnb.store import home, logs
from rlnb.store.failure import Failed, Failure, dead_trainer, failure_from_json, failure_to_json
from rlnb.store.files import read_json, write_json
from rlnb.store.lease import Lease

FORMAT = 2
JOB_RECORD = "cluster/job.json"  # exists while the run's newest trainer is a batch job
JOB_SCRIPT = "cluster/job.sh"

State = Literal["queued", "starting", "running", "paused", "finished", "stopped", "failed"]
ENDED = ("finished", "stopped", "failed")
Request = Literal["stop", "pause"]

_PARTS = ("tables", "policies", "checkpoints", "logs", "leases", "requests", "code")
_RESERVE = 256 * 1024
_ENDING = "ending.json"  # a second copy of the last status
LOST_STATUS = "warning: status"  # the topic of the note that status.json could not be read


def algorithm_name(settings: dict[str, Any]) -> str:
    entry = settings["algorithm"]
    return str(entry["class"]["name"] if "class" in entry else entry["name"].upper())


@dataclass
class Status:
    """How a run is doing. Its holder rewrites this a few times a second."""

    state: State = "starting"
    reason: str = ""
    lease: int = 0  # whose status this is; once it has ended, that lease is free
    steps: int = 0
    episodes: int = 0
    taught_until: int = 0  # the step at which the last episode ended that `start_from` played in
    time: float = 0.0  # seconds of training, without start-up and pauses
    speed: float = 0.0  # recent steps a second
    collect_seconds: float = 0.0  # the trainer's wait for its workers
    learn_seconds: float = 0.0
    checkpoint_seconds: float = 0.0
    workers: list[dict[str, Any]] = field(default_factory=list)  # the rows of `Run.workers`
    notes: dict[str, str] = field(default_factory=dict)  # what the user should know, by topic
    failures: int = 0
    failure: Failure | None = None
    checkpoint_step: int | None = None  # of the newest checkpoint: 0 for none, None in format 1
    settings_before: dict[str, Any] | None = None  # while a resume with options has yet to start
    keep_replay: bool | None = None  # what such a resume was told
    after_failure: bool = False  # whether it follows a failure that a new environment may mend

    @property
    def had_checkpoint(self) -> bool:
        if self.checkpoint_step is None:
            return bool(self.steps and (self.checkpoint_seconds or self.state == "finished"))
        return self.checkpoint_step > 0


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables = path / "tables"
        self.policies = path / "policies"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self.code = path / "code"

    @classmethod
    def create(cls, path: Path) -> "RunFolder":
        """Lay out a new folder. It is a run once its settings are written."""
        taken = ValueError(
            f"folder={str(path)!r} already holds something, and rlnb overwrites nothing. "
            "Choose a new folder, or go on with a run in it by rlnb.open_run(folder).resume()."
        )
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise taken
        try:
            for part in _PARTS:  # This fails if another run has just chosen the same folder.
                (path / part).mkdir(parents=True)
        except FileExistsError:
            raise taken from None
        except OSError:
            cls(path).discard()
            raise
        return cls(path.resolve())

    def discard(self) -> None:
        """Empty a new folder that never became a run, so that it can be used again."""
        if not (self.path / "settings.json").exists():
            # The folder itself stays: it may be one that the user made, or works in.
            for path in self.path.glob("*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not path.exists():
            raise FileNotFoundError(f"There is no folder {path}. rlnb.list_runs() lists the runs.")
        folder = cls(path.resolve())
        try:
            settings = read_json(path / "settings.json")
            version = int(settings["rlnb_format"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            if folder.tables.is_dir() and folder.policies.is_dir():
                raise ValueError(
                    f"{path / 'settings.json'} is missing or damaged, so the run cannot be opened. "
                    "Restore it from a backup. rlnb.load_policy still reads the files in policies."
                ) from None
            raise ValueError(
                f"{path} is not a run folder: it has no settings.json written by rlnb. "
                f"If it holds runs, rlnb.list_runs({str(path)!r}) lists them."
            ) from None
        if version > FORMAT:
            raise ValueError(
                f"{path} was written by a newer rlnb (format {version}; this one reads up to "
                f"{FORMAT}). Upgrade rlnb to open it."
            )
        return folder

    def settings(self, status: Status | None = None) -> dict[str, Any]:
        """Those in force: the options of a resume that failed to start are not."""
        status = status or self._read_status("status.json")
        if status and status.state == "failed" and status.settings_before:
            return status.settings_before
        settings: dict[str, Any] = read_json(self.path / "settings.json")
        del settings["rlnb_format"]
        return settings

    def write_settings(self, settings: dict[str, Any]) -> None:
        write_json(self.path / "settings.json", {"rlnb_format": FORMAT, **settings}, durable=True)

    def modules(self) -> dict[str, dict[str, str]]:
        """The state of the notebook's modules, which a worker compares with its own."""
        with suppress(FileNotFoundError, ValueError):
            return dict(read_json(self.code / "modules.json"))
        return {}

    def write_modules(self, state: dict[str, dict[str, str]]) -> None:
        write_json(self.code / "modules.json", state)

    def policy_path(self, name: str, stage: int | None = None) -> Path:
        """With `stage`, the copy that was made when that stage ended."""
        prefix = "" if stage is None else f"stage-{stage}-"
        return self.policies / f"{prefix}{name}.safetensors"

    def status(self) -> Status:
        """The true status: a run whose holder died without a word has failed."""
        status = self.written_status()
        if status.state not in ENDED and (original := self._original()):
            reason = f"This is a copy of {original}, made before that run had ended."
            return replace(status, state="stopped", reason=reason, speed=0.0)
        if status.state in (*ENDED, "queued") or ((lease := self.lease()) and lease.alive()):
            return status
        status = self.written_status()  # The trainer may have ended well since the first look.
        if status.state in ENDED or self.lease() != lease:
            return status
        if not self.path.exists():
            raise FileNotFoundError(
                f"The run folder {self.path} is gone. If it was renamed or moved, the run goes on "
                "there: rlnb.open_run(folder) opens it under its new name."
            )
        failure = self._death(lease, status)
        return replace(status, state="failed", reason=failure.summary, failure=failure, speed=0)

    def written_status(self) -> Status:
        return self._read_status("status.json") or self._recovered_status()

    def write_status(self, status: Status) -> None:
        data = asdict(replace(status, failure=None))
        if status.failure:  # The actions for a replay can be many, so only the table has them.
            data["failure"] = failure_to_json(replace(status.failure, episode_actions=None))
        if status.state in ENDED:  # first, since whoever sees the end may move or delete the folder
            with suppress(OSError):
                write_json(self.path / _ENDING, data, durable=True)
        write_json(self.path / "status.json", data)

    def _read_status(self, name: str) -> Status | None:
        try:
            data = read_json(self.path / name)
            known = {f.name: data[f.name] for f in fields(Status) if f.name in data}
            known["failure"] = failure_from_json(data["failure"]) if data.get("failure") else None
            return Status(**known) if "state" in known else None
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None  # A power cut can leave it empty.

    def _recovered_status(self) -> Status:
        """What the folder still tells when status.json does not."""
        from rlnb.store.checkpoints import Checkpoints  # The trainer loads NumPy only later.

        lease, lost = self.lease(), f"{self.path / 'status.json'} is missing or damaged"
        if (ending := self._read_status(_ENDING)) and ending.lease >= (
            lease.number if lease else 0
        ):
            note = f"{lost}, so its copy {_ENDING} was read."
            return replace(ending, notes=ending.notes | {LOST_STATUS: note})
        if not (self.path / "settings.json").exists():
            return Status()
        status = Status(**Checkpoints(self.checkpoints).newest_values().get("status", {}))
        status.checkpoint_step = status.steps
        status.notes = {LOST_STATUS: f"{lost}. The counters are the last checkpoint's, if any."}
        holder = lease.holder() if lease else None
        if 0 < status.steps >= self.settings()["steps"]:
            status.state, status.reason = "finished", f"Finished all {status.steps:,} steps."
        elif lease and lease.alive():
            return Status()  # It is about to be written again.
        elif not (holder and holder.exit_code) and not (self.path / JOB_RECORD).exists():
            status.state, status.reason = "stopped", f"How it ended is not known: {lost}."
        return status

    def check_checkpoints(self, status: Status) -> None:
        """Raise `Failed` where a trainer would start again from step 0 over a run's results."""
        if status.had_checkpoint and not any(self.checkpoints.glob("*.json")):
            raise Failed(
                Failure(
                    "machine",
                    f"the run has {status.steps:,} steps, but its checkpoints are gone, so it "
                    "cannot go on. Its tables and policies are untouched.",
                    "Restore its folder `checkpoints` from a backup, or start a new run.",
                )
            )

    def lease(self) -> Lease | None:
        return Lease.newest(self.path / "leases")

    def claim(self) -> Lease:
        """Take the folder for a new trainer, or say who has it."""
        for part in _PARTS:  # archives and version control drop empty folders
            (self.path / part).mkdir(exist_ok=True)
        held, status = self.lease(), self.written_status()
        released = held and status.lease == held.number and status.state in (*ENDED, "queued")
        if held and not released and not self._original() and held.alive():
            raise self.busy()
        lease = Lease(self.path / "leases", max(held.number if held else 0, status.lease) + 1)
        home.settle(self.path)
        try:
            lease.take()
        except FileExistsError:
            raise self.busy() from None
        return lease

    def busy(self) -> RuntimeError:
        """The error for a second trainer."""
        holder = lease.holder() if (lease := self.lease()) else None
        who = f" (process {holder.pid} on {holder.host})" if holder else ""
        return RuntimeError(
            f"A trainer is already working in {self.path}{who}, and a folder has one at a time. "
            "Follow it with run.show() or run.wait(), or end it with run.stop()."
        )

    def request(self, what: Request, wanted: bool = True) -> None:
        path = self.path / "requests" / what
        if wanted:
            path.touch()
        else:
            path.unlink(missing_ok=True)

    def requested(self, what: Request) -> bool:
        return (self.path / "requests" / what).exists()

    def reserve_space(self, reserved: bool = True) -> None:
        """Keep some room, so that a trainer can still record its failure on a full disk."""
        path = self.path / ".reserve"
        if reserved:
            path.write_bytes(bytes(_RESERVE))
        else:
            path.unlink(missing_ok=True)

    def _original(self) -> str | None:
        """Of a copy, whose lease names another folder's trainer. A death that was noted stands."""
        if not (original := home.copied_from(self.path)):
            return None
        holder = lease.holder() if (lease := self.lease()) else None
        return None if holder and holder.exit_code else original

    def _death(self, lease: Lease | None, status: Status) -> Failure:
        if self.settings().get("recorded"):
            return Failure("machine", "the process that was recording is gone. Its rows are kept.")
        holder = lease.dead_holder() if lease else None
        who = f"the trainer (process {holder.pid} on {holder.host})" if holder else "the trainer"
        output = logs.tail(self.logs / "trainer.log", 2000).decode(errors="replace")
        code, for_memory = (holder.exit_code, holder.out_of_memory) if holder else (None, False)
        return replace(dead_trainer(who, code, output, for_memory), run_step=status.steps)


@contextmanager
def new_folder(folder: Any, *words: str) -> Iterator[RunFolder]:
    """The given folder, or a new one under `runs` that is named for the time and the words.

    The block is to write its settings. If it fails before that, the folder is emptied.
    """
    with explaining_a_full_disk():
        path = (
            fresh_folder(Path("runs"), *words) if folder is None else check_path("folder", folder)
        )
        store = RunFolder.create(path.expanduser())
        try:
            yield store
        finally:
            store.discard()


def fresh_folder(root: Path, *words: str) -> Path:
    """A new, empty folder under `root`, named for the time and the words as runs are."""
    name = "-".join([time.strftime("%Y%m%d-%H%M%S"), *words])
    stem = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:80].strip("-.")
    root.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):  # Another run took the name in this very second.
            (path := root / (stem if number == 1 else f"{stem}-{number}")).mkdir()
            return path
    raise AssertionError


def timestamp() -> str:
    """For "created" in a run's settings, by which runs are sorted."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def is_full(error: BaseException) -> bool:
    """Whether an error says that there is no room to write."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        advice = "so nothing was started. Free some space, and try again"
        raise OSError(error.errno, f"There is no room left for the run folder, {advice}") from error
