"""A demo task with continuous actions: drive to a goal."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlnb.envs.arguments import Array, picture_mode
from rlnb.envs.ode import ODEEnv

LIMITS = [(-0.5, 2.0), (-0.45, 0.7)]  # Speed in m/s; steering angle in radians, left positive.
WHEELBASE = 0.3
GOAL_DISTANCES = (1.5, 3.5)
GOAL_RADIUS = 0.3

# Arriving ends the episode, and with it any entropy bonus. With rewards much smaller than these,
# a SAC that does not scale them learns to stay away from the goal.
PER_METRE = 10.0
GOAL_BONUS = 20.0
STEP_COST = 0.5

VIEW = 4.2  # Metres from the middle of the picture to its edge.
PIXELS = 336


def bicycle(t: float, state: Array, action: Array) -> list[float]:
    """The kinematic bicycle model, for the state (x, y, heading) of the rear axle."""
    heading, (speed, steering) = state[2], action
    turn_rate = speed * math.tan(steering) / WHEELBASE
    return [speed * math.cos(heading), speed * math.sin(heading), turn_rate]


class SteeringRobot(ODEEnv):
    """A car-like robot that starts at the origin and must reach a goal, drawn for each episode.

    The action is (speed, steering angle), within the lopsided limits [-0.5, 2] m/s and
    [-0.45, 0.7] rad. The observation is the goal as the robot sees it: how far ahead, how far to
    the left and how far away (in units of 2 m), and the cosine and sine of its bearing.

    The reward is 10 a metre gained on the goal, less 0.5 a step, plus 20 for coming within 0.3 m,
    which ends the episode. Otherwise it is truncated after `max_steps` samples of 0.2 s.
    `info` holds `distance` and `success`.

    Attributes:
        goal: The goal's (x, y).
        path: The positions so far in this episode, an N x 2 array.
        state: (x, y, heading).
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, *, max_steps: int = 50, render_mode: str | None = None) -> None:
        self.render_mode = picture_mode(render_mode)
        self.goal: Array = np.array([GOAL_DISTANCES[0], 0.0])
        self._positions: list[Array] = [np.zeros(2)]
        super().__init__(
            bicycle,
            initial_state=lambda rng: [0.0, 0.0, rng.uniform(-math.pi, math.pi)],
            action_limits=LIMITS,
            sample_time=0.2,
            reward=self._progress,
            observe=self._goal_as_seen,
            terminate=self._arrived,
            info=self._statistics,
            max_steps=max_steps,
            substeps=1,
            state_names=("x", "y", "heading"),
            action_names=("speed", "steering"),
            observation_names=("ahead", "left", "away", "cos_bearing", "sin_bearing"),
            units={"x": "m", "y": "m", "heading": "rad", "speed": "m/s", "steering": "rad"},
        )
        self.observation_space = Box(-np.inf, np.inf, (5,), np.float32)

    @property
    def path(self) -> Array:
        """The positions so far in this episode, an N x 2 array."""
        return np.array(self._positions)

    def _start(self, given: Any) -> None:
        super()._start(given)
        direction = self.np_random.uniform(-math.pi, math.pi)
        distance = self.np_random.uniform(*GOAL_DISTANCES)
        self.goal = distance * np.array([math.cos(direction), math.sin(direction)])
        self._positions = [self.state[:2]]

    def _advance(self, action: Array) -> bool:
        ended = super()._advance(action)
        self._positions.append(self.state[:2])
        return ended

    def _distance(self, state: Array) -> float:
        return math.hypot(self.goal[0] - state[0], self.goal[1] - state[1])

    def _arrived(self, t: float, state: Array, action: Array) -> bool:
        return self._distance(state) < GOAL_RADIUS

    def _progress(self, t: float, state: Array, action: Array) -> float:
        gained = self._distance(self._positions[-2]) - self._distance(state)
        return PER_METRE * gained - STEP_COST + GOAL_BONUS * self._arrived(t, state, action)

    def _goal_as_seen(self, t: float, state: Array, action: Array) -> list[float]:
        bearing = math.atan2(self.goal[1] - state[1], self.goal[0] - state[0]) - state[2]
        away, cos, sin = self._distance(state) / 2, math.cos(bearing), math.sin(bearing)
        return [away * cos, away * sin, away, cos, sin]

    def _statistics(self, t: float, state: Array, action: Array) -> dict[str, Any]:
        return {"distance": self._distance(state), "success": self._arrived(t, state, action)}

    def render(self) -> Any:
        """The robot, its path and the goal on a one-metre grid, as an RGB array."""
        return _picture(self.path, self.state[2], self.goal) if self.render_mode else None


def _picture(path: Array, heading: float, goal: Array) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw

    size = 2 * PIXELS  # Drawn large and scaled down, to smooth the edges.
    view = max(VIEW, float(np.abs(path).max()) + 0.5)  # Zoom out rather than lose the robot.

    def pixels(points: Any) -> list[float]:
        return list((size / 2 * (1 + np.asarray(points) * [1, -1] / view)).ravel())

    def disc(centre: Array, radius: float) -> list[float]:
        return pixels(centre + np.array([[-radius, radius], [radius, -radius]]))

    image = Image.new("RGB", (size, size), "white")
    draw = ImageDraw.Draw(image)
    for metre in range(-int(view), int(view) + 1):
        draw.line(pixels([(metre, -view), (metre, view)]), "#e6e6e6", width=2)
        draw.line(pixels([(-view, metre), (view, metre)]), "#e6e6e6", width=2)
    draw.ellipse(disc(goal, GOAL_RADIUS), "#fbe7b8", outline="#e69f00", width=5)
    draw.ellipse(disc(path[0], 0.07), "#56b4e9")
    draw.line(pixels(path), "#56b4e9", width=5, joint="curve")
    cos, sin = math.cos(heading), math.sin(heading)
    body = np.array([(0.26, 0), (-0.16, 0.16), (-0.07, 0), (-0.16, -0.16)])
    draw.polygon(pixels(path[-1] + body @ [(cos, sin), (-sin, cos)]), "#0b4f7c")
    return np.array(image.reduce(2))
