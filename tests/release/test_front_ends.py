"""The quickstart and the controls in Notebook 7, with ipykernel 6, and with Colab's versions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support.browser import DesignerForm, has_curves, jupyterlab, until
from support.cells import CORRIDOR

pytestmark = pytest.mark.release
ROOT = Path(__file__).parents[2]
COLAB = [  # as in pip-freeze.txt of googlecolab/backend-info
    *("ipython==7.34.0", "ipykernel==6.17.1", "ipywidgets==7.7.1", "psutil==5.9.5"),
    *("jupyter_client==7.4.9", "traitlets==5.7.1"),
]
QUICKSTART = [
    cell.source
    for cell in nbformat.read(ROOT / "notebooks/01-quickstart.ipynb", 4).cells
    if cell.cell_type == "code"
]
AWAITED = CORRIDOR + "await rlnb.start(Corridor, **options)"


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def use_kernel_with(packages, folder, monkeypatch):
    """Put these packages ahead of the installed ones, for kernels and all that they start."""
    folder /= "site-packages"  # under another name, they would count as the user's own modules
    pip("--no-deps", "--target", folder, *packages)
    spec = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "env": {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])},
        "display_name": "Python 3",
    }
    (folder / "share/jupyter/kernels/python3/kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(folder / "share/jupyter"))


def quickstart(lab, *more):
    """Run the quickstart and look at it. The cells in `more` are left to run from 5 on."""
    versions = "import IPython, ipykernel; print(IPython.__version__, ipykernel.__version__)"
    notebook = lab.open([*QUICKSTART, versions, *more], height=1400)
    notebook.run(0, 1, 2, 3)
    expect(notebook.output(0)).to_contain_text(" left")
    until(lambda: has_curves(notebook.picture(0)), "curves")
    expect(notebook.output(3)).to_contain_text("keys_found", timeout=240_000)
    assert "Finished" in notebook.output(0).inner_text()
    expect(notebook.button("Resume")).to_be_enabled()
    notebook.screenshot("quickstart", notebook.output(0))
    first = notebook.next_picture(1)
    notebook.page.locator(".noUi-target, .ui-slider").click()
    notebook.next_picture(1, after=first)
    stderr = notebook.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    assert stderr.all_inner_texts() == []
    return notebook


def steer(notebook, index):
    """Use the controls of the run in a cell, which ends when the run is stopped."""
    notebook.run(index)
    output = notebook.output(index)
    expect(output).to_contain_text(" left")
    output.get_by_role("button", name="Pause").click()
    expect(output.get_by_role("button", name="Resume")).to_be_enabled()
    for axis in ("time", "episodes", "steps"):
        before = notebook.next_picture(index)
        output.get_by_label("x axis").select_option(axis)
        notebook.next_picture(index, after=before)
    assert has_curves(notebook.picture(index))
    output.get_by_role("button", name="Stop").click()
    expect(output).to_contain_text(": stopped")


def test_jupyterlab_with_ipykernel_7(tmp_path):
    with jupyterlab(tmp_path) as lab:
        assert " 7." in quickstart(lab).result(4)


def test_a_blocking_cell_is_steered_where_subshells_serve_widgets(tmp_path, monkeypatch):
    # From 7.4 on, ipykernel hands a widget's messages back to the shell that updated it.
    use_kernel_with(["ipykernel==7.3.0"], tmp_path, monkeypatch)
    with jupyterlab(tmp_path, subshells=True) as lab:
        steer(lab.open([CORRIDOR + "rlnb.train(Corridor, **options)"]), 0)


def test_notebook_7_with_ipykernel_6(tmp_path, monkeypatch):
    use_kernel_with(["ipykernel==6.31.0", "nest-asyncio"], tmp_path, monkeypatch)
    with jupyterlab(tmp_path, app="notebook") as lab:
        notebook = quickstart(lab, AWAITED)
        assert notebook.result(4).endswith(" 6.31.0")
        steer(notebook, 5)


def test_it_installs_beside_colabs_versions():
    pip("--dry-run", ROOT, *COLAB)


def test_colabs_versions(tmp_path, monkeypatch):
    needed = [
        "backcall",
        "decorator",
        "entrypoints",
        "ipython_genutils",
        "nest-asyncio",
        "pickleshare",
    ]
    front_end = "jupyterlab_widgets==1.1.11"  # the one for ipywidgets 7
    use_kernel_with([*COLAB, *needed, front_end], tmp_path, monkeypatch)
    with jupyterlab(tmp_path) as lab:
        notebook = quickstart(lab, AWAITED, "rlnb.Designer(Corridor)")
        assert notebook.result(4) == "7.34.0 6.17.1"
        steer(notebook, 5)
        notebook.run(6)
        form = DesignerForm(notebook)
        expect(form.page).to_contain_text("Corridor with PPO: ready to train")
        form.page.get_by_text("4 Runs").click()
        form.press("Compare all")
        expect(form.page.locator("img.rlnb-picture")).to_have_count(2)
        notebook.screenshot("designer", form.page)
