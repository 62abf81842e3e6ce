"""The options of jaxbound sample."""

import argparse

from jaxbound.cli.options.common import MODEL_HELP
from jaxbound.cli.options.sampler import add_sampler


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("-n", "--num-samples", type=int, required=True, metavar="N")
    add("--out", required=True, metavar="FILE", help=".csv, .tsv, .parquet, .xlsx, .npy or .npz")
    either = parser.add_argument_group("a conditional model").add_mutually_exclusive_group()
    either.add_argument("--label", help="one label for every sample")
    either.add_argument("--condition", metavar="FILE", help="a label or a vector for each sample")
    add_sampler(parser)("--resume", metavar="DIR", help="for unfinished work (default: FILE.parts)")
