"""Options for the columns of a typed table."""

import argparse

from jaxbound.cli.options.common import names


def _types(text: str) -> dict[str, str]:
    parts = [item.rpartition("=") for item in names(text)]
    if not all(name and kind for name, _, kind in parts):
        raise argparse.ArgumentTypeError(f"must be NAME=KIND,..., got {text!r}")
    return {name.strip(): kind.strip() for name, _, kind in parts}


def add_types(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the columns of a typed table").add_argument
    add("--types", type=_types, metavar="NAME=KIND,...", help="such as zip=category,on=day-first")
    add("--exclude", type=names, metavar="A,B", help="columns to leave out")
