import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

from rlnb.envs import HeatedTank, Maze
from rlnb.figures.episode import plot_trajectory
from rlnb.widgets import watch
from rlnb.widgets.rollout import record_episode


class Tank(gym.Env):
    """It never ends, cannot render, and changes its arrays in place."""

    observation_space = spaces.Dict(
        level=spaces.Box(0, 99), camera=spaces.Box(0, 255, (20, 20, 3), np.uint8)
    )
    action_space = spaces.Box(np.float32([0, -1]), np.float32([5, 300]))

    def reset(self, *, seed=None, options=None):
        self.state = {"level": np.zeros(1, np.float32), "camera": np.ones((20, 20, 3), np.uint8)}
        return self.state, {}

    def step(self, action):
        self.state["level"] += action[0]
        action[:] = 0
        return self.state, np.array([2]), False, False, {}


def fill(observation):
    return np.float32([1, 7])


def test_the_plots_have_the_episode_and_the_action_limits():
    trajectory, _, remarks = record_episode(fill, Tank, None, 0, 3)
    axes = *actions, observations, rewards = plot_trajectory(trajectory).axes
    limits = [{line.get_ydata()[0] for line in ax.lines[1:]} for ax in actions]
    assert limits == [{0, 5}, {-1, 300}]
    drawn = {line.get_label(): list(line.get_ydata()) for ax in axes for line in ax.lines}
    assert (drawn["[1]"], drawn["level"]) == ([7] * 4, [0, 1, 2, 3])
    assert len(observations.lines) == 2  # an image counts as its mean
    assert rewards.get_title("right") == "total 6"
    assert not trajectory.frames
    assert [remark[:10] for remark in remarks] == ["Plots only", "The episod"]


def test_many_observations_become_rows_of_colour():
    trajectory, _, _ = record_episode(lambda observation: 1, Maze, {"max_steps": 5}, 0, 9)
    shades = plot_trajectory(trajectory).axes[1].images[0].get_array()
    assert shades.shape == (Maze().observation_space.shape[0], 6)
    assert (shades.min(), shades.max()) == (0, 1)


def test_a_plant_that_cannot_render_gets_a_traces_axes():
    trajectory, _, _ = record_episode(lambda observation: 2e5, HeatedTank, None, 0, 4)
    axes = plot_trajectory(trajectory).axes
    labels = ["T (K)", "power (W)", "flow (kg/s)", "heat (W)", "reward"]
    assert [ax.get_ylabel() for ax in axes] == labels
    assert (axes[-1].get_xlabel(), axes[-1].get_xlim()) == ("time (s)", (0, 20))


def test_a_failing_render_leaves_the_plots():
    class Blind(Maze):
        def render(self):
            raise ImportError("no pygame")

    trajectory, _, remarks = record_episode(lambda observation: 1, Blind, {"max_steps": 2}, 0, 9)
    assert (len(trajectory.rewards), trajectory.frames) == (2, [])
    assert "no pygame" in remarks[0]


def test_the_gif_has_every_step(tmp_path):
    player = watch(lambda observation: 1, Maze, env_kwargs={"max_steps": 5})
    with Image.open(player.save(tmp_path / "maze.gif")) as gif:
        assert (gif.n_frames, gif.info["duration"]) == (6, 250)
    with pytest.raises(ValueError, match=r"must end in '\.gif'"):
        player.save(tmp_path / "maze.mp4")


def test_wrong_arguments_are_named():
    def other(observation): ...

    other.action_space = spaces.Discrete(3)
    with pytest.raises(ValueError, match=r"action_space.n is 3 for the policy, but 4 here"):
        watch(other, Maze)
    with pytest.raises(TypeError, match="policy must be"):
        watch("best", Maze)
    with pytest.raises(ValueError, match="max_steps"):
        watch(fill, Tank, max_steps=0)
