"""Environments from what users pass: an id, a class, a factory or an instance."""

import copy
import importlib
import inspect
from dataclasses import fields
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from rlnb._util.arguments import only_known
from rlnb.policy.spaces import Unfit
from rlnb.store.code import Code, import_object, name_of


class Unsendable(TypeError):
    """Something that a worker needs cannot be pickled."""


def is_instance(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset")


def pack_env(env: Any) -> Code:
    """Check `env` in the caller, and make it ready to travel."""
    if isinstance(env, str | EnvSpec):
        spec = _find_spec(env) if isinstance(env, str) else env
        return Code.of(_spec_fields(spec), spec.id)
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "step_async"):
        raise TypeError(
            "env is a vector environment, but rlnb makes the copies itself. "
            "Pass one environment's id, class or factory, and set n_envs."
        )
    if not is_instance(env) and not callable(env):
        raise TypeError(f"env must be a Gymnasium id, class, factory or instance, not {env!r:.80}.")
    name = name_of(getattr(env, "unwrapped", env) if is_instance(env) else env)
    try:
        code = Code.of(env, name)
        if not is_instance(env) and (specs := _specs_named_in(code.pickled or b"")):
            return Code.of(partial(make_after_registering, specs, env), name)
        return code
    except Exception as error:
        raise Unsendable(
            f"env ({name}) cannot be pickled, so it cannot reach a worker: {error}. Pass a class "
            "or a factory instead, a function that opens such things itself and returns a new "
            f"environment, like `lambda: {name}(...)`."
        ) from None


def make_after_registering(specs: list[dict[str, Any]], factory: Any, /, **kwargs: Any) -> Any:
    """Run folders name this function in their pickles, so it stays where it is."""
    for spec in specs:
        gymnasium.registry.setdefault(spec["id"], EnvSpec(**spec))
    return factory(**kwargs)


def check_env_kwargs(env: Any, env_kwargs: dict[str, Any]) -> None:
    if is_instance(env) and env_kwargs:
        raise ValueError(
            "env_kwargs cannot apply to an environment that is built already. "
            "Pass its class instead, or leave env_kwargs out."
        )
    if is_instance(env) or (signature := _signature(env)) is None:
        return
    if not _takes_any(signature):
        only_known(env_kwargs, list(signature.parameters), f"env_kwargs: {name_of(env)}")
    try:
        signature.bind(**env_kwargs)
    except TypeError as error:
        raise TypeError(f"env: {name_of(env)} is {error}. Give it in env_kwargs.") from None


def make_env(env: Any, env_kwargs: dict[str, Any] | None = None, render: bool = False) -> Any:
    """A new environment; of an instance, a copy. With `render`, one that draws if it can."""
    kwargs = dict(env_kwargs or {})
    if isinstance(env, str | EnvSpec | dict):
        spec = _find_spec(env) if isinstance(env, str) else env
        spec = EnvSpec(**spec) if isinstance(spec, dict) else spec
        # Our own guards say more than the checker's warnings, and take less time.
        made = gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    elif is_instance(env):
        made = copy.deepcopy(env)
    else:
        made = env(**kwargs)
    _check_interface(made)
    inner = getattr(made, "unwrapped", made)
    if render and "rgb_array" in getattr(inner, "metadata", {}).get("render_modes", ()):
        if isinstance(env, str | EnvSpec | dict) and "render_mode" not in kwargs:
            made.close()
            return make_env(env, {**kwargs, "render_mode": "rgb_array"})
        inner.render_mode = "rgb_array"
    return made


def _check_interface(env: Any) -> None:
    for name in ("reset", "step", "observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise Unfit(
                f"what env built, {env!r:.80}, has no {name}.",
                "A factory must return the environment. An environment subclasses gymnasium.Env, "
                "sets both spaces in __init__, and defines reset() and step().",
                name,
            )
    signature = _signature(getattr(env, "unwrapped", env).reset)
    if signature and "seed" not in signature.parameters and not _takes_any(signature):
        raise Unfit(
            "reset() takes no seed, as in the old Gym API.",
            "Write `def reset(self, *, seed=None, options=None)`, call `super().reset(seed=seed)` "
            "in it, and return `observation, info`.",
            "reset",
        )


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _takes_any(signature: inspect.Signature) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())


def _find_spec(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        namespace, base, version = parse_env_id(env_id)
        if version is None and (newest := find_highest_version(namespace, base)) is not None:
            env_id = f"{env_id}-v{newest}"
        return gymnasium.spec(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"env={name!r} is not a registered Gymnasium id. {error}") from None


def _specs_named_in(pickled: bytes) -> list[dict[str, Any]]:
    """The registrations that a factory from a cell may need, and a new process would not have."""
    named = [spec for spec in gymnasium.registry.values() if spec.name.encode() in pickled]
    return [_spec_fields(spec) for spec in named if not _is_built_in(spec.entry_point)]


def _is_built_in(entry_point: Any) -> bool:
    return str(getattr(entry_point, "__module__", entry_point)).startswith("gymnasium.")


def _spec_fields(spec: EnvSpec) -> dict[str, Any]:
    """The registry is per process, so the registration travels. Mostly it is plain JSON."""
    wanted = [f.name for f in fields(spec) if f.init and f.name != "vector_entry_point"]
    values = {name: getattr(spec, name) for name in wanted}
    if not spec.additional_wrappers:
        del values["additional_wrappers"]
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        values["entry_point"] = import_object(spec.entry_point)
    return values
