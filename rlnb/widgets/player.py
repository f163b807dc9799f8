"""`watch`: an episode to play, scrub through and save."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets

from rlnb.figures.picture import Picture, to_png
from rlnb.widgets.controls import button
from rlnb.widgets.live_figure import picture_widget, unused_paths
from rlnb.widgets.markup import block, note
from rlnb.widgets.output import CellOutput

if TYPE_CHECKING:
    from rlnb.figures.episode import Animation

MOST_FPS = 25  # pictures a second; of a quicker environment, some steps are skipped
MOST_GIF_FRAMES = 250


class Player(ipywidgets.VBox):  # type: ignore[misc]
    """An episode with play and scrub. `save` writes it as a GIF."""

    def __init__(self, animation: "Animation", fps: float, remarks: list[str]) -> None:
        self._animation, self._fps = animation, fps
        stride = max(round(fps / MOST_FPS), 1)
        self._image = picture_widget()
        self._image.width = str(animation.width)
        layout = {"flex": "1 1 200px", "width": "auto"}
        self._slider = ipywidgets.IntSlider(max=animation.steps, description="step", layout=layout)
        self._slider.style.description_width = "initial"
        play = ipywidgets.Play(
            max=animation.steps, step=stride, interval=round(1000 * stride / fps)
        )
        ipywidgets.jslink((play, "value"), (self._slider, "value"))
        self._remarks = "".join(map(note, remarks))
        self._message = ipywidgets.HTML(block(self._remarks))
        row = ipywidgets.Box(
            [play, self._slider, button("Save GIF", "download", self._save_here)],
            layout={"flex_flow": "row wrap", "max_width": f"{animation.width}px"},
        )
        super().__init__([row, self._message, self._image])
        self.add_class("rlnb-player")
        self._slider.observe(self._draw, "value")
        self._draw()

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the episode as a GIF, and return the path. Of a long one, steps are skipped."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".gif":
            raise ValueError(f"An episode is saved as a GIF: {path.name!r} must end in '.gif'.")
        steps = self._animation.steps
        stride = max(round(self._fps / MOST_FPS), -(-steps // MOST_GIF_FRAMES))
        shown = [*range(0, steps, stride), steps]
        first, rest = self._animation.at(0), map(self._animation.at, shown[1:])
        pause = round(1000 * stride / self._fps)
        first.save(path, save_all=True, append_images=rest, duration=pause, loop=0)
        return path

    def _ipython_display_(self) -> None:
        last = self._animation.at(self._animation.steps)
        words = block(self._remarks + note("Run this cell again to play the episode.", "quiet"))
        CellOutput(self, repr(self)).snapshot(words, Picture(to_png(last, effort=7), last.width))

    def __repr__(self) -> str:
        return f"<An episode of {self._animation.steps:,} steps>"

    def _draw(self, change: Any = None) -> None:
        self._image.value = to_png(self._animation.at(self._slider.value))

    def _save_here(self) -> None:
        try:
            outcome = note(f"Saved {self.save(unused_paths('episode', '.gif')[0])}.", "good")
        except OSError as error:
            outcome = note(f"The GIF could not be saved: {error}", "error")
        self._message.value = block(self._remarks + outcome)


def watch(
    policy: Any,
    env: Any,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    reset_options: dict[str, Any] | None = None,
    seed: int = 0,
    max_steps: int = 1000,
) -> Player:
    """Play one episode, and return a player that shows it. Make it a cell's last line.

    The environment's frames stand beside plots of the actions, observations and rewards; one
    that cannot render gets the plots alone, with the axes of `simulate` if it has names.
    `watch(...).save("episode.gif")` writes a GIF.

    Args:
        policy: From `run.policy()`, or any function from an observation to an action.
        env: As for `train`: a Gymnasium id, a class, a factory or an instance.
        env_kwargs, wrappers, reset_options: As for `train`.
        seed: The episode's seed.
        max_steps: Where an episode that goes on is cut.
    """
    from rlnb.figures.episode import Animation
    from rlnb.widgets.rollout import record_episode

    trajectory, fps, remarks = record_episode(
        policy, env, env_kwargs, seed, max_steps, wrappers, reset_options
    )
    return Player(Animation(trajectory), fps, remarks)
