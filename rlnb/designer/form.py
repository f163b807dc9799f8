"""Rows of a form: a name, a box to type in, and a line of help or else an error."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets

from rlnb._util import arguments
from rlnb.widgets.controls import ROW
from rlnb.widgets.markup import TONES, text

Reader = Callable[[str], Any]  # from what was typed; raises TypeError or ValueError

LABEL_WIDTH = 165


class Field:
    """`value` is what `read` made of the entry, unless there is an `error`."""

    def __init__(
        self, name: str, help: str, entry: ipywidgets.ValueWidget, read: Reader = lambda v: v
    ) -> None:
        self.name, self.entry, self._help, self._read = name, entry, help, read
        self.value: Any = None
        self.error = ""
        self._words = ipywidgets.HTML(layout={"flex": "1 1 150px", "min_width": "0"})
        entry.description = name
        entry.style.description_width = f"{LABEL_WIDTH}px"
        self.widget = ipywidgets.Box([entry, self._words], layout=ROW).add_class("rlnb-field")
        entry.observe(self.read, "value")
        self.read()

    def read(self, change: Any = None) -> None:
        try:
            self.value, self.error = self._read(self.entry.value), ""
        except (TypeError, ValueError) as error:
            self.value, self.error = None, str(error)
        colour = TONES["error" if self.error else "quiet"]
        words = text(f"✗ {self.error}" if self.error else self._help)
        self._words.value = (
            f'<div style="font-size:12px;line-height:1.25;color:{colour}">{words}</div>'
        )


def text_box(value: str = "", placeholder: str = "", width: int = 135) -> ipywidgets.Text:
    """A box that is read when it loses focus, so that a half-typed number is no error."""
    return ipywidgets.Text(
        value, placeholder=placeholder, continuous_update=False, layout=_layout(width)
    )


def menu(options: Iterable[Any], width: int = 135, **traits: Any) -> ipywidgets.Dropdown:
    return ipywidgets.Dropdown(options=list(options), layout=_layout(width), **traits)


def set_options(
    menu: ipywidgets.Dropdown, options: Iterable[Any], observer: Callable[..., Any]
) -> None:
    """Change the options and keep the choice. ipywidgets resets it, which `observer` is spared."""
    chosen, options = menu.value, tuple(options)
    if options != menu.options:
        menu.unobserve(observer, "value")
        with menu.hold_sync():
            menu.options = options
            menu.value = chosen
        menu.observe(observer, "value")


def _layout(width: int) -> dict[str, str]:
    return {"width": f"{LABEL_WIDTH + width}px", "margin": "2px 8px 2px 0", "max_width": "100%"}


def heading(words: str) -> ipywidgets.HTML:
    rule = "border-bottom:1px solid var(--jp-border-color2, #e0e0e0)"
    style = f"{rule};margin:4px 0;line-height:2;font-weight:bold"
    return ipywidgets.HTML(f'<div style="{style}">{text(words)}</div>')


def checked(
    name: str, check: Callable[[str, Any], Any], default: Any, several: bool = False
) -> Reader:
    """Reads a literal and checks it as `train` would. An empty box means the default."""

    def read(typed: str) -> Any:
        return check(name, literal(typed, several)) if typed.strip() else default

    return read


def literal(typed: str, several: bool = False) -> Any:
    """Python's value for what was typed, or else the word itself. Nothing is executed."""
    typed = typed.strip()
    if not several and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", typed):
        typed = typed.replace(",", "")
    value = arguments.literal(_with_commas(typed) if several else typed)
    return (value,) if several and isinstance(value, int) else value


def keywords(typed: str) -> dict[str, Any]:
    """The dict for `g=9.81, name="left"`."""
    # Strings are matched first, so that brackets inside them stay as they are.
    rows = r"""("[^"]*"|'[^']*')|\[[-+\d.eE\s]*\]"""
    typed = re.sub(rows, lambda found: found[1] or _with_commas(found[0]), typed)
    try:
        call = ast.parse(f"dict({typed})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args and all(k.arg for k in call.keywords):
            return {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
    except (ValueError, SyntaxError, TypeError):
        pass
    raise ValueError('Write names with plain values, like g=9.81, side="left".')


def _with_commas(numbers: str) -> str:
    """Python's `[64, 64]` for MATLAB's `[64 64]`."""
    return re.sub(r"(?<=[\d.])\s+(?=[-+]?[\d.])", ", ", numbers)
