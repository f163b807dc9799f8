"""A worker as a plain subprocess. Arguments come as a message, to keep the key private."""

import os
import pickle

from rlnb._util import messages
from rlnb._util.processes import import_from
from rlnb.worker.service import serve

if __name__ == "__main__":
    arguments, directory, paths = pickle.loads(messages.to_parent().recv_bytes())
    if directory:
        os.chdir(directory)
    import_from(paths)
    serve(*arguments)
