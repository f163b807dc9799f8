"""An episode for `watch`, with the environment's frames."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlnb._util.arguments import whole
from rlnb.analysis.rollout import Trajectory, roll_out
from rlnb.config.env import check_wrappers
from rlnb.figures.episode import compress_frame
from rlnb.worker.controller import check_controller
from rlnb.worker.env_factory import make_env

DEFAULT_FPS = 20.0


class FrameRecorder:
    """Keeps an environment's frames, or the reason why there are none."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.frames: list[bytes] = []
        self.remark = ""
        if getattr(env, "render_mode", None) != "rgb_array":
            self.remark = "Plots only: the environment does not render in the mode 'rgb_array'."

    def capture(self) -> None:
        if self.remark:
            return
        try:
            self.frames.append(compress_frame(self._env.render()))
        except Exception as error:  # such as pygame missing; the plots are still worth having
            self.frames.clear()
            self.remark = f"Plots only: render() gave no picture. {type(error).__name__}: {error}"


def record_episode(
    policy: Any,
    env: Any,
    env_kwargs: dict[str, Any] | None,
    seed: int,
    max_steps: int,
    wrappers: Any = None,
    reset_options: dict[str, Any] | None = None,
) -> tuple[Trajectory, float, list[str]]:
    """The episode, its frames a second, and what the viewer should know."""
    check_controller("policy", policy)
    seed, max_steps = whole("seed", seed, 0), whole("max_steps", max_steps)
    env = make_env(env, env_kwargs, check_wrappers(wrappers), render=True)
    try:
        recorder = FrameRecorder(env)
        with _headless_pygame():
            trajectory = roll_out(policy, env, seed, max_steps, reset_options, recorder.capture)
    finally:
        env.close()
    trajectory.frames = recorder.frames
    cut = "" if trajectory.ended else f"The episode was cut at max_steps={max_steps}."
    fps = float(env.metadata.get("render_fps") or DEFAULT_FPS)
    return trajectory, fps, [remark for remark in (recorder.remark, cut) if remark]


@contextmanager
def _headless_pygame() -> Iterator[None]:
    """pygame needs no screen or speaker for an array, but complains where it finds none."""
    unset = [name for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
