"""The trials behind `rlnb.check`. They run in a worker, on two copies of the environment."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_reset_options, check_reset_seed_determinism

from rlnb.policy.actions import actions_of, flattened, groups
from rlnb.policy.observations import Layout
from rlnb.stats.recorder import unknown_track
from rlnb.store.failure import Failure
from rlnb.worker.guarded_env import REPLAY, GuardedEnv
from rlnb.worker.hindsight import diagnosing_goals, reward_mismatch

SECONDS = 1.5  # for a trial, beyond its first step: a slow simulator gets fewer steps
_LARGE = 1e6
_FEWEST_LEVELS = 50  # that a signal's range needs in its float type


class Finding(NamedTuple):
    level: str  # "ok", "printed", "warning" or "problem"
    text: str
    failure: Failure | None = None


class Play:
    """Steps a player through given actions, and keeps what came back."""

    def __init__(self, player: GuardedEnv) -> None:
        self.player, self.layout = player, player.layout
        self.rows: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.statistics: list[dict[str, Any]] = []
        self.episodes: list[tuple[list[float], bool]] = []  # rewards, and whether it terminated
        self.failure: Failure | None = None

    def run(self, actions: Iterator[Any], seconds: float, seed: int = 0) -> "Play":
        began, ended = time.perf_counter(), True
        try:
            for action in actions:
                if ended:
                    self.player.reset(seed + len(self.statistics), self._row())
                reward, terminated, ended = self.player.step(self._allowed(action), self._row())
                self.rewards.append(reward)
                if ended:
                    self.statistics.append(self.player.statistics())
                    self.episodes.append((self.rewards[-self.player.recorder.length :], terminated))
                if time.perf_counter() - began > seconds:
                    break
        except (Exception, SystemExit) as error:
            failure = self.player.diagnose(error)
            # There is no run to replay or resume, so the advice on that does not apply.
            self.failure = replace(failure, advice=failure.advice.removesuffix(REPLAY).strip())
        self.seconds = time.perf_counter() - began
        return self

    def _allowed(self, action: Any) -> Any:
        """The action, with the next allowed value in place of each that the mask forbids."""
        if not self.layout.masked:
            return action
        actions, mask = actions_of(self.player.env.action_space), self.layout.masks(self.rows[-1])
        choices = actions.choices(flattened(action)[None])
        for element, group in enumerate(groups(actions.counts)):
            options = np.flatnonzero(mask[group])
            choices[0, element] = options[options.searchsorted(choices[0, element]) % len(options)]
        return actions.each(actions.legal(choices))[0]

    def _row(self) -> np.ndarray:
        self.rows.append(self.layout.empty())
        return self.rows[-1]


def random_legal(space: Any, seed: int = 0) -> Iterator[Any]:
    actions, rng = actions_of(space), np.random.default_rng(seed)
    while True:
        rest = rng.uniform(-1, 1, actions.size - len(actions.counts))
        choices = np.hstack([rng.integers(np.array(actions.counts, int)), rest])
        yield actions.each(actions.legal(choices[None]))[0]


def extremes(space: Any) -> dict[str, Any]:
    actions = actions_of(space)
    low, high = np.full(actions.size, -3.0), np.full(actions.size, 3.0)  # clipped to limits
    low[: len(actions.counts)], high[: len(actions.counts)] = 0, np.array(actions.counts) - 1
    corners = {"lowest": low, "highest": high, "middle": (low + high) // 2}
    if actions.size > 1:
        odd = np.arange(actions.size) % 2 == 1
        corners |= {"low-high": np.where(odd, high, low), "high-low": np.where(odd, low, high)}
    return {name: actions.each(actions.legal(c[None]))[0] for name, c in corners.items()}


def random_actions(players: list[GuardedEnv]) -> list[Finding]:
    player = players[0]
    most = min(3000, 10**8 // player.layout.row_size)
    play = Play(player).run(islice(random_legal(player.env.action_space), most), SECONDS)
    if play.failure:
        return [Finding("problem", "Random legal actions fail.", play.failure)]
    steps, episodes = len(play.rewards), len(play.statistics)
    speed = f"{steps / play.seconds:,.0f} steps a second"
    findings = [Finding("ok", f"Random actions: {steps:,} steps, {episodes} episodes, {speed}.")]
    findings += _ranges(play)
    findings += (Finding("warning", text) for text in player.warnings.values())
    if not episodes:
        text = (
            f"No episode ended in {steps:,} steps, so track and on_episode_end were not tried. "
            "Plots need episodes: if none ever ends, wrap the environment in "
            "gymnasium.wrappers.TimeLimit."
        )
        return [*findings, Finding("warning", text)]
    for name, hint in player.recorder.unseen.items():
        findings.append(Finding("problem", str(unknown_track(name, hint))))
    if names := sorted({name for statistics in play.statistics for name in statistics}):
        findings.append(Finding("ok", f"Statistics: {', '.join(names)}."))
    return findings


def _ranges(play: Play) -> Iterator[Finding]:
    decoded = play.layout.decode(np.array(play.rows))
    for part in play.layout.parts:
        space, values = part.pick(play.layout.space), part.pick(decoded)
        if not isinstance(space, spaces.Box) or part.kind == "image":
            continue
        slack = 1e-5 * np.abs(values)
        if (outside := (values + slack < space.low) | (values - slack > space.high)).any():
            at = tuple(map(int, np.argwhere(outside)[0]))
            name = f"{part.name}{list(at[1:])}"
            yield Finding("warning", f"{name} was {values[at]:.6g}, which is outside its space.")
        spread, step = np.ptp(values, axis=0), np.spacing(np.abs(values).max(axis=0))
        if (coarse := (spread > 0) & (spread < _FEWEST_LEVELS * step)).any():
            at = tuple(map(int, np.argwhere(coarse)[0]))
            yield Finding(
                "warning",
                f"{part.name}{list(at)} moves by {spread[at]:.3g} around {values[0][at]:.6g}, "
                f"where {values.dtype} has steps of {step[at]:.3g}. Subtract the offset, or give "
                "observation_space dtype=np.float64.",
            )


def read_as(layout: Layout, players: list[GuardedEnv]) -> list[Finding]:
    """Have the later trials read observations as the learner will."""
    for player in players:
        player.layout = layout
    return []


def raw_sizes(players: list[GuardedEnv]) -> list[Finding]:
    """For an agent that was told not to scale what it is given."""
    play = Play(players[0]).run(islice(random_legal(players[0].env.action_space), 300), SECONDS)
    observations, findings = play.layout.vectors(np.array(play.rows)), []
    for name, values in (("Observations", observations), ("Rewards", np.array(play.rewards))):
        if (size := np.abs(values).max(initial=0)) > _LARGE:
            text = f"{name} reach {size:.3g}. Rescale, or set normalize=True."
            findings.append(Finding("warning", text))
    return findings


def extreme_actions(players: list[GuardedEnv]) -> list[Finding]:
    held = extremes(players[0].env.action_space)
    for name, action in held.items():
        play = Play(players[0]).run(repeat(action, 1000), SECONDS / len(held))
        if play.failure:
            return [
                Finding("problem", f"Holding the {name} action, {action}, fails.", play.failure)
            ]
    return [Finding("ok", "Actions held at their limits give sane values.")]


def goal_rewards(players: list[GuardedEnv]) -> list[Finding]:
    """For hindsight, which takes `compute_reward` for the reward."""
    play = Play(players[0]).run(islice(random_legal(players[0].env.action_space), 1), SECONDS)
    with diagnosing_goals():
        warning = reward_mismatch(players[0], play.rewards[0])
    return [Finding("warning", warning)] if warning else []


def seeding(players: list[GuardedEnv]) -> list[Finding]:
    """A used copy and a fresh one must agree, or results will depend on the workers."""
    space = players[0].env.action_space
    first = Play(players[0]).run(islice(random_legal(space, 1), 300), SECONDS / 2, seed=7)
    actions = islice(random_legal(space, 1), len(first.rewards))
    # Numbered copies may be meant to differ, so such a copy is compared with itself.
    second = Play(players[0 if players[0].numbered else 1]).run(actions, float("inf"), seed=7)
    if failure := first.failure or second.failure:
        return [Finding("problem", "Random legal actions fail.", failure)]
    if first.rewards == second.rewards and np.array_equal(first.rows, second.rows):
        return [Finding("ok", "The same seed and actions give the same episodes.")]
    text = (
        "The same seed and actions give different episodes, so runs will not repeat, and neither "
        "will failures. Call super().reset(seed=seed), draw from self.np_random, and keep no "
        "state across resets."
    )
    return [Finding("problem", text)]


def gymnasium_rules(players: list[GuardedEnv]) -> list[Finding]:
    """What other libraries expect. Training here works without it, so these only warn."""
    env = players[1].env
    if not isinstance(env, gymnasium.Env):
        return [Finding("warning", "The environment is not a subclass of gymnasium.Env.")]
    if players[1].reset_options is not None:
        return []  # Gymnasium's checks would reset it without them.
    try:
        with warnings.catch_warnings(action="ignore"):
            check_reset_options(env)
            check_reset_seed_determinism(env)
    except Exception as error:
        return [Finding("warning", f"Gymnasium's checker says: {error}")]
    return [Finding("ok", "Gymnasium's checks of reset() pass.")]


TRIALS = (random_actions, extreme_actions, seeding, gymnasium_rules)
