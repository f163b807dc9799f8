"""How the user's code travels."""

import pickle
import sys
import traceback

import pytest
from IPython.core.interactiveshell import InteractiveShell
from support.tasks import Walk

from rlnb.config.env import pack_env
from rlnb.store import code
from rlnb.store.code import Code
from rlnb.worker.diagnosis import diagnose

CELL = """
import enum
GAIN = 1
class Mode(enum.Enum):
    FAST = 1
class Plant:
    mode = Mode.FAST
    def step(self):
        return 1 / GAIN
def is_fast(plant):
    return plant.mode is Mode.FAST
"""


@pytest.fixture
def notebook():
    main, shell = sys.modules["__main__"], InteractiveShell.instance()
    shell.run_cell(CELL, store_history=True)
    yield shell.user_ns
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def test_what_can_be_named_is_not_pickled():
    assert Code.of(Walk).path == "support.tasks:Walk"
    assert Code.of({"gain": [1.5, None]}).pickled is None
    assert pack_env("CartPole-v1").pickled is None
    assert Code.of({"shape": (2, 3)}).load() == {"shape": (2, 3)}  # JSON would give a list


def test_a_cells_traceback_has_its_source(notebook):
    notebook["GAIN"] = 0
    with pytest.raises(ZeroDivisionError) as caught:
        Code.of(notebook["Plant"]).load()().step()
    assert traceback.extract_tb(caught.tb)[-1].line == "return 1 / GAIN"
    assert "Cell In[1], line 8, in step" in diagnose(caught.value, "environment").traceback


def test_loading_leaves_the_notebooks_own_class_alone(notebook):
    plant, is_fast = (Code.of(notebook[name]).load() for name in ("Plant", "is_fast"))
    notebook["GAIN"] = 4
    assert (notebook["Plant"]().step(), plant().step()) == (0.25, 1)
    assert is_fast(plant())  # pickled apart, they still share their classes


def test_another_pythons_bytecode_is_refused(monkeypatch):
    function, data = Code.of(lambda: 1), Code.of((1, 2))
    monkeypatch.setattr(code, "_PYTHON", "4.0")
    assert data.load() == (1, 2)
    with pytest.raises(pickle.UnpicklingError, match=r"this is 4\.0"):
        function.load()
