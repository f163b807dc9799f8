"""The Designer's second page: an algorithm, in a form made from its dataclass."""

import dataclasses
from collections.abc import Callable
from typing import Any

import ipywidgets

from rlnb.algorithms.settings import ALGORITHMS, Algorithm
from rlnb.designer import form
from rlnb.designer.variables import namespace
from rlnb.widgets.controls import ROW, button
from rlnb.widgets.markup import block, text

_CODE = ("encoder", "learner")


class AgentPage:
    """Each algorithm keeps its own entries while another is looked at."""

    def __init__(self, on_edit: Callable[[Any], None]) -> None:
        self._on_edit = on_edit
        self._forms: dict[str, list[form.Field]] = {}
        self.agent = form.menu(map(str.upper, ALGORITHMS), description="agent")
        self.agent.style.description_width = f"{form.LABEL_WIDTH}px"
        self._about = ipywidgets.HTML()
        self._rows = ipywidgets.VBox()
        reset = button("Defaults", "undo", self._reset)
        top = ipywidgets.Box([self.agent, reset], layout=ROW)
        self.widget = ipywidgets.VBox([top, self._about, form.heading("Settings"), self._rows])
        self.agent.observe(self._show, "value")
        self.agent.observe(on_edit, "value")
        self._show()

    @property
    def fields(self) -> list[form.Field]:
        name = self._name
        if name not in self._forms:
            own = sorted(dataclasses.fields(ALGORITHMS[name]), key=lambda f: f.name in _CODE)
            self._forms[name] = list(map(_field, own))
            for field in self._forms[name]:
                field.entry.observe(self._on_edit, "value")
        return self._forms[name]

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self._name](**{field.name: field.value for field in self.fields})

    def offer(self, names: list[str] | None) -> None:
        """List the algorithms that fit; all, while that is unknown."""
        chosen, options = self.agent.value, tuple(map(str.upper, names or ALGORITHMS))
        if options != self.agent.options:
            self.agent.options = options
            self.agent.value = chosen if chosen in options else options[0]

    @property
    def _name(self) -> str:
        return str(self.agent.value or self.agent.options[0]).lower()

    def _show(self, change: Any = None) -> None:
        self._about.value = block(text(str(ALGORITHMS[self._name].__doc__).partition("\n")[0]))
        self._rows.children = [field.widget for field in self.fields]

    def _reset(self) -> None:
        defaults = ALGORITHMS[self._name]()
        for field in self.fields:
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
