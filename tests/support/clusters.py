"""Real clusters on loopback: Dask workers, Slurm and an sshd. And a project to train on them."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from importlib import import_module, invalidate_caches
from pathlib import Path

import psutil
import pytest

from support.needs import require
from support.runs import until

LOCAL_SLURM = Path(__file__).with_name("local-slurm")
SEARCH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"

PROJECT = {
    "tank.py": """
import os, time
import gymnasium, numpy as np
from tank_physics import flow
from tank_parts.valve import opening

class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, table="data/gain.txt", seconds=0.0):
        with open(table) as file:
            self.gain, self.seconds = float(file.read()), seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(-1, 1), 0
        return np.float32([self.level]), {}

    def step(self, action):
        time.sleep(self.seconds)
        self.level += flow(opening(action), self.gain)
        self.steps += 1
        return np.float32([self.level]), -abs(self.level), False, self.steps == 10, {}
""",
    "tank_physics.py": """
def flow(opening, gain):
    import tank_units  # not imported before the first step
    return tank_units.LITRE * gain * opening
""",
    "tank_units.py": "LITRE = 0.1\n",
    "tank_parts/__init__.py": "",
    "tank_parts/valve.py": "def opening(action):\n    return float(action[0])\n",
    "tank_report.py": """
import os
import tank_units

def where(episode):
    print("an episode has ended")
    node = os.environ.get("SLURMD_NODENAME", "none")
    return {"node": node, "folder": os.getcwd(), "litre": tank_units.LITRE}
""",
    "tank_learner.py": """
import rlnb

class MySAC(rlnb.learners.SACLearner):
    def critic_loss(self, batch):
        loss, statistics = super().critic_loss(batch)
        return loss, {**statistics, "mine": 7.0}
""",
    "unrelated.py": "",
    "data/gain.txt": "2",
}


@contextmanager
def project(folder, files=PROJECT):
    """Work in a folder of the user's files, as a notebook there would. Yields an importer."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    invalidate_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        try:
            yield import_module
        finally:
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[name]


def trains(run, beyond=0):
    """Wait until the run is making steps, and fail at once if it has ended."""

    def going():
        assert run.state not in ("failed", "stopped", "finished"), f"{run.failure}\n{run.logs()}"
        return run.state == "running" and run.steps > beyond

    until(going)
    return run


def free_port(count=1):
    """The first of `count` free ports in a row, below those that the system hands out."""
    for port in range(17000 + os.getpid() % 2000 * 4, 32000, 4):
        with suppress(OSError):
            for offset in range(count):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port + offset))
            return port
    raise OSError("no free port")


def command(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout.strip()


@contextmanager
def dask_cluster(workers, threads, folder, security=None):
    """Worker processes under nannies, which know nothing of this process's folder or path."""
    distributed = pytest.importorskip("distributed")
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir=folder) as elsewhere,
    ):
        patch.chdir(elsewhere)
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            local_directory=elsewhere,
            security=security,
        )
        patch.undo()
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client


@contextmanager
def slurm_cluster():
    """Two nodes, n1 and n2, of eight CPUs each."""
    programs = all(shutil.which(name, path=SEARCH) for name in ("slurmctld", "slurmd", "munged"))
    require(programs and os.geteuid() == 0, "needs slurm-wlm and munge, and to be root")
    with tempfile.TemporaryDirectory(dir="/tmp") as state, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_SLURM_PORT", str(free_port(3)))
        patch.setenv("SLURM_CONF", f"{state}/slurm.conf")
        try:
            command("bash", LOCAL_SLURM, "up", state)
            yield
        finally:
            command("bash", LOCAL_SLURM, "down", state)


def _depth(process):
    with suppress(psutil.NoSuchProcess):
        return len(process.parents())
    return 0


@contextmanager
def node_down(node):
    """As in a power cut: the node's daemon and all that it runs end without a word."""
    state = Path(os.environ["SLURM_CONF"]).parent
    daemon = psutil.Process(int((state / "run" / f"{node}.pid").read_text()))
    processes = [daemon]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            place = [process.environ().get(name) for name in ("SLURM_CONF", "SLURMD_NODENAME")]
            if place == [os.environ["SLURM_CONF"], node]:
                steps = [p for p in process.parents()[:1] if p.name() == "slurmstepd"]
                processes += [*steps, process]
    # Children go first. A stopped group that loses its parent gets SIGHUP and SIGCONT, at which
    # srun would end its steps on the other node.
    processes.sort(key=_depth, reverse=True)
    for end in (psutil.Process.suspend, psutil.Process.kill):  # none may report another's end
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                end(process)
    command("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        yield
    finally:
        command("scontrol", "update", f"NodeName={node}", "State=RESUME")
        command("bash", LOCAL_SLURM, "up", state)
        # The controller still retries its order to kill the job there, which would hit a restart.
        until(lambda: re.search(r"Agent count: +0\b", command("sdiag")))


class Sshd:
    """A login node with a home of its own. `ssh` on the path knows it, and only it, as "login"."""

    def __init__(self, folder):
        self.home, self._folder, self._port = folder / "home", folder, free_port()
        self.home.mkdir()
        (self.home / ".bash_profile").write_text("echo Welcome to the cluster\n")
        for key in ("host", "user"):
            command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self._port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"UsePAM no\nSetEnv HOME={self.home} SLURM_CONF={os.environ['SLURM_CONF']}\n"
        )
        (folder / "known").write_text(f"login {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self._port}\nHostKeyAlias login\nIdentitiesOnly yes\n"
            f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\nIdentityAgent none\n"
        )
        # ssh finds its configuration through the password file, whatever $HOME says.
        self.bin = folder / "bin"
        self.bin.mkdir()
        ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "ssh_config")])
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (self.bin / "ssh").chmod(0o755)

    def start(self):
        Path("/run/sshd").mkdir(exist_ok=True)
        sshd = shutil.which("sshd", path=SEARCH)
        self._process = psutil.Popen([sshd, "-D", "-f", self._folder / "sshd_config"])
        until(lambda: self._process.net_connections())

    def stop(self):
        """Drop its connections too."""
        if self._process.poll() is None:
            for process in (*self._process.children(recursive=True), self._process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


@contextmanager
def login_node(folder):
    require(shutil.which("sshd", path=SEARCH) and shutil.which("ssh"), "needs OpenSSH's sshd")
    sshd = Sshd(folder)
    sshd.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{sshd.bin}{os.pathsep}{os.environ['PATH']}")
        try:
            yield sshd
        finally:
            sshd.stop()
