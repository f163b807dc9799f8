"""What `tune` searches: the user's ranges and choices as Optuna's distributions."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, get_args

from optuna import distributions as kinds

from rlnb._util import arguments
from rlnb.algorithms.settings import OnPolicy
from rlnb.config.options import OPTIONS
from rlnb.experiments.grouping import DEFAULT
from rlnb.experiments.trials import Choice, Point, axis, is_setting
from rlnb.store.identity import identify

_UNKNOWN = object()
# An agent's space is those of these that it has.
_USUAL: dict[str, Any] = {
    "learning_rate": (3e-5, 1e-2, "log"),
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
    "gae_lambda": (0.8, 1.0),
    "n_epochs": [5, 10, 20],
    "clip_range": (0.1, 0.4),
    "exploration_fraction": (0.05, 0.5),
    "target_update_interval": [100, 200, 500, 1000, 2000],
    "noise_std": (0.03, 0.5, "log"),
}
_ROLLOUTS = (8, 16, 32, 64, 128, 256, 512)


def usual_space(base: Point) -> dict[str, Any]:
    algorithm, config = base.arguments["algorithm"], base.config
    space = {key: values for key, values in _USUAL.items() if hasattr(algorithm, key)}
    if not isinstance(algorithm, OnPolicy):
        space |= {"batch_size": [64, 128, 256], "n_steps": [1, 2, 3, 5]}
        return space if "target_update_interval" in space else space | {"tau": (2e-3, 0.1, "log")}
    # A run needs some ten rollouts to show what it learns.
    fitting = [n for n in _ROLLOUTS if 10 * n * config.n_envs <= config.steps] or _ROLLOUTS[:1]
    longest = max(64, 4 * algorithm.n_steps)
    return space | {"n_steps": [n for n in fitting if n <= longest][-4:], "ent_coef": [0.0, 0.01]}


class Space:
    """The distributions by key, around the starting point `base`."""

    def __init__(self, given: Any, base: Point) -> None:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(
                f'space must be a dict like {{"learning_rate": (1e-5, 1e-2, "log")}}, '
                f"not {given!r:.80}."
            )
        if "seed" in given:
            raise TypeError("The seed cannot be tuned: that would only find a lucky one.")
        self.base = base
        self._choices: dict[str, dict[Any, Choice]] = {}
        self.distributions = {key: self._distribution(key, v) for key, v in given.items()}

    def point(self, parameters: Mapping[str, Any]) -> Point:
        """The arguments for Optuna's parameters, in which a choice stands as its label."""
        choices = (
            self._choices[key][value] if key in self._choices else Choice(key, value, value, value)
            for key, value in parameters.items()
        )
        return replace(self.base, choices=tuple(choices))

    def extremes(self) -> Iterator[Point]:
        """A point for each choice and each end of a range, with the defaults for the rest."""
        ends: dict[str, Any] = {
            key: list(self._choices.get(key) or (vars(each)["low"], vars(each)["high"]))
            for key, each in self.distributions.items()
        }
        yield from (self.point({key: end}) for key, some in ends.items() for end in some)

    def defaults(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The starting point's values: all as they are shown, and those that lie in the space."""
        shown, within = dict[str, Any](), dict[str, Any]()
        for key, each in self.distributions.items():
            if (value := self._default(key)) is _UNKNOWN:
                shown[key] = DEFAULT
                continue
            shown[key] = axis("space", key, [value])[0].label
            if key in self._choices:
                for choice in self._choices[key].values():
                    within |= {key: choice.label} if _same(choice.value, value) else {}
            elif type(value) in (int, float) and _lies_in(each, value):
                within[key] = value
        return shown | within, within

    def description(self) -> dict[str, str]:
        """Equal for spaces that are, code included."""
        return {
            key: f"{each} {identify([c.value for c in self._choices[key].values()])['digest']}"
            if key in self._choices
            else str(each)
            for key, each in self.distributions.items()
        }

    def _default(self, key: str) -> Any:
        given = self.base.arguments
        if is_setting(key, given["algorithm"]):
            return getattr(given["algorithm"], key)
        if key in OPTIONS:
            resolved = getattr(self.base.config, key)
            return resolved if type(resolved) in (int, float) else given.get(key, _UNKNOWN)
        return (given.get("env_kwargs") or {}).get(key.partition(".")[2], _UNKNOWN)

    def _kind_of_number(self, key: str, default: Any) -> type | None:
        """What a setting takes: by its type, since a float's default may be written as 1."""
        declared = {f.name: f.type for f in fields(self.base.arguments["algorithm"])}.get(key)
        for kind in (float, int):
            if declared in (kind, kind.__name__) or kind in get_args(declared):
                return kind
        is_number = type(default) in (int, float) and not key.startswith("env_kwargs.")
        return type(default) if is_number else None

    def _distribution(self, key: Any, given: Any) -> kinds.BaseDistribution:
        if isinstance(given, kinds.CategoricalDistribution):
            given = list(given.choices)
        if not isinstance(given, tuple | kinds.BaseDistribution):
            self._choices[key] = {choice.label: choice for choice in axis("space", key, given)}
            return kinds.CategoricalDistribution(list(self._choices[key]))
        default, entry = self._default(str(key)), f"space[{key!r}]"
        if not isinstance(given, tuple):
            return given
        is_sequence = isinstance(default, tuple) or key in ("hidden", "critic_hidden")
        if len(given) < 2 or given[2:] not in ((), ("log",)) or is_sequence:
            raise TypeError(
                f"{entry} is the tuple {given!r:.80}, and a tuple is a range: (low, high) or "
                '(low, high, "log"). For choices, give a list.'
            )
        log = len(given) == 3
        low = arguments.number(f"The low end of {entry}", given[0], *[0] * log, above=log)
        high = arguments.number(f"The high end of {entry}", given[1], low, above=True)
        number = self._kind_of_number(key, default)
        if number is int or (not number and all(isinstance(end, Integral) for end in given[:2])):
            low, high = (arguments.whole(f"Each end of {entry}", end, low) for end in (low, high))
            return kinds.IntDistribution(low, high, log)
        return kinds.FloatDistribution(low, high, log)


def _same(choice: Any, value: Any) -> bool:
    if type(choice) in (int, float) and type(value) in (int, float):
        return bool(choice == value)
    return identify(choice)["digest"] == identify(value)["digest"]


def _lies_in(distribution: Any, value: float) -> bool:
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return bool(distribution.low <= value <= distribution.high and abs(steps - round(steps)) < 1e-8)
