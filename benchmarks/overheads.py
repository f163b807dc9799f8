"""What the conveniences cost: python benchmarks/overheads.py [NAME ...]"""

import io
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
import psutil
from common import print_machine, print_table, trained
from jupyter_client.manager import start_new_kernel
from PIL import Image

import rlnb


class Idle(gym.Env):
    """Costs next to nothing, so that all else shows."""

    observation_space, action_space = gym.spaces.Box(0, 1, (100,)), gym.spaces.Box(-1, 1, (1,))
    state = np.linspace(0, 1, 100, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.state, {}

    def step(self, action):
        self.t += 1
        return self.state, 1.0, False, self.t == 20, {}


def importing():
    code = "import time; t = time.perf_counter(); import rlnb; print(time.perf_counter() - t)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield "`import rlnb`", f"{median(seconds) * 1000:.1f} ms"


def wrapper():
    def episode(env):
        env.reset()
        while not env.step(0)[3]:
            pass

    with tempfile.TemporaryDirectory() as folder, rlnb.record(folder, show=False) as log:
        plain, wrapped = (
            timeit.timeit(lambda env=env: episode(env), number=20_000) / 400_000
            for env in (Idle(), log.wrap(Idle()))
        )
    yield "`log.wrap`, episodes of 20 steps", f"{(wrapped - plain) * 1e6:.1f} µs a step"


def checkpoints():
    # A twentieth of the usual updates: the buffer fills sooner, and checkpoints weigh more.
    agent = rlnb.SAC(updates_per_step=0.05, train_freq=32)
    with trained(Idle, agent, steps=1e6, workers=2, seed=0) as run:
        status = run._control.status()
    share = status.checkpoint_seconds / status.time
    figure = f"{status.checkpoint_seconds:.2f} s of {status.time:.0f} s: {share:.1%}"
    yield "checkpoints, a million transitions of 100 floats", figure


@contextmanager
def kernel():
    with tempfile.TemporaryDirectory() as folder:
        manager, client = start_new_kernel(cwd=folder)
        try:
            yield client, psutil.Process(manager.provisioner.pid), Path(folder)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


def first_sight():
    """From running a new kernel's first cell until it sends each thing. A browser adds its own."""
    turns = [sightings() for _ in range(7)]
    for name in turns[0]:
        yield f"until {name}", f"{median(turn[name] for turn in turns):.1f} s"


def sightings():
    seen = {}
    with kernel() as (client, _, _):
        began = time.monotonic()
        client.execute("import rlnb; run = rlnb.start(rlnb.envs.Maze, workers=2)")
        while "a picture has episodes" not in seen:
            message, seconds = client.get_iopub_msg(timeout=60), time.monotonic() - began
            if message["msg_type"] == "display_data":
                seen.setdefault("the dashboard shows", seconds)
            for png in filter(len, message["buffers"]):
                seen.setdefault("it has a picture", seconds)
                pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"))
                if np.ptp(pixels[:200, :300], axis=2).max() > 50:  # an empty panel is all grey
                    seen["a picture has episodes"] = seconds
        client.get_shell_msg()
        client.execute("run.stop()", reply=True)
    return seen


def memory():
    """Resident memory after the usual 100,000 steps and on to ten times as many."""
    samples = []
    with kernel() as (client, process, folder):
        client.execute(
            "import rlnb; rlnb.train('CartPole-v1', steps=1.05e6, workers=2, folder='run')"
        )
        while not (folder / "run" / "settings.json").exists():
            time.sleep(0.1)
        run = rlnb.open_run(folder / "run")
        while run.steps < 1_000_000 and run.state != "failed":
            with suppress(psutil.Error):
                if run.steps >= 100_000:
                    samples.append(megabytes(process, run))
            time.sleep(0.5)
        client.get_shell_msg()  # the cell has ended
    for name in samples[0]:
        first, last, most = samples[0][name], samples[-1][name], max(s[name] for s in samples)
        yield f"memory of {name}", f"{first:.0f} MB, then {last:.0f} MB; at most {most:.0f} MB"


def megabytes(kernel_process, run):
    groups = {
        "a worker": [psutil.Process(run._control.status().workers[0]["pid"])],
        "the trainer": [psutil.Process(run._store.lease().holder().pid)],
        "the kernel": [kernel_process],
        "all processes": [kernel_process, *kernel_process.children(recursive=True)],
    }
    return {name: sum(p.memory_info().rss for p in group) / 1e6 for name, group in groups.items()}


if __name__ == "__main__":
    print_machine()
    measures = {f.__name__: f for f in (importing, wrapper, checkpoints, first_sight, memory)}
    rows = [row for name in sys.argv[1:] or measures for row in measures[name]()]
    print_table(("what", "cost"), rows)
