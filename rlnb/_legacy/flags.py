"""Abbreviations that were unique in release 1.0, and that newer flags would make ambiguous."""

from collections.abc import Sequence

_RESUME = (
    "--help --steps --workers --mode --eval-every --eval-episodes --checkpoint-seconds --on-error "
    "--step-timeout --cluster --device --threads --env-kwarg --track --callback --stop-when "
    "--detach --quiet"
)
_FLAGS = {"resume": _RESUME, "train": f"{_RESUME} --folder --set --n-envs --seed"}


def spelled_out(argv: Sequence[str]) -> list[str]:
    """The command line with each such abbreviation in full."""
    words, flags = list(argv), _FLAGS.get(argv[0] if argv else "", "").split()
    for place, word in enumerate(words):
        if word == "--":
            break
        name, equals, value = word.partition("=")
        meant = [flag for flag in flags if flag.startswith(name)]
        if len(meant) == 1:
            words[place] = meant[0] + equals + value
    return words
