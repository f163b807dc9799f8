"""The arguments of `train`, each declared once.

Its signature and docstring, the command line's flags, the Designer's form, settings.json and the
grouping in `compare` all derive from these declarations.
"""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from rlnb._util import arguments
from rlnb.algorithms.fields import Check, count, count_or_zero, one_of, optional, positive
from rlnb.config.algorithm import AlgorithmConfig, pack
from rlnb.config.cluster import Cluster, check_cluster, check_files, cluster_from_json
from rlnb.config.env import check_reset_options, check_wrappers, pack_env
from rlnb.config.start import pack_start
from rlnb.config.when import When
from rlnb.stats.recorder import Track, check_callbacks, check_track
from rlnb.store.code import Code, name_of
from rlnb.store.events import require_tensorboard
from rlnb.worker.controller import check_controller

T = TypeVar("T")
Read = Callable[[Any, Path], Any]  # from an entry of settings.json and the run's code folder


class Flag(NamedTuple):
    """An option on the command line. The `form` of its value says how `cli` parses that."""

    form: str = "VALUE"
    name: str | None = None  # by default the option's, with dashes
    repeated: bool = False
    help: str | None = None  # where the option's own speaks of Python objects


@dataclass
class Option(Generic[T]):
    """A field that takes whatever the user gives, and in a `RunConfig` holds the checked `T`.

    Attributes:
        check: Raises for a wrong value, and returns a right one as a `T`.
        read: How to get it back from settings.json, if it is more than plain JSON.
        flag: None if the command line has no flag for it, or makes its own.
        fixed: Whether checkpoints depend on it, so that a resume cannot change it.
        affects: "result" if runs that differ in it are different experiments; "tables" if it
            changes only what they record.
    """

    default: Any
    check: Check
    help: str
    _: KW_ONLY
    read: Read = lambda entry, code: entry
    flag: Flag | None = Flag()
    fixed: bool = False
    affects: Literal["result", "tables"] | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: object, owner: type) -> T:
        value: T = self.default if options is None else vars(options)[self.name]
        return value

    def __set__(self, options: object, value: Any) -> None:
        vars(options)[self.name] = value


def usable_cpus() -> int:
    import joblib

    return int(joblib.cpu_count())


def _env_kwargs(name: str, value: Any) -> Code:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{name} must be a dict of the environment's arguments, not {value!r:.80}.")
    return pack(name, dict(value or {}))


def _wrappers(name: str, value: Any) -> tuple[Code, ...]:
    return tuple(pack(name, wrapper, _with_arguments(wrapper)) for wrapper in check_wrappers(value))


def _with_arguments(wrapper: Any) -> str:
    """Runs are told apart by these names, so that of a partial says what it has bound."""
    if isinstance(wrapper, partial):
        return f"{name_of(wrapper)}({name_of(wrapper.keywords)})"
    return name_of(wrapper)


def _reset_options(name: str, value: Any) -> Code:
    options = check_reset_options(value) or {}
    return pack(name, options, ", ".join(f"{key}={item!r:.500}" for key, item in options.items()))


def _callbacks(name: str, value: Any) -> tuple[Code, ...]:
    return tuple(pack(name, callback) for callback in check_callbacks(value))


def _rules(name: str, value: Any) -> tuple[When, ...]:
    rules = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(rule, When) for rule in rules):
        raise TypeError(
            f'{name} takes a rule like rlnb.When("reward", above=475), or a list of them, '
            f"not {value!r:.80}."
        )
    return tuple(rules)


def _tensorboard(name: str, value: Any) -> bool | str:
    """A folder's path is made absolute, so that a resume finds it from any working folder."""
    if not isinstance(value, bool | str | os.PathLike | None):
        raise TypeError(f"{name} must be True, False or a folder, not {value!r:.80}.")
    if value:
        require_tensorboard()
    if isinstance(value, bool) or not value:
        return bool(value)
    if (path := Path(value).expanduser()).is_file():
        raise ValueError(f"{name}={str(value)!r} is a file. Give a folder, or True.")
    return os.path.abspath(path)


def _best_by(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.removeprefix("-"):
        raise TypeError(
            f'{name} takes a statistic\'s name, like "success", or "-error" for the least, '
            f"not {value!r:.80}."
        )
    return value


def _device(name: str, value: Any) -> str:
    if not re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d+)?", str(value)):
        raise ValueError(
            f'{name} must be "cpu", "cuda", "cuda:1", "mps" or the like, not {value!r}.'
        )
    return "cpu" if str(value).startswith("cpu") else str(value)


def _each(read: Read) -> Read:
    return lambda entries, code: tuple(read(entry, code) for entry in entries)


_read_rules = _each(lambda entry, code: When(**entry))


@dataclass(frozen=True)
class Options:
    """What a run is asked to be. An option that an old settings.json lacks takes its default."""

    env: Option[Code] = Option(
        MISSING,
        lambda name, value: pack_env(value),
        "A Gymnasium id, class, factory or instance; one defined in a cell will do.",
        read=Code.read,
        flag=None,
        affects="result",
    )
    algorithm: Option[AlgorithmConfig] = Option(
        "ppo",
        lambda name, value: AlgorithmConfig.of(value),
        '"ppo", "a2c", "dqn", "ddpg", "td3" or "sac", or settings like `rlnb.PPO(...)`.',
        read=AlgorithmConfig.read,
        flag=None,
        affects="result",
    )
    _: KW_ONLY
    env_kwargs: Option[Code] = Option(
        None,
        _env_kwargs,
        "Arguments for the environment's id, class or factory.",
        read=Code.read,
        flag=Flag("NAME=VALUE", "--env-kwarg", repeated=True),
        affects="result",
    )
    wrappers: Option[tuple[Code, ...]] = Option(
        None,
        _wrappers,
        "Wrapper classes, or functions of an environment, to apply to every copy in order.",
        read=_each(Code.read),
        flag=Flag("MODULE:NAME", "--wrapper", repeated=True, help="A wrapper for every copy."),
        affects="result",
    )
    reset_options: Option[Code | None] = Option(
        None,
        optional(_reset_options),
        "A dict to pass to every `reset` as its `options`.",
        read=Code.read,
        flag=Flag("NAME=VALUE", "--reset-option", repeated=True),
        affects="result",
    )
    masks: Option[bool] = Option(
        False,
        arguments.flag,
        'Take only the discrete actions that `info["action_mask"]` or `env.action_masks()` allows.',
        flag=Flag("SWITCH"),
        fixed=True,
        affects="result",
    )
    steps: Option[int] = Option(
        100_000,
        count_or_zero,
        "Environment steps in all, rounded up to a whole round. 0 learns from a `Dataset` alone.",
        affects="result",
    )
    workers: Option[int] = Option(
        None,
        optional(partial(arguments.whole, low=-math.inf)),
        "Worker processes. By default one for each CPU (on Dask, each free slot), up to `n_envs`. "
        "On Slurm it must be given. With 0, all runs in one process, for a debugger.",
    )
    n_envs: Option[int] = Option(
        None,
        optional(count),
        "Copies of the environment in all. By default 8, or `workers` where that is more.",
        fixed=True,
        affects="result",
    )
    mode: Option[str] = Option(
        "sync",
        one_of("sync", "async"),
        '"sync" gives the same result for any `workers`; in "async" nobody waits.',
        affects="result",
    )
    seed: Option[int] = Option(
        None,
        optional(count_or_zero),
        "Train with several seeds to get error bars. By default one is drawn, and recorded in "
        "`run.settings`.",
        fixed=True,
    )
    track: Option[Track] = Option(
        None,
        lambda name, value: check_track(value),
        "Names to read at each episode's end from `info`, a wrapper or the environment. Or "
        '`{name: "last" | "sum" | "mean" | "min" | "max" | "all"}` over the episode\'s steps.',
        flag=Flag("NAME", repeated=True, help="A statistic to read at each episode's end."),
        affects="tables",
    )
    callbacks: Option[tuple[Code, ...]] = Option(
        None,
        _callbacks,
        "Functions of an `Episode` that return a dict, or `Callback` objects.",
        read=_each(Code.read),
        flag=Flag("MODULE:NAME", "--callback", repeated=True, help="A function of an episode."),
        affects="result",
    )
    stop_when: Option[tuple[When, ...]] = Option(
        None,
        _rules,
        "End the run once a rule holds. A `When`, or a list of which any suffices.",
        read=_read_rules,
        flag=Flag("RULE", repeated=True, help="A rule such as 'reward>=475' or 'error<=0.1'."),
        affects="result",
    )
    save_when: Option[tuple[When, ...]] = Option(
        None,
        _rules,
        "Keep the policy whenever a rule holds better than before. A `When`, or a list of them.",
        read=_read_rules,
        flag=None,
        affects="tables",
    )
    eval_every: Option[int | None] = Option(
        None,
        optional(count),
        "Steps between evaluations. By default there are none.",
        affects="tables",
    )
    eval_episodes: Option[int] = Option(10, count, "Episodes in an evaluation.", affects="tables")
    eval_env: Option[Code | None] = Option(
        None,
        optional(lambda name, value: pack_env(value, name)),
        "What evaluation plays on, where it is not `env`.",
        read=Code.read,
        flag=Flag("ENV"),
        affects="tables",
    )
    eval_env_kwargs: Option[Code | None] = Option(
        None,
        optional(_env_kwargs),
        "Arguments for `eval_env`. Without one, changes to `env_kwargs` for the evaluation.",
        read=Code.read,
        flag=Flag("NAME=VALUE", "--eval-env-kwarg", repeated=True),
        affects="tables",
    )
    eval_deterministic: Option[bool] = Option(
        True, arguments.flag, "False for evaluation to explore as training does.", affects="tables"
    )
    eval_callbacks: Option[tuple[Code, ...] | None] = Option(
        None,
        optional(_callbacks),
        "The callbacks of the evaluation. By default those of `callbacks` that return values.",
        read=_each(Code.read),
        flag=Flag("MODULE:NAME", "--eval-callback", repeated=True, help="One for the evaluation."),
        affects="tables",
    )
    best_by: Option[str] = Option(
        "reward",
        _best_by,
        'The statistic that decides the "best" policy, in evaluation if there is any. With a minus '
        'in front, as in "-error", less is better.',
        flag=Flag("NAME"),
        affects="tables",
    )
    baseline: Option[Code | None] = Option(
        None,
        optional(lambda name, value: pack(name, check_controller(name, value))),
        "A controller to beat: a `Policy`, or a function from an observation to an action. It "
        "plays the evaluation's episodes, for a line on the reward panel and for `run.baseline`.",
        read=Code.read,
        flag=Flag("MODULE:NAME", help="A function from an observation to an action, to beat."),
    )
    tensorboard: Option[bool | str] = Option(
        False,
        _tensorboard,
        "True to also write TensorBoard's event files into the run folder, or a folder in which "
        "each run gets one of its own.",
    )
    start_from: Option[Code | None] = Option(
        None,
        optional(pack_start),
        "What to begin with in place of random actions: a `Run`, a `Policy`, the path of either, a "
        "controller, or a `Dataset`.",
        read=Code.read,
        flag=Flag("SOURCE", help="A run folder, a policy file, or a controller as MODULE:NAME."),
        fixed=True,
        affects="result",
    )
    checkpoint_seconds: Option[float] = Option(60, positive, "The time between checkpoints.")
    on_error: Option[str] = Option(
        "stop",
        one_of("stop", "continue"),
        '"stop", or "continue" to record an environment\'s or worker\'s failure and go on.',
        affects="result",
    )
    step_timeout: Option[float | None] = Option(
        600,
        optional(positive),
        "Seconds that a step, reset, callback or close may take; None for no limit.",
    )
    cluster: Option[Cluster | None] = Option(
        None,
        optional(check_cluster),
        "A Dask `Client` or scheduler address, or `rlnb.Slurm(...)`.",
        flag=Flag("NAME", help="A Dask scheduler's address."),
        read=lambda entry, code: cluster_from_json(entry),
    )
    files: Option[list[str] | None] = Option(
        None, optional(check_files), "Data files and folders to take along to a cluster.", flag=None
    )
    detach: Option[bool] = Option(
        None,
        optional(arguments.flag),
        "Whether the run outlives this process. By default only on Slurm.",
        flag=None,
    )
    device: Option[str] = Option("cpu", _device, "The learner's torch device.", affects="result")
    threads: Option[int] = Option(1, count, "The learner's maths threads.", affects="result")


def options_of(kind: Any) -> dict[str, Option[Any]]:
    members = (member for base in reversed(kind.__mro__) for member in vars(base).values())
    return {member.name: member for member in members if isinstance(member, Option)}


OPTIONS = options_of(Options)
