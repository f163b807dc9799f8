"""Environments from what users pass: an id, a class, a factory or an instance."""

import copy
import importlib
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    load_env_creator,
    parse_env_id,
)

from rlnb.policy.spaces import Unfit
from rlnb.store.code import Code, name_of
from rlnb.store.ezpickle import is_ezpickle


class Unsendable(TypeError):
    """Something that a worker needs cannot be pickled."""


class Unsuited(Unfit, TypeError):
    """It is another kind of thing than one environment for one agent."""


def is_instance(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset")


def register(specs: list[dict[str, Any]], replace: bool = False) -> None:
    for spec in specs:
        if replace or spec["id"] not in gymnasium.registry:
            gymnasium.registry[spec["id"]] = EnvSpec(**spec)


def make_after_registering(specs: list[dict[str, Any]], factory: Any, /, **kwargs: Any) -> Any:
    """Run folders of format 1 name this function in their pickles, so it must keep its name."""
    register(specs)
    return factory(**kwargs)


def make_env(
    env: Any,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    index: int = 0,
    render: bool = False,
) -> Any:
    """A new environment; of an instance, a copy. With `render`, one that draws if it can."""
    kwargs = dict(env_kwargs or {})
    if takes_index(env, kwargs):
        kwargs["env_index"] = index
    if spec := _as_spec(env):
        # Our own guards say more than the checker's warnings, and take less time.
        made = gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    else:
        made = _copy(env) if is_instance(env) else env(**kwargs)
    _check_interface(made)
    inner = getattr(made, "unwrapped", made)
    if render and "rgb_array" in getattr(inner, "metadata", {}).get("render_modes", ()):
        if spec and "render_mode" not in kwargs:
            made.close()
            return make_env(env, {**kwargs, "render_mode": "rgb_array"}, wrappers)
        inner.render_mode = "rgb_array"
    for wrapper in wrappers:
        if not is_instance(made := wrapper(made)):
            raise Unfit(
                f"{name_of(wrapper)}, among the wrappers, returned {made!r:.80}.",
                "A wrapper takes an environment, and must return one.",
                "wrappers",
            )
    return made


def takes_index(env: Any, env_kwargs: dict[str, Any]) -> bool:
    """Whether a class or factory has a parameter `env_index` that the user has left open."""
    if spec := _as_spec(env):
        env, env_kwargs = spec.entry_point, spec.kwargs | env_kwargs
        env = load_env_creator(env) if isinstance(env, str) else env
    if isinstance(env, partial):
        env_kwargs = env.keywords | env_kwargs
    if "env_index" in env_kwargs or is_instance(env) or not (signature := signature_of(env)):
        return False
    return "env_index" in signature.parameters


def reset_env(env: Any, seed: int, options: dict[str, Any] | None) -> Any:
    """A reset() that takes no options is fine, as long as none are given."""
    if options is None:
        return env.reset(seed=seed)
    try:
        return env.reset(seed=seed, options=copy.deepcopy(options))  # It may change them.
    except TypeError as error:
        if "reset() got an unexpected keyword argument 'options'" not in str(error):
            raise
        raise Unfit(
            f"reset_options were given, but {error}.",
            "Write `def reset(self, *, seed=None, options=None)`.",
            "reset",
        ) from None


def _copy(env: Any) -> Any:
    inner = getattr(env, "unwrapped", env)
    return copy.deepcopy(env, {id(inner): Code.of(inner).load()} if is_ezpickle(inner) else {})


def _as_spec(env: Any) -> EnvSpec | None:
    if isinstance(env, str):
        return find_spec(env)
    return EnvSpec(**env) if isinstance(env, dict) else env if isinstance(env, EnvSpec) else None


def check_single(env: Any, option: str = "env") -> None:
    """Refuse what has reset() and step(), but for many copies or many agents at once."""
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(type(env), "step_async"):
        raise Unsuited(
            f"{option} is a vector environment, but rlnb makes the copies itself.",
            "Pass one environment's id, class or factory, and set n_envs.",
            option,
        )
    has_agents = any(kind.__module__.startswith("pettingzoo") for kind in type(env).__mro__)
    if has_agents or inspect.ismethod(getattr(env, "action_space", None)):
        raise Unsuited(
            f"{option} has spaces for several agents, as in PettingZoo, but rlnb trains one agent.",
            "Wrap it in a gymnasium.Env that acts for one agent and fixes the others' policies, "
            "or that joins all agents' observations and actions.",
            option,
        )


def _check_interface(env: Any) -> None:
    check_single(env)
    for name in ("reset", "step", "observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise Unfit(
                f"what env built, {env!r:.80}, has no {name}.",
                "A factory must return the environment. An environment subclasses gymnasium.Env, "
                "sets both spaces in __init__, and defines reset() and step().",
                name,
            )
    signature = signature_of(getattr(env, "unwrapped", env).reset)
    if signature and "seed" not in signature.parameters and not takes_any(signature):
        raise Unfit(
            "reset() takes no seed, as in the old Gym API.",
            "Write `def reset(self, *, seed=None, options=None)`, call `super().reset(seed=seed)` "
            "in it, and return `observation, info`.",
            "reset",
        )


def signature_of(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def takes_any(signature: inspect.Signature) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())


def find_spec(name: str, option: str = "env") -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        namespace, base, version = parse_env_id(env_id)
        if version is None and (newest := find_highest_version(namespace, base)) is not None:
            env_id = f"{env_id}-v{newest}"
        return gymnasium.spec(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"{option}={name!r} is not a registered Gymnasium id. {error}") from None
