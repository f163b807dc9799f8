"""What the files in release/release-* were made from, and are now compared with."""

import numpy as np
from gymnasium import spaces

import rlnb


def probes(space):
    """Eight observations that depend on no generator, so that they stay the same for good."""
    return [_probe(space, number) for number in range(8)]


def _probe(space, number):
    if isinstance(space, spaces.Dict):
        return {name: _probe(part, number) for name, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return number % space.n
    wave = np.sin(1.7 * (number + 1) * np.arange(1, np.prod(space.shape) + 1)).reshape(space.shape)
    return (127 * (1 + wave) if space.dtype == np.uint8 else 2 * wave).astype(space.dtype)


def actions_in_turn(policy):
    """Flat actions for the probes, as the steps of one episode."""
    policy.reset()
    space, seen = policy.action_space, probes(policy.observation_space)
    mask = {"mask": [True, True]} if policy.takes_mask else {}
    return [spaces.flatten(space, policy(observation, **mask)).tolist() for observation in seen]


def public_names():
    """Each public class and function, by its module and name."""
    return {
        (module.__name__, name): getattr(module, name)
        for module in (rlnb, rlnb.envs, rlnb.panels, rlnb.learners)
        for name in module.__all__
        if callable(getattr(module, name))
    }


def plain_values():
    return [
        rlnb.When("reward", above=475),
        rlnb.Slurm(nodes=2, time="12:00:00", setup="module load python", options={"qos": "long"}),
        rlnb.Transition(0, 1, 0.5, 2, False, True, {"error": 0.1}),
        rlnb.panels.Curve(["reward", "length"], log=True),
        rlnb.panels.Scatter("length", "reward", last=10),
        rlnb.panels.Histogram("length", bins=5),
        rlnb.panels.Heatmap("visits", title="Visits"),
        rlnb.panels.Paths("path"),
        *(
            kind(learning_rate=0.002, hidden=(8,))
            for kind in (rlnb.PPO, rlnb.A2C, rlnb.DQN, rlnb.DDPG, rlnb.TD3, rlnb.SAC)
        ),
    ]
