"""The list of commands. Each imports the library only when it runs, so that --help is instant."""

import argparse
from collections.abc import Sequence

from jaxbound import __version__
from jaxbound.cli import (
    bound_command,
    certify_command,
    report_command,
    sample_command,
    split_command,
    train_command,
)

# Each has define(parser), run(arguments, progress), and a docstring that --help shows.
COMMANDS = {
    "certify": certify_command,
    "report": report_command,
    "split": split_command,
    "train": train_command,
    "sample": sample_command,
    "bound": bound_command,
}
_EXIT_CODES = "exit codes: 0 done or passed, 1 failed the gate, 2 bad input, 3 undecided"
_RANGE_FLAGS = ("--bounds", "--pixel-range")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jaxbound",
        description="How far is a generative model from its data, and is it fit to use?",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"jaxbound {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        summary = module.__doc__
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        module.define(command)
        command.add_argument("--seed", type=int, default=0, help="default: 0")
        if command.get_default("json") is None:  # report has its own, which takes a file
            command.add_argument("--json", action="store_true", help="print one JSON object")
        command.add_argument("--quiet", action="store_true", help="show no progress")
    # argparse would take the "-1:1" of "--bounds -1:1" for a flag.
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _RANGE_FLAGS and ":" in word:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words)
