"""The Designer's third page: workers, statistics and when to stop."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets

from rlnb._util.arguments import number, whole
from rlnb.config.options import OPTIONS
from rlnb.config.when import When
from rlnb.designer import form
from rlnb.designer.variables import Named, namespace
from rlnb.experiments.grouping import numbered
from rlnb.stats.recorder import check_track
from rlnb.store.code import name_of

_OPTIONS = ("steps", "workers", "n_envs", "mode", "seed", "masks", "tensorboard")
_EVALUATION = ("eval_every", "eval_episodes", "eval_deterministic", "best_by")
_TRACK = "Names from info or the environment. Add :sum, :mean, :min or :max to take every step."
_START = "A run folder or a policy file, or the name of a controller, run, policy or Dataset."
_RULES = {"never": None, "mean at least": "above", "mean at most": "below"}


class TrainingPage:
    """`on_statistics` gets `track`, `callbacks` and `masks` whenever they change."""

    def __init__(self, callbacks: Sequence[Any], on_statistics: Callable[..., None]) -> None:
        self._on_statistics = on_statistics
        self._options = list(map(_option, _OPTIONS))
        self._options.append(form.Field("start_from", _START, form.text_box("", "nothing"), _start))
        self._evaluation = list(map(_option, _EVALUATION))
        self._evaluation.append(
            form.Field(
                "eval_env_kwargs",
                "Changes to env_kwargs for the evaluation, like g=12.",
                form.text_box(),
                lambda typed: form.keywords(typed) or None,
            )
        )
        self._track = form.Field("track", _TRACK, form.text_box("", "speed, cost:sum"), _track)
        self._named = list(map(Named, callbacks))
        names = numbered([each.variable or name_of(each.get()) for each in self._named])
        self._callbacks = [_switch(*each) for each in zip(names, self._named, strict=True)]
        self._rule = [
            form.Field("stop early", "End the run once a statistic gets there.", form.menu(_RULES)),
            form.Field(
                "statistic",
                'A column of run.episodes, "evaluation" or "evaluation.NAME".',
                form.text_box("reward"),
            ),
            form.Field("bound", "The value to reach.", form.text_box(), _bound),
            form.Field(
                "window", "How many values are averaged.", form.text_box("", "automatic"), _window
            ),
        ]
        statistics = [self._track, *self._callbacks]
        self.every_field = [*self._options, *self._evaluation, *statistics, *self._rule]
        parts = {
            "Training": self._options,
            "Evaluation": self._evaluation,
            "Statistics": statistics,
            "Stop rule": self._rule,
        }
        rows = []
        for title, fields in parts.items():
            rows += [form.heading(title), *(field.widget for field in fields)]
        self.widget = ipywidgets.VBox(rows)
        self._masks = self._options[_OPTIONS.index("masks")]
        for field in (*statistics, self._masks):
            field.entry.observe(self._statistics_changed, "value")
        self._rule[0].entry.observe(self._show_rule, "value")
        self._show_rule()

    @property
    def fields(self) -> list[form.Field]:
        """Those that are in use."""
        unused = [] if _RULES[self._rule[0].value] else self._rule[1:]
        return [field for field in self.every_field if field not in unused]

    @property
    def statistics(self) -> dict[str, Any]:
        chosen = [field.value for field in self._callbacks if field.value is not None]
        return {"track": self._track.value, "callbacks": chosen, "masks": self._masks.value}

    @property
    def options(self) -> dict[str, Any]:
        kind, name, bound, window = (field.value for field in self._rule)
        side = _RULES[kind]
        rule = side and When(name.strip() or "reward", window=window, **{side: bound})
        values = {field.name: field.value for field in (*self._options, *self._evaluation)}
        return {**values, **self.statistics, "stop_when": rule}

    def warnings(self) -> list[str]:
        used = zip(self._named, self._callbacks, strict=True)
        return [named.warning() for named, field in used if field.value is not None]

    def _statistics_changed(self, change: Any) -> None:
        self._on_statistics(**self.statistics)

    def _show_rule(self, change: Any = None) -> None:
        for field in self._rule[1:]:
            field.widget.layout.display = "flex" if _RULES[self._rule[0].value] else "none"


def _option(name: str) -> form.Field:
    option = OPTIONS[name]
    help = option.help.replace("`", "")
    if name == "mode":
        return form.Field(name, help, form.menu(["sync", "async"]))
    if name == "tensorboard":
        help = "Also write TensorBoard's event files into the run folder."
    default = option.default
    if isinstance(default, bool):
        menu = form.menu(["on", "off"] if default else ["off", "on"])
        return form.Field(name, help, menu, lambda state: state == "on")
    if isinstance(default, str):
        return form.Field(name, help, form.text_box("", default), lambda t: t.strip() or default)
    if name == "seed":  # a drawn seed would differ between "Show code" and "Train"
        default, help = 0, help.partition(" By default")[0]
    typed = "" if default is None else f"{default:,}"
    box = form.text_box(typed, typed or "default")
    return form.Field(name, help, box, form.checked(name, option.check, default))


def _switch(name: str, callback: Named) -> form.Field:
    def read(state: str) -> Any:
        return callback.get() if state == "on" else None

    return form.Field(name, "A callback from the notebook.", form.menu(["on", "off"]), read)


def _start(typed: str) -> Any:
    if not (text := typed.strip().strip('"')):  # Windows puts quotes around a copied path.
        return None
    if text not in namespace() and not Path(text).expanduser().exists():
        raise ValueError(f"{text!r} is neither a variable of the notebook nor a file or folder.")
    return namespace().get(text, text)


def _track(typed: str) -> Any:
    ways: dict[str, str] = {}
    for part in filter(str.strip, typed.split(",")):
        name, _, way = map(str.strip, part.partition(":"))
        if name in ways:
            raise ValueError(
                f"track names {name!r} twice, but a name makes one column. For a second "
                "statistic of it, write a callback."
            )
        ways[name] = way
    folded = {name: way or "last" for name, way in ways.items()}
    return check_track(folded if any(ways.values()) else list(ways))


def _bound(typed: str) -> float:
    if not typed.strip():
        raise ValueError("Give the value to reach.")
    return number("bound", form.literal(typed))


_window = form.checked("window", whole, None)
