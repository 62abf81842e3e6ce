"""The options of jaxbound certify."""

import argparse

from jaxbound.cli.options.common import (
    DATA_HELP,
    MODEL_HELP,
    add_bounds,
    add_delta,
    limit,
    positive,
)
from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.options.sampler import add_sampler


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {MODEL_HELP}")
    add_delta(parser)
    add("--per-column", action="store_true", help="also certify each column alone")
    add("--sliced", action="store_true", help="also certify the sliced distance")
    add("--directions", type=int, metavar="K", help="for --sliced (default: 128)")
    add("--plot", metavar="FILE", help="draw the result: .png, .pdf or .svg")
    _add_distance(parser)
    _add_gate(parser)
    bounds = add_bounds(parser).add_argument
    bounds(
        "--scale",
        choices=["std", "range", "none"],
        help="weigh the columns alike (default: std with --bounds-from, and otherwise none)",
    )
    bounds("--clip", action="store_true", help="clip both sides to the domain, and report it")
    add_reading(parser)
    sampler = add_sampler(parser)
    sampler("-n", "--num-samples", type=int, metavar="N", help="default: as many as DATA has rows")
    sampler("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")


def _add_distance(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what is measured").add_argument
    add(
        "--distance",
        default="w1",
        metavar="NAME",
        help="w1 (default); or energy or gaussian, for images and other wide rows",
    )
    add("--features", metavar="ENCODER", help="an image encoder: a hub name or a folder")
    add("--image-size", type=int, metavar="N", help="for --features (default: the encoder's own)")
    add("--bandwidth", type=positive, metavar="H", help="for gaussian (default: fitted)")
    add("--training", metavar="FILE", help="rows to fit the bandwidth or --scale std on")
    add("--condition", metavar="FILE", help="each DATA row's label: certify the joint law")


def _add_gate(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("deciding, and stopping early")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--max-distance",
        type=limit,
        metavar="X",
        help="exit with 0 only if the distance is certainly at most X; stop drawing once decided",
    )
    either("--max-w1", type=limit, metavar="X", help="the same for W1, after drawing all samples")
    group.add_argument(
        "--stop-early", action="store_true", help="stop drawing from a model once it is ranked"
    )
