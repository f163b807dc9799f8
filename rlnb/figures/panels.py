"""The panels that a user can ask for. They are plain values, to travel to the drawing process."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any, Literal

from rlnb.store.code import Code, name_of


@dataclass(frozen=True)
class Curve:
    """A statistic over the course of training, with its moving average.

    Args:
        name: A column of `run.episodes` or `run.updates`, "evaluation", or one like
            "evaluation.success". Give a list of names to draw several in one panel.
        log: Whether the y axis is logarithmic.
        title: The panel's title, in place of the name.
    """

    name: str | Sequence[str]
    _: KW_ONLY
    log: bool = False
    title: str | None = None

    def __post_init__(self) -> None:
        several = isinstance(self.name, list | tuple) and self.name
        _check(self, names=list(self.name) if several else [self.name])


@dataclass(frozen=True)
class Scatter:
    """A dot for each recent episode, such as its final state.

    Args:
        x, y: Two statistics. Leave out `y` if `x` is an array whose first two entries are both.
        color: The statistic that colours the dots. By default, newer ones are darker.
        last: How many of the newest episodes to draw.
        title: The panel's title.
    """

    x: str
    y: str | None = None
    _: KW_ONLY
    color: str = "episode"
    last: int = 1000
    title: str | None = None

    def __post_init__(self) -> None:
        _check(self, [self.x, self.color, *([] if self.y is None else [self.y])], last=self.last)


@dataclass(frozen=True)
class Histogram:
    """How a statistic is distributed over recent episodes. An array counts with every entry.

    Args:
        name: The statistic.
        bins: The number of bars, at most.
        last: How many of the newest episodes to count.
        title: The panel's title.
    """

    name: str
    _: KW_ONLY
    bins: int = 30
    last: int = 1000
    title: str | None = None

    def __post_init__(self) -> None:
        _check(self, [self.name], bins=self.bins, last=self.last)


@dataclass(frozen=True)
class Heatmap:
    """An array statistic in colour: a matrix as its recent mean, a vector episode by episode.

    Args:
        name: The statistic, such as the visits to each cell of a grid.
        last: How many of the newest episodes to use.
        title: The panel's title.
    """

    name: str
    _: KW_ONLY
    last: int = 100
    title: str | None = None

    def __post_init__(self) -> None:
        _check(self, [self.name], last=self.last)


@dataclass(frozen=True)
class Paths:
    """A line for each recent episode, newer ones darker. `track={name: "all"}` gathers these.

    Args:
        x, y: Two array statistics with an entry a step. Alone, `x` is drawn in the plane if it
            has two columns, and otherwise against the step.
        last: How many of the newest episodes to draw.
        title: The panel's title.
    """

    x: str
    y: str | None = None
    _: KW_ONLY
    last: int = 20
    title: str | None = None

    def __post_init__(self) -> None:
        _check(self, [self.x, *([] if self.y is None else [self.y])], last=self.last)


BuiltInPanel = Curve | Scatter | Histogram | Heatmap | Paths
Panel = (
    str | BuiltInPanel | Callable[..., Any] | Code
)  # a function arrives in another process as Code
XAxis = Literal["steps", "episodes", "time"]


@dataclass(frozen=True)
class View:
    """What the dashboard's controls set."""

    x: XAxis = "steps"
    smoothing: int | None = None  # episodes in the moving average; None follows their number
    by_worker: bool = False
    switched: dict[str, bool] = field(default_factory=dict)  # panels turned on or off, by key
    live: bool = False  # whether the axes leave room for what is still to come


def check_panels(panels: Any, *, live: bool = True) -> None:
    """Raise unless `panels` is None or a list of panels. Live ones must also be picklable."""
    if panels is None:
        return
    if not isinstance(panels, list | tuple):
        raise TypeError(
            f"Panels come in a list, such as ['reward', 'length'], but got {panels!r:.80}."
        )
    if not panels:
        raise ValueError("The list of panels is empty. Name at least one, such as ['reward'].")
    for panel in panels:
        if not isinstance(panel, str | BuiltInPanel):
            _check_function(panel)
            if live:
                portable(panel)


def portable(panel: Panel) -> Panel:
    """The panel in a form that the drawing process can load."""
    if isinstance(panel, str | BuiltInPanel | Code):
        return panel
    try:
        return Code.of(panel)
    except Exception as error:
        raise TypeError(
            f"The panel {name_of(panel)} cannot be sent to the process that draws the dashboard: "
            f"{error}. Let it use only its arguments and plain values, or pass it to run.plot."
        ) from error


def _check_function(panel: Any) -> None:
    if isinstance(panel, type) and issubclass(panel, BuiltInPanel):
        raise TypeError(f"{panel.__name__} needs a statistic, as in {panel.__name__}('reward').")
    if not callable(panel):
        raise TypeError(
            f"{panel!r:.80} is not a panel. Give a statistic's name, one of rlnb.panels, or a "
            "function (ax, episodes)."
        )
    try:
        inspect.signature(panel).bind("ax", "episodes")
    except TypeError:
        raise TypeError(
            f"The panel {name_of(panel)} must take two arguments, (ax, episodes), but it takes "
            f"{inspect.signature(panel)}."
        ) from None
    except ValueError:  # some compiled functions have no signature
        pass


def _check(panel: BuiltInPanel, names: list[Any], **counts: Any) -> None:
    kind = type(panel).__name__
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{kind} takes the name of a statistic, not {name!r:.80}.")
    for setting, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{kind}'s {setting} must be a whole number from 1, not {count!r}.")
