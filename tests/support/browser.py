"""Real JupyterLab in Chromium.

with jupyterlab(folder) as lab:
    notebook = lab.open(["import rlnb", "run = rlnb.start(...)"])
    notebook.run(0, 1)
    notebook.page.get_by_role("button", name="Stop").click()
"""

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
import psutil
from playwright.sync_api import sync_playwright

from support import runs
from support.needs import require

PATIENCE = 60  # seconds; generous, as other tests share the cores

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}

until = partial(runs.until, seconds=PATIENCE)


@contextmanager
def jupyterlab(folder):
    """A server on loopback that serves `folder`, and a browser for it."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium is not installed")
    with _server(folder) as info, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        try:
            yield Lab(folder, info(), browser)
        finally:
            browser.close()


@contextmanager
def _server(folder):
    home = folder / ".jupyter"
    for name, values in _SETTINGS.items():
        path = home / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(places, str(home))
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
        "--LabApp.news_url=None",
        # Both would start Node programs that nothing here needs.
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--ServerApp.tornado_settings={'page_config_data': {'buildCheck': False}}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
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

    def __init__(self, folder, info, browser):
        self.folder, self._numbers = folder, count()
        self._address = f"http://127.0.0.1:{info['port']}/lab?reset&token={info['token']}"
        self.page = browser.new_page()
        self.page.set_default_timeout(1000 * PATIENCE)

    def open(self, cells, width=1280, height=1100):
        """A new notebook with these code cells, alone in the page, its kernel ready."""
        self.page.set_viewport_size({"width": width, "height": height})
        # The first test loads the page, and so does one that finds a failed test's remains.
        if self.page.url == "about:blank" or self.page.locator(".jp-Notebook, .jp-Dialog").count():
            self.page.goto(self._address)
            self.page.locator(".jp-Launcher").wait_for()
            self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        path = self.folder / f"notebook-{next(self._numbers)}.ipynb"
        document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(document, path)
        notebook = Notebook(self.page, path)
        notebook.command("docmanager:open", path=path.name)
        ready = f"{_SESSION}?.session?.kernel?.status === 'idle'"
        self.page.wait_for_function(ready, polling=100)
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
