"""Findings on what the agent sees, does and estimates, from the signs in `updates`."""

import math

import numpy as np

from rlnb._util.wording import listing
from rlnb.analysis.health.evidence import (
    FEWEST,
    SURE,
    Evidence,
    Finding,
    figure,
    lead,
    mean,
    median,
)
from rlnb.policy.actions import Choices, Mixed, Ranges, pieces_of
from rlnb.policy.exploration import LOG_ROOT_2PI

_FEW_INPUTS = 20  # With more, a working robot may well have some that never change.


def stuck_action(run: Evidence) -> Finding | None:
    if not (run.has_had_time and run.policy and run.updates.length >= 3):
        return None
    columns = (name.rpartition(".") for name in run.updates.columns)
    names = [name for name, _, sign in columns if name and sign in ("at_limits", "mode_share")]
    names = names[-run.policy.actions.size :]  # A resume may have renamed them.
    found = [
        _range(run, actions, name, index)
        if isinstance(actions, Ranges)
        else _choice(run, actions, name, index)
        for _, actions, _, place in pieces_of(run.policy.actions)
        for index, name in enumerate(names[place])
    ]
    # Full speed may well be right, as long as another action steers and the agent does well.
    ahead = lead(run.rewards[run.late], run.baseline["reward"])
    if ahead > 0 or not (all(found) or run.is_stalled or ahead < -SURE):
        return None
    if not (stuck := [each for each in found if each]):
        return None
    return Finding("stuck action", " ".join(message for message, _ in stuck[:3]), stuck[0][1])


def _range(run: Evidence, actions: Ranges, name: str, index: int) -> tuple[str, str] | None:
    low, high, radius = actions.low[index], actions.high[index], actions.radius[index]
    means, spreads = run.recent(f"{name}.mean"), run.recent(f"{name}.spread")
    if not (len(means) and radius):
        return None
    centre, spread = mean(means), math.sqrt(mean(spreads**2) + means.var())
    limit, side = (high, "upper") if high - centre < centre - low else (low, "lower")
    # Bang-bang control is at its limits too, but it moves between them.
    if abs(limit - centre) < 0.15 * radius and spread < 0.25 * radius:
        return (
            f"{name} sits at its {side} limit, {run.quantity(name, limit)}: its mean is "
            f"{run.quantity(name, centre)}.",
            "See whether that is really best under the reward, by its signs and weights, and "
            "whether the limit leaves the actuator enough room. If not, lower learning_rate.",
        )
    if spread < 0.002 * radius and run.is_stalled:
        return (
            f"{name} hardly changes from {run.quantity(name, centre)}.",
            "Let it explore more, and see that the observation shows what it should react to.",
        )
    at_first = mean(np.abs(run.rewards[:FEWEST]))
    late = run.rewards[run.late]
    # Where the agent's own noise makes the reward, it hardly matters how an episode starts.
    is_drowned = at_first > 5 * abs(mean(late)) > 15 * np.nanstd(late) if run.can_judge else False
    sliver = 0.25 if is_drowned else 0.15 if run.is_stalled else 0.03
    if spread < sliver * radius and mean(run.recent(f"{name}.at_limits")) < 1e-3:
        used = max(low, centre - 2 * spread), min(high, centre + 2 * spread)
        return (
            f"{name} may range from {run.quantity(name, low, high)}, but the agent uses only "
            f"{run.quantity(name, *used)}, exploration included.",
            "Exploration is a share of the range, and may drown the part that is useful. Narrow "
            "the action's limits to that part.",
        )
    return None


def _choice(run: Evidence, actions: Choices, name: str, index: int) -> tuple[str, str] | None:
    modes, share = run.recent(f"{name}.mode"), mean(run.recent(f"{name}.mode_share"))
    count = actions.counts[index]
    by_chance = np.nan_to_num(mean(run.recent("epsilon"))) * (1 - 1 / count)
    if count < 2 or not share > max(0.8, 0.98 - by_chance) or np.ptp(modes):
        return None
    assert run.policy
    value = f"{modes[0]:g}"
    if (choices := run.policy.labels.action_choices) and len(choices[0]) == 1:
        value = run.quantity(name, *choices[int(modes[0] - actions.starts[0])])
    return (
        f"{name} is {value} in {share:.0%} of the steps, whatever the agent observes.",
        "See whether that is really best under the reward, by its signs and weights. If not, "
        "lower learning_rate.",
    )


def steps_too_large(run: Evidence) -> Finding | None:
    if len(run.updates["step"]) < 4 or "learning_rate" not in run.algorithm:
        return None
    # After a collapse the policy no longer moves, so a run without progress is judged by its worst.
    kls, clips = run.updates["approx_kl"], run.updates["clip_fraction"]
    parts = np.array_split(np.arange(len(kls)), min(len(kls) // 4, 8))
    for part in reversed(parts if run.is_stalled else parts[len(parts) // 2 :]):
        kl, clipped = mean(kls[part]), mean(clips[part])
        if (kl > 0.1 or clipped > 0.4) and median(kls[part]) > 0.02:  # and not just one jolt
            rate = float(f"{mean(run.updates['learning_rate'][part]) / 10:.1g}")
            change = run.change(learning_rate=min(rate, 1e-3) if rate > 0 else 3e-4, target_kl=0.02)
            return Finding(
                "steps too large",
                f"An update moves the policy by a KL of {kl:.2g}, where about 0.01 is usual, and "
                f"{clipped:.0%} of the samples are clipped.",
                f"Train with {change}.",
            )
    return None


def blind_critic(run: Evidence) -> Finding | None:
    if not run.can_judge or not run.algorithm:
        return None
    returns = run.episodes["discounted_reward"]
    q0, real = mean(run.episodes["q0"][run.late]), mean(returns[run.late])
    gap, explained = abs(q0 - real), median(run.recent("explained_variance"))
    # The real return ends in the critic's own estimate, so it is no measure once that runs away.
    size = min(mean(np.abs(returns[run.late])), mean(np.abs(run.rewards[run.late])))
    estimate = f"It expects a return of {figure(q0)} (q0), and {figure(real)} comes."
    # A solved task leaves little variance to explain, so that alone says nothing.
    if explained < 0.1 and (run.is_stalled or gap > 0.6 * size):
        message = f"The critic explains {max(explained, 0):.0%} of the variance of its targets."
    elif gap > 0.8 * max(size, mean(np.abs(returns[run.start]))):
        message = "The critic's estimate is far from the real return."
    else:
        return None
    if run.algorithm.get("normalize", True) not in (True, "rewards"):
        advice = "Start a new run with normalize=True, so that the reward's units do not matter."
    elif run.algorithm.get("critic_learning_rate") not in (None, "auto"):
        advice = "Leave critic_learning_rate out, or bring it closer to the actor's."
    elif isinstance(rate := run.algorithm.get("learning_rate"), float) and rate < 1e-4:
        advice = f"Raise learning_rate from {rate:g}, at which a critic takes very long."
    elif gap > size:
        advice = (
            "Lower learning_rate, since a critic that learns too quickly chases its own errors."
        )
    else:
        advice = (
            "The observation may lack what decides the reward. Add that, such as the set point."
        )
    return Finding("blind critic", f"{message} {estimate}", advice)


def exploration_gone(run: Evidence) -> Finding | None:
    if not (run.is_stalled and run.policy) or isinstance(run.policy.actions, Mixed):
        return None
    actions, entropy = run.policy.actions, median(run.recent("entropy"))
    if isinstance(actions, Choices):
        most = sum(map(math.log, actions.counts))
        evidence = f"the entropy is {entropy:.2g} of at most {most:.2g}"
        is_gone, remedy = entropy < 0.1 * most, "ent_coef=0.05 and a lower learning_rate"
        if (epsilon := median(run.recent("epsilon"))) < 0.01:
            evidence = f"only {epsilon:.1%} of the actions are random"
            is_gone, remedy = True, "exploration_final_eps=0.05"
    else:
        noise = math.exp(entropy / actions.size - LOG_ROOT_2PI - 0.5)
        noise = run.algorithm.get("noise_std", noise)
        evidence = f"the noise on an action is {noise / 2:.2%} of its range"
        remedies = {
            "noise_std": "noise_std=0.2",
            "target_entropy": 'ent_coef="auto" and a higher target_entropy',
            "log_std_init": "log_std_init=-0.5 and ent_coef=0.01",
        }
        remedy = next(
            (text for key, text in remedies.items() if key in run.algorithm), "more noise"
        )
        is_gone = noise < 0.03
    if not is_gone:
        return None
    message = f"The agent has stopped exploring before any progress: {evidence}."
    return Finding("exploration gone", message, f"Start a new run with {remedy}.")


def dead_input(run: Evidence) -> Finding | None:
    inputs, copies = run.inputs, run.settings.get("n_envs", 1)
    # Within one episode a set point is constant and a clock grows, and both are fine.
    episodes = np.count_nonzero(run.steps > inputs["step"] - inputs["steps_seen"]) if inputs else 0
    if not (inputs and run.has_had_time and episodes >= 2 * copies + FEWEST):
        return None
    tells_constants = inputs["size"] <= _FEW_INPUTS or run.is_stalled
    constant, growing = [], []
    for name, seen in inputs["one_way"].items():
        first, last = seen["first"], seen["last"]
        if not seen["moves"] and tells_constants:
            constant.append(f"{name} is always {run.quantity(name, first)}")
        elif seen["moves"] >= copies + FEWEST // 2:
            way = "grows" if last > first else "falls"
            span = run.quantity(name, first, last)
            growing.append(f"{name} only ever {way}, from {span}, across episodes")
    if not (dead := growing + constant):
        return None
    if len(dead) > 4:
        dead[3:] = [f"{len(dead) - 3} more are like that"]
    advice = "If it should vary, see that reset() and step() update it. Otherwise leave it out."
    if growing:
        advice = "The agent keeps meeting values that it has never seen. Reset it, or leave it out."
    return Finding("dead input", f"In the observation, {listing(dead)}.", advice)
