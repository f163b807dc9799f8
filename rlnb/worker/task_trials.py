"""Trials of `rlnb.check` on whether the task can be learned as it is meant."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, repeat
from statistics import fmean
from typing import Any

import numpy as np

from rlnb._util.wording import listing
from rlnb.envs.labels import labels_of, named_values_of
from rlnb.envs.ode import ODEEnv, next_state_twice, unstable_rate
from rlnb.worker import quitting
from rlnb.worker.guarded_env import GuardedEnv
from rlnb.worker.inspection import SECONDS, Finding, Play, extremes, random_legal

_MOST_ACTIONS = 8  # that are tried one by one


def early_endings(gamma: float, players: list[GuardedEnv]) -> list[Finding]:
    """With negative rewards, an agent learns to reach whatever limit ends the episode."""
    player, space = players[0], players[0].env.action_space
    held = extremes(space).values()
    plays = [Play(player).run(islice(random_legal(space), 1500), SECONDS / 2)]
    plays += [Play(player).run(repeat(a, 300), SECONDS / 2 / len(held)) for a in held]
    episodes = [episode for play in plays for episode in play.episodes]
    longest = max((len(rewards) for rewards, _ in episodes), default=0)
    early = [each for each, ended in episodes if ended and 1 < len(each) < quitting.EARLY * longest]
    if not early:
        return []
    before = np.concatenate([rewards[:-1] for rewards in early])
    usual, final = before.mean(), fmean(rewards[-1] for rewards in early)
    cost = quitting.cost_of_staying(usual, gamma, longest - fmean(map(len, early)))
    # Where the end is a goal, it is right to hurry. A goal's last step is no worse than the others,
    # and random actions seldom reach it.
    by_chance = [ended for _, ended in plays[0].episodes]
    is_limit = quitting.is_setback(final, usual, before.std())
    is_limit |= sum(by_chance) > 0.7 * len(by_chance)
    if not (usual < 0 and -cost / 2 < final <= 0 and is_limit):
        return []
    text = (
        f"Quitting pays: a step earns about {usual:.3g}, and the step that terminates an episode "
        f"{final:.3g}, so ending early saves about {final + cost:.3g}. {quitting.advice(cost)}"
    )
    return [Finding("warning", text)]


def idle_actions(players: list[GuardedEnv]) -> list[Finding]:
    """Play the same seed again with one action changed, and see whether anything else changes."""
    player, space = players[0], players[0].env.action_space
    size = int(np.prod(space.shape or 1))
    elements: list[Any] = list(range(size)) if 1 < size <= _MOST_ACTIONS else [slice(None)]

    def outcome(actions: Iterator[Any], seconds: float) -> tuple[Play, str]:
        play = Play(player).run(actions, seconds)
        # A plant's states tell more, since its reward may see the action where it does not.
        states = [np.asarray(value).tolist() for value in named_values_of(player.env).values()]
        return play, repr(states or (np.array(play.rows).tobytes(), play.rewards))

    first, usual = outcome(islice(random_legal(space), 300), SECONDS / (1 + len(elements)))
    if first.failure or len(first.rewards) < 20:  # A dead time may hide the effect.
        return []
    idle = [
        element
        for element in elements
        if outcome(islice(_varied(space, element), len(first.rewards)), np.inf)[1] == usual
    ]
    if not idle:
        return []
    names = labels_of(player.env).action_names or [f"action[{index}]" for index in range(size)]
    subject = listing(names[each] for each in idle) if len(elements) > 1 else listing(names[:3])
    subject = subject if len(elements) > 1 or labels_of(player.env).action_names else "the action"
    what = "the plant's state" if named_values_of(player.env) else "the observation or the reward"
    text = (
        f"In {len(first.rewards)} steps, {subject} changed nothing in {what}. See that step() or "
        "the dynamics use the action, and that its limits are in the units that they expect."
    )
    return [Finding("warning", text)]


def _varied(space: Any, element: Any) -> Iterator[Any]:
    """The actions of `random_legal(space)`, with other values for one element."""
    for usual, other in zip(random_legal(space), random_legal(space, 1), strict=True):
        if isinstance(element, slice):
            yield other
        else:
            usual.flat[element] = other.flat[element]
            yield usual


def integration(players: list[GuardedEnv]) -> list[Finding]:
    """Whether an ODEEnv's fixed step suits its plant."""
    player, plant = players[0], getattr(players[0].env, "unwrapped", None)
    if not isinstance(plant, ODEEnv):
        return []
    found = _instability(player, plant) + _inaccuracy(player, plant)
    return [finding for finding in found if finding.level == "problem"][:1] or found[:1]


def _instability(player: GuardedEnv, plant: ODEEnv) -> list[Finding]:
    """Finer steps cannot show this: they may blow up too, and `terminate` hides the growth."""
    own, row = random_legal(plant.action_space, 1), player.layout.empty()
    rates, ended, is_fatal, deadline = [], True, False, time.perf_counter() + SECONDS / 2
    with suppress(Exception, SystemExit):  # `random_actions` reports failures.
        for step, action in enumerate(islice(random_legal(player.env.action_space), 300)):
            if ended:
                player.reset(step, row)
            rates.append(unstable_rate(plant, next(own)))
            _, terminated, ended = player.step(action, row)
            is_fatal |= terminated and rates[-1] > 0
            if time.perf_counter() > deadline:
                break
    if not (count := np.count_nonzero(rates)):
        return []
    text = (
        f"RK4 is unstable at this step size in {count} of {len(rates)} states tried: the plant has "
        f"a time scale of {1 / max(rates):.3g} s, so errors grow from step to step. Use "
        f'substeps={math.ceil(max(rates) * plant.sample_time)} or more, or solver="LSODA".'
    )
    # A plant that is stiff only in passing, as with friction at rest, may come to little harm.
    return [Finding("problem" if is_fatal or count > len(rates) / 4 else "warning", text)]


def _inaccuracy(player: GuardedEnv, plant: ODEEnv) -> list[Finding]:
    """RK4 can be stable at a step that is far too long, and then it is wrong without a sign."""
    samples, own = [], random_legal(plant.action_space, 1)

    def actions() -> Iterator[Any]:
        for action in islice(random_legal(player.env.action_space), 40):
            yield action
            if sample := next_state_twice(plant, next(own)):
                samples.append(sample)

    if Play(player).run(actions(), SECONDS / 2).failure or not samples:
        return []
    start, coarse, fine = map(np.array, zip(*samples, strict=True))
    moved = np.ptp(np.vstack([start, fine]), axis=0) + 1e-9 * np.abs(fine).max(axis=0)
    errors = np.abs(coarse - fine) / np.where(moved, moved, 1)
    # One bad sample may be a jump in the dynamics, which no step size follows exactly.
    typical = np.quantile(errors, 0.75, axis=0)
    if (error := typical.max()) < 0.01:
        return []
    at = errors[:, (state := int(typical.argmax()))].argmax()
    name = list(ODEEnv.named_values(plant))[state]
    text = (
        f"RK4 is wrong at this step size: after one sample of {plant.sample_time:g} s it gives "
        f"{name} = {coarse[at, state]:.4g}, where finer steps give {fine[at, state]:.4g}. Raise "
        'substeps, or use solver="LSODA".'
    )
    return [Finding("problem" if error > 0.1 else "warning", text)]
