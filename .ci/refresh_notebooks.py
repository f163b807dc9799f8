"""Run notebooks in an empty folder, and write back what a code host can show of their outputs."""

import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in sys.argv[1:]:
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        options = {"store_widget_state": False, "record_timing": False}
        NotebookClient(notebook, resources={"metadata": {"path": folder}}, **options).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    # A warning names its cell by a temporary file.
    text = re.sub(r"[\w/.-]+/ipykernel_\d+/\d+\.py", "cell", nbformat.writes(notebook))
    Path(path).write_text(text + "\n", encoding="utf-8")
