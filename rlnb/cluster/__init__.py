"""Starting a run's trainer, on this machine or on a cluster, and following a batch job.

The notebook uses `submit.prepare` to start a run, and `watcher.current` to follow its job. On the
cluster, `main` is the trainer's process, and `placement` gives it its workers.
"""
