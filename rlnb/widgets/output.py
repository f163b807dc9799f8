"""A cell's output: a widget, and a snapshot of it in plain HTML.

A widget cannot be shown without its kernel, so the snapshot is what a saved notebook keeps. Each
hides the other by CSS: the widget if it is there, and else the snapshot.
"""

import functools
import re
import time
import uuid
from base64 import b64encode
from pathlib import Path
from typing import Any, cast

import ipywidgets
from IPython import display

from rlnb.figures.picture import Picture
from rlnb.widgets.kernel import kernel
from rlnb.widgets.markup import block, note

GRACE = 10.0  # seconds without a view before an output counts as closed; moving a cell takes less
SNAPSHOT_SECONDS = 2.0  # between the snapshots of something live

# This hides JupyterLab's "Loading widget..." and "model not found" above a snapshot.
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(+ * .rlnb-snapshot):not(:has(.rlnb-live))"
    "{display:none}</style>"
)


class CellOutput:
    """Displays a widget in the running cell. `words` is the HTML of its first snapshot."""

    def __init__(self, widget: ipywidgets.Widget, description: str, words: str = "") -> None:
        self._widget, self._plain = widget, {"text/plain": description}
        self._headless = kernel().headless
        self._id = f"rlnb-{uuid.uuid4().hex}"
        self._unseen_since: float | None = None
        self._due = 0.0
        hide = ipywidgets.HTML(f"<style>#{self._id}{{display:none}}</style>")
        hide.layout.display = "none"
        frame = ipywidgets.VBox([hide, widget]).add_class("rlnb-live")
        frame._view_count = 0  # ipywidgets' documented way to have the browser count the views
        frame.observe(self._count_views, "_view_count")
        view = {"model_id": frame.model_id, "version_major": 2, "version_minor": 0}
        self._first, self._second = (cast(Any, display.DisplayHandle)(i) for i in (None, self._id))
        bundle = {"application/vnd.jupyter.widget-view+json": view}
        self._first.display(self._plain | bundle, raw=True)
        self._second.display(self._plain | {"text/html": self._html(words)}, raw=True)

    @property
    def closed(self) -> bool:
        """Whether the widget was closed, or its output cleared."""
        since = self._unseen_since
        return self._widget.comm is None or (since is not None and time.monotonic() > since + GRACE)

    def snapshot(self, words: str, picture: Picture | None, *, live: bool = False) -> None:
        """Keep this HTML and picture in the notebook. Of live ones, some are skipped."""
        if live and not self._headless:
            if time.monotonic() < self._due:
                return
            words += block(note(f"As of {time.strftime('%d %b %H:%M:%S')}.", "quiet"))
        self._due = time.monotonic() + SNAPSHOT_SECONDS
        data, metadata = {"text/html": ""}, {}
        if picture:
            png = b64encode(picture.png).decode()
            data, metadata = {"image/png": png}, {"image/png": {"width": picture.width}}
        if self._headless:
            self._first.update(self._plain | {"text/html": words}, raw=True)
        else:
            if picture:
                size = f'width="{picture.width}" style="max-width:100%;height:auto"'
                words += f'<img src="data:image/png;base64,{png}" {size}>'
            # The last one keeps the bare picture too, for exports that take no HTML.
            html = self._html(words)
            data = {"text/html": html + _listener()} if live else data | {"text/html": html}
        self._second.update(self._plain | data, metadata=metadata, raw=True)

    def _html(self, content: str) -> str:
        return f'{_HIDE_DEAD_WIDGET}<div class="rlnb-snapshot" id="{self._id}">{content}</div>'

    def _count_views(self, change: Any) -> None:
        self._unseen_since = None if change.new > 0 else time.monotonic()


@functools.cache
def _listener() -> str:
    """The script to put after a live snapshot. Jupyter Server names this file for the kernel."""
    from ipykernel.connect import get_connection_file

    if not (found := re.search(r"kernel-([\w-]+)\.json$", get_connection_file())):
        return ""
    function = Path(__file__).with_name("snapshot.js").read_text(encoding="utf-8")
    return f'<script>({function})(document.currentScript.previousSibling, "{found[1]}")</script>'
