"""Saving a learner, and finding the checkpoint to go on from."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rlnb.algorithms.core import Learner, Replay
from rlnb.store.checkpoints import Checkpoint, Checkpoints, Damaged, FileEntry
from rlnb.store.failure import Failed, Failure

SAVED_STATUS = (
    "steps",
    "episodes",
    "taught_until",
    "time",
    "collect_seconds",
    "learn_seconds",
    "checkpoint_seconds",
)
_CHUNK_BYTES = 4 << 20  # larger chunks write a quarter slower, since their memory is never reused
_WRITERS = 3  # threads, so that one packs a chunk while another waits for the disk


class Checkpointer:
    def __init__(self, store: Checkpoints, expected_step: int = 0) -> None:
        """Find the newest checkpoint that is whole. Raises `Failed` if all are damaged."""
        self._store = store
        self.note = ""
        self.found = self._find(expected_step)
        self._last = self.found.number if self.found else None
        self._chunks: list[FileEntry] = []
        self.settings: dict[str, Any] = {}  # the run's, by which a resume sees what has changed

    def _find(self, expected_step: int) -> Checkpoint | None:
        damage, partial = [], None
        for number in self._store.numbers():
            try:
                checkpoint = self._store.load(number)
            except Damaged as damaged:
                damage.append(str(damaged))
                continue
            broken = [chunk["file"] for chunk in checkpoint.chunks if not self._store.intact(chunk)]
            if not broken:
                if (step := checkpoint.values["status"]["steps"]) < expected_step or damage:
                    what = f"damaged ({damage[0]})" if damage else "missing"
                    self.note = (
                        f"The newest checkpoint is {what}, so the run went on from the one before, "
                        f"at step {step:,}."
                    )
                return checkpoint
            damage.append(f"{broken[0]} is missing or altered")
            partial = partial or checkpoint
        if partial:  # checkpoints share their older replay chunks
            self.note = (
                f"Part of the saved replay buffer is damaged ({damage[0]}), so the run went on "
                "with its weights and the rest of the buffer."
            )
        elif damage:
            raise Failed(
                Failure(
                    "machine",
                    f"every checkpoint is damaged: {'; '.join(damage)}.",
                    "Restore the checkpoints folder from a backup, or start a new run. The tables "
                    "and policies are untouched.",
                )
            )
        return partial

    def restore(self, learner: Learner) -> None:
        assert self.found
        learner.restore_state(self.found.values["learner"], self.found.arrays)
        if (replay := learner.checkpointed_replay()) is None or not (chunks := self.found.chunks):
            return
        replay.first = replay.stop = chunks[0]["first"]
        after_gap = False
        for chunk in chunks:
            try:
                replay.restore(self._store.read(chunk), after_gap)
                after_gap = False
            except Damaged:
                after_gap = True
        # With a hole, the rows have new numbers, and the next checkpoint writes them all again.
        self._chunks = chunks if replay.stop == chunks[-1]["stop"] else []

    def save(self, learner: Learner, values: dict[str, Any]) -> None:
        state, arrays = learner.checkpoint_state()  # refuses anything non-finite
        replay = learner.checkpointed_replay()
        try:
            chunks = [] if replay is None else self._with_new_rows(replay)
            values = {**values, "learner": state, "settings": self.settings}
            self._last = self._store.save(values, arrays, chunks, self._last)
        except BaseException:
            self._store.remove_unfinished()
            raise
        self._chunks = chunks

    def save_again(self, changes: dict[str, Any]) -> None:
        """Write the checkpoint that was found, with these values and the run's settings now."""
        assert self.found
        values = {**self.found.values, **changes, "settings": self.settings}
        self._last = self._store.save(values, self.found.arrays, self.found.chunks, self._last)

    def _with_new_rows(self, replay: Replay) -> list[FileEntry]:
        chunks = [chunk for chunk in self._chunks if chunk["stop"] > replay.first]
        first = chunks[-1]["stop"] if chunks else replay.first
        with ThreadPoolExecutor(_WRITERS) as writers:
            writes = []
            while first < replay.stop:
                rows = replay.rows(first, most=max(1, _CHUNK_BYTES // replay.row_bytes))
                stop = first + len(rows["rewards"])
                writes.append(writers.submit(self._store.add_chunk, first, stop, rows))
                first = stop
        return chunks + [write.result() for write in writes]
