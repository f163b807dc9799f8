"""Cells that define environments, for the notebooks of the browser tests."""

CORRIDOR = """
import time
import gymnasium as gym
import numpy as np
import rlnb

class Corridor(gym.Env):
    observation_space = gym.spaces.Box(-20, 20)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.moves = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.002)  # leaves the cores to the browser
        self.place += 2 * int(action) - 1
        self.moves += 1
        return np.float32([self.place]), float(action), self.place == 4, self.moves == 12, {}

options = dict(algorithm=rlnb.PPO(n_steps=32), steps=1e7, workers=2, track=["moves"], seed=0)
"""

CART = """
import sys
import gymnasium as gym
import numpy as np
import rlnb

class Cart(gym.Env):
    observation_space = gym.spaces.Box(-50, 50)
    action_space = gym.spaces.Box(-1, 1)

    def __init__(self, moves=5):
        self.moves = moves

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.normal(), self.moves
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.left = self.place + float(action[0]), self.left - 1
        return np.float32([self.place]), -abs(self.place), False, self.left == 0, {}

def effort(episode):
    return {"effort": abs(episode.actions).sum()}
"""
