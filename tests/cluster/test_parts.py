"""What needs no cluster: arguments, packing, copying, and states that the test Slurm lacks."""

import ast
import inspect
import os
import subprocess
import sys
import zipfile
from datetime import timedelta
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from support.clusters import PROJECT, project
from support.fmus import cart_description, cart_env

import rlnb
from rlnb._util import messages
from rlnb.cluster.bundle import scan, versions
from rlnb.cluster.bundle.packing import FILES, Packing
from rlnb.cluster.bundle.paths import check_paths
from rlnb.cluster.report import NoAnswer
from rlnb.cluster.slurm import diagnosis, script
from rlnb.cluster.slurm.scheduler import SlurmScheduler
from rlnb.cluster.ssh import agent, remote
from rlnb.config.run import new_config
from rlnb.config.slurm import seconds_of
from rlnb.store.code import Code


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"nodes": 0}, "nodes must be at least 1"),
        ({"time": "2h"}, 'time must be like "12:00:00"'),
        ({"memory_per_node": 16}, "a whole number and a unit"),
        ({"partition": "a\n#SBATCH --uid=0"}, "one line"),
        ({"options": {"comment": "a\nls"}}, "one line"),
        ({"options": {"qos=a --b": 1}}, "long names"),
        ({"options": {"--time": "5"}}, r"Use Slurm\(time=...\)"),
        ({"options": {"output": "x"}}, "depends on its own"),
        ({"host": "-oProxyCommand=ls"}, "host must be like"),
        ({"host": "a;ls"}, "host must be like"),
        ({"setup": [1]}, "list of shell commands"),
    ],
)
def test_a_wrong_argument_of_slurm_is_named(arguments, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        rlnb.Slurm(**arguments)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "workers must be given"),
        ({"workers": -1}, "workers must be given"),
        ({"workers": 1}, "nodes=2 is more than workers=1"),
        ({"workers": 2, "files": ["nowhere.csv"]}, "'nowhere.csv', which is not in"),
    ],
)
def test_a_slurm_run_needs_workers_and_files_that_exist(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        new_config("CartPole-v1", "ppo", {"cluster": rlnb.Slurm(nodes=2), **options})


def test_times_are_read_as_slurm_reads_them():
    times = ["5", "5:30", "2:05:30", "1-2", "1-2:05", "1-2:05:30"]
    assert list(map(seconds_of, times)) == [300, 330, 7530, 93600, 93900, 93930]
    assert rlnb.Slurm(time=timedelta(hours=2)).time == rlnb.Slurm(time=119.5).time == "120"


@pytest.mark.parametrize(
    ("nodes", "each", "workers", "threads", "cpus"),
    [(1, 1, 4, 1, 5), (2, 1, 11, 1, 6), (2, 1, 12, 1, 7), (2, 4, 3, 2, 8), (2, 4, 4, 2, 10)],
)
def test_the_job_asks_for_the_fewest_cpus_that_fit(nodes, each, workers, threads, cpus):
    slurm = rlnb.Slurm(nodes=nodes, cpus_per_worker=each)
    assert script.cpus_per_node(slurm, workers, threads) == cpus


def test_what_is_none_is_left_to_the_cluster():
    def options(**arguments):
        return set(script.sbatch_options(rlnb.Slurm(**arguments), 1, 1, "run"))

    asked = options(time="2:00:00", account="lab", memory_per_node="16 GB", gpus="a100:1")
    assert asked - options() == {
        *("--time=2:00:00", "--account=lab", "--mem=16G", "--gres=gpu:a100:1"),
        "--signal=B:USR1@300",
    }


def test_the_notebook_side_loads_neither_trainer_nor_torch_and_names_a_missing_extra():
    code = """
import sys
sys.modules["distributed"] = None
import rlnb, rlnb.cluster.submit
assert not {"torch", "rlnb.trainer"} & set(sys.modules)
rlnb.train("CartPole-v1", cluster="tcp://127.0.0.1:1")
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install ".[cluster]"' in errors.splitlines()[-1]


def test_a_trainer_loads_numpy_only_after_it_has_set_the_threads():
    code = "import sys, rlnb.cluster.main, rlnb.trainer.__main__; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


def test_a_pickle_is_scanned_without_being_loaded():
    table = PureWindowsPath("C:/tables/a.csv")

    def make(name="in/default.csv"):
        import late.module

        return late, os, table, [__import__("by_name")], name in {"in/set.csv", "b"}

    found = scan.in_code(Code.of([make, Explosive(), Path("one/two"), Path("one/three"), "x:Y"]))
    assert {"late.module", "os", "by_name", "x"} <= found.modules
    paths = {table, PurePosixPath("one/two"), PurePosixPath("one/three")}
    assert paths | {"in/default.csv", "in/set.csv"} <= found.texts
    assert not {__file__, "one", "three"} & (found.texts | found.modules)


def test_a_relative_import_names_no_module_outside_its_package(tmp_path):
    (file := tmp_path / "a.py").write_text("from .near import x\ndef f():\n    from far import y")
    assert scan.in_file(file).modules == {"far"}


@pytest.mark.parametrize("module", [agent, messages])
def test_what_runs_on_the_login_node_has_the_syntax_of_python_3_6(module):
    ast.parse(inspect.getsource(module), feature_version=(3, 6))


def shipped(folder, env, **options):
    return Packing(new_config(env, "ppo", options)).write(folder / "run")


def test_the_modules_behind_a_cells_code_go_along_and_no_others(tmp_path):
    with project(tmp_path) as load:
        units = load("tank_units")

        def make():
            from tank_parts import valve

            return valve, units

        assert shipped(tmp_path, make).files == [
            *("tank_parts/__init__.py", "tank_parts/valve.py", "tank_units.py")
        ]
        files = shipped(tmp_path, load("tank").Tank(), files="data").files
        assert set(files) == PROJECT.keys() - {"unrelated.py", "tank_report.py", "tank_learner.py"}


def test_an_id_brings_its_module_and_paths_above_the_working_folder_are_kept(tmp_path, monkeypatch):
    from gymnasium.envs.registration import EnvSpec

    files = {"src/boiler.py": "", "data/a.csv": "1", "notebooks/unused.txt": ""}
    with project(tmp_path, files):
        monkeypatch.syspath_prepend(tmp_path / "src")
        os.chdir("notebooks")
        spec = EnvSpec("Boiler-v0", "boiler:Boiler")
        bundle = shipped(tmp_path, spec, files=["../data/a.csv"])
    assert bundle.files == ["data/a.csv", "src/boiler.py"]
    assert "src" in bundle.paths
    assert (tmp_path / "run" / FILES / bundle.directory / "../data/a.csv").read_text() == "1"


def check(env, **options):
    """As for a cluster that has none of this machine's folders."""
    config = new_config(env, "ppo", options)
    check_paths(config.env_kwargs, Packing(config), lambda paths: paths, windows=False)


@pytest.mark.filterwarnings("error")
def test_paths_that_will_not_exist_there_are_reported(tmp_path):
    with project(tmp_path) as load:
        tank = load("tank").Tank
        check(tank, files=["data"], env_kwargs={"table": Path("data/gain.txt")})
        for path, complaint in [
            (r"C:\Users\me\gain.txt", "Windows drive"),
            (PureWindowsPath("data/gain.txt"), "written for Windows"),
            (tmp_path / "tank.py", "does not exist on the cluster"),
            ("unrelated.py", "not among files="),
        ]:
            with pytest.raises(ValueError, match=f"env_kwargs holds the path .*{complaint}"):
                check(tank, files=["data"], env_kwargs={"table": path})
        with pytest.warns(UserWarning, match=r"'data/gain.txt', which is not among files="):
            check(tank)
        with pytest.warns(UserWarning, match=r"'D:/tables/a.csv', which is on a Windows drive"):
            check(lambda: tank("D:/tables/a.csv"), files=["data"])


def test_versions_must_agree_in_their_first_two_numbers():
    ours = {"Python": "3.12.1", "torch": "2.5.1+cpu", "rlnb": "1.0.0", "scipy": "1.14.0"}
    assert not versions.mismatch(ours, {"Python": "3.12.8", "torch": "2.5.0+cu124"}, "node a")
    failure = versions.mismatch(ours, {"Python": "3.11.9", "rlnb": "1.0.1"}, "node a")
    assert "Python 3.11.9 (not 3.12.1) and rlnb 1.0.1 (not 1.0.0)" in failure.message
    assert versions.mismatch(ours, {}, "node a", ["rlnb"]).message == "node a cannot import rlnb."


def test_a_mirror_gets_only_what_is_new(tmp_path):
    there, here, parts = tmp_path / "there", tmp_path / "here", ["tables", "logs", "policies"]

    def write(name, data):
        agent.store(there, {"name": name, "start": 0, "time": len(data)}, data)

    def mirror():
        changes = list(agent.changes(there, parts, agent.inventory(here, parts)))
        for header, data in changes:
            agent.store(here, header, data)
        assert all((here / p.relative_to(there)).read_bytes() == p.read_bytes() for p in files())
        return [data for _, data in changes]

    def files():
        return (path for path in there.rglob("*") if path.is_file())

    write("tables/a.1.jsonl", b"one\n"), write("logs/a.log", b"old"), write("policies/p", b"")
    assert mirror() == [b"one\n", b"old", b""]
    assert mirror() == []
    (
        write("tables/a.1.jsonl", b"one\ntwo\n"),
        write("logs/a.log", b"trimmed"),
        write("policies/p", b"2"),
    )
    assert mirror() == [b"two\n", b"trimmed", b"2"]


def test_a_mirror_writes_nothing_outside_its_parts_of_the_run_folder(tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "logs").symlink_to(tmp_path)
    outside = ["../x", "/etc/x", "tables/../../x", "tables/..", r"tables/..\x", "tables/C:x"]
    others = ["logs/x.log", "code/x.pickle", "settings.json", "tables/nul.jsonl"]
    assert not [name for name in outside + others if remote.is_mirrored(run, name, remote.MIRRORED)]
    assert remote.is_mirrored(run, "tables/episodes.2.jsonl", remote.MIRRORED)


# The test cluster has no cgroups and no accounting, and forgets a job only after five minutes.
STARTED = f"{script.BEGINS} 7\n{script.TRAINER}\n"
KILLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 {}***\n"
OOM = "slurmstepd: error: Detected 1 {} in StepId=7.batch. Some of the step tasks have been killed."


@pytest.mark.parametrize(
    ("sacct", "log", "expected"),
    [
        ("OUT_OF_MEMORY|0:125|n1", STARTED, "job 7 ran out of memory on n1."),
        ("FAILED|0:9|n1", STARTED + OOM.format("oom_kill event"), "ran out of memory on n1"),
        ("TIMEOUT|0:0|n1", STARTED, "reached its time limit"),
        ("REQUEUED|0:0|n1\nNODE_FAIL|1:0|n[1-2]", STARTED, "a node of job 7 failed on n[1-2]"),
        ("PREEMPTED|0:0|n1", STARTED, "pre-empted, and not requeued"),
        ("CANCELLED by 1000|0:0|None assigned", "", None),
        (None, STARTED + OOM.format("oom-kill event(s)"), "job 7 ran out of memory."),
        (None, STARTED + KILLED.format("DUE TO TIME LIMIT "), "reached its time limit"),
        (None, STARTED + KILLED.format("DUE TO NODE FAILURE, SEE SLURMCTLD LOG "), "a node of"),
        (None, STARTED + KILLED.format(""), None),
        (None, STARTED + OOM.format("oom_kill event") + STARTED, "ended without a word"),
        (None, STARTED.replace("7", "6"), "before its script had begun"),
    ],
)
def test_a_job_that_scontrol_has_forgotten_is_diagnosed_with_or_without_sacct(sacct, log, expected):
    def execute(command):
        if command[0] == "scontrol":
            return 1, "slurm_load_jobs error: Invalid job id specified"
        return (0, sacct) if sacct else (1, "Slurm accounting storage is disabled")

    report = SlurmScheduler(rlnb.Slurm(), execute).report("7")
    failure = diagnosis.ending("7", report, rlnb.Slurm(), log, "")
    assert report.over
    assert expected in failure.message if expected else failure is None


def test_a_job_is_followed_on_the_cluster_that_sbatch_has_named(tmp_path, monkeypatch):
    commands = []

    def execute(command, *place):
        commands.append(command)
        answers = {"sbatch": (0, "sbatch: welcome\n7;west"), "scontrol": (0, "JobState=PENDING")}
        return answers.get(command[0], (0, ""))

    monkeypatch.setattr("rlnb.cluster.slurm.scheduler.execute", execute)
    monkeypatch.setattr(SlurmScheduler, "check_installed", lambda self: None)
    cluster = rlnb.Slurm(options={"clusters": "east,west"})
    run = rlnb.start("CartPole-v1", cluster=cluster, workers=1, folder=tmp_path, show=False)
    again = rlnb.open_run(run.folder)
    assert (again.job.id, again.job.cluster) == ("7", "west")
    again._store.request("stop")
    assert rlnb.open_run(run.folder).state == "queued"  # and the job has been told to end
    assert {command[0] for command in commands[1:]} == {"scontrol", "scancel"}
    assert all(command[1] == "--clusters=west" for command in commands[1:])


def test_the_agent_deletes_only_a_remote_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    (tmp_path / "tables").mkdir()
    for run in ("", "rlnb-runs", "rlnb-runs/..", "rlnb-runs/a/../..", str(tmp_path)):
        with pytest.raises(OSError, match="not a run's remote copy"):
            agent._Agent(None).discard(run, ["tables"], {})


@pytest.mark.windows
@pytest.mark.filterwarnings("error")
def test_a_unit_for_linux_can_be_sent_to_a_cluster_from_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fmpy.platform", "win64")
    with zipfile.ZipFile("cart.fmu", "w") as unit:
        unit.writestr("modelDescription.xml", cart_description())
        unit.writestr("binaries/linux64/cart.so", "")
    env = cart_env("cart.fmu")
    check(env, files=["cart.fmu"])
    with pytest.raises(ValueError, match=r"no binary for this platform .* on a Linux cluster"):
        env.reset()


def test_a_scheduler_that_does_not_answer_is_not_a_job_that_has_ended():
    said = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    with pytest.raises(NoAnswer, match="Unable to contact"):
        SlurmScheduler(rlnb.Slurm(), lambda command: (1, said)).report("7")
