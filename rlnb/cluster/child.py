"""python -m rlnb.cluster.child DIRECTORY PATH...: a worker among the shipped files.

The two functions are what `trial.failure_of` has it try.
"""

import os
import pickle
import sys

from rlnb._util.processes import import_from
from rlnb.cluster import versions
from rlnb.store.failure import Failed
from rlnb.worker import inspection
from rlnb.worker.guarded_env import GuardedEnv
from rlnb.worker.service import serve

_TRIES = 3  # an environment that fails now and then is for on_error to deal with


def loaded_versions(players: list[GuardedEnv]) -> versions.Versions:
    return versions.loaded([name for name in sys.modules if "." not in name])


def first_step(players: list[GuardedEnv]) -> None:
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


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    import_from(sys.argv[2:])
    serve(*pickle.load(sys.stdin.buffer))
