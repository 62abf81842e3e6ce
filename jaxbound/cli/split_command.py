"""Set rows aside at random, for certifying."""

import argparse

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.text import plain


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=flags.DATA_HELP)
    flags.add_split(parser, required=True)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.reading import Reader
    from jaxbound.cli.row_split import RowSplit

    reader = Reader(arguments)
    data = reader.cells_or_numbers(arguments.data)
    reader.check()
    split = RowSplit(reader, data)
    split.prepare(data)
    split.write()
    record = split.record()
    kept = f"Kept {record['num_train']:,} rows for training in {arguments.training_out}"
    return outcome(arguments, reader.inputs, "\n".join(map(plain, [kept, *split.lines()])), record)
