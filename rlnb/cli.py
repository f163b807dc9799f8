"""The command line: rlnb train, status, stop, resume and plot."""

import argparse
import ast
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import rlnb
from rlnb._util.arguments import choice

EXIT_CODES = """exit codes:
  0    done as asked
  1    the run failed
  2    a wrong argument, or no such run
  3    train or resume was stopped before it had finished
  130  interrupted"""

# Options that go to `train` as they are: how to read each, and its help.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "steps": (float, "environment steps in all, such as 1e6"),
    "workers": (int, "worker processes (default: one for each CPU, up to n_envs)"),
    "n_envs": (int, "copies of the environment in all (default: 8)"),
    "mode": (str, "sync or async (default: sync)"),
    "seed": (int, "the run's seed (default: drawn)"),
    "eval_every": (float, "steps between evaluations (default: none)"),
    "eval_episodes": (int, "episodes in an evaluation (default: 10)"),
    "checkpoint_seconds": (float, "time between checkpoints (default: 60)"),
    "on_error": (str, "stop or continue (default: stop)"),
    "step_timeout": (float, "seconds that a step may take (default: 600)"),
    "cluster": (str, "a Dask scheduler's address"),
    "device": (str, "the learner's torch device (default: cpu)"),
    "threads": (int, "the learner's maths threads (default: 1)"),
}
_FIXED = ("n_envs", "seed")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    sys.path.insert(0, os.getcwd())  # as `python` does, so that the user's modules import
    try:
        return int(arguments.action(arguments))
    except rlnb.TrainingError as error:
        print(error, file=sys.stderr)
        return 1
    except (ValueError, TypeError, RuntimeError, OSError, ImportError) as error:
        print(f"rlnb: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    style: Any = {"epilog": EXIT_CODES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser(
        "rlnb", description="Parallel reinforcement learning.", **style
    )
    parser.add_argument("--version", action="version", version=rlnb.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for action in (_train, _status, _stop, _resume, _plot):
        name, text = action.__name__[1:], action.__doc__
        made[name] = command = commands.add_parser(name, help=text, description=text, **style)
        command.set_defaults(action=action)
        if name != "train":
            command.add_argument("folder", nargs="?", help="the run (default: the newest in runs/)")

    train, plot = made["train"], made["plot"]
    train.add_argument("env", help="a Gymnasium id, or a class or factory as MODULE:NAME")
    train.add_argument(
        "algorithm", nargs="?", default="ppo", help="ppo, a2c, dqn, ddpg, td3 or sac"
    )
    train.add_argument("--folder", help="the run folder (default: a new one in runs/)")
    _add_list(train, "--set", "NAME=VALUE", "a setting of the algorithm, such as gamma=0.98")
    _add_training_options(train, skipped=())
    _add_training_options(made["resume"], skipped=_FIXED)
    plot.add_argument(
        "-o", "--output", help="a .png, .pdf or .svg file (default: plot.png in the run)"
    )
    _add_list(plot, "--panel", "NAME", "a statistic to draw, in place of the usual panels")
    return parser


def _add_list(parser: argparse.ArgumentParser, flag: str, value: str, text: str) -> None:
    parser.add_argument(flag, metavar=value, action="append", help=f"{text}; may be repeated")


def _add_training_options(parser: argparse.ArgumentParser, skipped: Sequence[str]) -> None:
    for name, (kind, text) in _OPTIONS.items():
        if name not in skipped:
            parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)
    _add_list(parser, "--env-kwarg", "NAME=VALUE", "an argument for the environment")
    _add_list(parser, "--track", "NAME", "a statistic to read at each episode's end")
    _add_list(parser, "--callback", "MODULE:NAME", "a function of an episode")
    _add_list(parser, "--stop-when", "RULE", "a rule such as 'reward>=475' or 'error<=0.1'")
    parser.add_argument("--detach", action="store_true", help="return at once; the run goes on")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def _train(arguments: argparse.Namespace) -> int:
    """Train an agent."""
    from rlnb.config.options import as_algorithm

    algorithm = type(as_algorithm(arguments.algorithm))(**_assignments(arguments.set or []))
    begin = rlnb.start if arguments.detach else rlnb.train
    run = begin(_env(arguments.env), algorithm, folder=arguments.folder, **_options(arguments))
    return _outcome(run)


def _resume(arguments: argparse.Namespace) -> int:
    """Go on from a pause or from the last checkpoint."""
    run, options = rlnb.open_run(arguments.folder), _options(arguments)
    if run.state == "paused" and (run.settings["detach"] or not arguments.detach):
        del options["detach"]  # no change, so its workers may stay
    return _outcome(run.resume(wait=not arguments.detach, **options))


def _status(arguments: argparse.Namespace) -> int:
    """Say how a run is doing."""
    run = rlnb.open_run(arguments.folder)
    status, total = run._status(), run.settings.get("steps")
    of_total = f" of {total:,}" if isinstance(total, int) else ""
    print(run.folder)
    print(f"{status.state}: {status.steps:,}{of_total} steps, {status.episodes:,} episodes")
    if len(rewards := run.episodes.reward.dropna().tail(20)):
        print(f"Mean reward of the last {len(rewards)} episodes: {rewards.mean():.4g}")
    for text in (*status.notes.values(), status.failure or status.reason):
        if text:
            print(text)
    return int(status.state == "failed")


def _stop(arguments: argparse.Namespace) -> int:
    """End a run with a checkpoint."""
    run = rlnb.open_run(arguments.folder).stop()
    print(f"{run.folder}\n{run.state}: {run.reason}")
    return int(run.state == "failed")


def _plot(arguments: argparse.Namespace) -> int:
    """Save a run's figure."""
    run = rlnb.open_run(arguments.folder)
    for name in arguments.panel or ():
        choice("--panel", name, [*run.episodes.columns, *run.updates.columns, "evaluation"])
    output = arguments.output or run.folder / "plot.png"
    run.plot(arguments.panel).savefig(output, dpi=150)
    print(output)
    return 0


def _outcome(run: "rlnb.Run") -> int:
    print(f"{run.folder}\n{run.reason or run.state}")
    return 3 if run.state == "stopped" else 0


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    lists = {
        "env_kwargs": arguments.env_kwarg and _assignments(arguments.env_kwarg),
        "track": arguments.track,
        "callbacks": arguments.callback and list(map(_imported, arguments.callback)),
        "stop_when": arguments.stop_when and list(map(_rule, arguments.stop_when)),
    }
    given = {name: getattr(arguments, name, None) for name in _OPTIONS} | lists
    options = {name: value for name, value in given.items() if value is not None}
    # None leaves it to the cluster: a Slurm job outlives the command, and a local run does not.
    return {**options, "detach": arguments.detach or None, "show": not arguments.quiet}


def _assignments(texts: list[str]) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise ValueError(f"{text!r} should be NAME=VALUE, such as gamma=0.98.")
        words = {"true": True, "false": False, "none": None}
        try:
            values[name] = (
                words[value.lower()] if value.lower() in words else ast.literal_eval(value)
            )
        except (ValueError, SyntaxError):
            values[name] = value
    return values


def _rule(text: str) -> "rlnb.When":
    for sign, side in ((">", "above"), ("<", "below")):
        name, found, bound = text.rpartition(sign)
        try:
            if found:
                bounds: Any = {side: float(bound.removeprefix("="))}
                return rlnb.When(name.strip(), **bounds)
        except ValueError:
            break
    raise ValueError(f"--stop-when {text!r} should be like 'reward>=475' or 'error<=0.1'.")


def _env(text: str) -> Any:
    """MODULE:NAME is an object in that module, but MODULE:Name-v0 is an id that it registers."""
    module, _, name = text.rpartition(":")
    if not module or not all(part.isidentifier() for part in name.split(".")):
        return text
    return _imported(text)


def _imported(text: str) -> Any:
    from rlnb.store.code import import_object

    module, _, name = text.rpartition(":")
    try:
        return import_object(f"{module.removesuffix('.py')}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{text!r} cannot be imported: {error}. Write MODULE:NAME, such as plant:Tank for the "
            "class Tank in plant.py in this folder."
        ) from None
