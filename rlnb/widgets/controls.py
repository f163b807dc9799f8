"""The dashboard's buttons and choices."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from rlnb.figures.panels import View
from rlnb.figures.picture import Picture
from rlnb.store.folder import ENDED, Status

ROW = {"flex_flow": "row wrap", "align_items": "center"}
_TRAY = {"border": "1px solid var(--jp-border-color2, #e0e0e0)", "margin": "2px", "padding": "3px"}
_SMOOTHING = [("auto", 0), ("none", 1), *((str(n), n) for n in (5, 20, 50, 100, 500, 1000))]


class Controls:
    """`on_view` gets each new View, and `on_action` "pause", "resume", "stop" or "save"."""

    def __init__(
        self, on_view: Callable[[View], None], on_action: Callable[[str], None], *, steers: bool
    ) -> None:
        self._on_view, self._on_action = on_view, on_action
        self._switched: dict[str, bool] = {}
        self._chips: dict[str, ipywidgets.ToggleButton] = {}
        self._offered: dict[str, bool] = {}
        self.pause = button("Pause", "pause", lambda: self._act(self.pause.description.lower()))
        self.total = ipywidgets.IntText(description="up to step", **_compact(170))
        self.total.layout.display = "none"
        self.stop = button("Stop", "stop", lambda: self._act("stop"))
        self.save = button("Save figure", "download", lambda: on_action("save"))
        self.x = dropdown("x axis", ["steps", "episodes", "time"], 138)
        self.smoothing = dropdown("smoothing", _SMOOTHING, 144)
        self.by_worker = _checkbox("By worker", "Colour episodes by worker")
        self.panels = toggle("Panels", "th", tooltip="Choose the panels")
        self._tray = ipywidgets.Box(layout={**ROW, **_TRAY, "display": "none"})
        for control in (self.x, self.smoothing, self.by_worker):
            control.observe(self._changed, "value")
        self.panels.observe(self._open_tray, "value")
        self._choices = [self.x, self.smoothing, self.by_worker, self.panels, self.save]
        steering = [self.pause, self.total, self.stop] if steers else []
        row = ipywidgets.Box(steering + self._choices, layout=ROW)
        self.widget = ipywidgets.VBox([row, self._tray])

    @property
    def resume_options(self) -> dict[str, Any]:
        return {} if self.total.layout.display == "none" else {"steps": self.total.value}

    @property
    def any_panel(self) -> bool:
        return any((self._offered | self._switched).values()) or not self._offered

    def follow(self, status: Status, total: Any, requests: list[str], enabled: bool) -> None:
        """Let the buttons offer what the run can do. `requests` are still under way.

        A run that has its `total` of steps needs a new one to resume, so a box asks for it.
        """
        ended = status.state in ENDED
        halted = ended or status.state == "paused"
        self.pause.description = "Resume" if halted else "Pause"
        self.pause.icon = "play" if halted else "pause"
        ready = enabled and not requests and (halted or status.state == "running")
        self.pause.disabled = not ready
        self.stop.description = "Stopping…" if "stop" in requests else "Stop"
        self.stop.disabled = "stop" in requests or ended or not enabled
        spent = ended and isinstance(total, int) and status.steps >= total
        if spent and not self.resume_options:
            self.total.value = total * (status.steps // max(total, 1) + 1)
        self.total.layout.display = "flex" if spent else "none"
        self.stop.layout.display = "none" if spent else None
        for control in (*self._choices, *self._tray.children):
            control.disabled = not enabled

    def offer(self, picture: Picture) -> None:
        """List the panels to choose from."""
        self._offered = picture.panels or self._offered
        for key, shown in self._offered.items():
            if key not in self._chips:
                self._chips[key] = chip = _checkbox(key, key)
                chip.layout.max_width = "220px"
                chip.observe(self._switch, "value")
            if key not in self._switched:
                self._chips[key].value = shown
        self._tray.children = [self._chips[key] for key in self._offered]

    def _act(self, action: str) -> None:
        if not getattr(self, "stop" if action == "stop" else "pause").disabled:  # a double click
            self.pause.disabled = True
            self._on_action(action)

    def _switch(self, change: Any) -> None:
        key = change.owner.description
        if change.new != self._switched.get(key, self._offered[key]):  # else `offer` set it
            self._switched[key] = change.new
            self._changed()

    def _changed(self, change: Any = None) -> None:
        smoothing = self.smoothing.value or None
        self._on_view(View(self.x.value, smoothing, self.by_worker.value, dict(self._switched)))

    def _open_tray(self, change: Any) -> None:
        self._tray.layout.display = "flex" if change.new else "none"


def button(label: str, icon: str, on_click: Callable[[], object]) -> ipywidgets.Button:
    widget = ipywidgets.Button(description=label, icon=icon, layout={"width": "auto"})
    widget.on_click(lambda _: on_click())
    return widget


def toggle(label: str, icon: str, **traits: Any) -> ipywidgets.ToggleButton:
    return ipywidgets.ToggleButton(description=label, icon=icon, layout={"width": "auto"}, **traits)


def _checkbox(label: str, tooltip: str) -> ipywidgets.ToggleButton:
    # A real Checkbox would typeset a name with dollar signs as mathematics.
    widget = toggle(label, "square-o", tooltip=tooltip)
    widget.observe(_tick, "value")
    return widget


def _tick(change: Any) -> None:
    change.owner.icon = "check-square-o" if change.new else "square-o"


def dropdown(label: str, options: list[Any], width: int) -> ipywidgets.Dropdown:
    return ipywidgets.Dropdown(description=label, options=options, **_compact(width))


def _compact(width: int) -> dict[str, Any]:
    layout = {"width": f"{width}px", "margin": "2px 4px 2px 8px"}
    return {"layout": layout, "style": {"description_width": "initial"}}
