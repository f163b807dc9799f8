"""python -m rlnb.cluster.main FOLDER: the trainer of a run that has a cluster."""

import os
import pickle
import sys

from rlnb._util import messages
from rlnb.cluster.scheduler import scheduler_for
from rlnb.config.cluster import slurm_of
from rlnb.trainer.startup import open_run, reporting_imports, start_heartbeat


def main() -> None:
    folder, arguments = open_run(__doc__)
    # What loads NumPy must wait until `open_run` has set the number of threads.
    from rlnb.cluster.batch import JobHeartbeat

    slurm = slurm_of(folder.settings())
    scheduler = scheduler_for(slurm) if slurm else None
    heartbeat = JobHeartbeat(folder, scheduler) if scheduler else start_heartbeat(folder, arguments)
    security = None if scheduler else pickle.loads(messages.to_parent().recv_bytes())
    with reporting_imports(heartbeat):
        from rlnb.cluster.placement import Placement
        from rlnb.trainer.session import run_to_the_end

    placement = Placement(folder, heartbeat.check, scheduler, security)
    run_to_the_end(folder, heartbeat, placement.workers)
    sys.stdout.flush()
    # All is written, and no thread of Dask's or the user's may hold on to the allocation.
    os._exit(int(folder.written_status().state == "failed"))


if __name__ == "__main__":
    main()
