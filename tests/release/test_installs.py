"""Installed outside the checkout, rlnb trains and has its command line.

Only rlnb, and for one test Gymnasium, are installed anew: the rest comes from this environment.
"""

import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support.needs import require

pytestmark = pytest.mark.release
ROOT = Path(__file__).parents[2]
SCRIPT = """
import gymnasium, rlnb
run = rlnb.train(rlnb.envs.Maze, steps=1000, workers=2, track="key_moves", show=False)
assert run.episodes.key_moves.max() > 0
print(rlnb.__file__)
"""


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment_with(requirement, folder):
    """A new virtual environment's folder of programs."""
    call(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    paths = sysconfig.get_paths("venv", {"base": str(folder / "venv")})
    programs = Path(paths["scripts"])
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    call(*pip, "install", "--no-deps", *requirement, cwd=folder)
    # A plain path, whose own .pth files are not read: the editable checkout stays out of sight.
    Path(paths["purelib"], "rest.pth").write_text(sysconfig.get_path("purelib"))
    return programs


def assert_works(programs, folder):
    assert Path(call(programs / "python", "-c", SCRIPT, cwd=folder).strip()).is_relative_to(folder)
    call(programs / "rlnb", "train", "CartPole-v1", "--steps", "1000", "--quiet", cwd=folder)
    assert "finished" in call(programs / "rlnb", "status", cwd=folder)


def test_from_a_wheel(tmp_path):
    call(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert "rlnb/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert_works(environment_with([wheel], tmp_path), tmp_path)


def test_from_a_git_url(tmp_path):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    assert_works(environment_with([f"git+{ROOT.as_uri()}"], tmp_path), tmp_path)


def test_with_the_lowest_gymnasium(tmp_path):
    lowest = re.search(r"gymnasium>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    python = environment_with([ROOT, f"gymnasium=={lowest}"], tmp_path) / "python"
    version = call(python, "-c", "import gymnasium; print(gymnasium.__version__)", cwd=tmp_path)
    assert version.startswith(lowest)
    tests = ["policy/test_policy.py", "policy/test_spaces.py", "worker/test_environments.py"]
    tests += ["envs/test_ode.py", "envs/test_demo_tasks.py", "training/test_check.py"]
    call(python, "-m", "pytest", "-q", *(ROOT / "tests" / name for name in tests), cwd=tmp_path)
