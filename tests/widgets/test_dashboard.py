"""The dashboard with its real drawing process, in this process and in a kernel."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from support.browser import until
from support.written_runs import WrittenRun

from rlnb.api.run import control_of
from rlnb.widgets.dashboard import Dashboard
from rlnb.widgets.live_figure import duty

TESTS = str(Path(__file__).parent.parent)


def renderers(parent=None):
    children = psutil.Process(parent).children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "rlnb.figures.renderer" in child.cmdline()]


def nothing_is_left():
    return not renderers() and not any(t.name.startswith("rlnb _") for t in threading.enumerate())


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return WrittenRun(tmp_path / "run").episodes(20)


def test_findings_and_prints_appear_while_it_trains(tmp_path):
    written = WrittenRun(tmp_path / "run")
    dashboard = Dashboard(control_of(written.run)).start()
    (written.store.logs / "worker-0.log").write_text("<the solver> is warm\n")
    written.episodes(400, reward=lambda n: 0)
    try:
        until(lambda: "No signal. All 400 episodes" in dashboard._remarks.value)
        assert "&lt;the solver&gt; is warm" in dashboard._remarks.value
    finally:
        dashboard.close()


def test_it_needs_a_notebook(written):
    with pytest.raises(RuntimeError, match=r"needs a Jupyter notebook.*run\.plot"):
        written.run.show()
    assert nothing_is_left()


def test_it_gives_way_saves_without_overwriting_and_ends_with_the_run(written, monkeypatch):
    monkeypatch.setattr("rlnb.widgets.live_figure.EAGER_FRAMES", 1)
    Path("run.pdf").write_text("mine")
    dashboard = Dashboard(control_of(written.run), ["reward"]).start()
    dashboard.controls.save.click()
    until(Path("run-2.png").exists, "the saved figure")
    assert Path("run-2.pdf").read_bytes().startswith(b"%PDF")
    assert Path("run.pdf").read_text() == "mine"
    assert renderers()[0].nice() >= 10
    dashboard.finish()  # the run goes on, and so does the dashboard
    assert renderers()
    live = dashboard.figure.picture
    written.episodes(20).end()
    until(nothing_is_left, "the dashboard to end by itself")
    assert dashboard.figure.picture != live


@pytest.mark.parametrize(
    ("usable", "percent", "sparing"), [(16, 20, False), (16, 95, True), (2, 0, True)]
)
def test_frames_come_quicker_only_where_cores_are_idle(monkeypatch, usable, percent, sparing):
    monkeypatch.setattr("joblib.cpu_count", lambda: usable)
    monkeypatch.setattr("psutil.cpu_count", lambda: 16)
    monkeypatch.setattr("psutil.cpu_percent", lambda: percent)
    assert (duty() < 0.05) == sparing


def test_a_button_does_not_wait_for_the_trainer(written):
    dashboard = Dashboard(control_of(written.run), ["reward"]).start()
    dashboard.controls.stop.click()
    until(lambda: dashboard.controls.stop.description == "Stopping…")
    until(lambda: written.store.requested("stop"))
    written.end("stopped")
    dashboard.finish()
    assert nothing_is_left()


@pytest.mark.parametrize("how", ["closed", "deleted"])
def test_nothing_is_left_of_a_closed_dashboard_or_a_deleted_run(written, how):
    dashboard = Dashboard(control_of(written.run), ["reward"]).start()
    dashboard.widget.close() if how == "closed" else shutil.rmtree(written.store.path)
    until(nothing_is_left)


def test_a_panel_that_kills_the_drawing_process_is_reported(written):
    dashboard = Dashboard(control_of(written.run), [lambda ax, episodes: os._exit(3)]).start()
    assert "exited with code 3" in until(lambda: dashboard.figure.problem)
    dashboard.close()
    assert nothing_is_left()


def test_a_panel_that_hangs_does_not_hold_the_cell(written, monkeypatch):
    monkeypatch.setattr("rlnb.widgets.live_figure.PATIENCE", 0.5)
    dashboard = Dashboard(control_of(written.end()), [lambda ax, episodes: time.sleep(600)]).start()
    dashboard.finish()
    assert "took over 0.5 s" in dashboard.figure.problem
    assert nothing_is_left()


def test_the_drawing_process_ends_with_a_killed_kernel_even_in_a_hung_panel(written):
    code = (
        "import pathlib, time, rlnb; from rlnb.widgets.dashboard import Dashboard;"
        "hang = lambda ax, episodes: (pathlib.Path('hanging').touch(), time.sleep(600));"
        "Dashboard(rlnb.open_run('run')._control, [hang]).start(); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as kernel:
        try:
            until(Path("hanging").exists)
            (renderer,) = renderers(kernel.pid)
        finally:
            kernel.kill()
    until(
        lambda: not renderer.is_running() or renderer.status() == psutil.STATUS_ZOMBIE, seconds=10
    )


def test_an_executed_notebook_keeps_the_last_pictures(tmp_path):
    cells = [
        f"import sys; sys.path.append({TESTS!r})\n"
        "from pathlib import Path\n"
        "from rlnb.widgets import show_run\n"
        "from support.written_runs import WrittenRun\n"
        "first, second = (WrittenRun(Path(name)).episodes(9) for name in 'ab')",
        "dashboard = show_run(first.run._control, ['reward'], blocking=True)\n"
        "first.end(); dashboard.finish()",
        "def mine(ax, episodes):\n"
        "    print('chatter'); Path('drawn').write_text(str(len(episodes)))\n"
        "second.run.show([mine])",
        "second.episodes(3).end();",
        "WrittenRun(Path('c')).end('failed', reason='At once.').show()",
        "print({'matplotlib', 'pandas', 'torch'} & set(sys.modules))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells[1:3]:
        words, picture = cell.outputs
        assert "Finished" in words.data["text/html"]
        assert picture.data.keys() == {"image/png", "text/plain"}
        assert str(tmp_path) not in str(cell.outputs)
    words, picture = notebook.cells[4].outputs
    assert "At once." in words.data["text/html"]
    assert "image/png" not in picture.data
    assert (tmp_path / "drawn").read_text() == "12"
    assert notebook.cells[-1].outputs[0].text == "set()\n"
