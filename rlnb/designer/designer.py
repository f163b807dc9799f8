"""The Designer itself: four pages below the buttons that they share."""

import time
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets

from rlnb.api.run import Run, control_of
from rlnb.api.train import start
from rlnb.config.run import RunConfig, new_config
from rlnb.designer import codegen
from rlnb.designer.agent_page import AgentPage
from rlnb.designer.comparison import by_environment
from rlnb.designer.environment_page import EnvironmentPage
from rlnb.designer.runs_page import RunsPage
from rlnb.designer.training_page import TrainingPage
from rlnb.stats.recorder import check_callbacks
from rlnb.store.folder import fresh_folder
from rlnb.store.tables import segments
from rlnb.widgets.controls import ROW, button, toggle
from rlnb.widgets.markup import WIDTH, Tone, block, note, text
from rlnb.widgets.output import CellOutput

_TITLES = ("1 Environment", "2 Agent", "3 Training", "4 Runs")
_RUNS = 3
DOUBLE_CLICK = 1.5  # seconds after a start in which Train does nothing, unless the form changes


class Designer(ipywidgets.VBox):  # type: ignore[misc]
    """Set up, train, compare and watch agents without writing code. Make it a cell's last line.

    Every run is an ordinary one, and "Show code" gives the `rlnb.train` call that repeats it.

    Args:
        *envs: Environments of your own, as `train` takes them, to list above the registered ones.
        callbacks: As for `train`. Each can be switched off.
        root: The folder in which it makes runs, and finds earlier ones.
    """

    def __init__(
        self, *envs: Any, callbacks: Any = None, root: str | PathLike[str] = "runs"
    ) -> None:
        given = [e for env in envs for e in (env if isinstance(env, list | tuple) else [env])]
        self._root = Path(root).expanduser().resolve()
        self._objects: dict[Path, dict[str, Any]] = {}  # the objects behind each run's pickles
        self._next_start = 0.0
        self._message = ipywidgets.HTML(layout={"flex": "1 1 300px", "min_width": "0"})
        self._source = ipywidgets.HTML().add_class("rlnb-code")
        self._agent = AgentPage(self._edited)
        self._training = TrainingPage(check_callbacks(callbacks), self._check_with)
        self._environment = EnvironmentPage(given, self._agent.offer, self._training.statistics)
        self._runs = RunsPage(self._root, self._attempt, self._show_code)
        self._forms: tuple[Any, ...] = (self._environment, self._agent, self._training)
        pages = [page.widget for page in (*self._forms, self._runs)]
        self._tabs = ipywidgets.Tab(pages)
        for place, title in enumerate(_TITLES):  # ipywidgets 7 has no `titles` argument
            self._tabs.set_title(place, title)
        train = button("Train", "play", self._train_clicked)
        train.button_style = "primary"
        self._code_toggle = toggle("Show code", "code")
        row = ipywidgets.Box(
            [train, self._code_toggle, self._message], layout={**ROW, "margin": "0 0 4px"}
        )
        super().__init__([row, self._source, self._tabs], layout={"max_width": f"{WIDTH + 40}px"})
        self.add_class("rlnb-designer")
        self._tabs.observe(self._tab_changed, "selected_index")
        self._code_toggle.observe(self._show_code, "value")
        for field in (*self._environment.fields, *self._training.every_field):
            field.entry.observe(self._edited, "value")

    @property
    def runs(self) -> list[Run]:
        """The runs that were trained here, oldest first."""
        return [Run(folder) for folder in self._objects]

    @property
    def code(self) -> str:
        """What "Show code" gives: on the Runs page for the selected run, else for the form."""
        selected = self._runs.selected if self._tabs.selected_index == _RUNS else []
        if len(selected) > 1:
            calls = map(_compare_call, by_environment(selected[::-1]).values())
            return "\n\n".join(["import rlnb", *calls])
        if selected:
            return self._code_of(selected[0])
        given = self._arguments()
        return codegen.call(_config(given), _objects(given))

    def close(self) -> None:
        """Remove the Designer and end its drawing. Its runs go on."""
        if hasattr(self, "_tabs"):  # a widget that failed to be made is closed too
            self._runs.close()
            super().close()

    def _ipython_display_(self) -> None:
        words = (
            f"Run this cell again for the Designer. It keeps its runs in {_relative(self._root)!r}."
        )
        CellOutput(self, repr(self), block(note(words, "quiet")))

    def __repr__(self) -> str:
        return "<The Designer. It needs a running notebook.>"

    def _code_of(self, run: Run) -> str:
        if run.settings.get("recorded"):
            raise ValueError("This run was recorded from a loop of your own, so it has no call.")
        store = control_of(run).store
        call = codegen.call(RunConfig.read(store), self._objects.get(run.folder))
        resumed = "  # The run was resumed, so its episodes will differ."
        return call + resumed * (segments(store.tables, "episodes") > 1)

    def _arguments(self, open_page: bool = False) -> dict[str, Any]:
        """The arguments for `train`, from the forms. An error may open the page that has it."""
        self._environment.follow_cells()
        for place, page in enumerate(self._forms):
            for field in page.fields:
                field.read()  # a name may stand for another class by now
                unchosen = field is self._environment.env and field.value is None
                if field.error or unchosen:
                    self._tabs.selected_index = place if open_page else self._tabs.selected_index
                    raise ValueError("Choose an environment." if unchosen else field.error)
        return {
            "env": self._environment.env.value,
            "algorithm": self._agent.algorithm,
            **self._environment.options,
            **self._training.options,
        }

    def _train_clicked(self) -> None:
        if time.monotonic() >= self._next_start:
            self._attempt(self._train, tone="warning")

    def _train(self) -> str:
        given = self._arguments(open_page=True)
        config = _config(given)
        env = replace(config.env, name=self._environment.run_name(config.env.name))
        folder = fresh_folder(self._root, env.name, config.algorithm.name)
        run = start(**{**given, "env": env}, folder=folder, show=False)
        self._objects[run.folder] = _objects(given)
        self._runs.refresh(select=[run.folder])
        self._tabs.selected_index = _RUNS
        self._next_start = time.monotonic() + DOUBLE_CLICK
        return " ".join([self._environment.choice.warning(), *self._training.warnings()]).strip()

    def _attempt(
        self, work: Callable[[], str | None], meanwhile: str = "", tone: Tone = "good"
    ) -> None:
        """Do a button's work. An error raised here would go to a log that nobody reads."""
        self._message.value = meanwhile and block(note(meanwhile, "quiet"))
        try:
            outcome = work()
            self._message.value = block(note(outcome, tone)) if outcome else ""
        except Exception as error:
            expected = isinstance(error, ValueError | TypeError | RuntimeError)
            words = str(error) if expected else f"{type(error).__name__}: {error}"
            self._message.value = block(note(words, "error"))

    def _check_with(self, **statistics: Any) -> None:
        self._environment.check_with(**statistics)

    def _tab_changed(self, change: Any) -> None:
        if change.new == _RUNS:
            self._attempt(self._runs.refresh)
        self._environment.follow_cells()
        self._show_code()

    def _edited(self, change: Any) -> None:
        self._message.value, self._next_start = "", 0
        self._show_code()

    def _show_code(self, change: Any = None) -> None:
        if not self._code_toggle.value:
            self._source.value = ""
            return
        try:
            style = (
                "margin:0 0 6px;padding:8px;line-height:1.4;white-space:pre-wrap;user-select:all"
            )
            paper = "background:var(--jp-layout-color2, #eee);font-size:var(--jp-code-font-size)"
            self._source.value = block(f'<pre style="{style};{paper}">{text(self.code)}</pre>')
        except Exception as error:  # Raised here, it would leave the code of an older form shown.
            self._source.value = block(note(f"No code to show. {error}", "warning"))


def _config(given: dict[str, Any]) -> RunConfig:
    options = {key: value for key, value in given.items() if key not in ("env", "algorithm")}
    return new_config(given["env"], given["algorithm"], options)


def _objects(given: dict[str, Any]) -> dict[str, Any]:
    listed = {
        f"{name} {place}": each
        for name in ("callbacks", "wrappers")
        for place, each in enumerate(given[name])
    }
    own = {name: getattr(given["algorithm"], name) for name in ("encoder", "learner")}
    names = ("env", "env_kwargs", "reset_options", "eval_env_kwargs", "start_from")
    return {name: given[name] for name in names} | own | listed


def _compare_call(runs: list[Run]) -> str:
    folders = "".join(f"    {_relative(run.folder)!r},\n" for run in runs)
    return f"comparison = rlnb.compare([\n{folders}])\ndisplay(comparison.plot())"


def _relative(folder: Path) -> str:
    here = Path.cwd()
    return (folder.relative_to(here) if folder.is_relative_to(here) else folder).as_posix()
