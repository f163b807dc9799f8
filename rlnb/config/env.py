"""The checks of `env` and the options that go with it, and how it is packed for the workers."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlnb._util.arguments import only_known
from rlnb._util.processes import is_users_module
from rlnb.store.code import Code, import_object, name_of
from rlnb.worker.env_factory import (
    Unsendable,
    check_single,
    find_spec,
    is_instance,
    signature_of,
    takes_any,
    takes_index,
)


def pack_env(env: Any, option: str = "env") -> Code:
    """Check `env` in the caller, and make it ready to travel."""
    if isinstance(env, Code):  # The Designer packs it, to give it the user's name.
        return env
    if isinstance(env, str | EnvSpec):
        spec = find_spec(env, option) if isinstance(env, str) else env
        return Code.of(_spec_fields(spec), spec.id)
    check_single(env, option)
    if not is_instance(env) and not callable(env):
        raise TypeError(
            f"{option} must be a Gymnasium id, class, factory or instance, not {env!r:.80}."
        )
    name = name_of(getattr(env, "unwrapped", env) if is_instance(env) else env)
    try:
        return Code.of(env, name)
    except Exception as error:
        raise Unsendable(
            f"{option} ({name}) cannot be pickled, so it cannot reach a worker: {error}. Pass a "
            "class or a factory instead, a function that opens such things itself and returns a "
            f"new environment, like `lambda: {name}(...)`."
        ) from None


def check_env_kwargs(env: Any, env_kwargs: dict[str, Any], option: str = "env") -> None:
    if is_instance(env) and env_kwargs:
        raise ValueError(
            f"{option}_kwargs cannot apply to an environment that is built already. "
            f"Pass its class instead, or leave {option}_kwargs out."
        )
    if is_instance(env) or (signature := signature_of(env)) is None:
        return
    if not takes_any(signature):
        only_known(env_kwargs, list(signature.parameters), f"{option}_kwargs: {name_of(env)}")
    try:
        signature.bind(**env_kwargs, **{"env_index": 0} if takes_index(env, env_kwargs) else {})
    except TypeError as error:
        raise TypeError(
            f"{option}: {name_of(env)} is {error}. Give it in {option}_kwargs."
        ) from None


def check_eval_env_kwargs(given: Mapping[str, Any], has_eval_env: bool) -> None:
    """Check what was `given` to one call. A resume loads none of the run's own code for this."""
    changes = dict(given.get("eval_env_kwargs") or {})
    if given.get("eval_env") is not None:
        check_env_kwargs(given["eval_env"], changes, "eval_env")
    elif changes and not has_eval_env and {"env", "env_kwargs"} <= given.keys():
        check_env_kwargs(given["env"], {**(given["env_kwargs"] or {}), **changes}, "eval_env")


def check_wrappers(value: Any) -> list[Any]:
    wrappers = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for wrapper in wrappers:
        if is_instance(wrapper) or not callable(wrapper):
            raise TypeError(
                "wrappers takes a list of wrapper classes, or of functions from an environment to "
                f"an environment, like lambda env: TimeLimit(env, 200); not {wrapper!r:.80}."
            )
        try:
            if signature := signature_of(wrapper):
                signature.bind("env")
        except TypeError as error:
            raise TypeError(
                f"wrappers: {name_of(wrapper)} cannot be called with an environment alone "
                f"({error}). Write lambda env: {name_of(wrapper)}(env, ...)."
            ) from None
    return wrappers


def check_reset_options(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"reset_options must be a dict for reset(options=...), not {value!r:.80}.")
    return None if value is None else dict(value)


def registrations_for(env: Code, others: Sequence[Code]) -> dict[str, Code]:
    """The registrations that the code names, by id. A new process may have none of them."""
    own = b" ".join(c.pickled or ascii((c.path, c.value)).encode() for c in (env, *others))
    text, named = own + _sources_named_in(own), {}
    for spec in sorted(gymnasium.registry.values(), key=lambda spec: -len(spec.id)):
        if spec.id.encode() in text:  # It is taken out, lest "MyCart-v0" count as "Cart-v0" too.
            text, named[spec.id] = text.replace(spec.id.encode(), b" "), spec
    # An id may lack its version, or get it at run time.
    guessed = {spec.id: spec for spec in gymnasium.registry.values() if spec.name.encode() in text}
    found = {}
    for name, spec in sorted((named | guessed).items()):
        try:
            found[name] = Code.of(_spec_fields(spec), name)
        except Exception as error:
            if name in named and name.encode() in own:
                raise Unsendable(
                    f"env names {name!r}, whose registration cannot be pickled: {error}. Register "
                    "a class or a factory that opens such things itself."
                ) from None
    found.pop(env.name, None)  # An id that is the env travels as that.
    return found


def _sources_named_in(text: bytes) -> bytes:
    """The source of the user's modules that the text names, and of those that they name."""
    modules, sources = set(filter(is_users_module, list(sys.modules))), b""
    while named := {name for name in modules if name.encode() in text}:
        modules, text = modules - named, b""
        for name in named:
            with suppress(OSError):
                text += Path(sys.modules[name].__file__ or "").read_bytes()
        sources += text
    return sources


def _spec_fields(spec: EnvSpec) -> dict[str, Any]:
    """The registry is per process, so the registration travels. Mostly it is plain JSON."""
    wanted = [f.name for f in fields(spec) if f.init and f.name != "vector_entry_point"]
    values = {name: getattr(spec, name) for name in wanted}
    if not spec.additional_wrappers:
        del values["additional_wrappers"]
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        values["entry_point"] = import_object(spec.entry_point)
    return values
