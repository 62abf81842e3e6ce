"""The command line's arguments. This imports nothing heavy, so that --help is instant."""

import argparse
from collections.abc import Sequence

from jaxbound import __version__
from jaxbound.cli.options import bound, certify, report, sample, split, train
from jaxbound.cli.options.common import add_common

_EXIT_CODES = "exit codes: 0 done or passed, 1 certainly above a limit, 2 bad input, 3 undecided"
_RANGE_OPTIONS = ("--bounds", "--pixel-range")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jaxbound",
        description="How far is a diffusion model from its data?",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"jaxbound {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, define, summary in (
        ("certify", certify.define, "an interval for a distance; several models are compared"),
        ("report", report.define, "what is wrong with the samples, in words; needs no bounds"),
        ("split", split.define, "set rows aside at random, for certifying"),
        ("train", train.define, "train the built-in diffusion model"),
        (
            "sample",
            sample.define,
            "draw from a model; run it again to resume after an interruption",
        ),
        ("bound", bound.define, "Theorem 3.1 of Mbacke and Rivasplata"),
    ):
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        define(command)
        add_common(command)
    # argparse would take the "-1:1" of "--bounds -1:1" for an option.
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _RANGE_OPTIONS and ":" in word:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words)
