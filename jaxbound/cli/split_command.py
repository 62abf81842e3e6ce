"""Set rows aside at random, for certifying."""

import argparse

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress

SCOPE = (
    "The split is random by row, so an interval from the held-out rows is about rows like this "
    "file's own, not about new groups, places or later times."
)


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=flags.DATA_HELP)
    flags.add_split(parser, required=True)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.destinations import check_rows_out, split_files
    from jaxbound.cli.reading import Reader
    from jaxbound.data.split import DEFAULT_HOLDOUT, split_rows
    from jaxbound.io.data_files import write_data
    from jaxbound.views.text import plain

    check_rows_out(arguments, arguments.training_out, arguments.holdout_out)
    reader = Reader(arguments)
    data = reader.cells_or_numbers(arguments.data)
    reader.check()
    training, held_out = split_rows(data, arguments.holdout or DEFAULT_HOLDOUT, key=arguments.seed)
    for name, rows in split_files(arguments, training, held_out).items():
        write_data(name, rows)
    lines = [
        f"Kept {len(training):,} rows for training in {arguments.training_out}",
        f"Set {len(held_out):,} rows aside in {arguments.holdout_out}",
        SCOPE,
    ]
    record = {"num_train": len(training), "num_held_out": len(held_out)}
    return outcome(arguments, reader.inputs, "\n".join(map(plain, lines)), record)
