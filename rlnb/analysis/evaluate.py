"""`evaluate`: how well a policy or a controller does."""

import copy
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from rlnb._util.arguments import flag, whole
from rlnb.config.env import check_env_kwargs, check_reset_options, check_wrappers
from rlnb.policy.observations import Layout
from rlnb.policy.policy import Policy
from rlnb.stats.recorder import check_callbacks, check_track, unknown_track
from rlnb.store.rows import Row
from rlnb.store.tables import COLUMNS
from rlnb.worker.controller import check_controller, check_spaces, warn_of_labels
from rlnb.worker.env_factory import is_instance, make_env
from rlnb.worker.guarded_env import Finished, GuardedEnv

if TYPE_CHECKING:
    import pandas as pd

_GAMMA = 0.99  # for the discounted reward of a controller, which has none of its own


def evaluate(
    policy: Any,
    env: Any,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    reset_options: dict[str, Any] | None = None,
    track: Any = None,
    callbacks: Any = None,
    deterministic: bool = True,
    max_steps: int = 100_000,
) -> "pd.DataFrame":
    """Play episodes in this process, and return a table like `run.episodes`.

    Args:
        policy: A `Policy`, or any function from an observation to an action, whose `reset()` is
            called before each episode if it has one.
        env, env_kwargs, wrappers, reset_options, track, callbacks: As for `train`.
        episodes: How many. Episode `i` is reset with `seed + i`, whatever the policy.
        deterministic: False for a `Policy` to explore as in training.
        max_steps: An episode that has not ended by then is cut, with a warning.
    """
    from rlnb.store.frames import to_frame

    check_controller("policy", policy)
    episodes, seed = whole("episodes", episodes), whole("seed", seed, 0)
    max_steps, deterministic = whole("max_steps", max_steps), flag("deterministic", deterministic)
    own: dict[str, Any] = {
        "reset_options": check_reset_options(reset_options),
        "track": check_track(track),
        "callbacks": copy.deepcopy(check_callbacks(callbacks)),
    }
    rows, steps, began = [], 0, time.perf_counter()
    with opened(env, env_kwargs, wrappers) as made:
        if isinstance(policy, Policy):
            check_spaces(policy, made)
            warn_of_labels("The policy", policy, made)
            player = GuardedEnv(made, policy.spec.layout, gamma=policy.spec.gamma, **own)
            play = partial(player.play, policy.spec, deterministic=deterministic)
        else:
            player = GuardedEnv(made, Layout(made.observation_space), gamma=_GAMMA, **own)
            play = partial(player.control, policy)
        for number in range(episodes):
            if not play(seed + number, max_steps):
                warnings.warn(f"An episode was cut at max_steps={max_steps:,}.", stacklevel=2)
            done = player.finished(player.statistics())
            steps += done.length
            rows.append(episode_row(number, steps, time.perf_counter() - began, done))
    for name, hint in player.recorder.unseen.items():
        raise unknown_track(name, hint)
    return to_frame(rows, COLUMNS["episodes"])


def episode_row(number: int, steps: int, seconds: float | None, done: Finished) -> Row:
    """A row like those of `run.episodes`, for an episode that was played without a critic."""
    built_in = number, steps, seconds, 0, 0, *done[:3], None, done.discounted_reward
    return dict(zip(COLUMNS["episodes"], built_in, strict=True)) | done.statistics


@contextmanager
def opened(env: Any, env_kwargs: dict[str, Any] | None, wrappers: Any) -> Iterator[Any]:
    """An instance is used as it is, and left open."""
    check_env_kwargs(env, env_kwargs or {})
    wrappers = check_wrappers(wrappers)
    if is_instance(env):
        yield make_env(lambda: env, wrappers=wrappers)
        return
    made = make_env(env, env_kwargs, wrappers)
    try:
        yield made
    finally:
        getattr(made, "close", lambda: None)()
