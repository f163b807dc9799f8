"""What every learner has: networks, a normaliser, a policy to hand out and a state to save."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlnb.algorithms import Diverged
from rlnb.algorithms.networks import Network
from rlnb.algorithms.normalizer import Normalizer
from rlnb.algorithms.replay import Replay
from rlnb.algorithms.settings import Algorithm
from rlnb.algorithms.weights import Module, Target, Weights
from rlnb.policy import encoders
from rlnb.policy.actions import actions_of
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import Head
from rlnb.policy.observations import Layout
from rlnb.policy.policy import Encoder, Policy
from rlnb.policy.spaces import ABSURD, Space

Settings = TypeVar("Settings", bound=Algorithm)
Statistics = dict[str, Any]
Loss = tuple[Tensor, Statistics]
Gradient = Callable[[Any], Statistics]  # fills a network's gradients from a batch of arrays


@dataclass(frozen=True)
class Task:
    observation_space: Space
    action_space: Space
    steps: int
    n_envs: int
    seed: int
    device: str = "cpu"
    stale: bool = False  # whether experience may come from an older policy


class Learner(Generic[Settings]):
    """Subclasses build their networks in `_build`, and learn in `_learn`."""

    _activation = "relu"
    _adam_eps = 1e-8
    _replay: Replay | None = None

    def __init__(self, settings: Settings, task: Task) -> None:
        self.settings = settings
        self.steps = 0  # environment steps seen
        self.updates = 0
        self._task = task
        self._layout, self._actions = Layout(task.observation_space), actions_of(task.action_space)
        self._normalizer = Normalizer(self._layout, settings.normalize, settings.gamma, task.n_envs)
        self._encoder = None if settings.encoder is None else encoders.pack(settings.encoder)
        self._rng = np.random.default_rng(task.seed)
        self._weights: dict[str, Weights] = {}
        self._targets: list[Target[Any]] = []
        self._gradients: dict[str, Gradient] = {}  # in place of autograd; see `fast.py`
        self._totals: dict[str, list[float]] = {}
        self._reporters = {"actor_loss": "actor", "critic_loss": "critic", "entropy": "actor"}
        torch.manual_seed(task.seed)
        self._acting = self._build()

    def _build(self) -> Network:
        """Make the networks, and return the one that chooses actions."""
        raise NotImplementedError

    def _head(self) -> Head:
        """How that network's outputs become choices now."""
        raise NotImplementedError

    def _learn(self, experience: Experience) -> None:
        """Learn at least all that the next policy depends on."""
        raise NotImplementedError

    def _catch_up(self) -> None:
        """Learn the rest, while the workers collect. Only `_policy` may be called before it."""

    def _value(self, observations: Tensor) -> Tensor:
        """The critic's estimate of the return, in the units that it learns in."""
        raise NotImplementedError

    # For the trainer

    def _observe(self, experience: Experience, env_indices: Sequence[int]) -> None:
        """Count experience, whether or not it will be learned from."""
        self.steps += experience.size
        self._normalizer.observe_rewards(experience, env_indices)

    def _policy(self) -> Policy:
        """A copy of the policy as it is now."""
        matrices = [_array(layer) for layer in self._acting.layers]
        encoder = None
        if self._encoder or self._layout.images:
            state = self._acting.encoder.state_dict()
            encoder = Encoder(self._encoder, {k: _array(v).copy() for k, v in state.items()})
        for array in [*matrices, *(encoder.weights.values() if encoder else ())]:
            if array.size and not np.abs(array).max() <= ABSURD:
                raise Diverged("a weight of the policy")
        return Policy(
            self._task.action_space,
            self._layout,
            self._normalizer.scaling,
            encoder,
            tuple((matrix[:, :-1].T.copy(), matrix[:, -1].copy()) for matrix in matrices),
            self._activation,
            self._head(),
            self._actions,
            self.settings.gamma,
        )

    def _returns_from(self, rows: np.ndarray) -> np.ndarray:
        """The critic's estimates in the environment's own units."""
        return np.asarray(self._in_chunks(self._value, rows) * self._normalizer.reward_scale)

    def _report(self) -> dict[str, float]:
        """The mean of each statistic since the last report."""
        totals, self._totals = self._totals, {}
        return {name: total / count for name, (total, count) in totals.items()}

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Everything but the replay buffer, as JSON and arrays."""
        arrays = {name: _array(tensor) for name, tensor in self._tensors().items()}
        arrays |= {f"normalizer.{k}": v for k, v in self._normalizer.arrays().items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(name)
        values = {name: getattr(self, name) for name in self._counters()}
        values["rng"] = self._rng.bit_generator.state
        return values, {**arrays, "torch_rng": torch.get_rng_state().numpy()}

    def _restore(self, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(arrays[name]))
        for name, array in self._normalizer.arrays().items():
            array[:] = arrays[f"normalizer.{name}"]
        self._normalizer.refresh()
        for name in self._counters():
            setattr(self, name, values[name])
        self._rng.bit_generator.state = values["rng"]
        if arrays["torch_rng"].size == torch.get_rng_state().numel():  # it may vary with torch
            torch.set_rng_state(torch.tensor(arrays["torch_rng"]))

    def _counters(self) -> tuple[str, ...]:
        return ("steps", "updates")

    def _tensors(self) -> dict[str, Tensor]:
        owners: list[Weights | Target[Any]] = [*self._weights.values(), *self._targets]
        return {f"{o.name}.{name}": t for o in owners for name, t in o.tensors().items()}

    # For subclasses

    def _network(self, outputs: int, action_size: int = 0) -> Network:
        sizes = [*self.settings.hidden, outputs]
        return Network(self._layout, self._encoder, sizes, self._activation, action_size)

    def _trained(self, name: str, module: Module) -> Module:
        """Give a network an optimiser. Its loss is the method `<name>_loss`."""
        module.to(self._task.device).eval()
        self._weights[name] = Weights(name, module, self.settings.max_grad_norm, self._adam_eps)
        return module

    def _trailing(self, name: str, module: Module) -> Module:
        self._targets.append(target := Target(module, self._weights[name]))
        return target.module

    def _descend(self, name: str, batch: Any) -> Statistics:
        """One step down the loss of the network called `name`."""
        gradient = self._gradients.get(name)
        statistics = gradient(batch) if gradient else self._autograd(name, batch)
        if not math.isfinite(statistics[f"{name}_loss"]):
            raise Diverged(f"{name}_loss")
        self._weights[name].step(self._learning_rate())
        self._note(statistics)
        return statistics

    def _autograd(self, name: str, batch: Any) -> Statistics:
        result = getattr(self, f"{name}_loss")(batch._make(map(self._tensor, batch)))
        loss, statistics = result if isinstance(result, tuple) else (result, {})
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and isinstance(statistics, dict)):
            raise TypeError(
                f"{name}_loss must return a tensor of one element, or that and a dict of numbers; "
                f"it returned {result!r:.200}. A batch of losses needs .mean()."
            )
        self._weights[name].differentiate(loss)
        named = {**statistics, f"{name}_loss": loss}
        # Where both losses return one name, the second gets its network's in front.
        taken = {key for key in named if self._reporters.setdefault(key, name) != name}
        return {f"{name}_{k}" if k in taken else str(k): _number(k, v) for k, v in named.items()}

    def _note(self, statistics: Statistics) -> None:
        for name, value in statistics.items():
            total = self._totals.setdefault(name, [0.0, 0])
            total[0] += float(value)
            total[1] += 1

    def _learning_rate(self) -> float:
        return self._schedule(self.settings.learning_rate, self.settings.final_learning_rate)

    def _schedule(self, first: float, final: float | None, over: float = 1.0) -> float:
        """A straight line from `first` to `final`, over a share of the run."""
        if final is None:
            return first
        return first + (final - first) * min(1.0, self.steps / (over * self._task.steps))

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return self._layout.inputs(rows, self._normalizer.scaling)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._task.device)

    def _noise(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, dtype=np.float32)

    @torch.no_grad()
    def _in_chunks(
        self, function: Callable[..., Tensor], rows: np.ndarray, *more: np.ndarray
    ) -> np.ndarray:
        """Apply a network to many rows, without ever holding all their pixels as floats."""
        results = []
        for start in range(0, len(rows), 512):
            part = slice(start, start + 512)
            arrays = [self._inputs(rows[part]), *(array[part] for array in more)]
            results.append(_array(function(*map(self._tensor, arrays))))
        return np.concatenate(results)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _number(name: str, value: Any) -> float:
    try:
        return float(value.detach() if isinstance(value, Tensor) else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"a loss's statistic {name!r} is {value!r:.100}, but must be one number. "
            "Take its .mean()."
        ) from None
