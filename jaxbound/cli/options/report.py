"""The options of jaxbound report."""

import argparse

from jaxbound.cli.options.column_types import add_types
from jaxbound.cli.options.common import DATA_HELP, MODEL_HELP, add_delta, limit
from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.options.sampler import add_sampler


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {MODEL_HELP}")
    add_delta(parser)
    add("--html", metavar="FILE", help="write one self-contained page")
    add(
        "--json",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="write one JSON object there; without FILE, print it",
    )
    _add_contents(parser)
    _add_gate(parser)
    add_types(parser)
    add_reading(parser)
    sampler = add_sampler(parser)
    sampler("-n", "--num-samples", type=int, metavar="N", help="default: as many as DATA has rows")


def _add_contents(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what is compared")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--training", metavar="FILE", help="the training rows: adds the test for copying")
    add("--baselines", action="store_true", help="add real rows, shuffled columns and a copula")
    either("--by", metavar="COLUMN", help="also compare class by class")
    either("--condition", metavar="FILE", help="the same by each DATA row's label, as drawn at")
    add("--features", metavar="ENCODER", help="an image encoder: a hub name or a folder")
    add("--image-size", type=int, metavar="N", help="for --features (default: the encoder's own)")
    add("--max-rows", type=int, metavar="N", help="for the distance and copying (default: 20000)")


def _add_gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a gate: exit with 0 only if it is certain that").add_argument
    add(
        "--max-share",
        type=limit,
        metavar="X",
        help="no column or pair is off by more (0.1 is 10%%)",
    )
    add("--max-distance", type=limit, metavar="X", help="the kernel distance is at most X")
    add(
        "--copying",
        choices=["any", "near", "ignore"],
        help="no such alarm on copying is raised (default: any, given --training and a limit)",
    )
