"""The Designer's first page: an environment, its spaces and its check report."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import ipywidgets

from rlnb import envs
from rlnb._util.wording import suggest
from rlnb.algorithms.fit import serving
from rlnb.api.check import ask_for_spaces, check
from rlnb.config.env import check_wrappers, pack_env
from rlnb.designer import form
from rlnb.designer.variables import Named, namespace
from rlnb.experiments.grouping import numbered
from rlnb.policy.spaces import Space
from rlnb.widgets.kernel import start_thread
from rlnb.widgets.markup import block, note, text


class EnvironmentPage:
    """`on_agents` gets the names of the algorithms that fit, or None while that is unknown."""

    def __init__(
        self,
        given: Sequence[Any],
        on_agents: Callable[[list[str] | None], None],
        statistics: dict[str, Any],
    ) -> None:
        self._on_agents, self._choices = on_agents, _choices(given)
        self._latest: object = None  # the newest check; the results of older ones are dropped
        self._options = statistics
        first = next(iter(self._choices)) if given else None
        menu = form.menu(self._choices, 200, value=first)
        self.env = form.Field(
            "environment", "To list your own, pass it: rlnb.Designer(MyEnv).", menu, self._chosen
        )
        self.env_kwargs = form.Field(
            "env_kwargs", "Its arguments, like g=9.81.", form.text_box(width=200), form.keywords
        )
        wrappers = form.Field(
            "wrappers",
            "Names from the notebook or from gymnasium.wrappers, innermost first.",
            form.text_box(width=200),
            _wrappers,
        )
        reset_options = form.Field(
            "reset_options",
            "For every reset, like low=-0.1.",
            form.text_box(width=200),
            lambda typed: form.keywords(typed) or None,
        )
        self.fields = [self.env, self.env_kwargs, wrappers, reset_options]
        self._spaces, self._report = ipywidgets.HTML(), ipywidgets.HTML()
        rows = [field.widget for field in self.fields]
        self.widget = ipywidgets.VBox([*rows, self._spaces, self._report])
        for field in self.fields:
            field.entry.observe(self._start_check, "value")
        self._start_check()

    @property
    def choice(self) -> Named:
        return self._choices[self.env.entry.value]

    @property
    def options(self) -> dict[str, Any]:
        return {field.name: field.value for field in self.fields[1:]}

    def run_name(self, name: str) -> str:
        """What a run calls the chosen environment, which `train` would call `name`.

        Instances of one class differ only in the user's names for them.
        """
        label = str(self.env.entry.value)
        if isinstance(self.env.value, str):
            return name
        telling = name not in (label.partition(" #")[0], "<lambda>")
        return f"{label} ({name})" if telling else label

    def check_with(self, **options: Any) -> None:
        """Check again, with statistics to try as well."""
        self._options = options
        self._start_check()

    def follow_cells(self) -> None:
        """Check again if a cell has given the chosen name another meaning."""
        if self._chosen(self.env.entry.value) is not self.env.value:
            self._start_check(change=True)

    def _chosen(self, label: str | None) -> Any:
        return label and self._choices[label].get()

    def _start_check(self, change: Any = None) -> None:
        self._latest = request = object()
        self._report.value = ""
        for field in self.fields:
            field.read()
        if change:
            self._on_agents(None)
        if self.env.value is None or any(field.error for field in self.fields):
            hint = note("Choose an environment to begin.") if self.env.value is None else ""
            self._spaces.value = block(hint)
            return
        self._spaces.value = block(note("Building it in a worker…", "quiet"))
        start_thread(self._check, request, self.env.value, self.options)

    def _check(self, request: object, env: Any, options: dict[str, Any]) -> None:
        try:
            spaces = ask_for_spaces(env, options)
            agents = serving(spaces[1]) if spaces else []
            if self._latest is not request:
                return
            self._spaces.value = _spaces_html(spaces, agents) if spaces else ""
            self._report.value = block(note("Checking…", "quiet"))
            self._on_agents(agents or None)
            report = check(env, [*agents, "ppo"][0], **options, **self._options)
            if self._latest is request:
                self._report.value = block(report._repr_html_())
        except Exception as error:  # on a thread, nobody else would see it
            if self._latest is request:
                self._spaces.value, self._report.value = "", block(note(error, "error"))


def _choices(given: Sequence[Any]) -> dict[str, Named]:
    """The notebook's environments, the demo tasks, and all that are registered."""
    names = [pack_env(env).name for env in given]  # raises for what is no environment
    own = list(map(Named, given))
    labels = [
        env if isinstance(env, str) else named.variable or name
        for env, named, name in zip(given, own, names, strict=True)
    ]
    choices = dict(zip(numbered(labels), own, strict=True))
    demos = {demo.__name__: demo for demo in (envs.Maze, envs.SteeringRobot, envs.HeatedTank)}
    ids = [name for name in sorted(gymnasium.registry, key=str.lower) if "GymV2" not in name]
    others = {**demos, **{name: name for name in ids}}
    return choices | {label: Named(env) for label, env in others.items() if label not in choices}


def _wrappers(typed: str) -> list[Any]:
    every = {**vars(gymnasium.wrappers), **namespace()}
    known = {name: each for name, each in every.items() if callable(each)}
    names = typed.replace(",", " ").split()
    for name in names:
        if name not in known:
            raise ValueError(f"There is no wrapper {name!r}. {suggest(name, known, most=3)}")
    return check_wrappers([known[name] for name in names])


def _spaces_html(spaces: list[Space], agents: list[str]) -> str:
    observations, actions = spaces
    facts = {
        "observations": f"{observations!s:.400}",
        "actions": f"{actions!s:.400}",
        "agents that fit": ", ".join(map(str.upper, agents)) or "none",
    }
    cells = "".join(
        f'<div style="text-align:right">{name}</div><div><b>{text(value)}</b></div>'
        for name, value in facts.items()
    )
    grid = f"display:grid;grid-template-columns:{form.LABEL_WIDTH - 2}px 1fr;gap:3px 8px"
    return block(f'<div style="{grid};margin:6px 0 12px">{cells}</div>')
