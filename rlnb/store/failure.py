"""What went wrong in a run, as data and as a diagnosis."""

import dataclasses
from dataclasses import asdict, dataclass, fields
from textwrap import indent
from typing import Any, Literal

from rlnb._util.exits import describe_exit, last_error, was_killed

Source = Literal["environment", "callback", "learner", "machine", "settings"]

# What to try once memory has run out: in a worker, and in the trainer.
LEAK = (
    "Look for what grows with each step or episode in the environment or a callback, such as a "
    "list or a solver that is never freed. If nothing does, use fewer workers or n_envs."
)
LESS_MEMORY = "Use a smaller buffer_size, n_steps or batch_size, fewer workers, or more memory."
OUT_OF_MEMORY = "The system has killed a process for lack of memory, most likely this one."
KILLED = "Something outside ended it, such as a person or a scheduler; rlnb cannot tell what."

_HEADLINES = {
    "environment": "The environment failed",
    "callback": "A callback failed",
    "learner": "The learner failed",
    "machine": "The machine failed",
    "settings": "The settings do not fit",
}


@dataclass(frozen=True, repr=False)
class Failure:
    """One thing that went wrong. Print it for the diagnosis.

    Attributes:
        source: What was at fault: "environment", "callback", "learner", "machine" or "settings".
        message: What happened.
        advice: What to try.
        worker, env_index: The worker, and the copy of the environment.
        episode: Which of that copy's episodes it was, from 0.
        step: Which step of the episode it was, from 1. Step 0 is the reset.
        field, index: The value at fault, such as "observation" and (2,).
        observations, actions: The last few before the failure, as text, oldest first.
        traceback: The user's traceback, or the stack of a crashed or stuck worker.
        other_workers: Workers that failed from the same cause.
        run_step: The run's step count at the time.
        seed, episode_actions: What repeats the episode; None where it cannot be repeated.
    """

    source: Source
    message: str
    advice: str = ""
    worker: int | None = None
    env_index: int | None = None
    episode: int | None = None
    step: int | None = None
    field: str | None = None
    index: tuple[int, ...] | None = None
    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    traceback: str = ""
    other_workers: tuple[int, ...] = ()
    run_step: int | None = None
    seed: int | None = None
    episode_actions: tuple[Any, ...] | None = dataclasses.field(default=None, compare=False)

    @property
    def summary(self) -> str:
        """The failure in one sentence."""
        first_line = self.message.partition("\n")[0]
        return f"{_HEADLINES[self.source]}: {first_line}"

    def __str__(self) -> str:
        sections = {
            "Last observations": "\n".join(self.observations),
            "Last actions": "\n".join(self.actions),
            "Traceback": self.traceback.rstrip(),
        }
        parts = [f"{_HEADLINES[self.source]}: {self.message}"]
        if place := self._place():
            parts.append(f"Where: {place}")
        parts += [f"{title}:\n{indent(text, '  ')}" for title, text in sections.items() if text]
        if self.advice:
            parts.append(f"What to try: {self.advice}")
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return f"<Failure: {self.summary}>"

    def _place(self) -> str:
        numbers = {"worker": self.worker, "environment": self.env_index, "episode": self.episode}
        parts = [f"{name} {number}" for name, number in numbers.items() if number is not None]
        if self.step is not None:
            parts.append(f"step {self.step}" if self.step else "at the reset")
        if self.run_step:
            parts.append(f"{self.run_step:,} steps into the run")
        place = ", ".join(parts)
        if self.other_workers:
            others = ", ".join(map(str, self.other_workers))
            place += f" (the same on worker{'s' * (len(self.other_workers) > 1)} {others})"
        return place


class Failed(Exception):
    """Carries a `Failure` to whoever records it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def dead_trainer(who: str, code: int | None, output: str, for_memory: bool = False) -> Failure:
    """For a trainer that ended without writing a last status."""
    message, cause = f"{who} {describe_exit(code)}.", KILLED
    if error := last_error(code, output):
        message, cause = f"{who} ended with {error}", ""
    elif for_memory:
        cause = f"{OUT_OF_MEMORY} {LESS_MEMORY}"
    elif code is None:
        cause = "It may have been killed, or its machine may have gone down."
    elif not was_killed(code):
        cause = "Compiled code crashed, or something called exit."
    advice = "run.logs() has its last output, and run.resume() goes on from the last checkpoint."
    return Failure("machine", message, f"{cause} {advice}".strip(), traceback=output)


def failure_to_json(failure: Failure) -> dict[str, Any]:
    return asdict(failure)


def failure_from_json(data: dict[str, Any]) -> Failure:
    known = {f.name: data[f.name] for f in fields(Failure) if f.name in data}
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in known.items()}
    return Failure(**values)
