"""The command line: rlnb train, status, stop, resume, plot and export."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import rlnb
from rlnb._legacy.flags import spelled_out
from rlnb._util.arguments import choice, literal
from rlnb._util.wording import listing
from rlnb.analysis.health.report import MOST_SHOWN
from rlnb.api.run import control_of
from rlnb.config.algorithm import as_algorithm
from rlnb.config.options import OPTIONS
from rlnb.policy.export import FORMATS
from rlnb.store.code import import_object

EXIT_CODES = """exit codes:
  0    done as asked
  1    the run failed
  2    a wrong argument, or no such run
  3    train or resume was stopped before it had finished
  130  interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(spelled_out(sys.argv[1:] if argv is None else argv))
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
    for action in (_train, _status, _stop, _resume, _plot, _export):
        name, text = action.__name__[1:], action.__doc__
        made[name] = command = commands.add_parser(name, help=text, description=text, **style)
        command.set_defaults(action=action)
        if name != "train":
            command.add_argument("folder", nargs="?", help="the run (default: the newest in runs/)")

    train, plot = made["train"], made["plot"]
    train.add_argument("env", help="a Gymnasium id, or a class or factory as MODULE:NAME")
    train.add_argument(
        "algorithm",
        nargs="?",
        default="ppo",
        help="ppo, a2c, dqn, ddpg, td3, sac, or your own as MODULE:NAME",
    )
    train.add_argument("--folder", help="the run folder (default: a new one in runs/)")
    _add_list(train, "--set", "NAME=VALUE", "a setting of the algorithm, such as gamma=0.98")
    _add_training_options(train, resuming=False)
    _add_training_options(made["resume"], resuming=True)
    made["resume"].add_argument(
        "--keep-replay",
        action=argparse.BooleanOptionalAction,
        help="keep or drop the replay buffer (default: drop it if the environment is another)",
    )
    plot.add_argument(
        "-o", "--output", help="a .png, .pdf or .svg file (default: plot.png in the run)"
    )
    _add_list(plot, "--panel", "NAME", "a statistic to draw, in place of the usual panels")
    export = made["export"]
    export.epilog = "A policy file may stand in place of the folder.\n\n" + EXIT_CODES
    text = f"a {listing(FORMATS, 'or')} file; may be repeated"
    export.add_argument("-o", "--output", action="append", required=True, help=text)
    export.add_argument("--which", help="last (the default), best, or the step of a kept policy")
    export.add_argument("--stage", type=int, help="of last or best (default: the newest)")
    return parser


def _add_list(parser: argparse.ArgumentParser, flag: str, value: str, text: str) -> None:
    parser.add_argument(flag, metavar=value, action="append", help=f"{text}; may be repeated")


def _add_training_options(parser: argparse.ArgumentParser, resuming: bool) -> None:
    for name, option in OPTIONS.items():
        if not (flag := option.flag) or (resuming and option.fixed):
            continue
        default = "" if resuming or option.default is None else f" Default: {option.default}."
        text = (flag.help or option.help) + (" May be repeated." if flag.repeated else default)
        valued: Any = {"metavar": flag.form, "action": "append" if flag.repeated else "store"}
        parser.add_argument(
            flag.name or f"--{name.replace('_', '-')}",
            dest=name,
            **({"action": "store_const", "const": "True"} if flag.form == "SWITCH" else valued),
            help=text.replace("`", "").replace("%", "%%"),
        )
    parser.add_argument("--detach", action="store_true", help="return at once; the run goes on")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def _train(arguments: argparse.Namespace) -> int:
    """Train an agent."""
    named = _imported(arguments.algorithm) if ":" in arguments.algorithm else arguments.algorithm
    algorithm = as_algorithm(named).with_changes(**dict(map(_assignment, arguments.set or [])))
    begin = rlnb.start if arguments.detach else rlnb.train
    run = begin(_env(arguments.env), algorithm, folder=arguments.folder, **_options(arguments))
    return _outcome(run)


def _resume(arguments: argparse.Namespace) -> int:
    """Go on from a pause or from the last checkpoint."""
    run, options = rlnb.open_run(arguments.folder), _options(arguments)
    if run.state == "paused" and (run.settings["detach"] or not arguments.detach):
        del options["detach"]  # With no option changed, the paused workers stay.
    options["keep_replay"] = arguments.keep_replay
    return _outcome(run.resume(wait=not arguments.detach, **options))


def _status(arguments: argparse.Namespace) -> int:
    """Say how a run is doing."""
    run = rlnb.open_run(arguments.folder)
    status, total = control_of(run).status(), run.settings.get("steps")
    of_total = f" of {total:,}" if isinstance(total, int) else ""
    print(run.folder)
    print(f"{status.state}: {status.steps:,}{of_total} steps, {status.episodes:,} episodes")
    if len(rewards := run.episodes.reward.dropna().tail(20)):
        print(f"Mean reward of the last {len(rewards)} episodes: {rewards.mean():.4g}")
    findings = run.health().findings[:MOST_SHOWN]
    for text in (*status.notes.values(), status.failure or status.reason, *findings):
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
    evaluated = ["evaluation", *(f"evaluation.{name}" for name in run.evaluations.columns[1:])]
    for name in arguments.panel or ():
        choice("--panel", name, [*run.episodes.columns, *run.updates.columns, *evaluated])
    output = arguments.output or run.folder / "plot.png"
    run.plot(arguments.panel).savefig(output, dpi=150)
    print(output)
    return 0


def _export(arguments: argparse.Namespace) -> int:
    """Write a run's policy as C, an FMU, ONNX, MATLAB or Python."""
    if not os.path.isfile(arguments.folder or ""):
        run = rlnb.open_run(arguments.folder)
        policy = run.policy(_value(arguments.which or "last"), arguments.stage)
    elif arguments.which or arguments.stage is not None:
        flag = "--which" if arguments.which else "--stage"
        raise ValueError(
            f"{flag} chooses among a run's policies, but {arguments.folder} is a file."
        )
    else:
        policy = rlnb.load_policy(arguments.folder)
    for output in arguments.output:
        print(*policy.export(output), sep="\n")
    return 0


def _outcome(run: "rlnb.Run") -> int:
    print(f"{run.folder}\n{run.reason or run.state}")
    return 3 if run.state == "stopped" else 0


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if (flag := option.flag) and (typed := getattr(arguments, name, None)) is not None:
            parse = _PARSERS[flag.form]
            options[name] = list(map(parse, typed)) if flag.repeated else parse(typed)
            if parse is _assignment:
                options[name] = dict(options[name])
    # None leaves it to the cluster: a Slurm job outlives the command, and a local run does not.
    return {**options, "detach": arguments.detach or None, "show": not arguments.quiet}


def _value(text: str) -> Any:
    return int(text) if text.isdecimal() else literal(text)  # A seed may be padded, as in 007.


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} should be NAME=VALUE, such as gamma=0.98.")
    return name.strip(), literal(value)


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
    module, _, name = text.rpartition(":")
    try:
        return import_object(f"{module.removesuffix('.py')}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{text!r} cannot be imported: {error}. Write MODULE:NAME, such as plant:Tank for the "
            "class Tank in plant.py in this folder."
        ) from None


# How to parse each form of value that an option's `Flag` can have.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "VALUE": _value,
    "SWITCH": literal,
    "NAME": str,
    "NAME=VALUE": _assignment,
    "MODULE:NAME": _imported,
    "ENV": _env,
    "SOURCE": lambda text: text if Path(text).exists() or ":" not in text[2:] else _imported(text),
    "RULE": _rule,
}
