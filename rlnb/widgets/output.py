"""A cell's output that is a widget while it lives, and plain HTML or a picture afterwards.

A saved widget cannot be reopened without its kernel; what replaces it here can.
"""

import time
from base64 import b64encode
from typing import Any, cast

import ipywidgets
from IPython import display

from rlnb.figures.picture import Picture
from rlnb.widgets.markup import block, note

GRACE = 10.0  # seconds without a view before an output counts as closed; moving a cell takes less

Bundle = tuple[dict[str, Any], dict[str, Any]]  # data and metadata, by MIME type


class CellOutput:
    """Displays a widget in the running cell."""

    def __init__(self, widget: ipywidgets.Widget, description: str) -> None:
        self._widget, self._description = widget, description
        self._unseen_since: float | None = None
        widget._view_count = 0  # ipywidgets' documented way to have the browser count the views
        widget.observe(self._count_views, "_view_count")
        bundles = {**widget._repr_mimebundle_(), "text/plain": description}, {"text/html": ""}
        self._handles = [cast(Any, display.DisplayHandle)() for _ in bundles]
        for handle, bundle in zip(self._handles, bundles, strict=True):
            handle.display(bundle, raw=True)

    @property
    def closed(self) -> bool:
        """Whether the widget was closed, or its output cleared."""
        since = self._unseen_since
        return self._widget.comm is None or (since is not None and time.monotonic() > since + GRACE)

    def freeze(self, words: str, picture: Picture | None = None, problem: str = "") -> None:
        """Put HTML and a picture in the widget's place. `problem` says why the picture is old."""
        words += problem and block(note(problem, "error"))
        self._handles[0].update({"text/plain": self._description, "text/html": words}, raw=True)
        if picture:
            data, metadata = picture_bundle(picture)
            self._handles[1].update({"text/plain": "A figure", **data}, metadata=metadata, raw=True)

    def _count_views(self, change: Any) -> None:
        self._unseen_since = None if change.new > 0 else time.monotonic()


def picture_bundle(picture: Picture) -> Bundle:
    return {"image/png": b64encode(picture.png).decode()}, {"image/png": {"width": picture.width}}
