"""Under negative rewards it pays to end an episode early. `check` and `health` both look for it."""

EARLY = 0.9  # of the longest episode


def is_setback(final: float, usual: float, spread: float) -> bool:
    """Whether the step that terminates earns less than the others. At a goal it does not."""
    return bool(final < usual - 0.5 * spread - 1e-6 * abs(usual))


def cost_of_staying(step_reward: float, gamma: float, longest: float) -> float:
    """An agent looks past a time limit, as far as gamma lets it."""
    return abs(step_reward) * (1 / (1 - gamma) if gamma < 1 else longest)


def advice(cost: float) -> str:
    penalty = float(f"{-2 * cost:.1g}")
    return (
        "Unless ending is the goal, give the step that terminates a reward of about "
        f"{penalty:,.12g}, or add a constant that makes every reward positive."
    )
