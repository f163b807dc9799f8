"""What befalls a notebook in real JupyterLab: reloads, restarts, interrupts, themes and exports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support.browser import has_curves, pixels, until
from support.cells import CORRIDOR
from support.written_runs import WrittenRun

import rlnb
from rlnb.figures.picture import still

pytestmark = pytest.mark.release

WATCH = "rlnb.watch(lambda observation: 1, rlnb.envs.Maze, env_kwargs={'max_steps': 4})"


def assert_is_live(notebook, index):
    for _ in range(2):
        before = notebook.picture(index)
        until(lambda: not np.array_equal(notebook.picture(index), before), "a newer picture")  # noqa: B023
    until(lambda: has_curves(notebook.picture(index)), "curves")
    assert "widget" not in notebook.output(index).inner_text()


def test_a_blocking_run_is_live_after_each_reload(lab, open_notebook):
    notebook = open_notebook(CORRIDOR + "run = rlnb.train(Corridor, folder='long', **options)")
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text(" left")
    notebook.save()
    for _ in range(2):
        lab.load(notebook.path)
        assert_is_live(notebook, 0)
    notebook.screenshot("reloaded-blocking")
    rlnb.open_run(lab.folder / "long").stop()
    until(lambda: "Stopped" in notebook.output(0).inner_text(), "the end to show")


def test_an_awaited_run_outlasts_interrupts_and_reloads_and_resumes(lab, open_notebook):
    start = "run = rlnb.start(Corridor, folder='awaited', **options)"
    notebook = open_notebook(CORRIDOR + start, "print('waiting')\nawait run")
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text(" left")
    run = rlnb.open_run(lab.folder / "awaited")
    for _ in range(2):
        notebook.run(1)
        expect(notebook.output(1)).to_have_text("waiting")
        notebook.command("notebook:interrupt-kernel")
        expect(notebook.output(1)).to_contain_text("The run goes on, and run.stop() ends it.")
        assert "CancelledError" not in notebook.output(1).inner_text()
    notebook.run(1)
    notebook.save()
    lab.load(notebook.path)
    assert_is_live(notebook, 0)
    notebook.screenshot("reloaded-awaiting")
    run.stop()
    for _ in range(2):
        steps = run.steps
        notebook.button("Resume").click()
        until(lambda: run.steps > steps, "training to go on")  # noqa: B023
        notebook.button("Stop").click()
        until(lambda: run.state == "stopped")
    expected = pixels(still(run.plot()).png)
    until(lambda: np.array_equal(notebook.picture(0), expected), "the last picture")


def test_a_saved_notebook_shows_its_pictures_without_their_kernel(lab, open_notebook):
    WrittenRun(lab.folder / "going").episodes(50)
    WrittenRun(lab.folder / "ended").episodes(50).end()
    show = "import rlnb; rlnb.open_run({!r}).show(['reward'])".format
    notebook = open_notebook(show("going"), show("ended"), WATCH, "rlnb.Designer()", height=1600)
    notebook.run(0, 1, 2, 3)
    expect(notebook.page.locator(".rlnb-snapshot img")).to_have_count(3)
    expect(notebook.button("Train")).to_be_visible()
    expect(notebook.page.locator(".jp-OutputArea img:visible")).to_have_count(3)
    saved = notebook.save()

    def assert_whole(name):
        for index, folder in enumerate(["going", "ended"]):
            assert has_curves(notebook.picture(index))
            assert f"rlnb.open_run('{folder}')" in notebook.output(index).inner_text()
        assert has_curves(notebook.picture(2))
        assert "Run this cell again for the Designer" in notebook.output(3).inner_text()
        assert not notebook.page.get_by_text("widget").locator("visible=true").count()
        notebook.screenshot(name)

    notebook.restart()
    for _ in range(2):
        lab.load(notebook.path)
        expect(notebook.page.get_by_text("model not found")).to_have_count(4)  # but hidden
        assert_whole("restarted")

    in_lab, notebook.page = notebook.page, notebook.page.context.browser.new_page()
    notebook.page.route("**/*", lambda route: route.abort())  # The export would load MathJax.
    notebook.page.set_content(HTMLExporter().from_notebook_node(saved)[0])
    assert_whole("exported")
    notebook.page.close()
    notebook.page = in_lab


def test_an_ended_run_has_controls_in_the_dark_and_in_a_narrow_window(lab, open_notebook):
    run = WrittenRun(lab.folder / "narrow").episodes(400, 温度=float).end()
    notebook = open_notebook("import rlnb; rlnb.open_run('narrow').show(['reward', '温度'])")
    notebook.run(0)
    for axis in ("time", "episodes", "steps"):
        notebook.page.get_by_label("x axis").select_option(axis)
        expected = pixels(still(run.plot(["reward", "温度"], x=axis)).png)
        until(lambda: np.array_equal(notebook.picture(0), expected), f"{axis} on the x axis")  # noqa: B023

    image = notebook.output(0).locator("img:visible")
    light = notebook.screenshot("light", image)
    notebook.theme("Dark")
    notebook.screenshot("dark-page")
    assert np.array_equal(notebook.screenshot("dark", image)[2:-2, 2:-2], light[2:-2, 2:-2])
    notebook.theme("Light")

    notebook.button("Panels").click()
    for width in (900, 640):
        notebook.page.set_viewport_size({"width": width, "height": 1100})
        area = notebook.output(0)
        until(lambda: right_edge(area) < width, "the page to narrow")  # noqa: B023
        for part in area.locator("img:visible, button:visible, select:visible").all():
            assert right_edge(part) <= right_edge(area)
        box = image.bounding_box()
        assert box["height"] / box["width"] == pytest.approx(len(light) / light.shape[1], rel=0.02)
    notebook.screenshot("narrow")

    for panel in ("Episode reward", "温度"):
        notebook.button(panel).click()
    until(lambda: not has_curves(notebook.picture(0)), "the panels to go")
    notebook.button("Save figure").click()
    expect(notebook.output(0)).to_contain_text("Nothing was saved, since all panels are off.")
    assert not list(lab.folder.glob("narrow.pdf"))
    notebook.screenshot("no-panels")


def right_edge(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"]


def test_the_designers_lesson_has_its_picture_when_served_from_its_folder(lab):
    shutil.copytree(
        Path(__file__).parents[2] / "notebooks",
        lab.folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("runs"),
    )
    notebook = lab.load(lab.folder / "05-designer.ipynb")
    picture = notebook.page.get_by_alt_text("The Designer after a run")
    until(lambda: picture.evaluate("image => image.naturalWidth") > 500, "the picture to load")
    notebook.close()
