"""`check`: try an environment in a worker, before spending hours on it."""

import html
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

from rlnb._util.memory import process_memory
from rlnb._util.wording import listing
from rlnb.algorithms.auto import settled
from rlnb.algorithms.core import Task
from rlnb.algorithms.fit import check_fit, layout_for, masked_counts
from rlnb.algorithms.replay import buffer_for
from rlnb.algorithms.settings import Algorithm, OffPolicy
from rlnb.config.algorithm import as_algorithm
from rlnb.config.limits import LARGEST_NODE, check_memory
from rlnb.config.run import RunConfig, new_config
from rlnb.config.slurm import Slurm
from rlnb.policy.actions import actions_of
from rlnb.policy.dataset import Dataset
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Space, Unfit, build
from rlnb.store.code import name_of
from rlnb.store.failure import Failed
from rlnb.store.output import Output
from rlnb.worker.env_factory import Unsendable
from rlnb.worker.inspection import TRIALS, Finding, goal_rewards, random_actions, raw_sizes, read_as
from rlnb.worker.launchers import as_subprocess
from rlnb.worker.module_state import notebook_state
from rlnb.worker.rehearsal import own_code, warm_start
from rlnb.worker.supervisor import Link, Supervised, ask
from rlnb.worker.task_trials import early_endings, idle_actions, integration

_STEP_TIMEOUT = 60  # A check should take seconds, so it does not wait ten minutes on a hang.
_MARKS = {"ok": ("✓", "#009E73"), "warning": ("!", "#E69F00"), "problem": ("✗", "#D55E00")}
_MARKS["printed"] = (">", "#757575")


@dataclass(frozen=True, repr=False)
class Report:
    """What `rlnb.check` found. Print it, or leave it as a cell's last value."""

    _subject: str
    _findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """True if there are no problems."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """What will make training fail, or make its results unrepeatable."""
        return self._texts("problem")

    @property
    def warnings(self) -> list[str]:
        """What is worth a look, though training will work."""
        return self._texts("warning")

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        entries = (f"{f.level:9}{indent(_text(f), ' ' * 9).lstrip()}" for f in self._findings)
        return "\n".join([self._verdict(), *entries])

    def _repr_html_(self) -> str:
        rows = "".join(map(_html, self._findings))
        return f"<div style='line-height:1.6'><b>{html.escape(self._verdict())}</b>{rows}</div>"

    def _texts(self, level: str) -> list[str]:
        return [_text(finding) for finding in self._findings if finding.level == level]

    def _verdict(self) -> str:
        count = len(self.problems)
        verdict = f"{count} problem{'s' * (count > 1)}" if count else "ready to train"
        return f"{self._subject}: {verdict}"


def check(env: Any, algorithm: Any = "ppo", **options: Any) -> Report:
    """Try an environment in a real worker process on this machine, in seconds.

    It takes `train`'s arguments. It tries sending the environment, its API and spaces, the
    callbacks and `track`, random and extreme legal actions, seeding, whether the actions matter
    and quitting pays, an ODE's step size, the replay buffer's size, and your own encoder or
    learner. The report has `ok`, `problems` and `warnings`, and shows what was printed.
    """
    options = {"step_timeout": _STEP_TIMEOUT, "seed": 0, **options}
    trains_here = not isinstance(options.get("cluster"), Slurm)
    logged = len(data) if isinstance(data := options.get("start_from"), Dataset) else 0
    for name in ("folder", "show", "cluster"):
        options.pop(name, None)
    try:
        config = new_config(env, algorithm, options)
    except (Unsendable, Unfit) as error:
        return Report(
            type(getattr(env, "unwrapped", env)).__name__, (Finding("problem", str(error)),)
        )
    subject = f"{config.env.name} with {config.algorithm.label}"
    with _worker(config.step_timeout) as (worker, output):
        findings = list(_findings(worker, config, as_algorithm(algorithm), trains_here, logged))
        if printed := [line.text for line in output.read(final=True)]:
            findings.append(Finding("printed", "\n".join(printed)))
    return Report(subject, tuple(findings))


def ask_for_spaces(env: Any, options: dict[str, Any]) -> list[Space] | None:
    """The two spaces, from a worker, so that a simulator that crashes spares the caller.

    None if the environment cannot be built: `check` then says why.
    """
    config = new_config(env, "ppo", options).for_workers()
    with _worker(_STEP_TIMEOUT) as (worker, _), suppress(Failed):
        return list(map(build, ask(worker, "start", config, 0, {0: 0}, "check").spaces.values()))
    return None


@contextmanager
def _worker(step_timeout: float | None) -> Iterator[tuple[Link, Output]]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        worker = Supervised(as_subprocess, Path(folder, "worker.log"), step_timeout)
        with closing(worker):
            yield worker, Output(Path(folder), more="")


def _findings(
    worker: Link, config: RunConfig, algorithm: Algorithm, trains_here: bool, logged: int
) -> Iterator[Finding]:
    doing = "The environment cannot be set up in a worker."
    try:
        told = replace(config.for_workers(), modules=notebook_state())
        hello = ask(worker, "start", told, 0, {0: 0, 1: 0}, "check")
        observations, actions = map(build, hello.spaces.values())
        yield Finding("ok", f"Built in a worker. Observations: {observations}. Actions: {actions}.")
        yield from (Finding("warning", text) for text in hello.warnings)
        trials: list[Callable[..., list[Finding]]] = [*TRIALS, integration, idle_actions]
        trials += [partial(early_endings, algorithm.gamma)]
        trials += [raw_sizes] * (algorithm.normalize is not True)
        try:
            check_fit(algorithm, actions)
            layout = layout_for(
                algorithm, observations, masked=masked_counts(actions, config.masks)
            )
            ask(worker, "inspect", partial(read_as, layout))
            task = Task(observations, actions, config.steps or 1, 2, config.seed)
            task = replace(task, logged=logged, masks=config.masks, warm=bool(config.start_from))
            yield Finding("ok", _network(settled(algorithm, task, layout.width), layout))
            if config.algorithm.codes():
                trials.append(partial(own_code, config.algorithm.load, told, task))
            if config.start_from:
                trials.append(partial(warm_start, config.algorithm.load, told, task))
            if isinstance(algorithm, OffPolicy):
                yield _buffer(algorithm, task, layout, trains_here)
            trials += [goal_rewards] * told.hindsight
            memory = process_memory() if trains_here else LARGEST_NODE
            check_memory(config.algorithm.values, config.n_envs, memory, layout)
        except Unfit as unfit:
            yield Finding("problem", str(unfit))
            try:
                actions_of(actions)
            except Unfit:
                return  # There are no legal actions to try.
        for trial in trials:
            doing = f"The worker was lost while trying {name_of(trial).replace('_', ' ')}."
            findings = ask(worker, "inspect", trial)
            yield from findings
            if trial is random_actions and any(finding.failure for finding in findings):
                yield from ask(worker, "inspect", integration)  # It may know the cause.
                return  # The other trials would find the same failure.
    except Failed as failed:
        yield Finding("problem", doing, failed.failure)


def _buffer(algorithm: OffPolicy, task: Task, layout: Layout, trains_here: bool) -> Finding:
    try:  # Its memory is not touched until it is filled.
        buffer = buffer_for(algorithm, task, layout)
    except Unfit as unfit:
        return Finding("problem" if trains_here else "warning", f"Replay: {unfit}")
    size = buffer.capacity * buffer.row_bytes / 1e6
    return Finding("ok", f"Replay: {buffer.capacity:,} transitions, {size:,.1f} MB when full.")


def _network(algorithm: Algorithm, layout: Layout) -> str:
    pictures = [f"{part.name} (channels {part.channels})" for part in layout.images]
    inputs = [f"{layout.floats:,} numbers"] * bool(layout.floats)
    if algorithm.encoder:
        inputs = ["the features of your encoder"]
    elif pictures:
        inputs.append(f"a CNN's features of {listing(pictures)}")
    text = f"Network: layers of {algorithm.hidden} on {listing(inputs)}."
    if pictures:
        return f"{text} If that is a grid of symbols and no picture, set images=False."
    boxes = (part.pick(layout.space) for part in layout.parts if len(part.shape) > 1)
    if algorithm.images is None and any(box.dtype == "uint8" for box in boxes):
        return f"{text} If the uint8 array is a picture, set images=True for a CNN."
    return text


def _text(finding: Finding) -> str:
    return f"{finding.text}\n{finding.failure}" if finding.failure else finding.text


def _html(finding: Finding) -> str:
    mark, colour = _MARKS[finding.level]
    detail = html.escape(str(finding.failure)) if finding.failure else ""
    detail = detail and f"<pre style='white-space:pre-wrap;margin:.3em 0'>{detail}</pre>"
    return (
        f"<div style='display:flex;gap:.5em'><b style='color:{colour};flex:0 0 1em'>{mark}</b>"
        f"<div style='min-width:0;white-space:pre-wrap'>{html.escape(finding.text)}{detail}</div>"
        "</div>"
    )
