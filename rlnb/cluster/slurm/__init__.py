"""Slurm as a `Scheduler`: its commands, its batch script and its reasons for failure."""

from rlnb.config.slurm import Slurm as Slurm  # pickles made by release 1.0.0 look for it here
