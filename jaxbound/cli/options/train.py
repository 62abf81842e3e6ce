"""The options of jaxbound train."""

import argparse

from jaxbound.cli.options.common import (
    DATA_HELP,
    add_bounds,
    positive,
)
from jaxbound.cli.options.reading import add_reading


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
    add("--holdout", type=positive, metavar="N", help="rows to set aside: a count or a share")
    add("--holdout-out", metavar="FILE", help="where they go (default share: 0.2)")
    add("--train-steps", type=int, default=24_000, metavar="N", help="default: 24000")
    add("--batch-size", type=int, default=512, metavar="N", help="default: 512")
    add("--learning-rate", type=positive, default=3e-3, metavar="X", help="default: 0.003")
    add("--hidden", type=int, default=128, metavar="N", help="units a layer (default: 128)")
    add("--depth", type=int, default=3, metavar="N", help="hidden layers (default: 3)")
    add("--timesteps", type=int, default=1000, metavar="T", help="diffusion steps (default: 1000)")
    add("--schedule", choices=["linear", "cosine"], default="linear")
    add("--prediction", choices=["epsilon", "sample", "v"], default="epsilon")
    add_bounds(parser)
    add_reading(parser)
