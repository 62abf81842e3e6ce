"""The options of jaxbound certify."""

import argparse
import math

from jaxbound.cli.options.common import (
    DATA_HELP,
    MODEL_HELP,
    add_bounds,
    add_delta,
    number,
)
from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.options.sampler import add_sampler


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {MODEL_HELP}")
    add_delta(parser)
    limit = number(lambda v: 0 <= v < math.inf, "a number of at least 0")
    add("--max-w1", type=limit, metavar="X", help="exit with 0 only if W1 is certainly at most X")
    add("--per-column", action="store_true", help="also certify each column alone")
    add("--sliced", action="store_true", help="also certify the sliced distance")
    add("--directions", type=int, default=128, metavar="K", help="for --sliced (default: 128)")
    add("--plot", metavar="FILE", help="draw the result: .png, .pdf or .svg")
    bounds = add_bounds(parser).add_argument
    bounds("--scale", choices=["std", "range", "none"], help="with --bounds-from (default: std)")
    bounds("--clip", action="store_true", help="clip both sides to the domain, and report it")
    add_reading(parser)
    sampler = add_sampler(parser)
    sampler("-n", "--num-samples", type=int, metavar="N", help="default: as many as DATA has rows")
    sampler("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")
