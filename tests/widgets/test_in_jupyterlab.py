"""Dashboards, the player, a sweep and the Designer in real JupyterLab, driven as a user would."""

from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import DesignerForm, has_curves, pixels, until
from support.cells import CART, CORRIDOR
from support.written_runs import WrittenRun

import rlnb
from rlnb.figures.picture import still

pytestmark = pytest.mark.release
LEFT_OVER = """
import sys, threading, psutil
print([t.name for t in threading.enumerate() if t.name.startswith("rlnb _")],
      [p for p in psutil.Process().children() if "rlnb.figures.renderer" in p.cmdline()],
      {"matplotlib", "pandas", "torch"} & set(sys.modules))
"""

SAME = """
ours, theirs = (r.episodes.drop(columns=["time", "worker"]) for r in (designer.runs[0], run))
print(ours.equals(theirs), len(ours), set(ours.length), *ours.columns[-2:], "torch" in sys.modules)
"""

SWEEP = """
loaded = set(sys.modules)
result = rlnb.sweep(Cart, rlnb.A2C(), {"env_kwargs.moves": [4, "<b>$x$"]}, seeds=1, steps=500)
print({"torch", "matplotlib"} & set(sys.modules) - loaded)
"""
STUDY = """
rlnb.tune(Cart, rlnb.A2C(), trials=3, finalists=0, steps=500, n_jobs=1, folder="study")
"""
DESIGNER = 'designer = rlnb.Designer("CartPole-v1", Cart, callbacks=effort)\ndesigner'


def assert_keeps_its_picture(notebook, index, state):
    expect(notebook.output(index).locator(".rlnb-snapshot")).to_contain_text(state)
    until(lambda: "image/png" in notebook.save().cells[index].outputs[1].data, "the last picture")
    expect(notebook.output(index).locator("img:visible")).to_have_count(1)


def test_a_run_is_steered_during_await_and_after_its_end(lab, open_notebook):
    start = "run = rlnb.start(Corridor, folder='steered', **options)"
    notebook = open_notebook(CORRIDOR + start, "print(6 * 7, run.state)", "await run", LEFT_OVER)
    button, page = notebook.button, notebook.page
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text(" left")
    run = rlnb.open_run(lab.folder / "steered")
    notebook.next_picture(0, after=notebook.next_picture(0))
    assert notebook.result(1) == "42 running"
    notebook.run(2)

    button("Pause").click()
    expect(button("Resume")).to_be_enabled()
    assert run.state == "paused"
    for tray_is_open in (True, False, True):
        button("Panels").click()
        expect(button("moves")).to_be_visible(visible=tray_is_open)
    for axis, smoothing in [("episodes", "none"), ("time", "100")]:
        for change in (  # the run is paused, so only the control can have changed the picture
            partial(page.get_by_label("x axis").select_option, axis),
            partial(page.get_by_label("smoothing").select_option, smoothing),
            button("By worker").click,
            button("Time spent").click,
        ):
            picture = notebook.next_picture(0)
            change()
            notebook.next_picture(0, after=picture)
    notebook.screenshot("paused")
    steps = run.steps
    button("Resume").click()
    until(lambda: run.steps > steps, "training to go on")

    button("Stop").click()
    expect(notebook.output(2)).to_contain_text("<Run steered: stopped")
    assert_keeps_its_picture(notebook, 0, "Stopped")
    assert set(run.episodes.worker) == {0, 1}
    assert notebook.result(3) == "[] [] set()"

    page.get_by_label("x axis").select_option("episodes")
    button("Save figure").click()
    expect(notebook.output(0)).to_contain_text("Saved steered.pdf")
    assert has_curves(pixels((lab.folder / "steered.png").read_bytes()))
    expected = pixels(still(run.plot(x="episodes", smoothing=100)).png)
    until(lambda: np.array_equal(notebook.picture(0), expected), "the view that was chosen")
    notebook.screenshot("stopped")


def test_a_blocking_cell_is_live_and_keeps_its_picture_when_interrupted(lab, open_notebook):
    notebook = open_notebook(CORRIDOR + "rlnb.train(Corridor, folder='blocking', **options)")
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text(
        "controls are off while a cell keeps the kernel busy"
    )
    expect(notebook.output(0)).to_contain_text(" left")
    notebook.next_picture(0, after=notebook.next_picture(0))
    expect(notebook.button("Stop")).to_be_disabled()
    notebook.screenshot("blocking")
    notebook.command("notebook:interrupt-kernel")
    assert_keeps_its_picture(notebook, 0, "Stopped")
    assert rlnb.open_run(lab.folder / "blocking").state == "stopped"
    expect(notebook.button("Resume")).to_be_enabled()


def test_clearing_the_output_closes_the_dashboard(lab, open_notebook):
    WrittenRun(lab.folder / "cleared").episodes(5)
    show = "import rlnb.widgets; rlnb.widgets.output.GRACE = 0; rlnb.open_run('cleared').show()"
    notebook = open_notebook(show, LEFT_OVER)
    notebook.run(0)
    notebook.next_picture(0)
    assert "rlnb _draw" in notebook.result(1)
    notebook.command("notebook:clear-all-cell-outputs")
    until(lambda: notebook.result(1) == "[] [] set()", "the dashboard to close")


def test_an_episode_plays_scrubs_and_saves(lab, open_notebook):
    notebook = open_notebook(
        "from rlnb.envs import Maze; from rlnb.widgets import watch\n"
        "watch(lambda observation: 1, Maze, env_kwargs={'max_steps': 4})"
    )
    notebook.run(0)
    first, step = notebook.next_picture(0), notebook.page.locator(".widget-readout")
    (play := notebook.page.locator(".widget-play button").first).click()
    expect(step).to_have_text("4")
    expect(play.locator(".fa-play")).to_be_attached()  # or it would play on from the middle
    last = notebook.next_picture(0, after=first)
    notebook.page.locator(".noUi-target").click()  # in the middle
    expect(step).to_have_text("2")
    notebook.next_picture(0, after=last)
    notebook.button("Save GIF").click()
    expect(notebook.output(0)).to_contain_text("Saved episode.gif")
    assert (lab.folder / "episode.gif").read_bytes().startswith(b"GIF")


def test_a_sweep_is_live_shows_a_failure_and_leaves_its_picture(open_notebook):
    notebook = open_notebook(CART, SWEEP)
    notebook.run(0, 1)
    expect(notebook.page.locator(".rlnb-sweep")).to_contain_text("2 trials")
    expect(notebook.output(1)).to_contain_text("set()")
    expect(notebook.output(1)).to_contain_text("1 failed, 1 finished")
    expect(notebook.output(1)).to_contain_text("moves=<b>$x$, seed=0: The environment failed")
    assert "image/png" in notebook.save().cells[1].outputs[1].data


def test_a_study_is_live_and_goes_on_after_an_interrupt(open_notebook):
    notebook = open_notebook(CART, STUDY)
    notebook.run(0, 1)
    expect(notebook.page.locator(".rlnb-sweep")).to_contain_text("1 complete")
    notebook.command("notebook:interrupt-kernel")
    expect(notebook.output(1)).to_contain_text("KeyboardInterrupt")
    assert "Traceback" not in notebook.output(1).inner_text()
    notebook.screenshot("interrupted-study")
    notebook.run(1)
    expect(notebook.output(1)).to_contain_text("Best is")
    expect(notebook.output(1)).to_contain_text("3 complete")
    notebook.screenshot("study")


def test_from_an_environment_to_the_trained_agent_and_the_code_that_repeats_it(open_notebook):
    notebook = open_notebook(CART, DESIGNER, "", SAME, width=1000)
    notebook.run(0, 1)
    form = DesignerForm(notebook)
    designer, entry, fill, press, turn_to = (
        form.page,
        form.entry,
        form.fill,
        form.press,
        form.turn_to,
    )

    entry("environment").select_option("Cart")
    fill(env_kwargs="moves=8")
    expect(designer).to_contain_text("Cart with PPO: ready to train")
    expect(designer).to_contain_text("Box(-1.0, 1.0, (1,), float32)")

    turn_to("Agent")
    expect(entry("agent").locator("option")).to_have_text(["PPO", "A2C", "DDPG", "TD3", "SAC"])
    entry("agent").select_option("A2C")
    expect(entry("clip_range")).to_have_count(0)
    fill(gamma="1.5")
    expect(designer).to_contain_text("gamma must be at least 0 and at most 1")
    fill(gamma="0.9", n_steps="8")

    turn_to("Training")
    fill(steps="5000", workers="2", n_envs="4", seed="11", track="place")
    entry("stop early").select_option("mean at least")
    fill(statistic="episode", bound="39")
    press("Train")
    expect(designer.locator(".rlnb-dashboard")).to_contain_text("A2C on Cart · Finished")
    expect(designer.locator("img.rlnb-picture")).to_be_visible()

    press("Export")
    expect(designer).to_contain_text("rlnb.load_policy(")
    (exported,) = notebook.path.parent.glob("*.safetensors")
    assert rlnb.load_policy(exported).action_space.shape == (1,)
    designer.locator("select", has_text="for MATLAB").select_option("for MATLAB")
    for ending in ("_last.m.", "_last_2.m."):
        press("Export")
        expect(designer).to_contain_text(ending)
    assert len(list(notebook.path.parent.glob("*.m*"))) == 4

    press("Watch")
    expect(designer.locator(".rlnb-player img")).to_be_visible()
    expect(designer.locator(".rlnb-player [role=slider]")).to_have_attribute("aria-valuemax", "8.0")

    press("Show code")
    shown = designer.locator(".rlnb-code pre").inner_text()
    notebook.edit(2, shown)
    notebook.run(2)
    assert notebook.result(3) == "True 40 {8} place effort False"
