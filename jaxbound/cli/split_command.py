"""jaxbound split"""

import argparse

from jaxbound.cli.destinations import check_rows_out, split_files
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.reading import DataSource, check_reading, open_rows
from jaxbound.data.rows import as_table
from jaxbound.data.split import DEFAULT_HOLDOUT, split_rows
from jaxbound.io.data_files import write_data
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import RawTable
from jaxbound.views.text import plain

SCOPE = (
    "The split is random by row, so an interval from the held-out rows is about rows like this "
    "file's own, not about new groups, places or later times."
)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    check_rows_out([arguments.training_out, arguments.holdout_out], [arguments.data])
    data = open_whole(arguments)
    check_reading(arguments, [data])
    holdout = arguments.holdout or DEFAULT_HOLDOUT
    training, held_out = split_rows(data.table, holdout, key=arguments.seed)
    for name, rows in split_files(arguments, training, held_out).items():
        write_data(name, rows)
    lines = [
        f"Kept {len(training):,} rows for training in {arguments.training_out}",
        f"Set {len(held_out):,} rows aside in {arguments.holdout_out}",
        SCOPE,
    ]
    record = {"num_train": len(training), "num_held_out": len(held_out)}
    return outcome(arguments, [data], "\n".join(map(plain, lines)), record)


def open_whole(arguments: argparse.Namespace) -> DataSource:
    """DATA as a table of cells if it is one, and otherwise as checked numbers."""
    data = open_rows(arguments.data, arguments)
    if not isinstance(data.table, RawTable):
        data = data._replace(table=as_table(data.name, data.table))
    return data
