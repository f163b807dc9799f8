"""A demo task with discrete actions, which keeps its statistics in attributes."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlnb._util.arguments import whole
from rlnb.envs.arguments import picture_mode

Cell = tuple[int, int]
Observation = NDArray[np.float32]

LAYOUT = (
    "#######",
    "#k..#k#",
    "#.#...#",
    "#...#.#",
    "##.##.#",
    "#...k.#",
    "#######",
)
SHAPE = (len(LAYOUT), len(LAYOUT[0]))
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
MOVE_COST = 0.05
TILE = 44  # Pixels.


def _cells(marks: str) -> list[Cell]:
    return [(r, c) for r, row in enumerate(LAYOUT) for c, mark in enumerate(row) if mark in marks]


FLOOR, STARTS, KEYS = _cells(".k"), _cells("."), _cells("k")


def _after(cell: Cell, move: Cell) -> Cell:
    row, column = cell[0] + move[0], cell[1] + move[1]
    return cell if LAYOUT[row][column] == "#" else (row, column)


def _distances(origin: Cell) -> dict[Cell, int]:
    """The fewest moves between `origin` and each cell, by breadth-first search."""
    distances, frontier = {origin: 0}, deque([origin])
    while frontier:
        cell = frontier.popleft()
        for neighbour in (_after(cell, move) for move in MOVES):
            if neighbour not in distances:
                distances[neighbour] = distances[cell] + 1
                frontier.append(neighbour)
    return distances


DISTANCES = {key: _distances(key) for key in KEYS}


class Maze(gym.Env[Observation, Any]):
    """Collect the three keys of a small maze, from a start that is drawn for each episode.

    The actions 0 to 3 move up, right, down and left. A key earns 1 and every move costs 0.05, one
    into a wall too. The last key ends the episode; otherwise it is truncated after `max_steps`.
    The observation tells which ways are open, which keys are left, and the rows and columns to the
    nearest one.

    Attributes, all counted in `step()` and wiped in `reset()`:
        key_moves: Moves that shortened the way to the nearest key left. They are under a third
            of a random walk's moves, and nearly all of a trained agent's.
        total_moves: All moves.
        keys_found: Keys collected.
        visits: How often the agent stood on each cell, an array of rows by columns.
        position: The agent's (row, column).
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, *, max_steps: int = 60, render_mode: str | None = None) -> None:
        self.max_steps = whole("max_steps", max_steps)
        self.render_mode = picture_mode(render_mode)
        self._begin(STARTS[0])
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.observation_space = gym.spaces.Box(-2, 2, self._observation().shape, np.float32)

    def _begin(self, start: Cell) -> None:
        self.position = start
        self.key_moves = self.total_moves = self.keys_found = 0
        self.visits = np.zeros(SHAPE, dtype=np.int64)
        self.visits[start] = 1
        self._keys = list(KEYS)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Put the keys back, wipe the counters and draw a start."""
        super().reset(seed=seed)
        self._begin(STARTS[self.np_random.integers(len(STARTS))])
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Make one move."""
        if np.ndim(action) or action not in range(len(MOVES)):
            raise ValueError(f"The action must be 0, 1, 2 or 3 (up, right, down, left): {action!r}")
        before, self.position = self.position, _after(self.position, MOVES[int(action)])
        self.total_moves += 1
        self.key_moves += self._way_to_key(self.position) < self._way_to_key(before)
        self.visits[self.position] += 1
        found = self.position in self._keys
        if found:
            self._keys.remove(self.position)
            self.keys_found += 1
        terminated = not self._keys
        truncated = not terminated and self.total_moves >= self.max_steps
        return self._observation(), found - MOVE_COST, terminated, truncated, {}

    def render(self) -> Any:
        """The maze as an RGB array, with the cells visited so far tinted."""
        return _picture(self.position, self._keys, self.visits) if self.render_mode else None

    def _way_to_key(self, cell: Cell) -> int:
        return min((DISTANCES[key][cell] for key in self._keys), default=0)

    def _observation(self) -> Observation:
        here = self.position
        nearest = min(self._keys, key=lambda key: DISTANCES[key][here], default=here)
        open_ways = [1 if _after(here, move) != here else -1 for move in MOVES]
        keys_left = [key in self._keys for key in KEYS]
        offset = [(nearest[0] - here[0]) / 2, (nearest[1] - here[1]) / 2]
        return np.array([*open_ways, *keys_left, *offset], dtype=np.float32)


def _picture(position: Cell, keys: list[Cell], visits: NDArray[np.int64]) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw

    tile = 2 * TILE  # Drawn large and scaled down, to smooth the edges.

    def box(cell: Cell, left: float, top: float, right: float, bottom: float) -> list[float]:
        row, column = cell
        return [tile * edge for edge in (column + left, row + top, column + right, row + bottom)]

    image = Image.new("RGB", (SHAPE[1] * tile, SHAPE[0] * tile), "#3b4452")
    draw = ImageDraw.Draw(image)
    for cell in FLOOR:
        draw.rectangle(box(cell, 0, 0, 1, 1), "#d9ecf8" if visits[cell] else "white", "#e0e0e0")
    for key in keys:
        draw.ellipse(box(key, 0.12, 0.32, 0.48, 0.68), outline="#e69f00", width=tile // 11)
        for part in ((0.45, 0.46, 0.88, 0.54), (0.66, 0.5, 0.73, 0.67), (0.81, 0.5, 0.88, 0.7)):
            draw.rectangle(box(key, *part), "#e69f00")
    draw.ellipse(box(position, 0.2, 0.2, 0.8, 0.8), "#0072b2")
    return np.array(image.reduce(2))
