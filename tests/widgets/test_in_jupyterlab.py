"""Dashboards, the player, a sweep and the Designer in real JupyterLab, driven as a user would."""

import pytest
from playwright.sync_api import expect
from support.browser import PATIENCE, jupyterlab, until
from support.written_runs import WrittenRun

import rlnb

expect.set_options(timeout=1000 * PATIENCE)

CORRIDOR = """
import time
import gymnasium as gym
import numpy as np
import rlnb

class Corridor(gym.Env):
    observation_space = gym.spaces.Box(-20, 20)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.moves = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.002)  # leaves the cores to the browser
        self.place += 2 * int(action) - 1
        self.moves += 1
        return np.float32([self.place]), float(action), self.place == 4, self.moves == 12, {}

options = dict(algorithm=rlnb.PPO(n_steps=32), steps=1e7, workers=2, track=["moves"], seed=0)
"""
LEFT_OVER = """
import sys, threading, psutil
print([t.name for t in threading.enumerate() if t.name.startswith("rlnb _")],
      [p for p in psutil.Process().children() if "rlnb.figures.renderer" in p.cmdline()],
      {"matplotlib", "pandas", "torch"} & set(sys.modules))
"""

CART = """
import sys
import gymnasium as gym
import numpy as np
import rlnb

class Cart(gym.Env):
    observation_space = gym.spaces.Box(-50, 50)
    action_space = gym.spaces.Box(-1, 1)

    def __init__(self, moves=5):
        self.moves = moves

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.normal(), self.moves
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.left = self.place + float(action[0]), self.left - 1
        return np.float32([self.place]), -abs(self.place), False, self.left == 0, {}

def effort(episode):
    return {"effort": abs(episode.actions).sum()}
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
DESIGNER = 'designer = rlnb.Designer("CartPole-v1", Cart, callbacks=effort)\ndesigner'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def open_notebook(lab):
    opened = []

    def open_notebook(*cells, **size):
        opened.append(lab.open(cells, **size))
        return opened[-1]

    yield open_notebook
    for notebook in opened:
        notebook.close()


def button(notebook, name):
    return notebook.page.locator(".jp-OutputArea").get_by_role("button", name=name)


def assert_keeps_its_picture(notebook, index, state):
    expect(notebook.output(index).locator(".jp-RenderedImage img")).to_be_visible()
    words, picture = notebook.save().cells[index].outputs[:2]
    assert state in words.data["text/html"]
    assert picture.data.keys() == {"image/png", "text/plain"}


def test_a_run_is_followed_steered_and_stopped(lab, open_notebook):
    start = "run = rlnb.start(Corridor, folder='steered', **options)"
    notebook = open_notebook(CORRIDOR + start, "print(6 * 7, run.state)", LEFT_OVER)
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text(" left")
    run = rlnb.open_run(lab.folder / "steered")
    picture = notebook.next_picture(0)
    for _ in range(3):
        picture = notebook.next_picture(0, after=picture)
    assert notebook.result(1) == "42 running"

    button(notebook, "Pause").click()
    expect(button(notebook, "Resume")).to_be_enabled()
    assert run.state == "paused"
    button(notebook, "Panels").click()
    expect(button(notebook, "moves")).to_be_visible()
    button(notebook, "Save figure").click()
    expect(notebook.output(0)).to_contain_text("Saved steered.pdf")
    assert (lab.folder / "steered.pdf").stat().st_size
    for change in (  # the run is paused, so only the control can have changed the picture
        lambda: notebook.page.get_by_label("x axis").select_option("time"),
        lambda: notebook.page.get_by_label("smoothing").select_option("100"),
        button(notebook, "By worker").click,
        button(notebook, "Time spent").click,
    ):
        picture = notebook.next_picture(0)
        change()
        notebook.next_picture(0, after=picture)
    steps = run.steps
    button(notebook, "Resume").click()
    until(lambda: run.steps > steps, "training to go on")

    button(notebook, "Stop").click()
    assert_keeps_its_picture(notebook, 0, "Stopped")
    assert run.state == "stopped"
    assert set(run.episodes.worker) == {0, 1}
    assert notebook.result(2) == "[] [] set()"


def test_a_blocking_cell_is_live_and_keeps_its_picture_when_interrupted(lab, open_notebook):
    notebook = open_notebook(CORRIDOR + "rlnb.train(Corridor, folder='blocking', **options)")
    notebook.run(0)
    expect(notebook.output(0)).to_contain_text("interrupt the kernel")
    expect(notebook.output(0)).to_contain_text(" left")
    notebook.next_picture(0, after=notebook.next_picture(0))
    expect(button(notebook, "Stop")).to_have_count(0)
    notebook.command("notebook:interrupt-kernel")
    assert_keeps_its_picture(notebook, 0, "Stopped")
    assert rlnb.open_run(lab.folder / "blocking").state == "stopped"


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
    button(notebook, "Save GIF").click()
    expect(notebook.output(0)).to_contain_text("Saved episode.gif")
    assert (lab.folder / "episode.gif").read_bytes().startswith(b"GIF")


def test_a_sweep_is_live_shows_a_failure_and_leaves_its_picture(open_notebook):
    notebook = open_notebook(CART, SWEEP)
    notebook.run(0, 1)
    expect(notebook.page.locator(".rlnb-sweep")).to_contain_text("2 trials")
    expect(notebook.output(1)).to_contain_text("set()")
    expect(notebook.output(1)).to_contain_text("1 failed, 1 finished")
    expect(notebook.output(1)).to_contain_text("moves=<b>$x$, seed=0: The environment failed")
    assert notebook.save().cells[1].outputs[1].data.keys() == {"image/png", "text/plain"}


def test_from_an_environment_to_the_trained_agent_and_the_code_that_repeats_it(open_notebook):
    notebook = open_notebook(CART, DESIGNER, "", SAME, width=1000)
    notebook.run(0, 1)
    designer = notebook.page.locator(".rlnb-designer")

    def entry(label):
        return designer.get_by_label(label, exact=True)

    def fill(**entries):
        for label, typed in entries.items():
            entry(label).fill(typed)
            entry(label).press("Tab")

    def press(name):
        designer.get_by_role("button", name=name).click()

    def turn_to(title):
        designer.get_by_role("tab", name=title).click()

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

    press("Watch")
    expect(designer.locator(".rlnb-player img")).to_be_visible()
    expect(designer.locator(".rlnb-player [role=slider]")).to_have_attribute("aria-valuemax", "8.0")

    press("Show code")
    shown = designer.locator(".rlnb-code pre").inner_text()
    script = "code => jupyterapp.shell.currentWidget.model.cells.get(2).sharedModel.setSource(code)"
    notebook.page.evaluate(script, shown)
    notebook.run(2)
    assert notebook.result(3) == "True 40 {8} place effort False"
