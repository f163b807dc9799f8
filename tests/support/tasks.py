"""Tiny environments with known answers, and ones that fail to order."""

import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

WINDOWS = sys.platform == "win32"
LOPSIDED = spaces.Box(np.float32([0, -1]), np.float32([5, 300]))


def action_space_for(algorithm):
    return "discrete" if algorithm in ("dqn", "a2c") else "box"


class TwoAnswers(gym.Env):
    """Half the episodes pay 1 for ever and meet a time limit: worth 10 at gamma 0.9.
    The others are one step, which pays 1 for the action that matches a cue."""

    observation_space = spaces.Box(-1, 1, (3,))

    def __init__(self, actions="discrete"):
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.endless, self.cue = bool(self.np_random.integers(2)), self.np_random.choice([-1, 1])
        self.state = np.float32([self.endless, self.cue, self.np_random.uniform(-0.1, 0.1)])
        self.t = 0
        return self.state, {}

    def step(self, action):
        self.t += 1
        if self.endless:
            return self.state, 1.0, False, self.t == 3, {"endless": True}
        miss = action != (self.cue > 0) if isinstance(action, int) else action[0] - self.cue
        return self.state, 1 - float(miss) ** 2, True, False, {"endless": False}


class Picture(TwoAnswers):
    """The cue is a bright half of a picture, inside a Dict."""

    observation_space = spaces.Dict(
        {"camera": spaces.Box(0, 255, (12, 12, 3), np.uint8), "gear": spaces.Discrete(3, start=1)}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        camera = np.zeros((12, 12, 3), np.uint8)
        camera[:, :6] = 255 * (self.cue > 0)
        self.endless, self.state = False, {"camera": camera, "gear": 2}
        return self.state, {}


class Walk(gym.Env):
    """A random walk with episodes of drawn length, and counters that reset() wipes."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions="discrete", sleep=0.0, tally=None):
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-1, 1, (1,))
        self.sleep, self.tally, self.episodes = sleep, tally, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.right_moves = self.np_random.normal(), 0, 0
        self.limit, self.ticket = (
            self.np_random.integers(3, 12),
            int(self.np_random.integers(2**50)),
        )
        self.episodes += 1
        return self.observe(), {}

    def observe(self):
        return np.float32([self.x, self.t])

    def step(self, action):
        if self.sleep:
            time.sleep(self.sleep)
        move = 2 * action - 1 if np.ndim(action) == 0 else action[0]
        self.x += 0.3 * move + 0.05 * self.np_random.normal()
        self.t += 1
        self.right_moves += int(move > 0)
        terminated, truncated = bool(abs(self.x) > 2), bool(self.t >= self.limit)
        if self.tally and (terminated or truncated):
            with open(self.tally, "a") as file:
                file.write(f"{self.ticket}\n")
        return self.observe(), -abs(float(self.x)), terminated, truncated, {"at": {"x": self.x}}


class Wage(gym.Env):
    """Four steps, which each pay `pay` for the action 1 and nothing for 0."""

    action_space = spaces.Discrete(2)

    def __init__(self, pay=1.0, limit=1.0, size=1, breaks_after=None):
        self.observation_space = spaces.Box(-limit, limit, (size,))
        self.pay, self.breaks_after, self.steps = pay, breaks_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.uniform(-1, 1, self.observation_space.shape), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        assert self.steps != self.breaks_after, "it broke"
        observation = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return observation, self.pay * action, self.t == 4, False, {}


class Lopsided(gym.Env):
    """One step, best near the lower limits. An illegal action is an error."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), LOPSIDED
    best = np.array([0.5, 29.0])

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = (action - self.best) / (LOPSIDED.high - LOPSIDED.low)
        return np.zeros(1, np.float32), -50 * float(miss @ miss), True, False, {}


class Faulty(Walk):
    """Does `fault` at step 2 of each copy's episode `episode`; with `once`, only the first time."""

    def __init__(self, fault, episode=30, once=None, **kwargs):
        super().__init__(**kwargs)
        self.fault, self.episode, self.once = fault, episode, once

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 2 and self.episodes >= self.episode and self.is_due():
            if self.fault == "nan":
                observation[1] = np.nan
            elif self.fault == "reward":
                reward = -1e73
            else:
                self.misbehave()
        return observation, reward, *rest

    def is_due(self):
        try:
            return not self.once or not Path(self.once).touch(exist_ok=False)
        except FileExistsError:
            return False

    def misbehave(self):
        print(f"about to {self.fault}")
        if self.fault == "raise":
            raise ZeroDivisionError(f"the gear ratio is zero at x={self.x}")
        if self.fault == "segfault" and WINDOWS:
            assert ctypes.windll.kernel32.GetErrorMode() & 2, "a dialog would hold the crash"
            faulthandler._read_null()  # ctypes would turn the crash into an exception there
        elif self.fault == "segfault":
            ctypes.string_at(0)
        elif self.fault == "exit":
            sys.exit(3)
        elif self.fault == "hard exit":
            os._exit(4)
        elif self.fault == "kill":
            os.kill(os.getpid(), signal.SIGTERM if WINDOWS else signal.SIGKILL)
        elif self.fault == "hang" and WINDOWS:
            ctypes.PyDLL("kernel32").Sleep(10**6)
        elif self.fault == "hang":
            ctypes.PyDLL(None).sleep(1000)  # holds the interpreter lock, as a solver may
            ctypes.PyDLL(None).sleep(1000)  # the signal that asks for the stack ends the first


class WithSimulator(Walk):
    """Starts outside programs, one of which leaves the process group, and notes their ids."""

    def __init__(self, notes):
        super().__init__(sleep=0.001)
        sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(120)"]
        children = [
            subprocess.Popen(sleeper, env={"SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}),
            subprocess.Popen(sleeper, start_new_session=True),
        ]
        with open(notes, "a") as file:
            file.writelines(f"{child.pid}\n" for child in children)


class Licensed(Walk):
    """Holds a seat in the folder `seats` until it has closed, which takes a while."""

    def __init__(self, seats, close_seconds, **kwargs):
        super().__init__(**kwargs)
        self.seat, self.close_seconds = tempfile.mkdtemp(dir=seats), close_seconds

    def close(self):
        time.sleep(self.close_seconds)
        os.rmdir(self.seat)


def right_share(episode):
    return {"right_share": episode.env.right_moves / episode.length}
