"""The Designer's third page: workers, statistics and when to stop."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from rlnb._util.arguments import number, whole
from rlnb.config.options import OPTIONS
from rlnb.config.when import When
from rlnb.designer import form
from rlnb.designer.source import variable_of
from rlnb.experiments.grouping import numbered
from rlnb.stats.recorder import check_track
from rlnb.store.code import name_of

_TRACK = "Names from info or the environment. Add :sum, :mean, :min or :max to take every step."
_RULES = {"never": None, "mean at least": "above", "mean at most": "below"}


class TrainingPage:
    """`on_statistics` gets `track` and `callbacks` whenever they change."""

    def __init__(self, callbacks: Sequence[Any], on_statistics: Callable[..., None]) -> None:
        self._on_statistics = on_statistics
        mode = form.menu(["sync", "async"])
        self._options = [
            _option("steps", "Environment steps in all.", f"{OPTIONS['steps'].default:,}"),
            _option("workers", "Worker processes.", hint="one a CPU"),
            _option("n_envs", "Copies of the environment, shared among them.", hint="automatic"),
            form.Field("mode", "sync gives one result for any workers; async never waits.", mode),
            _option("seed", "Train with several seeds to get error bars.", "0", "0", default=0),
            _option("eval_every", "Steps between evaluations without exploration.", hint="never"),
        ]
        self._track = form.Field("track", _TRACK, form.box("", "speed, cost:sum"), _track)
        names = numbered([variable_of(each) or name_of(each) for each in callbacks])
        self._callbacks = [_switch(*each) for each in zip(names, callbacks, strict=True)]
        self._rule = [
            form.Field("stop early", "End the run once a statistic gets there.", form.menu(_RULES)),
            form.Field(
                "statistic", 'A column of run.episodes, or "evaluation".', form.box("reward")
            ),
            form.Field("bound", "The value to reach.", form.box(), _bound),
            form.Field(
                "window", "How many values are averaged.", form.box("", "automatic"), _window
            ),
        ]
        statistics = [self._track, *self._callbacks]
        self.every_field = [*self._options, *statistics, *self._rule]
        parts = {"Training": self._options, "Statistics": statistics, "Stop rule": self._rule}
        self.widget = ipywidgets.VBox(
            [
                w
                for title, rows in parts.items()
                for w in (form.heading(title), *(f.widget for f in rows))
            ]
        )
        for field in statistics:
            field.entry.observe(self._tell, "value")
        self._rule[0].entry.observe(self._fold, "value")
        self._fold()

    @property
    def fields(self) -> list[form.Field]:
        """Those that are in use."""
        unused = [] if _RULES[self._rule[0].value] else self._rule[1:]
        return [field for field in self.every_field if field not in unused]

    @property
    def statistics(self) -> dict[str, Any]:
        chosen = [field.value for field in self._callbacks if field.value is not None]
        return {"track": self._track.value, "callbacks": chosen}

    @property
    def options(self) -> dict[str, Any]:
        kind, name, bound, window = (field.value for field in self._rule)
        side = _RULES[kind]
        rule = side and When(name.strip() or "reward", window=window, **{side: bound})
        return {**{f.name: f.value for f in self._options}, **self.statistics, "stop_when": rule}

    def _tell(self, change: Any) -> None:
        self._on_statistics(**self.statistics)

    def _fold(self, change: Any = None) -> None:
        for field in self._rule[1:]:
            field.widget.layout.display = "flex" if _RULES[self._rule[0].value] else "none"


def _option(
    name: str, help: str, value: str = "", hint: str = "", default: Any = None
) -> form.Field:
    usual, check = OPTIONS[name].default, OPTIONS[name].check
    read = form.checked(name, check, usual if default is None else default)
    return form.Field(name, help, form.box(value, hint or value), read)


def _switch(name: str, callback: Any) -> form.Field:
    menu = form.menu(["on", "off"])
    return form.Field(
        name,
        "A callback from the notebook.",
        menu,
        lambda state: callback if state == "on" else None,
    )


def _track(typed: str) -> Any:
    parts = [part.partition(":") for part in typed.split(",") if part.strip()]
    ways = {name.strip(): way.strip() for name, _, way in parts}
    folded = {name: way or "last" for name, way in ways.items()}
    return check_track(folded if any(ways.values()) else list(ways))


def _bound(typed: str) -> float:
    if not typed.strip():
        raise ValueError("Give the value to reach.")
    return number("bound", form.literal(typed))


_window = form.checked("window", whole, None)
