"""What `rlnb.record` hands out: a log that any process can write to."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from rlnb._util.arguments import whole
from rlnb.stats.recorder import (
    TRACK_PATIENCE,
    Recorder,
    check_callbacks,
    check_track,
    unknown_track,
)
from rlnb.stats.values import check_count, column, flatten, plain
from rlnb.store import inbox

if TYPE_CHECKING:
    from rlnb.api.run import Run

_GIVEN = ("step", "reward", "length", "terminated", "q0", "discounted_reward")


@dataclass(frozen=True)
class Log:
    """Adds rows to a recorded run. Pickle it into other processes, and each shows as a worker."""

    _folder: Path

    @property
    def run(self) -> "Run":
        """The run that is being recorded."""
        from rlnb.api.run import Run

        return Run(self._folder)

    def episode(self, **statistics: Any) -> None:
        """Add a row to `run.episodes`.

        `reward`, `length`, `terminated`, `q0`, `discounted_reward` and `step` fill the built-in
        columns. Without `step`, the lengths so far are added up.
        """
        row = {k if k in _GIVEN else column(k): v for k, v in _plain(statistics).items()}
        for name in ("step", "length"):
            if row.get(name) is not None:
                row[name] = whole(name, row[name], 0)
        if not isinstance(row.get("reward"), int | float | None):
            raise TypeError(f"reward must be one number, not {row['reward']!r:.80}.")
        self._post("episodes", row)

    def update(self, step: int, **statistics: Any) -> None:
        """Add a row to `run.updates`: losses and the like, after `step` environment steps."""
        row = {f"learner.{k}" if k == "time" else k: v for k, v in _plain(statistics).items()}
        self._post("updates", {"step": whole("step", plain("step", step), 0), **row})

    def wrap(
        self, env: gymnasium.Env[Any, Any], track: Any = (), callbacks: Any = ()
    ) -> gymnasium.Env[Any, Any]:
        """Wrap an environment so that it records its episodes. The arguments are as for `train`."""
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"env must be one gymnasium.Env, not {env!r:.80}. For a vector environment, wrap "
                "each copy inside its factory: lambda: log.wrap(make_env())."
            )
        return _RecordedEnv(
            env, self, check_track(track), copy.deepcopy(check_callbacks(callbacks))
        )

    def _post(self, table: str, row: dict[str, Any], **about: Any) -> None:
        inbox.post(self._folder, {"posted": time.time(), "table": table, "row": row, **about})


class _RecordedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], log: Log, track: Any, callbacks: Any) -> None:
        super().__init__(env)
        self._log, self._recorder = log, Recorder(env, track, callbacks)
        self._open, self._episodes = False, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._recorder.start(result[0])
        self._open = True
        return result

    def step(self, action: Any) -> Any:
        recorder = self._recorder
        sent = copy.deepcopy(action) if recorder.busy else action  # step() may change it in place
        result = observation, reward, terminated, truncated, info = self.env.step(action)
        if self._open:
            info = info or {}
            number = reward if type(reward) is float else float(plain("reward", reward))
            recorder.count(number)
            if recorder.busy:
                recorder.watch(sent, observation, number, bool(terminated), bool(truncated), info)
            if terminated or truncated:
                self._finish(bool(terminated), info)
        return result

    def _finish(self, terminated: bool, info: dict[str, Any]) -> None:
        recorder, self._open = self._recorder, False
        row = {"reward": recorder.reward, "length": recorder.length, "terminated": terminated}
        row |= recorder.finish(terminated, info)
        self._log._post("episodes", row, env=id(self), unseen=recorder.unseen)
        self._episodes += 1
        if self._episodes >= TRACK_PATIENCE and recorder.unseen:
            raise unknown_track(*next(iter(recorder.unseen.items())))


def _plain(statistics: dict[str, Any]) -> dict[str, Any]:
    values = {name: plain(name, value) for name, value in flatten(statistics)}
    check_count(len(values))
    return values
