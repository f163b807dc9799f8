import os
import sys
from contextlib import nullcontext, suppress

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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failed test shows how its runs stood, since the cause is often in another process."""
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        with suppress(OSError):  # a run may still be changing its files
            for status in list(folder.rglob("status.json"))[:3]:
                for path in (status, *status.parent.glob("logs/*.log")):
                    text = path.read_text("utf-8", errors="replace")[-2000:]
                    report.sections.append((str(path.relative_to(folder)), text))
    return report
