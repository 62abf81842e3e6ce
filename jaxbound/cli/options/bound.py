"""The options of jaxbound bound."""

import argparse

from jaxbound.cli.options.common import (
    DATA_HELP,
    MODEL_HELP,
    add_delta,
    names,
    positive,
)
from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.options.sampler import add_sampler


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("data", metavar="DATA", help=f"held-out rows: {DATA_HELP}")
    add_delta(parser)
    add(
        "--lam",
        type=lambda value: [positive(item) for item in names(value)],
        metavar="X[,X...]",
        help="λ (default: a good one, chosen without the data)",
    )
    add("--lipschitz", choices=["posterior", "sampled", "spectral"])
    add("--expectations", choices=["exact", "monte_carlo", "jensen"], default="exact")
    add("--num-chains", type=int, default=1, metavar="K", help="reconstructions of each row")
    add_reading(parser)
    add_sampler(parser)
