"""Tasks that need memory, masks, mixed actions, hindsight or priorities."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def only(env_id, *elements):
    """The environment with just these elements of its observation."""
    env, kept = gym.make(env_id), list(elements)
    space = spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[kept], space)


class Cue(gym.Env):
    """The first observation has a sign, and `delay` steps later the action must have it too."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, delay=20, actions="discrete"):
        self.delay = delay
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.t += 1
        asked, is_right = self.t > self.delay, (np.sum(action) > 0) == (self.cue > 0)
        return np.float32([0, self.t == self.delay]), float(asked and is_right), asked, False, {}


class Bits(gym.Env):
    """Flip one bit a step until all equal the goal. Each step that does not get there costs 1."""

    def __init__(self, size=15):
        bits = spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(
            observation=bits, achieved_goal=bits, desired_goal=bits
        )
        self.action_space, self.size = spaces.Discrete(size), size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.t = self.np_random.integers(0, 2, (2, self.size), "i1"), 0
        return self.observe(), {}

    def observe(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}

    def step(self, action):
        self.bits[action] ^= 1
        self.t += 1
        case = self.bits, self.goal, {}
        reward, done = self.compute_reward(*case), self.compute_terminated(*case)
        return self.observe(), reward, done, self.t >= self.size, {"success": done}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(achieved_goal.tobytes() != desired_goal.tobytes())

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal.tobytes() == desired_goal.tobytes()


class Cliff(gym.Env):
    """Blind Cliffwalk (Schaul et al., 2016): any wrong step ends it, and only the last one pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=10):
        self.observation_space, self.length = spaces.Discrete(length + 1), length

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.place % 2
        self.place += is_right
        arrived = self.place == self.length
        return self.place, float(arrived), arrived or not is_right, False, {}


class Gearbox(gym.Env):
    """Hold a drawn speed. A low gear cannot go fast, and a high one has no pull when slow."""

    observation_space = spaces.Box(0, 50, (2,))
    action_space = spaces.Dict(gear=spaces.Discrete(3, start=1), throttle=spaces.Box(0, 100, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.target, self.t = 0.0, self.np_random.uniform(5, 28), 0
        return np.float32([self.speed, self.target]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        pull = 4 * max(0, 1 - abs(self.speed - 13 * (action["gear"] - 1)) / 13)
        self.speed += pull * action["throttle"][0] / 100 - 0.05 * self.speed
        self.t += 1
        miss = abs(float(self.speed) - self.target)
        observation = np.float32([self.speed, self.target])
        return observation, -miss, False, self.t == 40, {"success": miss < 1}


class MaskedGearbox(Gearbox):
    def action_masks(self):
        return [True, self.speed > 3, self.speed > 15]

    def step(self, action):
        assert self.action_masks()[action["gear"] - 1]
        return super().step(action)


class Doors(gym.Env):
    """Each step some doors are locked, and trying one is an error. Higher doors pay more."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, counts=4, via="info"):
        self.counts, self.via = np.ravel(counts), via
        self.action_space = (
            spaces.MultiDiscrete(counts) if np.ndim(counts) else spaces.Discrete(counts)
        )
        if via == "method":
            self.action_masks = self.flat_mask

    def flat_mask(self):
        return np.concatenate(self.open)

    def lock(self):
        draws = [self.np_random.random(count) for count in self.counts]
        self.open = [(draw > 0.6) | (draw == draw.max()) for draw in draws]
        masks = tuple(each.astype(np.int8) for each in self.open)
        info = {"action_mask": masks if len(masks) > 1 else masks[0]} if self.via == "info" else {}
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.lock()

    def step(self, action):
        assert all(each[door] for each, door in zip(self.open, np.ravel(action), strict=True))
        self.t += 1
        observation, info = self.lock()
        return observation, float(np.sum(action)), False, self.t == 5, info
