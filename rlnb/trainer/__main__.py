"""python -m rlnb.trainer FOLDER: train the run in a folder, from its last checkpoint if any."""

import os
import threading

from rlnb.trainer.startup import open_run, reporting_imports, start_heartbeat


def main() -> None:
    folder, arguments = open_run(__doc__)
    heartbeat = start_heartbeat(folder, arguments)
    with reporting_imports(heartbeat):
        from rlnb.trainer.session import run_to_the_end

    run_to_the_end(folder, heartbeat)
    # All is written. A thread that the user's learner started must not keep the process alive.
    timer = threading.Timer(3, os._exit, [0])
    timer.daemon = True
    timer.start()


if __name__ == "__main__":
    main()
