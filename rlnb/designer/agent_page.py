"""The Designer's second page: an algorithm, in a form made from its dataclass."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import ipywidgets

from rlnb._util.wording import listing
from rlnb.algorithms.settings import ALGORITHMS, Algorithm
from rlnb.designer import form
from rlnb.designer.variables import namespace
from rlnb.widgets.controls import button
from rlnb.widgets.markup import block, text

_CODE = ("encoder", "learner")


class AgentPage:
    """Each algorithm keeps its own entries while another is looked at."""

    def __init__(self, on_edit: Callable[[Any], None]) -> None:
        self._on_edit = on_edit
        self._forms: dict[str, list[form.Field]] = {}
        self._fitting: list[str] | None = None
        self._offering = threading.Lock()  # Offers come from the threads of checks too.
        menu = form.menu(map(str.upper, ALGORITHMS))
        self._name: str = menu.value.lower()
        self._agent = form.Field("agent", "", menu, self._check_fit)
        self._about = ipywidgets.HTML()
        self._rows = ipywidgets.VBox()
        reset = button("Defaults", "undo", self._reset)
        self._agent.widget.children = [menu, reset, self._agent.widget.children[1]]
        parts = [self._agent.widget, self._about, form.heading("Settings"), self._rows]
        self.widget = ipywidgets.VBox(parts)
        menu.observe(self._choose, "value")
        self._show()

    @property
    def fields(self) -> list[form.Field]:
        return [self._agent, *self._settings]

    @property
    def _settings(self) -> list[form.Field]:
        name = self._name
        if name not in self._forms:
            own = sorted(dataclasses.fields(ALGORITHMS[name]), key=lambda f: f.name in _CODE)
            self._forms[name] = list(map(_field, own))
            for field in self._forms[name]:
                field.entry.observe(self._on_edit, "value")
        return self._forms[name]

    @property
    def algorithm(self) -> Algorithm:
        """Only what was changed counts as given, as in the code that is shown."""
        kind, typed = ALGORITHMS[self._name], {field.name: field.value for field in self._settings}
        return kind(**{name: v for name, v in typed.items() if v != getattr(kind, name)})

    def offer(self, names: list[str] | None) -> None:
        """List the algorithms that fit, or all while that is unknown. The chosen one stays."""
        with self._offering:
            self._fitting = names
            listed = [name for name in ALGORITHMS if name in (*(names or ALGORITHMS), self._name)]
            form.set_options(self._agent.entry, map(str.upper, listed), self._choose)
            self._agent.read()

    def _choose(self, change: Any) -> None:
        self._name = change.new.lower()
        self._show()
        self._on_edit(change)

    def _check_fit(self, name: str | None) -> None:
        if name and self._fitting and name.lower() not in self._fitting:
            others = listing(map(str.upper, self._fitting), "or")
            raise ValueError(f"{name} cannot take this environment's actions. Choose {others}.")

    def _show(self) -> None:
        self._about.value = block(text(str(ALGORITHMS[self._name].__doc__).partition("\n")[0]))
        self._rows.children = [field.widget for field in self._settings]

    def _reset(self) -> None:
        defaults = ALGORITHMS[self._name]()
        for field in self._settings:
            field.entry.value = _typed(getattr(defaults, field.name))


def _field(setting: dataclasses.Field[Any]) -> form.Field:
    name, default, check = setting.name, setting.default, setting.metadata["check"]
    hint = "defined in a cell" if name in _CODE else str(default)

    def look_up(typed: str) -> Any:
        if typed.strip() and typed.strip() not in namespace():
            raise ValueError(f"The notebook defines no {typed.strip()!r}. Run its cell first.")
        return check(name, namespace().get(typed.strip()))

    read = look_up if name in _CODE else form.checked(name, check, default, "hidden" in name)
    return form.Field(name, setting.metadata["help"], form.text_box(_typed(default), hint), read)


def _typed(value: Any) -> str:
    return "" if value is None else str(value)
