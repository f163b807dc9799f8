"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

import rlnb

EVALUATION_SEED = 10_000  # episode i of 100 is reset with this plus i, for every library


@contextmanager
def trained(env, algorithm, **options):
    """A finished run in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        yield rlnb.train(env, algorithm, folder=Path(folder, "run"), show=False, **options)


def remembered(file, key, measure):
    """`measure()`, unless the file has its result. Long benchmarks thus go on where they were."""
    path = Path("results", f"{file}.jsonl")
    path.parent.mkdir(exist_ok=True)
    path.touch()
    if key not in (found := dict(map(json.loads, path.read_text().splitlines()))):
        found[key] = measure()
        with path.open("a") as lines:
            print(json.dumps([key, found[key]]), file=lines)
        print(key, found[key], file=sys.stderr, flush=True)
    return found[key]


def score(policy, env):
    return rlnb.evaluate(policy, env, episodes=100, seed=EVALUATION_SEED).reward.mean()


def steady_speed(run, after):
    """Steps a second between the first row of `updates` past step `after` and the last."""
    rows = run.updates.query(f"step >= {after}")
    return (rows.step.iloc[-1] - rows.step.iloc[0]) / (rows.time.iloc[-1] - rows.time.iloc[0])


def start_peer(python, **job):
    """Start a job of peers.py in the peers' own environment."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(job["threads"]))
    command = [python, Path(__file__).with_name("peers.py"), json.dumps(job)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | threads, **pipes)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_machine():
    cores = psutil.cpu_count()
    print(f"{platform.platform()}, {cores} cores, Python {platform.python_version()}\n")
