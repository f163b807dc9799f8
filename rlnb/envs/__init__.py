"""Environments from plant models (`ODEEnv`, `FMUEnv`) and three demo tasks."""

from rlnb.envs.fmu import FMUEnv
from rlnb.envs.maze import Maze
from rlnb.envs.ode import ODEEnv
from rlnb.envs.robot import SteeringRobot
from rlnb.envs.tank import HeatedTank

__all__ = ["FMUEnv", "HeatedTank", "Maze", "ODEEnv", "SteeringRobot"]
