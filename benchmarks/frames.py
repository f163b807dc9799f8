"""What one frame of the dashboard costs, in short runs and in very long ones.

    python benchmarks/frames.py

A run folder is filled with made-up episodes that have two statistics of their own, which gives
nine panels. Before each frame 50 more episodes arrive. The cost is processor time for reading
them, drawing and encoding the PNG. Then a whole dashboard follows such a run, to show what share
of a core its drawing process and its threads take from training.

With --training, PPO trains on the maze with two workers instead, by turns with a dashboard and
without. That needs an otherwise idle machine, and takes five minutes.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import rlnb
from rlnb.api.run import Run
from rlnb.envs import Maze
from rlnb.figures.panels import View
from rlnb.figures.run_figure import RunFigure
from rlnb.store.folder import RunFolder, Status
from rlnb.store.tables import TableWriter
from rlnb.widgets.dashboard import Dashboard

FRAMES = 40
STEPS = 20  # an episode
NOISY = ("reward", "q0", "discounted_reward", "key_moves", "keys_found")
FOLLOW = """
import sys, rlnb
from rlnb.api.run import control_of
from rlnb.widgets.dashboard import Dashboard
dashboard = Dashboard(control_of(rlnb.open_run(sys.argv[1]))).start()
sys.stdin.read()
dashboard.close()
"""


class MadeUpRun:
    def __init__(self, path: Path, episodes: int) -> None:
        self.store = RunFolder.create(path)
        names = {"env": {"name": "made up"}, "algorithm": {"name": "ppo"}, "mode": "sync"}
        numbers = {"steps": 2 * STEPS * episodes, "workers": 4, "n_envs": 8, "seed": 0}
        self.store.write_settings(names | numbers)
        self._tables = TableWriter(self.store.tables, self.store.claim().number)
        workers = [{"worker": worker, "speed": 5000} for worker in range(4)]
        self._status = Status("running", workers=workers, collect_seconds=2, learn_seconds=1)
        self._rng = np.random.default_rng(0)
        for _ in range(episodes // 50):
            self._add_round()
        self.advance()

    def advance(self) -> None:
        self._add_round()
        self._tables.flush()
        self.store.write_status(self._status)

    def _add_round(self) -> None:
        first = self._status.episodes
        for n, values in enumerate(self._rng.normal(size=(50, len(NOISY))).tolist(), first):
            row = {"episode": n, "step": STEPS * n, "worker": n % 4, "length": STEPS}
            self._tables.add("episodes", row | dict(zip(NOISY, values, strict=True)))
        self._status = replace(self._status, episodes=n + 1, steps=STEPS * n)
        self._tables.add("updates", {"step": STEPS * n, "actor_loss": 1, "critic_loss": values[0]})


def measure(episodes: int) -> tuple[float, float]:
    """Seconds for the first frame, which reads the whole table, and the median of later ones."""
    with tempfile.TemporaryDirectory() as folder:
        run = MadeUpRun(Path(folder), episodes)
        began = time.process_time()
        board = RunFigure(run.store)
        board.frame(View())
        first, costs = time.process_time() - began, []
        for _ in range(FRAMES):
            run.advance()
            began = time.process_time()
            board.frame(View())
            costs.append(time.process_time() - began)
    return first, statistics.median(costs)


def share_of_a_core(seconds: int = 60) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = MadeUpRun(Path(folder), 10_000)
        dashboard = Dashboard(Run(folder)._control).start()
        (drawing,) = psutil.Process().children()

        def follow(seconds: float) -> float:
            """Processor time so far, without that of this thread, which plays the trainer."""
            for _ in range(round(4 * seconds)):
                time.sleep(0.25)
                run.advance()
            return sum(drawing.cpu_times()[:2]) + time.process_time() - time.thread_time()

        before, began = follow(20), time.monotonic()
        share = (follow(seconds) - before) / (time.monotonic() - began)
        dashboard.close()
    return share


def compare_training(turns: int = 15, seconds: int = 10) -> None:
    """The dashboard has processes of its own here, so that it can be held still at once."""

    def speed(shown: bool) -> float:
        for process in dashboard:
            process.resume() if shown else process.suspend()
        before = run._control.status()
        time.sleep(seconds)
        after = run._control.status()
        return (after.steps - before.steps) / (after.time - before.time)

    with tempfile.TemporaryDirectory() as folder:
        run = rlnb.start(Maze, steps=1e9, workers=2, track=["key_moves"], seed=0, folder=folder)
        kernel = psutil.Popen([sys.executable, "-c", FOLLOW, folder], stdin=subprocess.PIPE)
        time.sleep(20)  # start-up is over, and the frames have found their pace
        dashboard = [kernel, *kernel.children(recursive=True)]
        losses = []
        for _ in range(turns):
            alone, shown = speed(False), speed(True)
            losses.append(1 - shown / alone)
            print(f"{shown:,.0f} steps/s with a dashboard, {alone:,.0f} without")
        kernel.communicate()
        run.stop()
    mean, error = statistics.mean(losses), statistics.stdev(losses) / turns**0.5
    print(f"The dashboard slows training by {mean:.1%}, with a standard error of {error:.1%}.")


def compare_lengths() -> None:
    print(f"{'episodes':>10} {'a frame':>9} {'opening the run':>16}")
    for episodes in (10_000, 100_000, 1_000_000):
        first, later = measure(episodes)
        print(f"{episodes:>10,} {1000 * later:>6.0f} ms {first:>14.1f} s")
    print(f"A live dashboard takes {share_of_a_core():.1%} of one core.")


if __name__ == "__main__":
    compare_training() if "--training" in sys.argv else compare_lengths()
