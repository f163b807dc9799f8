"""Real JupyterLab in Chromium.

with jupyterlab(folder) as lab:
    notebook = lab.open(["import rlnb", "run = rlnb.start(...)"])
    notebook.run(0, 1)
    notebook.page.get_by_role("button", name="Stop").click()
"""

import base64
import io
import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

import nbformat
import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support import runs
from support.needs import require

PATIENCE = 60  # seconds; generous, as other tests share the cores

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}

until = partial(runs.until, seconds=PATIENCE)
expect.set_options(timeout=1000 * PATIENCE)


@contextmanager
def jupyterlab(folder, app="jupyterlab", subshells=False):
    """A server on loopback that serves `folder`, and a browser for it. `app` may be "notebook"."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium is not installed")
    routing = {"commsOverSubshells": "perCommTarget" if subshells else "disabled"}
    settings = _SETTINGS | {"apputils-extension/kernels-settings": routing}
    with _server(folder, app, settings) as info, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        try:
            yield Lab(folder, info(), browser, app)
        finally:
            browser.close()


@contextmanager
def _server(folder, app, settings):
    home = folder / ".jupyter"
    for name, values in settings.items():
        path = home / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(places, str(home))
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
        *("--LabApp.news_url=None", "--JupyterNotebookApp.expose_app_in_browser=True"),
        # Both would start Node programs that nothing here needs.
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--ServerApp.tornado_settings={'page_config_data': {'buildCheck': False}}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", app, *options],
            cwd=folder,
            env=environment | {"JUPYTER_TOKEN": secrets.token_hex(16)},
            stdout=log,
            stderr=log,
        )

    def address():
        assert server.poll() is None, (home / "server.log").read_text()
        with suppress(FileNotFoundError, ValueError):
            return json.loads((home / f"jpserver-{server.pid}.json").read_text())

    try:
        yield lambda: until(address, "JupyterLab to start")
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


class Lab:
    """One page for all notebooks, as loading it takes longer than most tests."""

    def __init__(self, folder, info, browser, app):
        self.folder, self._numbers, self._app = folder, count(), app
        self._server, self._token = f"http://127.0.0.1:{info['port']}", info["token"]
        self.page = browser.new_page()
        self.page.set_default_timeout(1000 * PATIENCE)

    def open(self, cells, width=1280, height=1100):
        """A new notebook with these code cells, alone in the page, its kernel ready."""
        self.page.set_viewport_size({"width": width, "height": height})
        path = self.folder / f"notebook-{next(self._numbers)}.ipynb"
        document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(document, path)
        notebook = self.load(path)
        notebook.wait_until_idle()
        return notebook

    def load(self, path):
        """Open a notebook that exists. If one is open already, that reloads the page."""
        notebook = Notebook(self.page, path)
        if self._app == "notebook":
            self.page.goto(f"{self._server}/notebooks/{path.name}?token={self._token}")
        else:
            in_use = self.page.locator(".jp-Notebook, .jp-Dialog").count()
            if in_use or not self.page.url.startswith(self._server):
                self.page.goto(f"{self._server}/lab?reset&token={self._token}")
                self.page.locator(".jp-Launcher").wait_for()
                self.page.locator("#jupyterlab-splash").wait_for(state="detached")
            notebook.command("docmanager:open", path=path.name)
        self.page.locator(".jp-CodeCell").first.wait_for()
        return notebook


_PANEL = "jupyterapp.shell.currentWidget"
_SESSION = f"{_PANEL}?.sessionContext"


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path

    def command(self, name, **arguments):
        """Start one of JupyterLab's commands, without waiting for its end."""
        script = "([name, args]) => { jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def wait_until_idle(self):
        ready = f"{_SESSION}?.session?.kernel?.status === 'idle'"
        self.page.wait_for_function(ready, polling=100)

    def restart(self):
        self.page.evaluate(f"{_SESSION}.restartKernel()")

    def edit(self, index, source):
        script = f"source => {_PANEL}.model.cells.get({index}).sharedModel.setSource(source)"
        self.page.evaluate(script, source)

    def button(self, name):
        return self.page.locator(".jp-OutputArea").get_by_role("button", name=name)

    def run(self, *cells):
        """Start the cells with these indices."""
        for index in cells:
            self.page.evaluate(f"{_PANEL}.content.activeCellIndex = {index}")
            self.command("notebook:run-cell")

    def output(self, index):
        """A locator for a cell's output."""
        return self.page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea")

    def result(self, index):
        """Run a cell that prints something, and return its text."""
        prompt = self.page.locator(".jp-CodeCell").nth(index).locator(".jp-InputPrompt")
        before = prompt.inner_text()
        self.run(index)
        until(lambda: prompt.inner_text() not in (before, "[*]:"), f"cell {index} to end")
        return until(lambda: self.output(index).inner_text().strip(), f"cell {index}'s output")

    def next_picture(self, index, after=None):
        """Wait for a cell's live picture to differ from `after`, and return its address."""
        picture = self.output(index).locator(f"img.rlnb-picture[src]:not([src='{after}'])")
        return picture.get_attribute("src")

    def picture(self, index):
        """The pixels of the one figure that a cell shows."""
        read = """image => {
            const canvas = document.createElement("canvas");
            [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
            canvas.getContext("2d").drawImage(image, 0, 0);
            return canvas.toDataURL().split(",")[1];
        }"""
        image = self.output(index).locator("img:visible")
        return pixels(base64.b64decode(until(lambda: image.evaluate(read), "a picture")))

    def screenshot(self, name, locator=None):
        """The pixels on the screen. They are also kept beside the notebook, to look at."""
        return pixels((locator or self.page).screenshot(path=self.path.parent / f"{name}.png"))

    def save(self):
        """Save the notebook, and return it as it is on disk."""
        self.page.evaluate(f"{_PANEL}.context.save()")
        return nbformat.read(self.path, as_version=4)

    def theme(self, name):
        """Switch to "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(
            state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def close(self):
        self.page.evaluate(f"{_SESSION}.shutdown()")
        self.page.evaluate(f"{_PANEL}.dispose()")


class DesignerForm:
    def __init__(self, notebook):
        self.page = notebook.page.locator(".rlnb-designer")

    def entry(self, label):
        return self.page.get_by_label(label, exact=True)

    def fill(self, **entries):
        for label, typed in entries.items():
            self.entry(label).fill(typed)
            self.entry(label).press("Tab")

    def press(self, name):
        self.page.get_by_role("button", name=name).click()

    def turn_to(self, title):
        self.page.get_by_role("tab", name=title).click()


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def has_curves(picture):
    """Whether it has a fair amount of the blue in which the first curve is drawn."""
    return (abs(picture - np.array([0, 0x72, 0xB2])).sum(axis=2) < 60).sum() > 100
