"""The options of jaxbound split."""

import argparse

from jaxbound.cli.options.common import DATA_HELP, positive
from jaxbound.cli.options.reading import add_reading


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_split(parser, required=True)
    add_reading(parser)


def add_split(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("setting rows aside, at random").add_argument
    add("--holdout", type=positive, metavar="N", help="how many: a count or a share (default: 0.2)")
    add("--holdout-out", required=required, metavar="FILE", help="where they go")
    add("--training-out", required=required, metavar="FILE", help="where the other rows go")
