"""`workers=0`, and what workers print."""

import bdb
import gc
import os
import random
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support.runs import QUICK_PPO, QUICK_SAC, failing, start, train, weights
from support.tasks import Faulty, Walk

import rlnb
from rlnb.learners import PPOLearner
from rlnb.store.output import MOST_LINES, Output


class Chatty(Walk):
    def step(self, action):
        print("the level is", self.x)
        warnings.warn("the valve sticks", stacklevel=1)
        self.x += 0.01 * (np.random.normal() + random.random())  # noqa: NPY002
        return super().step(action)


class Noisy(PPOLearner):
    def actor_loss(self, batch):
        print("in the loss")
        return super().actor_loss(batch)[0] * torch.rand(()), {"pid": os.getpid()}


def encoder(space):
    return torch.nn.Linear(2, 300)


def test_no_workers_give_the_same_bits_and_workers_are_heard(tmp_path, capsys):
    algorithm = QUICK_PPO.with_changes(learner=Noisy, encoder=encoder, hidden=(300,))
    with pytest.warns(RuntimeWarning, match="UserWarning: the valve sticks") as caught:
        there = train(tmp_path / "1", Chatty, algorithm, 300, workers=1, eval_every=100)
    lines = capsys.readouterr().out.splitlines()
    assert sum("valve" in str(each.message) for each in caught) == lines.count("in the loss") == 1
    assert 1 < sum("the level is" in line for line in lines) <= 10
    assert sum("run.logs() has the rest" in line for line in lines) == 1

    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        handler, tiny = signal.getsignal(signal.SIGINT), np.float32(1e-38) / 100
        return generators, random.getstate(), handler, tiny, gc.get_freeze_count(), gc.isenabled()

    before = state()
    with pytest.warns(UserWarning, match="^the valve sticks"):
        here = train(tmp_path / "0", Chatty, algorithm, 300, workers=0, eval_every=100)
    assert state() == before
    assert capsys.readouterr().out.count("the level is") > 300
    assert set(here.updates.pid) == {os.getpid()} != set(there.updates.pid)
    assert weights(here.policy()) == weights(there.policy())
    assert here.episodes.drop(columns="time").equals(there.episodes.drop(columns="time"))
    assert here.evaluations.equals(there.evaluations)


def test_an_errors_traceback_ends_in_the_users_code_and_the_run_resumes(tmp_path):
    with pytest.raises(rlnb.TrainingError, match="ZeroDivisionError") as caught:
        train(tmp_path, Faulty, env_kwargs={"fault": "raise", "episode": 5}, workers=0)
    assert caught.traceback[-1].name == "misbehave"
    run = caught.value.run.resume(env=Walk, env_kwargs={}, show=False)
    assert (run.state, run.workers.pid.tolist()) == ("finished", [os.getpid()])


class Breaks(Walk):
    def step(self, action):
        if self.episodes == 4:
            breakpoint()
        return super().step(action)


def test_a_breakpoint_opens_here_and_quitting_it_stops_the_run(tmp_path, monkeypatch):
    def debugger():
        assert sys._getframe(1).f_locals["self"].episodes == 4
        raise bdb.BdbQuit

    monkeypatch.setattr(sys, "breakpointhook", debugger)
    with pytest.raises(bdb.BdbQuit):
        train(tmp_path, Breaks, workers=0)
    assert rlnb.open_run(tmp_path / "run").state == "stopped"


def test_a_breakpoint_in_a_worker_names_the_way_to_debug(tmp_path):
    assert "With workers=0" in str(failing(tmp_path, Breaks, workers=1))


@pytest.mark.parametrize("times", [1, 2])
def test_an_interrupt_stops_with_a_checkpoint(tmp_path, times):
    class Interrupted(Walk):
        def reset(self, **arguments):
            for _ in range(times * (self.episodes == 9)):
                signal.raise_signal(signal.SIGINT)
            return super().reset(**arguments)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Interrupted, steps=10**6, workers=0, n_envs=1)
    run = rlnb.open_run(tmp_path / "run")
    steps = run.steps
    assert (run.state, steps > 0) == ("stopped", True)
    assert run.resume(steps + 16, env=Walk, show=False).steps == steps + 16


def test_start_leaves_the_caller_free_with_one_other_process(tmp_path):
    run = start(tmp_path, Walk, steps=200, workers=0).wait()
    assert run.workers.pid.item() == run._store.lease().holder().pid != os.getpid()


def test_output_is_read_by_whole_lines_and_a_flood_hides_no_warning(tmp_path):
    output, log = Output(tmp_path), tmp_path / "worker-0.log"
    log.write_text("".join(f"{'x' * size}\n" for size in range(1, 100)) + "a.py:3: UserWar")
    assert len(output.read()) == MOST_LINES + 1
    with log.open("a") as file:
        file.write("ning: late\n  warn('late')\n")
    assert output.read() == [("a.py:3: UserWarning: late", True)]
    output.start_over()
    log.write_text("after a trim")
    assert (output.read(), output.read(final=True)) == ([], [("after a trim", False)])


def test_a_learner_that_waits_for_a_slow_simulator_gets_a_note(tmp_path):
    class Slow(Walk):
        def step(self, action):
            time.sleep(0.008)
            return super().step(action)

    algorithm = QUICK_SAC.with_changes(updates_per_step=0.03)
    run = train(tmp_path, Slow, algorithm, 290, env_kwargs={"actions": "box"}, workers=0)
    assert "in place of 0.03" in run._store.status().notes["updates_per_step"]
    assert run.updates.collect_share.iloc[0] > 0.8 > 0.2 > run.updates.learn_share.iloc[0] > 0


def test_no_workers_give_the_same_bits_whatever_threads_the_callers_torch_has(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)  # which also fixes MKL's, out of threadpoolctl's reach
    algorithm = QUICK_PPO.with_changes(hidden=(256, 256))
    here, there = (train(tmp_path / str(n), Walk, algorithm, 64, workers=n) for n in (0, 1))
    assert weights(here.policy()) == weights(there.policy())
    assert torch.get_num_threads() == 2


def test_runs_without_workers_in_two_threads_give_what_each_gives_alone(tmp_path):
    class Shaken(Walk):
        def step(self, action):
            time.sleep(0.001)
            self.x += np.random.normal()  # noqa: NPY002
            return super().step(action)

    def trained(name):
        return weights(train(tmp_path / name, Shaken, steps=300, workers=0).policy())

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(trained, "ab"))
    assert together == [trained("alone")] * 2
