"""What a release keeps for good: its public names, its run folders and its policy files.

`names.txt` and `format-1/` only ever grow. Never write them again to make a test pass.
"""

import inspect
import shutil
import subprocess
import sys
from dataclasses import fields, is_dataclass, make_dataclass
from pathlib import Path

import numpy as np
import pytest
from support.runs import assert_tables_go_forward
from support.serial import Serial

import rlnb
from rlnb.algorithms.core import Learner
from rlnb.analysis.critic import Critic
from rlnb.api.check import Report
from rlnb.api.log import Log
from rlnb.cluster.watcher import SlurmJob
from rlnb.experiments.compare import Comparison
from rlnb.experiments.statistics import Difference
from rlnb.experiments.tuning import Tuning
from rlnb.policy.exploration import Head
from rlnb.widgets.player import Player

HERE = Path(__file__).parent
RETURNED = (
    Critic,
    Report,
    Comparison,
    Difference,
    Log,
    Player,
    SlurmJob,
    Tuning,
)  # which users get, but never make
INTERNAL = {*vars(Learner), *vars(Head)}  # what the trainer and the workers call


def signature(function):
    """Names, kinds and defaults, without the annotations."""
    found = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()
    ]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def public():
    """Each public thing by its name, the members of classes too."""
    for module in (rlnb, rlnb.envs, rlnb.panels, rlnb.learners):
        for name in module.__all__:
            yield from with_members(f"{module.__name__}.{name}", getattr(module, name))
    for returned in RETURNED:
        yield from with_members(returned.__name__, returned)


def with_members(name, thing):
    yield name, thing
    for owner in thing.__mro__ if isinstance(thing, type) else ():
        for member, value in vars(owner).items() if owner.__module__.startswith("rlnb") else ():
            is_own = inspect.getattr_static(thing, member, None) is value
            if (
                is_own
                and member[0] != "_"
                and not (member in INTERNAL and name.startswith("rlnb.learners"))
                and (inspect.isfunction(value) or isinstance(value, property))
            ):
                yield f"{name}.{member}", value


def lines():
    on, off = (Serial("CartPole-v1", agent) for agent in (rlnb.A2C(), rlnb.DQN()))
    off.train(1)
    rollout, batch = on.learner._rollout(on.collect().experience), off.learner._sample_batch()
    for kind, names in {"on-policy": rollout, "off-policy": batch._fields}.items():
        yield from (f"{kind} batch.{name}" for name in names)
    for name, thing in public():
        takes_internals = name.endswith(("Learner", "Policy", "Dataset")) or thing in RETURNED
        yield name + (signature(thing) if callable(thing) and not takes_internals else "")
        if takes_internals and is_dataclass(thing):
            yield from (f"{name}.{f.name}" for f in fields(thing) if f.name[0] != "_")


def test_public_names_and_signatures_are_as_pinned():
    assert sorted(lines()) == (HERE / "names.txt").read_text().splitlines()


def is_documented(thing):
    """A class must have a docstring of its own, and not the signature that a dataclass makes up."""
    if not isinstance(thing, type):
        return bool(inspect.getdoc(thing))
    return bool(thing.__doc__) and not thing.__doc__.startswith(f"{thing.__name__}(")


def test_every_public_name_has_a_docstring():
    assert not is_documented(make_dataclass("Bare", ["field"]))
    assert not is_documented(type("Heir", (rlnb.Callback,), {}))
    assert [name for name, thing in public() if not is_documented(thing)] == []


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import rlnb", "numpy gymnasium"),
        ("import rlnb.worker.service, rlnb.envs", "torch pandas matplotlib scipy"),
        ("import rlnb; rlnb.train, rlnb.SAC(), rlnb.check, rlnb.watch", "torch pandas matplotlib"),
    ],
)
def test_imports_stay_light(statement, unwanted):
    code = f"{statement}; import sys; print(*set({unwanted.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.fixture
def old_run(tmp_path):
    return rlnb.open_run(shutil.copytree(HERE / "format-1" / "run", tmp_path / "run"))


def test_a_format_1_run_opens_and_plots_without_unpickling(old_run):
    assert not list(old_run.folder.rglob("*.pickle"))
    code = (
        "import sys, rlnb\n"
        "def refuse(event, _): assert event != 'pickle.find_class'\n"
        "sys.addaudithook(refuse)\n"
        "run = rlnb.open_run(sys.argv[1])\n"
        "run.plot().savefig(run.folder / 'plot.png'), run.policy('best')([0.0] * 5)\n"
    )
    subprocess.run([sys.executable, "-c", code, old_run.folder], check=True)
    assert (old_run.state, old_run.steps, old_run.settings["seed"]) == ("finished", 640, 0)
    assert old_run.episodes.path[0].shape[1] == 2
    assert old_run.evaluations.step.unique().tolist() == [320, 640]
    assert len(old_run.workers) == 2


def test_a_format_1_run_resumes(old_run):
    before = old_run.episodes
    old_run.resume(1280, show=False)
    assert old_run.episodes.reward[: len(before)].equals(before.reward)
    assert len(old_run.episodes) > len(before)
    assert old_run.updates.updates.iloc[-1] == 1280 - 100
    assert_tables_go_forward(old_run)


def test_a_format_1_policy_acts_as_it_did():
    policy = rlnb.load_policy(HERE / "format-1" / "policy.safetensors")
    np.testing.assert_allclose(policy([0.5, -0.5, 0.7, 0.7, -0.7]), [0.814587, 0.143327], rtol=1e-4)
