"""python -m rlnb.cluster.head FOLDER: the trainer of a run that has a cluster."""

import os
import pickle
import sys

from rlnb.config.cluster import slurm_of
from rlnb.store.lease import Lease
from rlnb.trainer.arguments import prepare
from rlnb.trainer.heartbeat import Heartbeat


def main() -> None:
    folder, taken, parent = prepare(__doc__)
    heartbeat: Heartbeat
    if slurm := slurm_of(folder.settings()):
        from rlnb.cluster.batch import JobHeartbeat, take_over

        heartbeat, security = JobHeartbeat(folder, take_over(folder), slurm), None
    else:
        assert taken
        lease = Lease(folder.path / "leases", taken)
        lease.hand_to(os.getpid())
        heartbeat = Heartbeat(folder, lease, parent)
        security = pickle.load(sys.stdin.buffer)

    from rlnb.cluster.sites import Site
    from rlnb.trainer.session import run_to_the_end

    run_to_the_end(folder, heartbeat, Site(folder, heartbeat.check, security).workers)
    sys.stdout.flush()
    # All is written, and no thread of Dask's or the user's may hold on to the allocation.
    os._exit(int(folder.written_status().state == "failed"))


if __name__ == "__main__":
    main()
