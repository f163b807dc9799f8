"""The same run on Dask or Slurm.

In the notebook, `departure` packs the code and sends the run off,
and `watcher` follows a Slurm job. On the other side, `head` is the trainer's process, and each
worker is a `relay` task that it reaches through `links`.
"""
