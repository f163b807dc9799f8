"""A run folder that was mishandled: what can be read is read, and what is missing is said."""

import errno
import io
import shutil
from codecs import BOM_UTF8
from fractions import Fraction

import numpy as np
import pytest
from support.runs import QUICK_SAC, assert_tables_go_forward, failing, train, weights
from support.serial import Serial
from support.tasks import Walk
from support.written_runs import WrittenRun

import rlnb
from rlnb.config.when import When
from rlnb.stats.values import plain
from rlnb.store import checkpoints, folder
from rlnb.trainer.checkpointing import Checkpointer
from rlnb.trainer.rules import RuleWindow

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its first segments end in rows that the resume has superseded."""
    run = train(tmp_path_factory.mktemp("original"), Walk, steps=512, workers=1, eval_every=256)
    for table in ("episodes", "updates"):
        with (run.folder / "tables" / f"{table}.1.jsonl").open("ab") as file:
            file.write(b'{"episode":-1,"step":-1}\n')
    return run.resume(1024, show=False)


@pytest.fixture
def run(original, tmp_path):
    return rlnb.open_run(shutil.copytree(original.folder, tmp_path / "copy"))


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def assert_same_tables(run, original):
    for table in ("episodes", "updates", "evaluations"):
        assert getattr(run, table).equals(getattr(original, table))


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        bytes.rstrip,
    ],
)
def test_tables_that_an_editor_has_saved_read_the_same(run, original, save):
    assert_same_tables(run, original)
    for path in run.folder.glob("**/*.json*"):
        edit(path, save)
    assert_same_tables(run, original)
    assert_same_tables(rlnb.open_run(run.folder), original)


@pytest.mark.parametrize("segment", [1, 2])
@pytest.mark.parametrize("table", ["episodes", "updates", "evaluations"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: data.find(b"\n", len(data) // 4) + 1], "has only"),
        (lambda data: bytes(9) + data[9:], "has 1 unreadable line"),
        (None, "is missing"),
    ],
)
def test_lost_rows_are_named(run, original, table, segment, change, message):
    path = run.folder / "tables" / f"{table}.{segment}.jsonl"
    edit(path, change) if change else path.unlink()
    shutil.rmtree(run.folder / "checkpoints")
    with pytest.warns(RuntimeWarning, match=f"{path.name} {message}") as caught:
        rows = len(getattr(run, table))
    assert 0 < rows < (whole := len(getattr(original, table)))
    assert (f"only {rows} of its {whole} rows" in str(caught[0].message)) == (table == "episodes")


def test_figures_name_lost_rows_too(run):
    (run.folder / "tables" / "updates.1.jsonl").unlink()
    with pytest.warns(RuntimeWarning, match=r"updates\.1\.jsonl is missing"):
        rlnb.compare([run]).table()


@pytest.mark.parametrize("content", [None, b"", b"{}"])
def test_tables_are_read_without_their_index(run, original, content):
    index = run.folder / "tables" / "index.json"
    index.unlink() if content is None else index.write_bytes(content)
    with pytest.warns(RuntimeWarning, match=r"index\.json is missing or damaged"):
        assert_same_tables(run, original)


@pytest.mark.parametrize("with_copy", [True, False])
@pytest.mark.parametrize("content", [None, b"", b"[]"])
def test_a_finished_run_stays_finished_without_its_status(run, content, with_copy):
    status = run.folder / "status.json"
    status.unlink() if content is None else status.write_bytes(content)
    if not with_copy:  # as in format 1
        (run.folder / "ending.json").unlink()
    with pytest.warns(RuntimeWarning, match=r"status\.json is missing or damaged"):
        assert (run.state, run.steps, run.failure) == ("finished", 1024, None)


def test_a_resume_mends_an_index_and_a_status(run, original):
    for name in ("status.json", "tables/index.json"):
        (run.folder / name).write_bytes(b"")
    edit(run.folder / "tables" / "episodes.2.jsonl", lambda data: data.replace(b"\n", b"\r\n"))
    run.resume(1100, show=False)
    assert_tables_go_forward(run)
    assert run.episodes.reward[: len(original.episodes)].equals(original.episodes.reward)


@pytest.mark.parametrize("in_format_1", [False, True])
def test_a_run_whose_checkpoints_are_gone_is_not_started_over(run, original, in_format_1):
    shutil.rmtree(run.folder / "checkpoints")
    if in_format_1:
        edit(run.folder / "status.json", lambda data: data.replace(b"checkpoint_step", b"absent"))
    with pytest.raises(RuntimeError, match="1,024 steps, but its checkpoints are gone"):
        run.resume(2000, show=False)
    assert (run.state, run.settings) == ("finished", original.settings)
    assert_same_tables(run, original)
    assert weights(run.policy()) == weights(original.policy())


def test_a_run_without_a_first_checkpoint_starts_over_and_says_so(tmp_path):
    run = failing(tmp_path, lambda: 1 / 0, steps=1, workers=1).run
    with pytest.warns(RuntimeWarning, match="no checkpoint yet, so it starts again from step 0"):
        assert run.resume(env=Walk, show=False).state == "finished"


def test_the_options_of_a_resume_that_fails_to_start_are_not_kept(run, original):
    with pytest.raises(rlnb.TrainingError, match="options that it was given were not kept"):
        run.resume(9000, env_kwargs={"typo": 1}, show=False)
    assert run.settings == original.settings
    (run.folder / "checkpoints" / "2.json").unlink()
    with pytest.warns(RuntimeWarning, match="newest checkpoint is missing.* at step 512"):
        assert run.resume(show=False).steps == 1024


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_folder_that_a_full_disk_kept_from_becoming_a_run_can_be_used_again(
    tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(folder.RunFolder, "write_settings", no_room)
        with pytest.raises(OSError, match="no room left for the run folder"):
            train(tmp_path, Walk)
        with (
            pytest.raises(OSError, match="no room left"),
            rlnb.record(tmp_path / "run", show=False),
        ):
            pass
    assert list((tmp_path / "run").iterdir()) == []


def test_a_checkpoint_that_does_not_fit_leaves_no_chunks(tmp_path, monkeypatch):
    training, saver = (
        Serial(Walk("box"), QUICK_SAC),
        Checkpointer(checkpoints.Checkpoints(tmp_path)),
    )
    training.train(2)
    saver.save(training.learner, {})
    before = sorted(tmp_path.iterdir())
    training.train(2)
    monkeypatch.setattr(checkpoints, "write_json", no_room)
    with pytest.raises(OSError, match="No space"):
        saver.save(training.learner, {})
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (10**5000, float("inf")),
        (-Fraction(10**400), float("-inf")),
        (np.full((1, 1), 0.5), 0.5),
        (np.full((1, 1, 1), True), True),
    ],
    ids=["integer", "fraction", "matrix", "cube"],
)
def test_unusual_numbers_become_plain_ones(value, kept):
    assert (result := plain("x", value)) == kept
    assert type(result) is type(kept)


def test_a_rule_averages_the_largest_numbers():
    window = RuleWindow(When("x", above=1, window=2))
    assert [window.see({"x": 1.7e308}) for _ in range(2)] == [False, True]


def test_wild_statistics_break_neither_the_table_nor_a_figure(tmp_path):
    wild = {
        "huge": lambda n: 10**400 if n == 3 else n,
        "long": lambda n: 10**30 * n,
        "largest": lambda n: (-1) ** n * 1.7e308 if n % 7 == 0 else n,
        "tiny": lambda n: 5e-324 * n,
        "large": lambda n: (-1) ** n * 1e150,
        "path": lambda n: [[0, 1.7e308], [-1.7e308, 1], [n, 2]],
        "text \udc80": lambda n: "file \ud800",
    }
    runs = [WrittenRun(tmp_path / str(n), seed=n).episodes(40, **wild).end() for n in range(2)]
    episodes = runs[0].episodes
    assert episodes.huge.isna().tolist() == [n == 3 for n in range(40)]
    assert episodes.largest[0] == 1.7e308
    assert episodes["text \\udc80"][0] == "file \\ud800"
    panels = rlnb.panels
    names = ["huge", "long", "largest", "tiny", "large"]
    more = [panels.Scatter("largest", "large"), *map(panels.Histogram, names), panels.Paths("path")]
    for figure in (runs[0].plot(), runs[0].plot(more), rlnb.compare(runs).plot("largest")):
        figure.savefig(io.BytesIO(), dpi=30)
