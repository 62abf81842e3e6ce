"""The options of jaxbound train."""

import argparse

from jaxbound.cli.options.column_types import add_types
from jaxbound.cli.options.common import DATA_HELP, add_bounds, positive
from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.options.split import add_split
from jaxbound.training.defaults import COMMAND_LINE, TABLE


def _default(name: str) -> str:
    numbers, table = getattr(COMMAND_LINE, name), getattr(TABLE, name)
    return f"default: {numbers}" + ("" if table == numbers else f"; {table} for a typed table")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data", metavar="DATA", help=f"{DATA_HELP}; without bounds, a table's columns have any type"
    )
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
    add("--train-steps", type=int, metavar="N", help=_default("num_steps"))
    add("--batch-size", type=int, metavar="N", help=_default("batch_size"))
    add("--learning-rate", type=positive, metavar="X", help=_default("learning_rate"))
    add("--ema", type=float, metavar="DECAY", help=f"average the weights ({_default('ema')})")
    add(
        "--hidden",
        type=int,
        metavar="N",
        help=f"units ({_default('hidden')}; more for a wide table)",
    )
    add("--depth", type=int, metavar="N", help=f"hidden layers ({_default('depth')})")
    add("--timesteps", type=int, metavar="T", help=f"diffusion steps ({_default('timesteps')})")
    add("--schedule", choices=["linear", "cosine"], help=_default("schedule"))
    add("--prediction", choices=["epsilon", "sample", "v"], help=_default("prediction"))
    add("--resume", metavar="FILE", help="keep unfinished work here, and go on from it")
    add_split(parser, required=False)
    add_bounds(parser)
    add_types(parser)
    add_reading(parser)
