"""Findings on the task and on the course of the reward."""

import math

import numpy as np

from rlnb.analysis.health.evidence import FEWEST, SURE, Evidence, Finding, figure, lead, mean
from rlnb.worker import quitting


def no_signal(run: Evidence) -> Finding | None:
    rewards = run.rewards[np.isfinite(run.rewards)]
    advice = (
        "Reward each step for getting closer to the goal, or start some episodes near it, so that "
        "exploring shows which way is better."
    )
    if not run.has_had_time or run.settings.get("start_from"):
        return None
    if len(rewards) < FEWEST // 2:
        steps, spreads = run.updates["step_reward"], run.updates["step_reward_spread"]
        if not len(rewards) and len(steps) >= 4 and (spreads == 0).all() and not np.ptp(steps):
            return Finding("no signal", f"Every step has earned {figure(steps[0])}.", advice)
        return None
    usual = float(np.median(rewards))
    differs = ~np.isclose(rewards, usual, rtol=1e-6, atol=0)
    if max(differs.mean(), differs[run.late].mean()) > 0.05 or differs[: 2 * FEWEST].mean() > 0.1:
        return None
    count = f"All but {differs.sum():,} of" if differs.any() else "All"
    message = f"{count} {len(rewards):,} episodes earned exactly {figure(usual)}."
    return Finding("no signal", f"{message} There is next to nothing to learn from.", advice)


def quitting_pays(run: Evidence) -> Finding | None:
    lengths, late, start = run.episodes["length"], run.late, slice(2 * FEWEST)
    if not run.can_judge or not mean(run.rewards[late]) < 0:
        return None
    longest = np.fmax.reduce(lengths)
    early = (run.episodes["terminated"] == 1) & (lengths < quitting.EARLY * longest)
    final, usual = mean(run.recent("final_reward")), mean(run.recent("step_reward"))
    if (share := early[late].mean()) < 0.3 or final > 0:  # A bonus at the end marks a goal.
        return None
    quit_, stayed = run.rewards[late][early[late]], run.rewards[~early]
    has_shortened = lead(lengths[run.start], lengths[late]) > SURE and run.has_progressed
    if not (has_shortened or lead(quit_, stayed) > SURE):
        return None
    # Where the end is a goal, it is right to hurry. These tell a limit from a goal.
    baseline = mean(run.baseline["terminated"])
    if math.isnan(final):
        per_step = run.rewards / lengths
        ends_badly = lead(per_step[~early], per_step[early]) > SURE
    else:
        ends_badly = quitting.is_setback(final, usual, mean(run.recent("step_reward_spread")))
    ends_by_chance = (run.episodes["terminated"][start] == 1).mean() >= 0.7
    if final > usual + abs(usual) / 2:  # A quick learner reaches a goal in its first episodes, too.
        ends_by_chance &= mean(lengths[start]) < 0.4 * longest
    if not (baseline < share - 0.25 if baseline >= 0 else ends_badly or ends_by_chance):
        return None
    others = f", against {baseline:.0%} under the baseline" if baseline >= 0 else ""
    at_first = mean(run.rewards[start]) / mean(lengths[start])
    return Finding(
        "quitting pays",
        f"Rewards are negative, so an episode that ends early loses less. {share:.0%} of the "
        f"latest episodes end early{others}, after {_span(run, mean(lengths[late][early[late]]))} "
        f"on average; the longest had {longest:,.0f}.",
        quitting.advice(quitting.cost_of_staying(at_first, run.algorithm.get("gamma", 1), longest)),
    )


def short_horizon(run: Evidence) -> Finding | None:
    if not run.can_judge or (horizon := _horizon(run)) == math.inf:
        return None
    gamma, part = run.algorithm["gamma"], slice(None) if run.is_stalled else run.late
    length = mean(run.episodes["length"][part])
    seen, whole = (
        mean(np.abs(run.episodes[name][part])) for name in ("discounted_reward", "reward")
    )
    sight = f"gamma={gamma:g} looks about {_span(run, horizon)} ahead"
    if gamma and seen < whole * min(0.05, 0.2 * horizon / length):  # far less than an even spread
        delay = min(length, math.log(seen / whole or 1e-300) / math.log(gamma))
        message = (
            f"Most of the reward comes about {_span(run, delay)} into an episode, but {sight}."
        )
    elif run.is_stalled and length >= 10 * horizon:
        delay = length / 4
        message = f"Episodes last {_span(run, length)}, but {sight}. The plant may be slower."
    else:
        return None
    wanted = 1 - float(f"{1 / max(delay, 2):.1g}")
    advice = f"Start a new run with gamma={wanted:.8g}, or with a longer sample time."
    return Finding("short horizon", message, advice)


def forgot(run: Evidence) -> Finding | None:
    if not run.can_judge:
        return None
    now = best = part = run.last(0.1)
    while (part := run.last(0.1, (part.start + part.stop) // 2)).start > 0:
        best = max(best, part, key=lambda each: mean(run.rewards[each]))
    first, then, last = run.rewards[run.start], run.rewards[best], run.rewards[now]
    drop, fall = mean(then) - mean(last), mean(first) - mean(last)
    has_risen = min(lead(then, first), lead(then, last)) >= SURE + 1
    if not (has_risen and drop >= 0.4 * (mean(then) - mean(first))):
        # A warm start has no rise to measure the fall by.
        is_far = fall > max(abs(mean(first)) / 2, 3 * np.nanstd(first))
        if not (run.is_warm and is_far and lead(first, last) >= SURE + 1):
            return None
        then, best = first, run.start
    return Finding(
        "forgot",
        f"The reward reached {figure(mean(then))} around step {mean(run.steps[best]):,.0f}, and "
        f"has fallen to {figure(mean(last))}.",
        'Use run.policy("best"). A learning rate that falls, as with final_learning_rate=0, makes '
        "a run steadier."
        if run.algorithm
        else "Use the policy from that step.",
    )


def evaluation_differs(run: Evidence) -> Finding | None:
    steps = run.evaluations["step"]
    if not len(steps) or not run.can_judge:
        return None
    played = run.evaluations["reward"][steps == steps[-1]]
    trained = run.rewards[run.last(0.1, int(np.searchsorted(run.steps, steps[-1], "right")))]
    gap = mean(trained) - mean(played)
    if lead(trained, played) < SURE or gap < max(0.3 * run.gain, np.nanstd(trained)):
        return None
    advice = (
        "The policy may need its exploration noise. rlnb.evaluate(run.policy(), env, "
        "deterministic=False) tells; if so, train for longer or with a lower ent_coef."
    )
    if run.settings.get("eval_env") or run.settings.get("eval_env_kwargs"):
        advice = "Evaluation has an environment of its own. Let training cover its conditions too."
    message = (
        f"The evaluation at step {steps[-1]:,.0f} earned {figure(mean(played))}, while training "
        f"earned {figure(mean(trained))}."
    )
    return Finding("evaluation differs", message, advice)


def no_progress(run: Evidence) -> Finding | None:
    if not run.is_stalled:
        return None
    late = run.rewards[run.late]
    first = run.rewards[: max(FEWEST, run.count // 10)]
    baseline = run.baseline["reward"]
    others = f" The baseline earns {figure(mean(baseline))}." if len(baseline) else ""
    return Finding(
        "no progress",
        f"After {run.status.steps:,} steps the reward is {figure(mean(late))}, and at the start it "
        f"was {figure(mean(first))}; episodes scatter by {figure(np.nanstd(late))}.{others}",
        "See whether the action can move the reward at all, and whether the observation shows "
        "what a controller needs: rlnb.simulate with a simple controller tells both. If so, give "
        "it more steps.",
    )


def unfinished(run: Evidence) -> Finding | None:
    status, planned = run.status, run.settings.get("steps")
    has_all = not isinstance(planned, int) or status.steps >= planned
    cut_short = status.state == "stopped" or (status.state == "finished" and has_all)
    if not (cut_short and run.can_judge and run.has_progressed):
        return None
    late, before = run.rewards[run.late], run.rewards[run.last(0.25, run.late.start)]
    if lead(late, before) < 2 or mean(late) - mean(before) < 0.05 * run.gain:
        return None
    more = f"steps={2 * (planned or 0):_}" if has_all and not run.is_recorded else ""
    return Finding(
        "unfinished",
        f"The reward was still rising at the end, from {figure(mean(before))} to "
        f"{figure(mean(late))}.",
        "Train for longer." if run.is_recorded else f"Go on with run.resume({more}).",
    )


def _horizon(run: Evidence) -> float:
    gamma: float = run.algorithm.get("gamma", 1)
    return 1 / (1 - gamma) if gamma < 1 else math.inf


def _span(run: Evidence, steps: float) -> str:
    seconds = run.policy and run.policy.labels.sample_time
    return f"{steps:,.0f} steps" + (f" ({figure(steps * seconds)} s)" if seconds else "")
