"""The check of a node before training, by a worker that is thrown away afterwards."""

import sys
from dataclasses import replace

from rlnb.cluster.bundle import versions
from rlnb.store.failure import Failed, Failure
from rlnb.worker import inspection
from rlnb.worker.config import WorkerConfig
from rlnb.worker.guarded_env import GuardedEnv
from rlnb.worker.supervisor import Link, ask

_TRIES = 3  # an environment that fails now and then is for on_error to deal with


def check_node(
    link: Link, config: WorkerConfig, expected: versions.Versions, node: str
) -> Failure | None:
    """Have the worker import, build and step. A failure names the node."""
    try:
        ask(link, "start", config, 0, {0: 0}, "trial")
        found = ask(link, "inspect", _loaded_versions)
        if failure := versions.mismatch(expected, found, node):
            return failure
        ask(link, "inspect", _first_step)
    except Failed as failed:
        return _on(node, failed.failure)
    return None


def _loaded_versions(players: list[GuardedEnv]) -> versions.Versions:
    return versions.loaded([name for name in sys.modules if "." not in name])


def _first_step(players: list[GuardedEnv]) -> None:
    player = players[0]
    for seed in range(_TRIES):
        try:
            player.reset(seed, player.layout.empty())
            player.step(
                next(inspection.random_legal(player.env.action_space, seed)), player.layout.empty()
            )
            return
        except (Exception, SystemExit) as error:
            failure = player.diagnose(error)
    raise Failed(failure)


def _on(node: str, failure: Failure) -> Failure:
    advice = failure.advice
    if "FileNotFoundError" in failure.message:
        advice = "List data in files=, and open it by a relative path."
    elif "ModuleNotFoundError" in failure.message:
        advice = (
            "Install it for the Python that runs there. If it is a file of your own that no import "
            "statement names, list it in files=."
        )
    message = f"{node} failed its check before training: {failure.message}"
    return replace(failure, message=message, advice=advice)
