"""One environment under guard: whatever leaves here is finite, of the right shape and a copy."""

import copy
import hashlib
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlnb.envs.labels import plant_time, untold_repeats
from rlnb.policy.actions import flattened
from rlnb.policy.actor import Actor
from rlnb.policy.exploration import Gaussian
from rlnb.policy.masks import read_mask
from rlnb.policy.observations import Layout
from rlnb.policy.spaces import ABSURD, Unfit, check_sane
from rlnb.policy.spec import PolicySpec
from rlnb.stats.recorder import Recorder, Track
from rlnb.store.failure import Failure, Source
from rlnb.worker.activity import Activity, Doing
from rlnb.worker.controller import action_from, reset_controller
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.env_factory import reset_env
from rlnb.worker.offers import UNUSED_MASK, mask_of, offers_mask

MOST_REPLAYED = 100_000  # actions of one episode that are kept for `replay_failure`
REPLAY = (
    "run.replay_failure() repeats the episode in your own process, where %debug works. Once it is "
    "mended, run.resume() goes on. Pass env= or callbacks= to either if you mend them in a cell."
)
_SHOWN = 3
_STEP, _CALLBACK = int(Doing.STEP), int(Doing.CALLBACK)


class Cancelled(BaseException):
    """The trainer no longer wants what it asked for."""


class Finished(NamedTuple):
    """An episode, as its worker reports it."""

    reward: float
    length: int
    terminated: bool
    discounted_reward: float  # of the rewards that came
    discount: float  # on whatever would have followed
    first_observation: np.ndarray
    statistics: dict[str, Any]


def derive_seed(*parts: int | str) -> int:
    """A seed that depends on its parts and nothing else. It fits a C int, for simulators' sake."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


class GuardedEnv:
    """Errors pass through as they are, so that a debugger sees them; `diagnose` explains one."""

    def __init__(
        self,
        env: Any,
        layout: Layout,
        *,
        index: int = -1,
        numbered: bool = False,
        reset_options: dict[str, Any] | None = None,
        gamma: float = 1.0,
        track: Track | None = None,
        callbacks: Sequence[Any] = (),
        activity: Activity | None = None,
    ) -> None:
        self.env, self.index = env, index
        self.numbered = numbered  # whether the environment was given an `env_index`
        self.reset_options = reset_options
        self.recorder = Recorder(env, track or [], callbacks)
        self.episode, self._is_new = -1, True
        self.warnings: dict[str, str] = {}  # for the user, by topic
        self.layout, self._gamma = layout, gamma
        self._activity = activity or Activity()

    def reset(self, seed: int, row: np.ndarray) -> None:
        """Start the next episode, and write its first observation into `row`."""
        self.episode += 1
        self._seed, self._step = seed, 0
        self._actions: deque[Any] = deque(maxlen=MOST_REPLAYED)
        self._rows: deque[np.ndarray] = deque(maxlen=_SHOWN)
        self._discounted, self._discount = 0.0, 1.0
        self._activity.note(Doing.RESET, self.index, self.episode)
        result = reset_env(self.env, seed, self.reset_options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
            raise Unfit(
                f"reset() returned {result!r:.100}, without an info, as in the old Gym API.",
                "Return `observation, info`; the info may be an empty dict.",
                "reset",
            )
        self.layout.write(result[0], row)
        self.observation, self.info = result
        self._rows.append(row.copy())
        if self.layout.masked:
            self._write_mask(row)
        elif self._is_new and offers_mask(self.env, self.info):
            self.warnings["masks"] = UNUSED_MASK
        self._began = plant_time(self.env) if self._is_new else None  # to time the very first step
        self._first, self._is_new = row.copy(), False
        self._activity.note(_CALLBACK, self.index, self.episode)
        self.recorder.start(result[0])

    def step(self, action: Any, row: np.ndarray) -> tuple[float, bool, bool]:
        """Write the next observation into `row`; return reward, terminated and ended."""
        self._step += 1
        self._actions.append(action)
        self._activity.note(_STEP, self.index, self.episode, self._step)
        result = self.env.step(action if type(action) is int else _copy(action))
        if type(result) is not tuple or len(result) != 5:
            _check_step(result)
        if self._began is not None:
            if warning := untold_repeats(self.env, self._began):
                self.warnings["sample time"] = warning
            self._began = None
        observation, reward, terminated, truncated, info = result
        self.layout.write(observation, row)
        if type(reward) is not float or not -ABSURD <= reward <= ABSURD:
            reward = as_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = (
                _as_flag(terminated, "terminated"),
                _as_flag(truncated, "truncated"),
            )
        if type(info) is not dict:
            info = _as_info(info)
        self._rows.append(row)
        self._discounted += self._discount * reward
        self._discount *= self._gamma
        self.observation, self._terminated, self.info = observation, terminated, info
        # After a time limit the mask still counts, for the value of what would have followed.
        if self.layout.masked and not terminated and (not truncated or offers_mask(self.env, info)):
            self._write_mask(row, may_be_empty=truncated)
        self.recorder.count(reward)
        if self.recorder.busy:
            self._activity.note(_CALLBACK, self.index, self.episode, self._step)
            self.recorder.watch(action, observation, reward, terminated, truncated, info)
        return reward, terminated, terminated or truncated

    def _write_mask(self, row: np.ndarray, may_be_empty: bool = False) -> None:
        mask = mask_of(self.env, self.info)
        self.layout.masks(row)[:] = read_mask(mask, self.layout.masked, may_be_empty)

    def statistics(self) -> dict[str, Any]:
        """Ask `track` and the callbacks about the episode that has ended."""
        self._activity.note(_CALLBACK, self.index, self.episode, self._step)
        return self.recorder.finish(self._terminated, self.info)

    def finished(self, statistics: dict[str, Any]) -> Finished:
        totals = self.recorder.reward, self.recorder.length, self._terminated
        return Finished(*totals, self._discounted, self._discount, self._first, statistics)

    def play(
        self, policy: PolicySpec, seed: int, most_steps: int, deterministic: bool = True
    ) -> bool:
        """Play one episode. Returns whether it ended within `most_steps`."""
        self.layout = policy.layout
        actor, rng, rows = Actor(policy), np.random.default_rng([seed, 1]), self.layout.empty(1)
        self.reset(seed, rows[0])
        for _ in range(most_steps):
            if self._activity.cancelled:
                raise Cancelled
            self._activity.note(Doing.OUR_WORK, self.index, self.episode, self._step)
            noise = None if deterministic else actor.noise(rng, 1)
            (action,) = guarded_actions(policy, *actor.choose(rows, noise))
            rows = self.layout.empty(1)
            if self.step(action, rows[0])[2]:
                return True
        return False

    def control(self, controller: Any, seed: int, most_steps: int) -> bool:
        """Like `play`, for a function from a raw observation to an action."""
        self.reset(seed, self.layout.empty())
        reset_controller(controller)
        for _ in range(most_steps):
            if self._activity.cancelled:
                raise Cancelled
            if self.step(self.ask(controller), self.layout.empty())[2]:
                return True
        return False

    def ask(self, controller: Any) -> Any:
        """A controller's action for the newest observation."""
        self._activity.note(_CALLBACK, self.index, self.episode, self._step)
        return action_from(controller, self.observation, self.env, self.info)

    def diagnose(self, error: BaseException, source: Source | None = None) -> Failure:
        by_doing: dict[int, Source] = {Doing.CALLBACK: "callback", Doing.OUR_WORK: "learner"}
        whole = self._step <= MOST_REPLAYED
        failure = diagnose(
            error,
            source or by_doing.get(self._activity.read().doing, "environment"),
            REPLAY if whole else "",
            env_index=self.index if self.index >= 0 else None,
            episode=self.episode,
            step=self._step,
            observations=tuple(map(self._show_row, self._rows)),
            actions=tuple(_show(flattened(action)) for action in list(self._actions)[-_SHOWN:]),
            seed=self._seed,
            episode_actions=tuple(flattened(a).tolist() for a in self._actions) if whole else None,
        )
        if isinstance(error, Unfit) and whole and not isinstance(error, BadAction):
            return replace(failure, advice=f"{failure.advice} {REPLAY}")
        return failure

    def _show_row(self, row: np.ndarray) -> str:
        decoded = self.layout.decode(row[None])
        return str(self.layout.nest(lambda part: _show(part.pick(decoded)[0])))


def guarded_actions(policy: PolicySpec, outputs: np.ndarray, choices: np.ndarray) -> list[Any]:
    """The legal action for each environment, unless the policy has gone wrong."""
    actions = policy.actions.legal(choices)
    # Only a Gaussian head leaves its choices unbounded. Other heads would hide wild outputs.
    flat = (choices if isinstance(policy.head, Gaussian) else outputs).ravel()
    if not flat.dot(flat) < ABSURD:
        for row, (output, action) in enumerate(zip(outputs, actions, strict=True)):
            try:
                check_sane(action if np.isfinite(output).all() else np.nan, "action")
            except Unfit as unfit:
                raise BadAction(row, unfit) from None
    return policy.actions.each(actions)


class BadAction(Unfit):
    def __init__(self, row: int, cause: Unfit) -> None:
        super().__init__(
            f"the policy's {cause.message} It was not sent to the environment.",
            "A high learning rate does this, as do huge observations with normalize=False. Try a "
            "lower learning_rate, and finite action limits.",
            cause.field,
            cause.index,
        )
        self.row = row


def as_reward(reward: Any, source: str = "step") -> float:
    if isinstance(reward, np.floating | int) and -ABSURD <= (number := float(reward)) <= ABSURD:
        return number
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Unfit(
            f"{source}() returned the reward {reward!r:.100}, which is not one number.",
            "Return `observation, reward, terminated, truncated, info`, with a float as reward."
            if source == "step"
            else "Return one float for one pair of goals.",
            "reward",
        )
    check_sane(array.item(), "reward")
    return float(array.item())


def _as_flag(value: Any, name: str) -> bool:
    if np.size(value) != 1 or isinstance(value, dict | str):
        raise Unfit(
            f"step() returned {name}={value!r:.100}, which is not one boolean.",
            "Return `observation, reward, terminated, truncated, info`; any() or all() makes one "
            "boolean of several.",
            name,
        )
    return bool(value)


def _copy(action: Any) -> Any:
    return action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)


def _is_info(info: Any) -> bool:
    return info is None or hasattr(info, "items")


def _as_info(info: Any) -> dict[str, Any]:
    if not _is_info(info):
        raise Unfit(f"step() returned the info {info!r:.100}.", "Return a dict, or {}.", "info")
    return dict(info or {})


def _check_step(result: Any) -> None:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise Unfit(
            "step() returned four values, as in the old Gym API.",
            "Return five: `observation, reward, terminated, truncated, info`. The old `done` is "
            "`truncated` at a time limit, and `terminated` otherwise.",
            "step",
        )
    if count != 5:
        raise Unfit(
            f"step() returned {result!r:.100}.",
            "Return `observation, reward, terminated, truncated, info`.",
            "step",
        )


def _show(value: Any) -> str:
    if np.size(value) > 200:
        return f"<array of shape {np.shape(value)}>"
    return np.array2string(np.asarray(value), 10_000, precision=5, separator=", ")
