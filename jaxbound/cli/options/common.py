"""Value types and options that several commands share."""

import argparse
import math
from typing import Any

MODEL_HELP = (
    "a file from 'jaxbound train', a diffusers folder or hub name, or FILE.py:FUNCTION, whose "
    "function returns (model, schedule)"
)
DATA_HELP = ".csv, .tsv, .parquet, .npy, .npz, or a folder of images"


def number(accepts: Any, requirement: str) -> Any:
    def parse(value: str) -> float:
        try:
            parsed = float(value)
        except ValueError:
            parsed = math.nan
        if not accepts(parsed):
            raise argparse.ArgumentTypeError(f"must be {requirement}, got {value!r}")
        return parsed

    return parse


positive = number(lambda v: 0 < v < math.inf, "a positive number")
limit = number(lambda v: 0 <= v < math.inf, "a number of at least 0")


def names(value: str) -> list[str]:
    return [name.strip() for name in value.split(",")]


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    if parser.get_default("json") is None:  # report has its own, which takes a file
        parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def add_delta(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delta",
        type=number(lambda v: 0 < v < 1, "strictly between 0 and 1"),
        default=0.05,
        help="the chance that a guarantee fails (default: 0.05)",
    )


def add_bounds(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("the domain, fixed without looking at the held-out rows")
    either = group.add_mutually_exclusive_group().add_argument
    either("--bounds", metavar="LOW:HIGH", help="-1:1, or by column: lon=-180:180,lat=-90:90")
    either("--bounds-from", metavar="FILE", help="take them from other rows, such as training rows")
    return group
