"""Stable-Baselines3 and SBX, timed. speed.py and solving.py run this in the peers' environment.

It takes a job as JSON, and prints its result as JSON.
"""

import json
import math
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv


def build(job):
    library = __import__(job["library"])
    torch.set_num_threads(job["threads"])
    vector = SubprocVecEnv if job.get("subprocesses") else DummyVecEnv
    envs = make_vec_env(job["env"], job["n_envs"], seed=job["seed"], vec_env_cls=vector)
    settings = dict(job["settings"])
    for name in job.get("decaying", ()):
        settings[name] = lambda left, first=settings[name]: first * left
    if job["algorithm"] == "DDPG":
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    return getattr(library, job["algorithm"])("MlpPolicy", envs, seed=job["seed"], **settings)


def speed(job):
    """For each line of input, train for a window and print the steps a second."""
    model = build(job)
    for _ in sys.stdin:
        began, before = time.perf_counter(), model.num_timesteps
        model.learn(job["window"], reset_num_timesteps=not before)
        print((model.num_timesteps - before) / (time.perf_counter() - began), flush=True)
    model.env.close()


class UntilSolved(BaseCallback):
    def __init__(self, job):
        super().__init__()
        self.job, self.due, self.judging, self.seconds = job, job["every"], 0.0, math.inf

    def _on_step(self):
        seconds = time.time() - self.job["started"] - self.judging
        if self.num_timesteps < self.due:
            return seconds < self.job["limit"]
        self.due += self.job["every"]
        began = time.time()
        if self.score() >= self.job["mark"]:
            self.seconds = seconds
        self.judging += time.time() - began
        return self.seconds == math.inf

    def score(self):
        envs = [gym.make(self.job["env"]) for _ in self.job["episodes"]]
        seen = [env.reset(seed=s)[0] for env, s in zip(envs, self.job["episodes"], strict=True)]
        going, total = set(range(len(envs))), 0.0
        steps_left = envs[0].spec.max_episode_steps
        while going:
            best_case = total + self.job["best_reward"] * steps_left * len(going)
            if best_case < self.job["mark"] * len(envs):
                return best_case / len(envs)  # out of reach, so the rest need not be played
            steps_left -= 1
            actions, _ = self.model.predict(np.array(seen), deterministic=True)
            for i in list(going):
                seen[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
                total += reward
                if terminated or truncated:
                    going.remove(i)
        return total / len(envs)


def solve(job):
    """Seconds from the start of the process, and steps, until the mark or the limit is reached."""
    judge = UntilSolved(job)
    build(job).learn(job["steps"], callback=judge)
    print(json.dumps([judge.seconds, judge.num_timesteps]))


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    {"speed": speed, "solve": solve}[given["measure"]](given)
