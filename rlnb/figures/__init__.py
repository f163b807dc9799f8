"""Runs as plain matplotlib figures. Importing this package loads no matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

from rlnb._util import arguments
from rlnb.figures.panels import View, XAxis, check_panels
from rlnb.store.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["check_panels", "plot_run"]


def plot_run(
    store: RunFolder, panels: Sequence[Any] | None, x: Any, smoothing: Any, by_worker: Any
) -> "Figure":
    """The dashboard's picture, or the given panels, as a figure that pyplot does not know."""
    from rlnb.figures.run_figure import RunFigure

    check_panels(panels, live=False)
    arguments.choice("x", x, get_args(XAxis))
    smoothing = None if smoothing is None else arguments.whole("smoothing", smoothing)
    return RunFigure(store, panels).figure(
        View(x, smoothing, arguments.flag("by_worker", by_worker))
    )
