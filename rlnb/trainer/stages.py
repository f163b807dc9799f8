"""Stages: a resume that changes the task, or how it is judged, ends one and begins the next."""

from dataclasses import dataclass, replace
from typing import Any

from rlnb._util.wording import listing
from rlnb.config.options import OPTIONS
from rlnb.store import files
from rlnb.store.checkpoints import Checkpoint
from rlnb.store.folder import RunFolder, Status
from rlnb.store.tables import TableWriter, read_table
from rlnb.trainer.checkpointing import Checkpointer

Settings = dict[str, Any]

_PLANT = ("env", "env_kwargs", "wrappers")  # These decide what a step leads to, and what it pays.
_JUDGING = ("eval_every", "eval_env", "eval_env_kwargs", "eval_deterministic", "best_by")


@dataclass(frozen=True)
class NewStage:
    before: Settings  # of the stage that ends
    changes: list[str]  # the names of options
    repair: bool
    replay: str | None  # "kept" or "dropped"; None if the agent has none
    chosen: bool  # whether the user has said what is to become of the replay
    transitions: int

    def start_of(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint without the rules' scores, and perhaps without its replay."""
        ledger = checkpoint.values["ledger"] | {"rules": {}}
        if not self.repair:  # Its rows would count for the stage that has ended.
            ledger["evaluation_due"] = False
        chunks = [] if self.replay == "dropped" else checkpoint.chunks
        return replace(checkpoint, values=checkpoint.values | {"ledger": ledger}, chunks=chunks)

    def begin(
        self, folder: RunFolder, tables: TableWriter, checkpointer: Checkpointer, status: Status
    ) -> None:
        """Put the last stage's policies aside, record the change, and tell the user."""
        ended = len(read_table(folder.tables, "stages"))
        for which in ("best", "last"):
            policy, copy = folder.policy_path(which), folder.policy_path(which, ended)
            if policy.exists() and not copy.exists():  # It exists after a lost checkpoint.
                files.replace(copy, policy.read_bytes(), durable=True)
        row = {"step": status.steps, "changes": ", ".join(self.changes), "replay": self.replay}
        tables.add("stages", row | {"repair": self.repair, "before": self.before})
        # From here on the stage holds, even if its first round fails.
        checkpointer.save_again({"tables": tables.marks()})
        is_doubtful = self.replay and not self.chosen and set(self.changes) & set(_PLANT)
        status.notes = status.notes | {
            "warning: stage" if is_doubtful else "stage": (
                f"Stage {ended + 1} begins at step {status.steps:,}, with a change of "
                f"{listing(self.changes)}. The scores to beat start afresh, and "
                f'run.policy("best", stage={ended}) has the best so far.{self._of_replay()}'
            )
        }

    def _of_replay(self) -> str:
        if not self.replay:
            return ""
        fate = f" The {self.transitions:,} steps in the replay buffer are {self.replay}"
        if self.chosen:
            return f"{fate}, as keep_replay asks."
        if self.replay == "dropped":
            return (
                f"{fate}, since their rewards and dynamics may no longer hold. Where they do, pass "
                "keep_replay=True along with such a change."
            )
        if set(self.changes) & set(_PLANT):
            return (
                f"{fate}, since this looks like a repair. If it has changed the reward or the "
                "dynamics, they now mislead the agent: resume(keep_replay=False) drops them."
            )
        return f"{fate}, since the rewards and the dynamics are the same."


def new_stage(checkpoint: Checkpoint, now: Settings, status: Status) -> NewStage | None:
    """The stage that begins, if the settings are no longer those of the checkpoint."""
    before = checkpoint.values.get("settings") or status.settings_before or now
    names = [*_PLANT, "reset_options", *_JUDGING]
    if before.get("eval_every") and now.get("eval_every"):
        names.append("eval_episodes")  # Other episodes have other seeds, which may be harder.
    changes = [name for name in names if _differs(name, before, now)]
    chunks, keep = checkpoint.chunks, status.keep_replay
    meant = [name for name in changes if _is_meant(name, before, now) and not status.after_failure]
    if not changes and chunks and keep is False:
        changes = meant = ["replay"]
    if not changes:
        return None
    kept = not set(meant) & set(_PLANT) if keep is None else keep
    replay = ("kept" if kept else "dropped") if chunks else None
    transitions = chunks[-1]["stop"] - chunks[0]["first"] if chunks else 0
    transitions = min(transitions, before["algorithm"].get("buffer_size", transitions))
    return NewStage(before, changes, not meant, replay, keep is not None, transitions)


def _differs(name: str, before: Settings, now: Settings) -> bool:
    old, new = _entries(name, before), _entries(name, now)
    if all("holds" in entry for entry in old + new):
        return [e["holds"]["digest"] for e in old] != [e["holds"]["digest"] for e in new]
    return _was_passed(name, before, now)  # Format 1 has no digests, nor has a plain setting.


def _is_meant(name: str, before: Settings, now: Settings) -> bool:
    """False where a file was merely edited, or the code may well be the same as it was."""
    old, new = _entries(name, before), _entries(name, now)
    if all("holds" in entry for entry in old + new):
        return _was_passed(name, before, now)
    return [entry["name"] for entry in old] != [entry["name"] for entry in new]


def _was_passed(name: str, before: Settings, now: Settings) -> bool:
    old, new = ([e | {"holds": None} for e in _entries(name, each)] for each in (before, now))
    return old != new or (name == "env" and before.get("env_revision") != now.get("env_revision"))


def _entries(name: str, settings: Settings) -> list[Settings]:
    """An option as a list of entries like those of code."""
    value = settings.get(name, OPTIONS[name].default)
    if name == "eval_every":  # Whether there is one decides what "best" means; how often does not.
        value = bool(value)
    if isinstance(value, list):
        return value
    return [] if value is None else [value if isinstance(value, dict) else {"name": value}]
