import os
import sys
from contextlib import nullcontext

import pytest
from support.forked import forked_trainers

from rlnb._util.processes import thread_variables

# Idle maths threads spin, and starve the processes that the tests start.
os.environ.update(thread_variables(1))


def pytest_addoption(parser):
    text = "start every trainer in a new interpreter, where most are forked to save time"
    parser.addoption("--fresh-trainers", action="store_true", help=text)


@pytest.fixture(scope="session", autouse=True)
def quick_trainers(request):
    fork = sys.platform == "linux" and not request.config.getoption("--fresh-trainers")
    with forked_trainers() if fork else nullcontext():
        yield
