"""Figures as PNG pictures, which is how a drawing process hands them to the notebook."""

import io
import struct
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image


@dataclass(frozen=True)
class Picture:
    png: bytes
    width: int  # on the page, in CSS pixels
    panels: dict[str, bool] = field(default_factory=dict)  # all on offer, and whether shown


class FigureSource(Protocol):
    """What a drawing process draws. `view` is whatever the widget's controls set."""

    offered: dict[str, bool]  # the panels to choose from, and whether each was last shown

    def frame(self, view: Any) -> Picture | None:
        """The picture as of now, drawn cheaply; None if nothing has changed."""

    def figure(self, view: Any) -> "Figure":
        """The picture as of now, drawn well: the last one, and those that are saved."""


def rasterize(figure: "Figure", scale: float = 1) -> "Image":
    from PIL import Image

    drawn = io.BytesIO()
    figure.savefig(drawn, format="tiff", dpi=scale * figure.dpi)  # which is not compressed
    return Image.open(drawn).convert("RGB")


def still(figure: "Figure") -> Picture:
    """A figure as a picture that is sharp on fine screens too."""
    png = to_png(rasterize(figure, 1.5), effort=7)
    return Picture(png, round(figure.dpi * figure.get_figwidth()))


def to_png(image: "Image", effort: int = 1) -> bytes:
    """An RGB image as a PNG, in a third of Pillow's time, which goes into trying row filters."""
    rows = np.asarray(image).reshape(image.height, -1)
    unfiltered = np.pad(rows, ((0, 0), (1, 0)))  # a zero before each row says "no filter"
    header = struct.pack(">2I5B", image.width, image.height, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(unfiltered.data, effort), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
