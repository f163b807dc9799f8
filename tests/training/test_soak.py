"""A few rounds of the soak; `make soak` runs a hundred."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.release
SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


def test_random_kills_lose_at_most_one_interval():
    done = subprocess.run([sys.executable, SOAK, "3", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("3 kills survived")
