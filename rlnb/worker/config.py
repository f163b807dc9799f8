"""What a worker is told when it starts, and how it builds its environments from that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Description, describe
from rlnb.stats.callbacks import returns_values
from rlnb.stats.recorder import Track
from rlnb.store.code import Code
from rlnb.store.failure import Failed, Source
from rlnb.worker.activity import Activity, Doing
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.env_factory import is_instance, make_env, register, takes_index
from rlnb.worker.guarded_env import GuardedEnv, derive_seed
from rlnb.worker.module_state import ModuleState

Spaces = dict[str, Description]


@dataclass(frozen=True)
class WorkerConfig:
    env: Code
    env_kwargs: Code
    wrappers: tuple[Code, ...]
    reset_options: Code | None
    registrations: tuple[Code, ...]
    n_envs: int
    callbacks: tuple[Code, ...]
    track: Track
    gamma: float
    seed: int
    on_error: str
    paths: list[str]  # where the user's modules are
    modules: ModuleState = field(default_factory=dict)  # as the notebook has them
    hindsight: bool = False
    eval_env: Code | None = None
    eval_env_kwargs: Code | None = None
    eval_deterministic: bool = True
    eval_callbacks: tuple[Code, ...] | None = None
    start_from: Code | None = None

    def register_ids(self, replace: bool) -> None:
        register([_load(code, "env") for code in self.registrations], replace)

    def guarded_env(
        self,
        index: int,
        activity: Activity,
        episode: int = 0,
        imported: Callable[[], object] = lambda: None,
    ) -> GuardedEnv:
        """A new environment with its own callbacks. Raises `Failed`.

        The index -1 stands for the evaluation, where `episode` says which episode it is for.
        `imported` is called once the user's code is loaded, before anything is built.
        """
        activity.note(Doing.BUILDING, index)
        source, kwargs = self._source(evaluating=index < 0)
        wrappers = [_load(code, "wrappers") for code in self.wrappers]
        callbacks = self.new_callbacks(evaluating=index < 0)
        try:
            if kwargs and is_instance(source):
                raise TypeError(f"it is built already, so it cannot take {kwargs!r:.80}")
            numbered = takes_index(source, kwargs)
            imported()
            # An instance has just been unpickled, so it is a copy already.
            factory = (lambda: source) if is_instance(source) else source
            env = make_env(
                factory, kwargs, wrappers, index if index >= 0 else self.n_envs + episode
            )
            spaces_of(env)
            for space in (env.observation_space, env.action_space):
                space.seed(derive_seed(self.seed, "space", index))
            layout = Layout(env.observation_space)
        except (Exception, SystemExit) as error:
            whose = "evaluation's " * (index < 0)
            advice = (
                f"It happened while the {whose}environment was being built, in a worker process."
            )
            raise Failed(diagnose(error, "environment", advice)) from error
        return GuardedEnv(
            env,
            layout,
            index=index,
            numbered=numbered,
            reset_options=_load(self.reset_options, "reset_options")
            if self.reset_options
            else None,
            gamma=self.gamma,
            track=self.track,
            callbacks=callbacks,
            activity=activity,
        )

    def new_callbacks(self, evaluating: bool) -> list[Any]:
        if evaluating and self.eval_callbacks is not None:
            return [_load(code, "eval_callbacks") for code in self.eval_callbacks]
        # One that only writes or counts is meant for training's episodes.
        callbacks = [_load(code, "callbacks") for code in self.callbacks]
        return list(filter(returns_values, callbacks)) if evaluating else callbacks

    def _source(self, evaluating: bool) -> tuple[Any, dict[str, Any]]:
        """What builds the environment, and its arguments."""
        changes = self.eval_env_kwargs if evaluating else None
        kwargs = _load(changes, "eval_env_kwargs") if changes else {}
        if evaluating and self.eval_env:
            return _load(self.eval_env, "eval_env"), kwargs
        return _load(self.env, "env"), _load(self.env_kwargs, "env_kwargs") | kwargs


def spaces_of(env: Any) -> Spaces:
    names = ("observation_space", "action_space")
    return {name: describe(getattr(env, name), name) for name in names}


def _load(code: Code, argument: str) -> Any:
    source: Source = "callback" if argument.endswith("callbacks") else "environment"
    return load_code(code, argument, source)


def load_code(code: Code, argument: str, source: Source) -> Any:
    try:
        return code.load()
    except (Exception, SystemExit) as error:
        failure = diagnose(error, source)
        message = f"{argument} ({code.name}) does not load in a new process. {failure.message}"
        advice = (
            f"{failure.advice} If it has moved, or was pickled by other versions of Python or "
            f"its packages, pass it again: run.resume({argument}=...)."
        )
        raise Failed(replace(failure, message=message, advice=advice.strip())) from error
