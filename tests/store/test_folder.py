"""Tables, leases and folders."""

import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import rlnb
from rlnb._util.exits import describe_exit
from rlnb.store.columns import parse_columns
from rlnb.store.folder import RunFolder, Status
from rlnb.store.frames import LiveFrame
from rlnb.store.lease import SILENCE
from rlnb.store.rows import parse_rows
from rlnb.store.tables import TableWriter, read_table


@pytest.fixture
def folder(tmp_path):
    made = RunFolder.create(tmp_path / "run")
    made.write_settings({"created": "2026"})
    return made


def test_a_torn_line_is_not_a_row_until_it_is_whole(folder):
    TableWriter(folder.tables, 1).close()
    live = LiveFrame(folder.tables, "updates")
    with (folder.tables / "updates.1.jsonl").open("ab", buffering=0) as file:
        file.write(b'{"step":1}\n\0\0\0\n{"step":')
        assert live.read().step.tolist() == [1]
        file.write(b"2}\n")
        assert live.read().step.tolist() == [1, 2]


@pytest.mark.parametrize(
    "later",
    [
        b'{"a b":2,"done":true}\n{"done":null}\n{}\n',
        b'{"a b":1e308,"new":3}\n',
        b'{"a b":"text"}\n{"a b":[1,2]}\n',
        b'\0\0\n[1]\n\n{"a b":4}\n',
        b'{"a b":1' + b"0" * 400 + b"}\n",
    ],
    ids=["gaps", "a new name", "no numbers", "damage", "beyond any float"],
)
def test_columns_hold_what_rows_do(later):
    lines = b'{"a b":0.1,"done":false}\n' + later
    (rows, damaged), (columns, counted) = parse_rows(lines), parse_columns(lines)
    assert (len(columns), counted) == (len(rows), damaged)
    for name in ("a b", "done", "new"):
        cells = [None if cell != cell else cell for cell in columns[name]]
        assert cells == [row.get(name) for row in rows]


def test_a_resume_supersedes_rows_but_no_failure(folder):
    first, live = TableWriter(folder.tables, 1), LiveFrame(folder.tables, "updates")
    first.add("updates", {"step": 1})
    marks = first.marks()
    first.add("updates", {"step": 2, "lost": True})
    first.add("failures", {"message": "kept"})
    first.close()
    assert live.read().step.tolist() == [1, 2]
    second = TableWriter(folder.tables, 2)
    second.go_back_to(marks)
    second.add("updates", {"step": 3})
    second.close()
    assert live.read().step.tolist() == [1, 3]
    assert "lost" not in live.read()
    assert read_table(folder.tables, "failures") == [{"message": "kept"}]


def test_a_table_reads_the_same_at_once_and_row_by_row(folder):
    rows = [
        {"step": 1, "won": True, "x": float("nan")},
        {"step": 2, "x": np.float32(1.5), "name": 'a "b"\n'},
        {"step": 3, "won": False, "x": float("inf"), "path": np.array([[1, np.nan]])},
    ]
    writer, live = TableWriter(folder.tables, 1), LiveFrame(folder.tables, "updates")
    for row in rows:
        writer.add("updates", row)
        writer.flush()
        frame = live.read()
    writer.close()
    assert frame.dtypes.equals(LiveFrame(folder.tables, "updates").read().dtypes)
    np.testing.assert_equal(
        frame[["won", "x"]].to_numpy().T, [[1, np.nan, 0], [np.nan, 1.5, np.nan]]
    )
    np.testing.assert_equal(frame.path[2], [[1, np.nan]])
    assert frame["name"][1] == 'a "b"\n'


def test_a_holder_on_another_host_is_judged_by_its_heartbeat(folder):
    lease = folder.claim()
    folder.write_status(Status("running", lease=lease.number))
    holder = json.loads(lease.path.read_text())  # its process id is alive here, and means nothing
    lease.path.write_text(json.dumps({**holder, "host": "node7", "machine": "node7"}))
    assert folder.status().state == "running"
    with pytest.raises(RuntimeError, match=r"already working.* on node7"):
        folder.claim()

    os.utime(lease.path, (time.time() - SILENCE - 1,) * 2)
    assert folder.status().state == "failed"
    assert folder.claim().number == 2
    assert lease.superseded()


def test_a_reused_process_id_is_not_trusted(folder):
    lease = folder.claim()
    folder.write_status(Status("running", lease=lease.number))
    lease.path.write_text(json.dumps({**json.loads(lease.path.read_text()), "started": 0}))
    os.utime(lease.path, (0, 0))
    assert folder.status().state == "failed"


def test_what_is_no_run_says_so(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        rlnb.open_run(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=r"not a run folder.*list_runs"):
        rlnb.open_run(tmp_path)
    assert [run.folder for run in rlnb.list_runs(tmp_path)] == [folder.path]
    (folder.path / "settings.json").write_text('{"rlnb_format": 99}')
    with pytest.raises(ValueError, match="newer rlnb"):
        rlnb.open_run(folder.path)


def test_a_death_is_told_with_its_signal_though_that_is_noted_a_moment_later(folder):
    lease = folder.claim()
    folder.write_status(Status("running", lease=lease.number))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as trainer:
        lease.hand_to(trainer.pid)
        trainer.kill()
    threading.Timer(0.1, lease.note_exit, [trainer.returncode]).start()
    assert describe_exit(trainer.returncode) in folder.status().reason


def test_nothing_is_written_after_the_status_that_says_a_run_has_ended(folder, monkeypatch):
    """Whoever waits for it may delete the folder at once."""
    written = []
    monkeypatch.setattr("rlnb.store.folder.write_json", lambda p, *_, **__: written.append(p.name))
    folder.write_status(Status(state="finished"))
    assert written == ["ending.json", "status.json"]
