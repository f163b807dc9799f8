"""The settings of each algorithm."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from gymnasium import spaces

from rlnb._util.arguments import choice, flag, number, only_known
from rlnb._util.other_names import ours_for
from rlnb._util.wording import listing
from rlnb.algorithms.fields import (
    Check,
    code,
    count,
    count_or_zero,
    declared,
    not_negative,
    one_of,
    optional,
    positive,
    positive_share,
    rate,
    setting,
    settings_class,
    share,
    widths,
)
from rlnb.policy.layers import ACTIVATIONS

_REPLAY_SETTINGS = {  # each with the reason why it cannot go with memory
    "hindsight": "what it remembers of an episode was seen under the real goal",
    "prioritized": "it learns from whole sequences, and priorities are those of single steps",
}
DEFERS_TO = {  # "auto" means None for the first where the user gives the second
    "critic_hidden": "hidden",
    "critic_learning_rate": "learning_rate",
    "desired_kl": "learning_rate",
    "actor_decay": "learning_rate",
}
# Other libraries give these to the algorithm.
_OPTIONS_ELSEWHERE = ("env", "seed", "device", "show", "tensorboard", "steps", "n_envs")


def _normalize(name: str, value: Any) -> Any:
    return value if isinstance(value, bool) else choice(name, value, ("observations", "rewards"))


def _auto_or(check: Check, *words: str) -> Check:
    return lambda n, v: choice(n, v, ["auto", *words]) if isinstance(v, str) else check(n, v)


@settings_class
class Algorithm:
    """What all algorithms have in common."""

    action_spaces: ClassVar[tuple[type, ...]] = (
        spaces.Box,
        spaces.Discrete,
        spaces.MultiDiscrete,
        spaces.MultiBinary,
    )
    _learner: ClassVar[str | None] = None  # the built-in one, by name, since it loads torch

    learning_rate: float | Callable[[float], float] = setting(
        default=1e-3,
        check=rate,
        help="Adam's step size, or a function of the share of the run that is left.",
    )
    final_learning_rate: float | None = setting(
        default=None,
        check=optional(not_negative),
        help="If given, the learning rate moves to this in a straight line over the run.",
    )
    critic_learning_rate: float | Callable[[float], float] | str | None = setting(
        default=None,
        check=optional(_auto_or(rate)),
        help="The critic's, if it differs from the actor's. Unless you give learning_rate, "
        '"auto" is 0.003.',
        formerly=None,
    )
    gamma: float = setting(
        default=0.99, check=share, help="What a reward one step later is worth.", fixed=True
    )
    hidden: tuple[int, ...] | str = setting(
        default=(64, 64),
        check=_auto_or(widths),
        help='The width of each hidden layer. "auto" is (64, 64), or (128, 128) for DQN and '
        "for more than three actions.",
        fixed=True,
    )
    critic_hidden: tuple[int, ...] | str | None = setting(
        default=None,
        check=optional(_auto_or(widths)),
        help="The critic's layers, if they differ from the actor's. Unless you give hidden, "
        '"auto" is (128, 128) for more than 12 inputs.',
        fixed=True,
        formerly=None,
    )
    activation: str = setting(
        default="relu",
        check=one_of(*ACTIVATIONS),
        help=f"What follows each hidden layer: {listing(ACTIVATIONS, 'or')}.",
        fixed=True,
    )
    layer_norm: bool = setting(
        default=False,
        check=flag,
        help="Standardise each hidden layer's values before its activation.",
        fixed=True,
    )
    memory: int | None = setting(
        default=None,
        check=optional(count),
        help="The width of a recurrent layer, such as 64, for plants whose state is partly hidden.",
        fixed=True,
    )
    sequence_length: int = setting(
        default=32, check=count, help="With memory, how many steps back a gradient reaches."
    )
    normalize: bool | str = setting(
        default=True,
        check=_normalize,
        help='Scale "observations", "rewards" or both (True) by their running statistics.',
        fixed=True,
    )
    images: bool | None = setting(
        default=None,
        check=optional(flag),
        help="Whether uint8 arrays are pictures, for a CNN. By default those from 28 by 28 up are.",
        fixed=True,
    )
    averaging: float = setting(
        default=0.03,
        check=share,
        help="Saved and evaluated policies have a moving average of the weights, over this share "
        "of the updates so far, up to 3,000. With 0 they have the latest.",
        fixed=True,
        formerly=0.0,
    )
    max_grad_norm: float | None = setting(
        default=None,
        check=optional(positive),
        help="A network's gradient is shortened to this length.",
    )
    encoder: Any = setting(
        default=None,
        check=optional(code),
        help="Takes the observation space and returns a torch module to put before the layers.",
    )
    learner: Any = setting(
        default=None,
        check=optional(code),
        help="A subclass of a class in rlnb.learners, with losses or networks of your own.",
    )

    def __new__(cls, *_: Any, **given: Any) -> Self:
        # Not in __init__, which the dataclass decorator of a user's subclass writes anew.
        _check_declared(cls)
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            known = [p.name for p in parameters]
            for name in given.keys() - known:
                if name in _REPLAY_SETTINGS:
                    raise TypeError(
                        f"{name} is a way of replaying steps, and {cls.__name__} has no replay "
                        "buffer. Use SAC, TD3, DDPG or DQN."
                    )
                if (option := ours_for(name).name) in _OPTIONS_ELSEWHERE:
                    raise TypeError(f"{cls.__name__} has no {name!r}. Pass {option}= to train.")
            only_known(given, known, cls.__name__)
        self = super().__new__(cls)
        vars(self)["_named"] = frozenset(given)
        return self

    def __post_init__(self) -> None:
        for each in fields(self):
            if check := declared(type(self), each.name).get("check"):
                vars(self)[each.name] = check(each.name, getattr(self, each.name))
        self._defer_to_given()
        if callable(self.learning_rate) and self.final_learning_rate is not None:
            raise ValueError(
                "learning_rate is a function, so final_learning_rate cannot apply. Give only one."
            )
        for name, reason in _REPLAY_SETTINGS.items():
            if self.memory and getattr(self, name, False):
                raise ValueError(f"memory cannot go with {name}=True: {reason}. Give only one.")

    def __repr__(self) -> str:
        changed = {name: getattr(self, name) for name in _changed(self)}
        shown = (f"{k}={getattr(v, '__name__', None) or repr(v)}" for k, v in changed.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def given(self) -> frozenset[str]:
        """The names of the settings that were given, and not left to their defaults."""
        named: frozenset[str] = vars(self)["_named"]
        return frozenset(f.name for f in fields(self) if f.name in named) | set(_changed(self))

    def with_changes(self, **values: Any) -> Self:
        """A copy with other values. `dataclasses.replace` would count every setting as given."""
        changed = replace(self, **values)
        vars(changed)["_named"] = self.given | values.keys()
        changed._defer_to_given()
        return changed

    def _defer_to_given(self) -> None:
        """A value that is given holds as it is, even where it is the default."""
        for name, other in DEFERS_TO.items():
            if {name, other} & vars(self)["_named"] == {other} and is_auto(self, name):
                vars(self)[name] = None


def is_auto(algorithm: Algorithm, name: str) -> bool:
    """Whether a setting of `DEFERS_TO` is left to us."""
    own, other = getattr(algorithm, name, None), DEFERS_TO[name]
    return bool(own == "auto" and getattr(algorithm, other) == getattr(Algorithm, other))


def deferred(algorithm: Algorithm) -> set[str]:
    """The settings that are None only because another was given."""
    unnamed = DEFERS_TO.keys() - vars(algorithm)["_named"]
    was_auto = (f.name for f in fields(algorithm) if f.name in unnamed and f.default == "auto")
    return {name for name in was_auto if getattr(algorithm, name) is None}


def own_names(algorithm: Algorithm) -> set[str]:
    """The names that the user's subclasses define."""
    own = (base for base in type(algorithm).__mro__ if base.__module__ != __name__)
    return {name for base in own for name in vars(base)}


def _changed(algorithm: Algorithm) -> list[str]:
    """What a call must name to make these settings."""

    def differs(value: Any, default: Any) -> bool:
        plain = isinstance(value, str | int | float | tuple)  # an array has no single answer
        return default is not MISSING and (
            bool(value != default) if plain else value is not default
        )

    names = {f.name for f in fields(algorithm) if differs(getattr(algorithm, f.name), f.default)}
    names = names - (effects := deferred(algorithm)) | {DEFERS_TO[name] for name in effects}
    return [f.name for f in fields(algorithm) if f.name in names]


def _check_declared(kind: type[Algorithm]) -> None:
    """A subclass's default would be ignored silently without the decorator or an annotation."""
    for base in kind.__mro__:
        annotated = inspect.get_annotations(base) if "__dataclass_fields__" in vars(base) else {}
        for name in kind.__dataclass_fields__.keys() & vars(base) - annotated.keys():
            if name[0] != "_" and name != "action_spaces":
                raise TypeError(
                    f"{base.__name__} sets {name}, which has no effect unless it is a dataclass "
                    "field. Put @dataclass(frozen=True, kw_only=True) above the class, and give "
                    f"the field a type, as in `{name}: {type(vars(base)[name]).__name__} = ...`."
                )


@settings_class
class OnPolicy(Algorithm):
    """The settings of any algorithm that learns from a fresh rollout and then throws it away."""

    action_spaces = (*Algorithm.action_spaces, spaces.Dict, spaces.Tuple)

    activation: str = "tanh"
    max_grad_norm: float | None = 0.5
    n_steps: int = setting(default=128, check=count, help="Steps of each environment in a rollout.")
    gae_lambda: float = setting(
        default=0.95, check=share, help="0 trusts the critic; 1 trusts the rewards that came."
    )
    ent_coef: float | str = setting(
        default=0.0,
        check=_auto_or(not_negative),
        help='The weight of the entropy bonus. "auto" is 0.01 with discrete actions, or else 0.',
    )
    normalize_advantage: bool = setting(
        default=True, check=flag, help="Give a rollout's advantages mean 0 and deviation 1."
    )
    log_std_init: float = setting(
        default=-0.5,
        check=number,
        help="The log of the first exploration noise, in units of half the action range.",
    )
    max_lag: int = setting(
        default=8,
        check=count_or_zero,
        help="In async mode, experience more than this many policies old is discarded.",
    )


@settings_class
class PPO(OnPolicy):
    """Proximal policy optimisation. The one to try first when the environment is quick."""

    _learner = "rlnb.algorithms.ppo:PPOLearner"

    critic_learning_rate: float | Callable[[float], float] | str | None = "auto"
    gae_lambda: float = 0.9
    ent_coef: float | str = "auto"
    batch_size: int = setting(default=256, check=count, help="Steps in a minibatch.")
    n_epochs: int = setting(default=10, check=count, help="Passes over each rollout.")
    clip_range: float = setting(
        default=0.2, check=positive, help="How far a rollout may move an action's probability."
    )
    final_clip_range: float | None = setting(
        default=None,
        check=optional(not_negative),
        help="If given, the clip range moves to this in a straight line over the run.",
    )
    target_kl: float | None = setting(
        default=0.02,
        check=optional(positive),
        help="The actor stops learning from a rollout once its KL is 1.5 times this.",
    )
    desired_kl: float | str | None = setting(
        default="auto",
        check=optional(_auto_or(positive)),
        help="The actor's learning rate adapts, so that the mean KL of its updates is about this. "
        '"auto" is 0.01, or None if you give learning_rate or final_learning_rate.',
        formerly=None,
    )


@settings_class
class A2C(OnPolicy):
    """Advantage actor-critic: one gradient step on each short rollout."""

    _learner = "rlnb.algorithms.a2c:A2CLearner"

    n_steps: int = 16


@settings_class
class OffPolicy(Algorithm):
    """The settings of any algorithm that learns from a replay buffer."""

    batch_size: int = setting(default=256, check=count, help="Transitions in an update.")
    buffer_size: int = setting(
        default=1_000_000, check=count, help="The most transitions that the replay buffer holds."
    )
    learning_starts: int | str = setting(
        default=500,
        check=_auto_or(count_or_zero),
        help='Steps with random actions before the first update. "auto" is 500; for more than '
        "three actions and no start_from it is a fifth of the run, from 500 to 5,000.",
    )
    updates_per_step: float = setting(
        default=1.0,
        check=positive,
        help="Gradient updates for each environment step, whatever the workers.",
    )
    train_freq: int = setting(
        default=4,
        check=count,
        help="Steps that each environment takes between updates; n_steps, if that is more.",
    )
    n_steps: int = setting(
        default=1, check=count, help="Rewards that a target sums before it asks the critic."
    )
    tau: float = setting(
        default=0.005, check=positive_share, help="How far a target network moves in an update."
    )
    prefer_recent: bool = setting(
        default=False,
        check=flag,
        help="Draw half of each batch from the newest quarter of the buffer, and not uniformly. "
        "It has no effect with prioritized or memory.",
        formerly=False,
    )
    prioritized: bool = setting(
        default=False,
        check=flag,
        help="Replay transitions more often the larger their error is. For rare rewards.",
    )
    hindsight: bool = setting(
        default=False,
        check=flag,
        help="Also replay each step as if a later state had been the goal. For sparse goal tasks.",
    )


@settings_class
class DQN(OffPolicy):
    """Double deep Q-learning with n-step returns, for one discrete action."""

    _learner = "rlnb.algorithms.dqn:DQNLearner"
    action_spaces = (spaces.Discrete,)

    hidden: tuple[int, ...] | str = (128, 128)
    batch_size: int = 128
    learning_starts: int | str = 1000
    updates_per_step: float = 0.5
    train_freq: int = 16
    n_steps: int = 2
    tau: float = 1.0
    prefer_recent: bool = True
    max_grad_norm: float | None = 10.0
    target_update_interval: int = setting(
        default=200, check=count, help="Environment steps between moves of the target network."
    )
    exploration_initial_eps: float = setting(
        default=1.0, check=share, help="The chance of a random action at the start."
    )
    exploration_final_eps: float = setting(
        default=0.05, check=share, help="The chance of a random action in the end."
    )
    exploration_fraction: float = setting(
        default=0.15,
        check=positive_share,
        help="The share of the run over which that chance falls.",
    )


@settings_class
class Continuous(OffPolicy):
    """An actor for actions between limits."""

    action_spaces = (spaces.Box,)

    hidden: tuple[int, ...] | str = "auto"
    critic_hidden: tuple[int, ...] | str | None = "auto"
    learning_starts: int | str = "auto"
    tau: float = 0.02
    prefer_recent: bool = True
    actor_decay: int | str | None = setting(
        default="auto",
        check=optional(_auto_or(count)),
        help="After so many updates, the actor's learning rate falls as one over their square "
        'root, down to a fifth. "auto" is 1,000 to 5,000 for more than three actions, unless '
        "you give learning_rate or final_learning_rate.",
        formerly=None,
    )
    random_episodes: int | None = setting(
        default=None,
        check=optional(count_or_zero),
        help="The first episodes get wide noise that drifts, for at most a quarter of the run "
        "or 10,000 steps. By default 8 where learning_starts is 500, and otherwise none.",
        formerly=0,
    )


@settings_class
class Deterministic(Continuous):
    """A deterministic actor that explores by added noise."""

    noise: str = setting(
        default="gaussian",
        check=one_of("gaussian", "ou"),
        help='"gaussian", or "ou" for Ornstein-Uhlenbeck noise, which drifts.',
    )
    noise_std: float = setting(
        default=0.1,
        check=not_negative,
        help="The deviation of each step's new noise, in units of half the action range.",
    )
    noise_theta: float = setting(
        default=0.15, check=share, help='The share of "ou" noise that fades in a step.'
    )


@settings_class
class DDPG(Deterministic):
    """Deep deterministic policy gradient, for continuous actions with limits."""

    _learner = "rlnb.algorithms.ddpg:DDPGLearner"

    tau: float = 0.005  # with one critic, quicker targets let its values run away


@settings_class
class TD3(Deterministic):
    """Twin delayed DDPG: two critics, smoothed targets and a slower actor."""

    _learner = "rlnb.algorithms.td3:TD3Learner"

    policy_delay: int = setting(
        default=2, check=count, help="Critic updates for each actor update."
    )
    target_policy_noise: float = setting(
        default=0.2, check=not_negative, help="The deviation of the noise on a target's action."
    )
    target_noise_clip: float = setting(default=0.5, check=not_negative, help="That noise's limit.")


@settings_class
class SAC(Continuous):
    """Soft actor-critic, for continuous actions with limits. Good when steps are dear."""

    _learner = "rlnb.algorithms.sac:SACLearner"

    batch_size: int = 128
    policy_delay: int = setting(
        default=2, check=count, help="Critic updates for each actor update.", formerly=1
    )
    ent_coef: float | str = setting(
        default="auto",
        check=_auto_or(not_negative),
        help='The weight of entropy, or "auto" to tune it towards target_entropy.',
    )
    target_entropy: float | str = setting(
        default="half",
        check=_auto_or(number, "half"),
        help='The entropy to aim at. "auto" is minus the number of actions, and "half" is -1 for '
        "one or two actions, -2 for three or four, and so on.",
    )


BUILT_IN = (PPO, A2C, DQN, DDPG, TD3, SAC)
ALGORITHMS: dict[str, type[Algorithm]] = {kind.__name__.lower(): kind for kind in BUILT_IN}


def name_of(algorithm: Algorithm) -> str:
    """The name of the built-in algorithm that these settings derive from, or else their own."""
    names = (name for name, kind in ALGORITHMS.items() if isinstance(algorithm, kind))
    return next(names, type(algorithm).__name__.lower())


def built_in_learner(algorithm: Algorithm | type[Algorithm]) -> Any:
    """The class, or None for a whole new algorithm. This loads torch."""
    return algorithm._learner and resolve_name(algorithm._learner)


def steps_per_round(algorithm: Algorithm) -> int:
    """How many steps each environment takes between two looks at the policy."""
    assert isinstance(algorithm, OnPolicy | OffPolicy)
    return max(algorithm.n_steps, getattr(algorithm, "train_freq", 1))
