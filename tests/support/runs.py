"""Starting runs, and waiting on them."""

import sys
import time

import psutil
import pytest

import rlnb
from rlnb.policy.file import contents

KILLED = "exited with code 15" if sys.platform == "win32" else "killed by SIGKILL"
QUICK_PPO = rlnb.PPO(n_steps=16, n_epochs=2, hidden=(16,))
QUICK_SAC = rlnb.SAC(learning_starts=100, batch_size=32, hidden=(16,))


def _options(folder, options):
    return {"folder": folder / "run", "seed": 0, "workers": 2, "show": False, **options}


def train(folder, env, algorithm=QUICK_PPO, steps=1000, **options):
    return rlnb.train(env, algorithm, steps=steps, **_options(folder, options))


def start(folder, env, algorithm=QUICK_PPO, steps=10**9, **options):
    return rlnb.start(env, algorithm, steps=steps, **_options(folder, options))


def failing(folder, env, algorithm=QUICK_PPO, steps=10**6, **options):
    """The TrainingError of a run that must fail."""
    with pytest.raises(rlnb.TrainingError) as caught:
        train(folder, env, algorithm, steps, **options)
    return caught.value


def until(condition, what="the condition", seconds=90):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain for {what}."
        time.sleep(0.05)
    return result


def weights(policy):
    return {name: array.tobytes() for name, array in contents(policy.spec)[1].items()}


def trainer_of(run):
    return psutil.Process(run._store.lease().holder().pid)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_tables_go_forward(run):
    episodes = run.episodes
    assert episodes.episode.tolist() == list(range(len(episodes)))
    for steps in (episodes.step, run.updates.step):
        assert steps.is_unique
        assert steps.is_monotonic_increasing
    assert episodes.time.is_monotonic_increasing
