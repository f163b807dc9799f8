import math
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

from rlnb.envs import HeatedTank, Maze, ODEEnv, SteeringRobot

UP, RIGHT, DOWN, LEFT = range(4)


def integrator():
    return ODEEnv(
        lambda t, state, action: action,
        initial_state=lambda rng: rng.normal(size=2),
        action_limits=[(0, 5), (-1, 0.1)],
        sample_time=0.1,
        reward=lambda t, state, action: -state @ state,
        delay=1,
    )


def play(env, choose, seed):
    """One episode's rewards, whether it terminated, and its last info."""
    observation, _ = env.reset(seed=seed)
    rewards, terminated, truncated = [], False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(choose(observation))
        assert observation in env.observation_space
        rewards.append(reward)
    return rewards, terminated, info


@pytest.mark.filterwarnings("error", "ignore:.*(infinity|symmetric|not having a spec)")
@pytest.mark.parametrize("make", [Maze, SteeringRobot, HeatedTank, integrator])
def test_it_passes_gymnasiums_checks(make):
    check_env(make() if make in (integrator, HeatedTank) else make(render_mode="rgb_array"))


@pytest.mark.parametrize("make", [Maze, SteeringRobot, HeatedTank, integrator])
def test_a_copy_pickled_in_use_goes_its_own_way(make):
    env = make()
    env.action_space.seed(0)
    action = env.action_space.sample()
    expected = play(env, lambda _: action, seed=1)
    copy = pickle.loads(cloudpickle.dumps(env))
    env.reset(seed=2)
    assert play(copy, lambda _: action, seed=1) == expected


@pytest.mark.parametrize(("make", "action"), [(Maze, DOWN), (SteeringRobot, [2, 0])])
def test_frames_follow_the_agent(make, action):
    env = make(render_mode="rgb_array")
    env.reset(seed=next(s for s in range(99) if make is not Maze or starts_at((2, 1), s)))
    before = env.render()
    env.step(action)
    assert (before.dtype, before.shape[2]) == (np.uint8, 3)
    assert (env.render() != before).any()
    assert make().render() is None
    with pytest.raises(ValueError, match="render_mode must be 'rgb_array'"):
        make(render_mode="human")


def test_running_the_demo_tasks_loads_nothing_heavy():
    script = """
import sys
from rlnb.envs import HeatedTank, Maze, SteeringRobot
for env in Maze(), HeatedTank(), SteeringRobot():
    env.reset()
    env.step(env.action_space.sample())
print(*{"scipy", "fmpy", "matplotlib", "pandas", "torch", "pygame", "PIL"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def starts_at(cell, seed):
    maze = Maze()
    maze.reset(seed=seed)
    return maze.position == cell


def test_the_maze_counts_its_moves_and_wipes_them():
    maze, seed = Maze(), next(seed for seed in range(99) if starts_at((2, 1), seed))
    wasted = [LEFT, DOWN]  # Into a wall, then away from the key above.
    tour = [UP, UP, RIGHT, RIGHT, DOWN, RIGHT, RIGHT, UP, DOWN, DOWN, DOWN, DOWN, LEFT]
    moves = iter(wasted + tour)
    rewards, terminated, _ = play(maze, lambda _: next(moves), seed)
    assert terminated
    assert sum(rewards) == pytest.approx(3 - 15 * 0.05)
    assert (maze.key_moves, maze.total_moves, maze.keys_found) == (13, 15, 3)
    assert (maze.position, maze.visits.sum(), maze.visits[2, 1]) == ((5, 4), 16, 3)
    kept = maze.visits
    maze.reset()
    assert (maze.key_moves, maze.total_moves, maze.keys_found, maze.visits.sum()) == (0, 0, 0, 1)
    assert kept.sum() == 16


def test_the_maze_has_a_step_limit_and_many_starts():
    rewards, terminated, _ = play(Maze(max_steps=7), lambda _: UP, seed=0)
    assert (len(rewards), terminated) == (7, False)
    assert len({Maze().reset(seed=seed)[0].tobytes() for seed in range(100)}) > 10


@pytest.mark.parametrize("action", [-1, 4, 0.5, [1], "up"])
def test_the_maze_refuses_other_actions(action):
    with pytest.raises(ValueError, match="must be 0, 1, 2 or 3"):
        Maze().step(action)


def test_the_robot_drives_a_circle_at_a_steady_angle():
    robot = SteeringRobot()
    robot.reset(seed=0)
    heading, radius = robot.state[2], 0.3 / math.tan(0.5)
    centre = radius * np.array([-math.sin(heading), math.cos(heading)])
    for _ in range(20):
        robot.step([1, 0.5])
    assert_allclose(np.linalg.norm(robot.path - centre, axis=1), radius, atol=1e-4)
    assert robot.state[2] == pytest.approx(heading + 4 / radius)


def test_steering_at_the_goal_reaches_it():
    robot = SteeringRobot()
    for seed in range(50):
        rewards, terminated, info = play(robot, lambda o: [1.5, math.atan2(o[4], o[3])], seed)
        assert terminated
        assert info == {
            "success": True,
            "distance": pytest.approx(math.dist(robot.path[-1], robot.goal)),
        }
        assert info["distance"] < 0.3
        assert robot.path.shape == (len(rewards) + 1, 2)
        gained = np.linalg.norm(robot.goal) - info["distance"]
        assert sum(rewards) == pytest.approx(10 * gained - 0.5 * len(rewards) + 20)


def test_a_robot_that_stands_still_fails():
    robot = SteeringRobot()
    rewards, terminated, info = play(robot, lambda _: [0, 0], seed=0)
    assert (len(rewards), terminated, info["success"]) == (50, False, False)
    robot.reset()
    assert_array_equal(robot.path, [[0, 0]])


def test_the_tank_rests_until_the_flow_changes_and_then_follows_its_heat_balance():
    tank = HeatedTank(max_steps=1000)
    _, start, power, _ = tank.reset(seed=0)[0]
    _, temperatures, _, flows = np.array([tank.step(power)[0] for _ in range(1000)]).T
    assert_allclose(temperatures[:40], start)
    assert flows[38] == 1 != flows[70]
    assert temperatures[-1] == pytest.approx(300 + power / (4180 * flows[-1]))
