"""Where the goals lie in an observation that follows Gymnasium-Robotics' convention."""

import numpy as np

from rlnb.policy.observations import Layout
from rlnb.policy.spaces import Unfit

GOALS_PER_STEP = 4  # that hindsight adds, as in Andrychowicz et al., 2017


def goal_columns(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The columns of a row that hold the achieved goal, and those that hold the desired one."""
    achieved, desired = (
        [part for part in layout.parts if part.path[:1] == (key,)]
        for key in ("achieved_goal", "desired_goal")
    )
    forms = [
        [(p.path[1:], p.shape, p.kind == "image", str(p.counts), str(p.starts)) for p in parts]
        for parts in (achieved, desired)
    ]
    if not achieved or forms[0] != forms[1]:
        raise Unfit(
            'hindsight=True needs a Dict observation with an "achieved_goal" and a "desired_goal" '
            f"of the same form, but observation_space is {layout.space}.",
            "Add the two, and a method compute_reward(achieved_goal, desired_goal, info).",
            "observation_space",
        )
    sources, targets = (np.hstack(list(map(layout.columns, each))) for each in (achieved, desired))
    return sources, targets
