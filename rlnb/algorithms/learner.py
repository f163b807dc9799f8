"""What every learner has: networks with their losses, a policy to hand out and a state to save."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlnb._legacy.formats import upgrade_learner
from rlnb._util.memory import LARGE
from rlnb._util.wording import listing, suggest
from rlnb.algorithms import loss_checks
from rlnb.algorithms.auto import critic_rate, settled
from rlnb.algorithms.batch import Batch
from rlnb.algorithms.core import Arrays, Diverged, Replay, Sequences, Task
from rlnb.algorithms.fields import not_negative
from rlnb.algorithms.fit import layout_for, masked_counts
from rlnb.algorithms.memory import Memory
from rlnb.algorithms.networks import Network
from rlnb.algorithms.normalizer import Normalizer
from rlnb.algorithms.optimizer import Module, Optimizer, Target, check_ownership
from rlnb.algorithms.settings import Algorithm
from rlnb.algorithms.state import SavedState, to_array
from rlnb.policy import encoders, layers, torch_layers
from rlnb.policy.actions import actions_of
from rlnb.policy.experience import Experience
from rlnb.policy.exploration import HEADS, Head
from rlnb.policy.spaces import ABSURD
from rlnb.policy.spec import Encoder, PolicySpec

Settings = TypeVar("Settings", bound=Algorithm)
Statistics = dict[str, Any]
Loss = tuple[Tensor, Statistics]
Gradient = Callable[[Batch], Statistics]  # fills a network's gradients from a batch of arrays
Rate = float | Callable[[float], float]

_IDLE_UPDATES = 200  # after which a network that has had no step counts as forgotten
_MOST_AVERAGED = 3000  # updates; weights that lie further apart do not mix well


class BaseLearner(Generic[Settings]):
    """The part that `OnPolicyLearner` and `OffPolicyLearner` share. It is a `core.Learner`."""

    _adam_eps = 1e-8
    # How `warm_start.py` holds a policy back: by adding to a loss's gradient, or by smaller steps.
    _after_gradient: Callable[[str, Batch], None] | None = None
    _actor_pace = 1.0
    _memory_rate = 1.0  # the memory's learning rate, as a share of the settings'
    _memory_ignores: Sequence[str] = ()  # the losses that do not train the memory

    def __init__(self, settings: Settings, task: Task) -> None:
        self._task = task
        masked = masked_counts(task.action_space, task.masks)
        self._layout = layout_for(settings, task.observation_space, task.format, masked)
        self._actions = actions_of(task.action_space)
        self.settings = settled(settings, task, self._layout.width)
        self.action_space = task.action_space
        self.observation_size, self.action_size = self._layout.width, self._actions.size
        self.steps = self.updates = 0
        self._progress = 0.0  # the share of the run that is done
        self._normalizer = Normalizer(self._layout, settings, task)
        self._encoder = None if settings.encoder is None else encoders.pack(settings.encoder)
        self._rng = np.random.default_rng(task.seed)
        self._optimizers: dict[str, Optimizer] = {}
        self._rates: dict[str, Rate | None] = {}  # by network, where it has one of its own
        self._trained_by: dict[str, list[Optimizer]] = {}  # by loss
        self._target_networks: list[Target[Any]] = []
        self._averages: dict[nn.Module, Target[Any]] = {}  # of the policy's parts
        self._saved = SavedState(self, task)
        self._gradients: dict[str, Gradient] = {}  # in place of autograd; see gradients.py
        self._loss_calls: Counter[str] = Counter()
        self._totals: dict[str, list[float]] = {}
        self._reporters = {"actor_loss": "actor", "critic_loss": "critic", "entropy": "actor"}
        torch.manual_seed(task.seed)
        self._recurrent: Memory | None = None
        if settings.memory:
            self._recurrent = Memory(self._layout, self._encoder, self._actions, settings.memory)
            self._add_optimizer("memory", self._recurrent)
            self.observation_size = self._recurrent.features
        self.observation_size += sum(masked)
        self.build_networks()
        check_ownership(self._optimizers.values())
        if masked:
            policy = self._policy_network()
            copies = [each.module for each in self._target_networks if each.source.module is policy]
            for network in (policy, *copies):
                network.obeys_mask = True
        # Each update jolts the policy. The mean of its recent weights acts better, and steadily.
        parts = (self._policy_network(), self._recurrent) if settings.averaging else ()
        for source in (each for each in self._optimizers.values() if each.module in parts):
            self._averages[source.module] = average = Target(source.module, source, 1.0)
            self._saved.add_tensors(f"average_{source.name}", average.tensors)

    # What a subclass defines

    def build_networks(self) -> None:
        """Make the networks. The policy is `self.actor`, or `self.critic` if there is no actor."""
        raise NotImplementedError

    def exploration_head(self) -> Head:
        """How the policy's outputs become actions now: one of the heads in `rlnb.learners`."""
        raise NotImplementedError

    def state_values(self, observations: Tensor) -> Tensor:
        """The critic's estimate of the return from each observation; (batch,)."""
        raise NotImplementedError

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The critic's estimate of the return after each action; (batch,). For `run.critic()`."""
        raise ValueError(f"{type(self).__name__}'s critic takes no actions. Leave the action out.")

    def update_networks(self, batch: Batch) -> None:
        """One update: a step down every loss, in the order of the networks, then the targets."""
        self._finish_update(batch, done=())

    # What a subclass calls

    def make_network(
        self,
        outputs: int,
        *,
        hidden: Sequence[int] | None = None,
        takes_actions: bool = False,
        gives_values: bool = False,
    ) -> Network:
        """A network of observations, and perhaps of actions too, as the settings describe it.

        With `gives_values`, its outputs are sums of rewards, and are scaled to the size of those.
        """
        settings, extra = self.settings, self._actions.size * takes_actions
        widths: Any = settings.hidden if hidden is None else hidden
        encoder, features = (
            (nn.Identity(), self._recurrent.features)  # the memory has the encoder
            if self._recurrent
            else encoders.make_encoder(self._layout, self._encoder)
        )
        sizes = [features + extra, *widths, int(outputs)]
        network = Network(encoder, layers.mlp(sizes, settings.activation, settings.layer_norm))
        network.mask_size = sum(self._layout.masked)
        network.unit = (lambda: self._unit) if gives_values else None
        return network

    def add_network(
        self,
        name: str,
        module: Module,
        *,
        loss: str | None = None,
        learning_rate: Rate | None = None,
    ) -> Module:
        """Have any torch module trained and checkpointed, and return it.

        Args:
            name: The method `<name>_loss(batch)` trains it.
            loss: Another network's name, to have that network's loss train this one too.
            learning_rate: By default the settings'.
        """
        loss = loss or name
        if not callable(getattr(type(self), f"{loss}_loss", None)):
            raise TypeError(
                f"add_network({name!r}) needs a method {loss}_loss(self, batch). Define it, or "
                'pass loss="critic" or the like to have a loss that exists train the network.'
            )
        self._trained_by.setdefault(loss, []).append(self._add_optimizer(name, module))
        if learning_rate is None and name == "critic":
            learning_rate = critic_rate(self.settings)
        self._rates[name] = learning_rate
        return module

    def add_target(self, network: Module, tau: float | None = None) -> Module:
        """A copy of an added network, which `move_targets` moves a share `tau` towards it."""
        sources = [each for each in self._optimizers.values() if each.module is network]
        if not sources:
            raise TypeError("add_target takes a network that add_network has returned.")
        tau = getattr(self.settings, "tau", 0.005) if tau is None else tau
        self._target_networks.append(target := Target(network, sources[0], tau))
        self._saved.add_tensors(f"target_{sources[0].name}", target.tensors)
        return target.module

    def add_state(self, name: str, value: Any) -> None:
        """Set the attribute `name`, and checkpoint whatever it holds from now on."""
        on_device = isinstance(value, Tensor | nn.Module)
        setattr(self, name, value.to(self._task.device) if on_device else value)
        self._saved.add_attribute(name)

    def descend(self, name: str, batch: Batch) -> Statistics:
        """Take one step down `<name>_loss`, and return the numbers that the loss reported."""
        statistics = self._differentiate(name, batch)
        self._step(name)
        return statistics

    def move_targets(self) -> None:
        """Move every target network towards the network that it copies."""
        for target in self._target_networks:
            target.follow()

    # What the trainer calls; `core.Learner` explains each

    def observe_steps(self, experience: Experience) -> None:
        self.steps += experience.size
        self._normalizer.observe_rewards(experience)

    def learn_from(self, experience: Experience) -> None:
        # From before these steps, or a schedule that ends at zero would waste the last round.
        self._progress = min(1.0, max(0, self.steps - experience.size) / self._task.steps)
        before, factor = self.updates, self._actor_pace * self._rate_factor
        self._learn(experience)
        if self.updates > before:
            self._note({"learning_rate": factor * self._learning_rate()})
        if before < _IDLE_UPDATES <= self.updates:
            for name in sorted(self._rates.keys() - self._gradients.keys()):
                if self._optimizers[name].is_idle:
                    self._task.warn(
                        f"The network {name!r} has had no step in {self.updates:,} updates. An "
                        "update_networks of your own must call self.descend for each loss."
                    )

    def finish_learning(self) -> None:
        pass

    def shown_policy(self) -> PolicySpec | None:
        if not (self.updates and self._averages):
            return None
        parts = self._policy_network(), self._recurrent
        return self._spec_of(*(part and self._averages[part].module for part in parts))

    def is_being_taught(self) -> bool:
        return False

    def learn_from_data(self, check: Callable[[], None]) -> bool:
        return False

    def policy_spec(self) -> PolicySpec:
        return self._spec_of(self._policy_network(), self._recurrent)

    def _spec_of(self, network: Any, memory: Any) -> PolicySpec:
        head, encoder = self._head(), None
        if self._encoder or self._layout.images:
            weights = (memory or network).encoder.state_dict()
            encoder = Encoder(self._encoder, {k: to_array(v).copy() for k, v in weights.items()})
        for parameter in (*network.parameters(), *(memory.parameters() if memory else ())):
            if parameter.numel() and not np.abs(to_array(parameter)).max() <= ABSURD:
                raise Diverged("a weight of the policy")
        outputs = network.description[-1]["shape"][1]
        if type(head) not in HEADS.values() or head.width(self._actions) != outputs:
            raise TypeError(
                f"exploration_head() returned {head!r:.80}, which cannot turn the policy's "
                f"{outputs} outputs into actions of {self._task.action_space}. Return the one of "
                f"rlnb.learners' {listing(HEADS, 'or')} that fits both."
            )
        return PolicySpec(
            self._layout,
            self._normalizer.scaling,
            encoder,
            torch_layers.to_layers(network.description, network.layers),
            head,
            self._actions,
            self._task.action_space,
            self.settings.gamma,
            memory=memory.to_layer() if memory else None,
        )

    def estimate_returns(
        self, rows: np.ndarray, choices: np.ndarray | None = None, memory: np.ndarray | None = None
    ) -> np.ndarray:
        if choices is None:
            values = self._in_chunks(self.state_values, rows, memory=memory)
        else:
            values = self._in_chunks(self.action_values, rows, choices, memory=memory)
        return np.asarray(values * (self._normalizer.reward_scale / self._unit))

    def take_statistics(self) -> dict[str, float]:
        totals, self._totals = self._totals, {}
        means = {name: total / count for name, (total, count) in totals.items()}
        signs = self._signs() if means else {}
        return means | {name: value for name, value in signs.items() if name not in means}

    def checkpoint_state(self) -> tuple[dict[str, Any], Arrays]:
        attributes, arrays = self._saved.save()
        arrays |= {f"normalizer.{k}": v for k, v in self._normalizer.arrays().items()}
        values = {"steps": self.steps, "updates": self.updates, "state": attributes}
        values["rng"] = self._rng.bit_generator.state
        return values, {**arrays, "torch_rng": torch.get_rng_state().numpy()}

    def restore_state(self, values: dict[str, Any], arrays: Arrays) -> None:
        values, arrays = upgrade_learner(values, arrays)
        self._saved.restore(values["state"], arrays)
        self._normalizer.restore({k: arrays[f"normalizer.{k}"] for k in self._normalizer.arrays()})
        self.steps, self.updates = values["steps"], values["updates"]
        self._rng.bit_generator.state = values["rng"]
        if arrays["torch_rng"].size == torch.get_rng_state().numel():  # it may vary with torch
            torch.set_rng_state(torch.tensor(arrays["torch_rng"]))

    def checkpointed_replay(self) -> Replay | None:
        return None

    # The rest

    @property
    def _unit(self) -> float:
        """What 1 of scaled reward is to the losses. It is 1 for those that see scaled rewards."""
        return 1.0

    @property
    def _rate_factor(self) -> float:
        """What the algorithm now multiplies the actor's learning rate by."""
        return 1.0

    def _learn(self, experience: Experience) -> None:
        raise NotImplementedError

    def _signs(self) -> dict[str, float]:
        """What `run.health()` needs besides the losses. A name that a loss reports comes first."""
        return {f"{name}_grad_norm": self._optimizers[name].take_norm() for name in self._rates}

    def _fit_critic(self, lessons: Sequence[Experience], count: int) -> Iterator[None]:
        """So many updates that leave an actor as it is. Yields after each."""
        raise NotImplementedError

    def _head(self) -> Head:
        return self.exploration_head()

    def _policy_network(self) -> Network:
        optimizer = self._optimizers.get("actor") or self._optimizers.get("critic")
        if not optimizer or not isinstance(optimizer.module, Network):
            raise TypeError(
                'the policy is the network added as "actor", or else as "critic", and it must come '
                "from self.make_network, since workers run it without torch."
            )
        return optimizer.module

    def _add_optimizer(self, name: str, module: nn.Module) -> Optimizer:
        if name in self._optimizers or not name.isidentifier() or name in SavedState.RESERVED:
            raise ValueError(f"A network cannot be called {name!r}. Give it one word of its own.")
        module.to(self._task.device).eval()
        self._optimizers[name] = Optimizer(
            name, module, self.settings.max_grad_norm, self._adam_eps
        )
        self._saved.add_tensors(name, self._optimizers[name].tensors)
        return self._optimizers[name]

    def _finish_update(
        self, batch: Batch, done: Sequence[str] = ("actor", "critic"), move_targets: bool = True
    ) -> None:
        """Train the networks that a subclass has added, and move the targets."""
        for name in self._trained_by:
            if name not in done:
                self.descend(name, batch)
        if move_targets:
            self.move_targets()

    def _differentiate(self, name: str, batch: Batch) -> Statistics:
        written = self._gradients.get(name)
        statistics = written(batch) if written else self._autograd(name, batch)
        if not math.isfinite(statistics[f"{name}_loss"]):
            raise Diverged(f"{name}_loss")
        if self._after_gradient:
            self._after_gradient(name, batch)
        if name == "critic" and self._task.format > 1:  # reported in the environment's units
            factor = (self._normalizer.reward_scale / self._unit) ** 2
            self._note({**statistics, "critic_loss": statistics["critic_loss"] * factor})
        else:
            self._note(statistics)
        return statistics

    def _step(self, name: str) -> None:
        pace = self._actor_pace * self._rate_factor if name == "actor" else 1.0
        for optimizer in self._trained_by[name]:
            optimizer.step(pace * self._learning_rate(self._rates[optimizer.name]))

    def _autograd(self, name: str, batch: Batch) -> Statistics:
        if name not in self._trained_by:
            raise ValueError(f"descend({name!r}) names no loss. {suggest(name, self._trained_by)}")
        self._loss_calls[name] += 1
        is_checked = self._loss_calls[name].bit_count() == 1  # the 1st, 2nd, 4th... cost little
        watch = loss_checks.BroadcastWatch(len(batch.observations), self._task.warn)
        with watch if is_checked else nullcontext():
            result = getattr(self, f"{name}_loss")(batch)
        loss, statistics = loss_checks.split_result(f"{name}_loss", result)
        if is_checked:
            trained = {id(p) for each in self._optimizers.values() for p in each.parameters}
            for what in sorted(set(loss_checks.untrained(loss, self, trained))):
                self._task.warn(
                    f"A loss uses {what}, which nothing trains. Pass it to self.add_network, or "
                    "if it is to stay as it is, call .requires_grad_(False) on it."
                )
        parameters: list[Tensor] = [
            p for each in self._trained_by[name] for p in each.clear_gradients()
        ]
        if self._recurrent and name not in self._memory_ignores:
            parameters.append(self._recurrent.handed_out)
        torch.autograd.backward(loss / self._size_of_loss(name), inputs=parameters)
        # Where two losses return one name, the second gets its network's in front.
        taken = {key for key in statistics if self._reporters.setdefault(key, name) != name}
        return {f"{name}_{k}" if k in taken else k: v for k, v in statistics.items()}

    def _recall(self, steps: Arrays, sequences: Sequences) -> dict[str, Any]:
        """A batch's observations and next observations, with what the memory adds to them."""
        assert self._recurrent
        fields = self._recurrent.recall(steps, sequences, self._inputs)
        return {name: to_array(x) for name, x in fields.items()} if self._gradients else fields

    def _train_memory(self) -> None:
        """Take the gradients that an update's losses have left at the memory's outputs."""
        if self._recurrent:
            self._optimizers["memory"].clear_gradients()
            self._recurrent.propagate()
            self._optimizers["memory"].step(self._memory_rate * self._learning_rate())

    def _average_policy(self) -> None:
        window = min(1 + self.settings.averaging * (self.updates - 1), _MOST_AVERAGED)
        for average in self._averages.values():
            average.tau = 1 / window
            average.follow()

    def _size_of_loss(self, name: str) -> float:
        """Divided by this, a loss has a gradient without a unit, which Adam and clipping need."""

        def gives_values(optimizers: Iterable[Optimizer]) -> bool:
            modules = (module for each in optimizers for module in each.module.modules())
            return any(isinstance(module, Network) and module.unit for module in modules)

        if gives_values(self._trained_by[name]):
            return self._unit**2
        return self._unit if name == "actor" and gives_values(self._optimizers.values()) else 1.0

    def _note(self, statistics: Statistics) -> None:
        for name, value in statistics.items():
            total = self._totals.setdefault(name, [0.0, 0])
            total[0] += float(value)
            total[1] += 1

    def _learning_rate(self, own: Rate | None = None) -> float:
        """The settings' rate now, or a network's `own`, which falls in the same proportion."""
        usual, final = self.settings.learning_rate, self.settings.final_learning_rate
        if callable(rate := usual if own is None else own):
            left = 1 - self._progress
            return float(not_negative(f"learning_rate({left:.3g})", rate(left)))
        if final is None or callable(usual):
            return rate
        return rate / usual * schedule(usual, final, self._progress)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return self._layout.inputs(rows, self._normalizer.scaling)

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self._task.device)

    def _for_losses(self, array: np.ndarray) -> Any:
        return array if self._gradients else self._tensor(array)

    def _noise(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, dtype=np.float32)

    @torch.no_grad()
    def _in_chunks(
        self,
        function: Callable[..., Tensor],
        rows: np.ndarray,
        *more: np.ndarray,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        """Apply a network to many rows, without ever holding all their pixels as floats."""
        results, count = [], min(512, 1 + LARGE // (4 * self._layout.width))
        if self._recurrent and memory is None:
            memory = np.zeros((len(rows), self._recurrent.state_size), np.float32)
        for start in range(0, len(rows), count):
            part = slice(start, start + count)
            inputs = self._tensor(self._inputs(rows[part]))
            if self._recurrent and memory is not None:
                inputs = self._recurrent.once(inputs, self._tensor(memory[part]))
            results.append(to_array(function(inputs, *(self._tensor(x[part]) for x in more))))
            if results[-1].shape != (len(inputs),):
                raise TypeError(
                    f"{function.__name__} returned the shape {results[-1].shape} for a batch of "
                    f"{len(inputs)}. Return one number for each observation."
                )
        return np.concatenate(results)


def schedule(first: float, final: float | None, progress: float) -> float:
    """The point on a straight line from `first` to `final`, if there is such a line."""
    return first if final is None else first + (final - first) * min(1.0, progress)
