"""Options for reading files."""

import argparse

from jaxbound.cli.options.common import (
    names,
)


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add("--columns", type=names, metavar="A,B", help="the columns to use: names, or numbers from 1")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines of title, in files with one")
    add("--decimal", choices=[".", ","], default=".", metavar="MARK", help="',' for decimal commas")
    add("--header", choices=["yes", "no"], help="whether the first line holds names")
    add("--array", metavar="NAME", help="which array of an .npz file")
