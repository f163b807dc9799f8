"""The replay buffer. It holds raw steps; they are summed and normalised when sampled."""

import numpy as np

from rlnb._util.memory import process_memory
from rlnb.algorithms.core import Arrays, Sequences, Task
from rlnb.algorithms.settings import OffPolicy
from rlnb.policy.actions import Choices, actions_of
from rlnb.policy.experience import Experience, flat
from rlnb.policy.goals import GOALS_PER_STEP
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Unfit


def buffer_for(settings: OffPolicy, task: Task, layout: Layout) -> "ReplayBuffer":
    """An empty buffer that is no larger than the run needs."""
    actions = actions_of(task.action_space)
    choice = np.zeros(actions.size, "i8" if isinstance(actions, Choices) else "f4")
    rows = task.logged + task.steps * (1 + GOALS_PER_STEP * settings.hindsight)
    memory = actions.encoded_size + 2 * settings.memory if settings.memory else 0
    capacity = min(settings.buffer_size, rows)
    return ReplayBuffer(capacity, layout.empty(), choice, settings.gamma, memory)


class ReplayBuffer:
    """A ring of steps in the order in which they came. It is a `core.Replay`.

    The steps of an episode are linked, across fragments too. A row's "previous" says how many rows
    back its episode's step before lies, or 0. The links forward are derived and never saved,
    since they appear later and a saved row must not change.
    """

    def __init__(
        self,
        capacity: int,
        observation: np.ndarray,
        action: np.ndarray,
        gamma: float,
        memory: int = 0,
    ) -> None:
        """`observation` and `action` are examples, for their shapes and types.

        `memory` is the size of the state that a policy with memory has at each step.
        """
        like = {
            "observations": observation,
            "actions": action,
            "rewards": np.zeros(()),
            "next_observations": observation,
            "discounts": np.zeros(()),  # on the value of what follows; 0 after a termination
            "previous": np.zeros((), np.int32),
            **({"memory": np.zeros(memory, np.float32)} if memory else {}),
        }
        self.row_bytes = sum(row.nbytes for row in like.values())
        if (needed := capacity * self.row_bytes) > (memory := process_memory()):
            raise Unfit(
                f"a replay buffer of {capacity:,} transitions needs {needed / 1e9:,.1f} GB, and "
                f"this machine has {memory / 1e9:,.1f} GB.",
                f"Set buffer_size to {memory // 2 // self.row_bytes:,} or less, or make the "
                "observations smaller. Images are stored as bytes when their space is uint8.",
                "buffer_size",
            )
        self.capacity, self._gamma = capacity, gamma
        self.first = self.stop = 0
        self._arrays = {k: np.zeros((capacity, *row.shape), row.dtype) for k, row in like.items()}
        self._following = np.zeros(capacity, np.int32)
        self._newest: dict[int, int] = {}  # the row of each copy's last step
        self._gap = 0  # no link reaches back beyond this row

    def add(self, experience: Experience) -> None:
        steps, columns = experience.rewards.shape
        previous = np.zeros((steps, columns), np.int32)
        previous[1:] = columns * ~experience.ended[:-1]
        for column, copy in enumerate(experience.copies.tolist()):
            if experience.continued[column] and copy in self._newest:
                previous[0, column] = self.stop + column - self._newest[copy]
            self._newest[copy] = self.stop + (steps - 1) * columns + column
        rows = {
            "observations": experience.observations,
            "actions": experience.actions,
            "rewards": experience.rewards,
            "next_observations": experience.next_observations,
            "discounts": self._gamma * ~experience.terminated,
            "previous": previous,
            **experience.extras,
        }
        rows.pop("next_memory", None)  # a sequence works it out anew
        self._append({name: flat(array) for name, array in rows.items()})
        # These get no links: the steps that followed were taken for another goal.
        for each in experience.relabelled:
            rows = each._asdict()
            rows["discounts"] = self._gamma * ~rows.pop("terminated")
            self._append({**rows, "previous": np.zeros(len(each.rewards), np.int32)})

    def sample(
        self, rng: np.random.Generator, count: int, n_steps: int, prefer_recent: bool = False
    ) -> Arrays:
        if prefer_recent:  # The oldest rows still come half as often as they would uniformly.
            rows = self.stop - 1 - (rng.random(count) ** 2 * (self.stop - self.first)).astype(int)
        else:
            rows = rng.integers(self.first, self.stop, count)
        return self.transitions(rows % self.capacity, n_steps)

    def transitions(self, places: np.ndarray, n_steps: int) -> Arrays:
        """Up to `n_steps` from each of these places. They are fewer where the episode ends."""
        arrays, last = self._arrays, places
        rewards, discounts = arrays["rewards"][places], arrays["discounts"][places]
        for _ in range(n_steps - 1):
            goes_on = (offsets := self._following[last]) > 0
            last = (last + offsets) % self.capacity
            rewards += goes_on * discounts * arrays["rewards"][last]
            discounts = np.where(goes_on, discounts * arrays["discounts"][last], discounts)
        batch = {
            "observations": arrays["observations"].take(places, axis=0),
            "actions": arrays["actions"].take(places, axis=0),
            "rewards": rewards.astype(np.float32),
            "next_observations": arrays["next_observations"].take(last, axis=0),
            "discounts": discounts.astype(np.float32),
        }
        extras = (name for name in arrays if name not in batch and name != "previous")
        return batch | {name: arrays[name][places] for name in extras}

    def sequences(
        self, rng: np.random.Generator, count: int, length: int, n_steps: int
    ) -> tuple[Arrays, Sequences]:
        """All rows, and where `count` transitions lie in a few runs of `length` of them.

        A run is laid around a random step, or covers its episode's start if the step is that early.
        Each gives as many transitions as any other, however short it is. So all steps come up
        equally often, and the critic sees enough of the outcomes that cut an episode short.
        """
        trail = [rng.integers(self.first, self.stop, runs := -(-2 * count // length))]
        for _ in range(2 * length - 1):
            earlier = trail[-1] - self._arrays["previous"][trail[-1] % self.capacity]
            trail.append(np.where(earlier >= self.first, earlier, trail[-1]))
        ages = np.count_nonzero(np.diff(trail, axis=0), axis=0)  # in the episode, as far as needed
        # The stored state came from older weights, so a later run's first steps only refresh it.
        is_late, burn_in = ages >= length, length // 8
        back = np.where(is_late, rng.integers(burn_in, length, runs), ages)
        first = is_late * np.maximum(burn_in, length - (ages - back))  # past the early steps
        places = np.empty((length + n_steps - 1, runs), np.int64)
        places[0] = np.array(trail)[back, np.arange(runs)] % self.capacity
        for t in range(1, len(places)):
            places[t] = (places[t - 1] + self._following[places[t - 1]]) % self.capacity
        steps = 1 + np.count_nonzero(np.diff(places, axis=0), axis=0)
        evenly = (np.arange(count) + rng.random(count)) * (runs * (1 - 1e-12) / count)
        numbers, usable = evenly.astype(int), np.minimum(length, steps) - first
        times = first[numbers] + (evenly % 1 * usable[numbers]).astype(int)
        lengths = np.minimum(n_steps, steps[numbers] - times)
        return self._arrays, Sequences(places[: steps.max()], times, numbers, lengths)

    def rows(self, first: int, most: int) -> Arrays:
        start = first % self.capacity  # a slice ends where the ring wraps
        count = min(most, self.stop - first)
        return {name: array[start : start + count] for name, array in self._arrays.items()}

    def restore(self, rows: Arrays, after_gap: bool) -> None:
        if after_gap:
            self._gap = self.stop
        # Format 1 has no links. Its rows are whole n-step transitions, and serve as they are.
        self._append({"previous": np.zeros(len(rows["rewards"]), np.int32), **rows})

    def _append(self, rows: Arrays) -> None:
        self.stop += len(rows["rewards"])
        self.first = max(self.first, self.stop - self.capacity)
        count = min(len(rows["rewards"]), self.capacity)
        numbers, previous = np.arange(self.stop - count, self.stop), rows["previous"][-count:]
        previous = previous * (numbers - previous >= max(self.first, self._gap))
        places = numbers % self.capacity
        for name, new in {**rows, "previous": previous}.items():
            if name not in self._arrays:  # one of the actor's extras
                self._arrays[name] = np.zeros((self.capacity, *new.shape[1:]), new.dtype)
            self._arrays[name][places] = new[-count:]
        self._following[places] = 0
        linked = previous > 0
        self._following[(numbers - previous)[linked] % self.capacity] = previous[linked]
