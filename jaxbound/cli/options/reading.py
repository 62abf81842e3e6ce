"""Options for reading files."""

import argparse

from jaxbound.cli.options.common import names


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading files (each applies to those that need it)"
    ).add_argument
    add("--columns", type=names, metavar="A,B", help="the columns to use: names, or numbers from 1")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines above the table")
    add("--decimal", choices=[".", ","], metavar="MARK", help="',' if 7,399 means 7.399")
    add(
        "--thousands",
        choices=[",", ".", "none"],
        metavar="MARK",
        help="',' if 7,399 means 7399; '.' if 7.399 does; or 'none'",
    )
    add("--header", choices=["yes", "no"], help="whether a first line in doubt holds names")
    add("--array", metavar="NAME", help="which array of an .npz file")
    add("--sheet", metavar="NAME", help="which sheet of an .xlsx file")
    add("--allow-empty-rows", action="store_true", help="accept that empty rows are skipped")
