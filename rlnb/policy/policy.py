"""`Policy`: a trained policy in the user's hands."""

import dataclasses
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlnb._legacy.formats import pickled_policy
from rlnb.policy import file
from rlnb.policy.actions import Mixed
from rlnb.policy.actor import act_once
from rlnb.policy.export import FORMATS, export
from rlnb.policy.layers import Layer
from rlnb.policy.masks import read_mask
from rlnb.policy.observations import Layout
from rlnb.policy.reading import reading_of_format_1
from rlnb.policy.spaces import Space
from rlnb.policy.spec import PolicySpec
from rlnb.store.files import read, read_json, replace
from rlnb.store.folder import algorithm_name

if TYPE_CHECKING:
    import torch


class Policy:
    """A trained policy. Call it with one raw observation, and it returns a legal action.

    It carries its own action limits and observation scaling, and needs torch only if it has an
    encoder. Get one from `run.policy()` or `rlnb.load_policy(path)`. One with memory keeps its
    state from call to call: use it for one plant at a time, and `reset()` it before each episode.
    """

    def __init__(self, spec: PolicySpec) -> None:
        self.spec = spec
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self) -> None:
        """Clear the memory, if there is one, since an episode begins."""
        self._memory = self.spec.blank_memory(1)

    @property
    def observation_space(self) -> Space:
        """The space of the raw observations that it takes."""
        return self.spec.layout.space

    @property
    def action_space(self) -> Space:
        """The space that its actions lie in."""
        return self.spec.action_space

    @property
    def takes_mask(self) -> bool:
        """Whether it was trained with `masks=True`, and so needs a mask with each observation."""
        return bool(self.spec.layout.masked)

    def __repr__(self) -> str:
        return f"<Policy from {self.observation_space} to {self.action_space}>"

    def __call__(self, observation: Any, deterministic: bool = True, *, mask: Any = None) -> Any:
        """The action for one observation. With `deterministic=False`, explore as in training.

        `mask` has a 1 for each discrete action that is allowed, and a 0 for the others.
        """
        masks = self._allowed(None if mask is None else [mask], 1)
        rng = None if deterministic else self._rng
        return self.spec.actions.each(act_once(self.spec, [observation], rng, self._memory, masks))[
            0
        ]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's way of asking: one observation or a batch gives (actions, state).

        For a policy with memory, pass the `state` that the last call returned, or None at first.
        `episode_start` says for which observations to clear it. `action_masks` has a mask for each.
        """
        batch, rng = self.spec.layout.unbatch(observation), None if deterministic else self._rng
        observations = [observation] if batch is None else batch
        memory = self._carried_over(state, episode_start, len(observations))
        given = [action_masks] if batch is None and action_masks is not None else action_masks
        masks = self._allowed(given, len(observations))
        actions = act_once(self.spec, observations, rng, memory, masks)
        state = state if memory is None else memory
        if isinstance(mixed := self.spec.actions, Mixed):
            return mixed.each(actions)[0] if batch is None else mixed.nest(actions), state
        return actions[0] if batch is None else actions, state

    def _allowed(self, masks: Any, count: int) -> np.ndarray | None:
        if masks is None and self.takes_mask:
            raise ValueError(
                "This policy was trained with masks=True, and knows nothing of forbidden actions. "
                'Call policy(observation, mask=info["action_mask"]), or predict with action_masks=.'
            )
        if masks is None:
            return None
        if not self.spec.actions.counts:
            raise ValueError(f"A mask is for discrete actions, and these are {self.action_space}.")
        if len(masks) != count:
            raise ValueError(f"action_masks has {len(masks)} masks for {count} observation(s).")
        return np.array([read_mask(mask, self.spec.actions.counts) for mask in masks])

    def _carried_over(self, state: Any, episode_start: Any, count: int) -> np.ndarray | None:
        if (memory := self.spec.blank_memory(count)) is None or state is None:
            return memory
        starts = np.ravel(False if episode_start is None else episode_start)
        if np.shape(state) != memory.shape or starts.size not in (1, count):
            raise ValueError(
                f"For {count} observation(s), state must have the shape {memory.shape} and "
                f"episode_start {count} value(s), not {np.shape(state)} and {starts.size}. Pass "
                "the state that predict last returned for these environments, or None at first."
            )
        return np.where(starts[:, None], memory, np.asarray(state, np.float32))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to one file, in safetensors format, for `rlnb.load_policy`."""
        target = Path(path).expanduser()
        target.parent.mkdir(parents=True, exist_ok=True)
        replace(target, file.to_bytes(self.spec))
        if target.suffix.lower() in FORMATS:
            warnings.warn(
                f"Despite its name, {target.name} is a safetensors file for rlnb.load_policy. For "
                f"a real {target.suffix} file, use policy.export({str(path)!r}).",
                stacklevel=2,
            )

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the policy for use without rlnb, and return the paths written.

        The suffix chooses the format: `.c` (with its `.h`), `.fmu`, `.onnx`, `.mat` (with its `.m`)
        or `.py`. Each takes raw observations and gives the deterministic, legal action.
        """
        return export(self.spec, path)

    def to_torch(self) -> "torch.nn.Module":
        """A module from a batch of raw observations to their deterministic, legal actions.

        It takes a tensor, or for Dict and Tuple spaces the same nest of tensors.
        """
        from rlnb.policy.torch_module import TorchPolicy

        return TorchPolicy(self.spec)

    def __getstate__(self) -> dict[str, Any]:
        return {"file": file.to_bytes(self.spec)}  # whose format every later release reads

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "file" in state:
            spec = file.from_bytes(state["file"], "The pickled policy")
        else:
            layers, fields = pickled_policy(state)
            space = fields["layout"].space
            fields["layout"] = Layout(space, reading_of_format_1(space))
            spec = PolicySpec(layers=tuple(Layer(*layer) for layer in layers), **fields)
        Policy.__init__(self, spec)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy that `Policy.save` wrote, or one from a run's `policies` folder.

    Nothing is unpickled, unless the policy has a custom encoder: that is loaded at the first call.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. For a run, use rlnb.open_run(folder).policy().")
    spec = file.from_bytes(read(path), str(path))
    return Policy(dataclasses.replace(spec, origin=spec.origin or _origin(path.resolve())))


def _origin(path: Path) -> str:
    """A run's own files do not name it, so that they depend on the seed alone, and it may move."""
    run = path.parent.parent
    with suppress(OSError, ValueError, KeyError, TypeError):
        if path.parent.name == "policies":
            settings = read_json(run / "settings.json")
            agent, env = algorithm_name(settings), settings["env"]["name"]
            return f"{run.name}, {path.stem} policy ({agent} on {env}, seed {settings['seed']})"
    return ""
