"""The file behind --condition."""

from pathlib import Path

import numpy as np

from jaxbound.cli.reading import DataSource
from jaxbound.data.rows import as_rows
from jaxbound.io.arrays import Array
from jaxbound.io.formats import load_rows
from jaxbound.io.reading import Reading
from jaxbound.tables.raw_table import RawTable


def open_condition(name: str) -> DataSource[np.ndarray]:
    """One column is labels, and several are vectors. The reading options are for the data alone."""
    reading = Reading()
    held = load_rows(name, reading)
    if warnings := getattr(held, "warnings", ()):
        # A skipped row would give every later row its neighbour's condition.
        raise ValueError(f"{name} must hold a condition in every row: {warnings[0]}")
    if isinstance(held, RawTable) and len(held.columns) == 1:
        values = _labels(held)
    else:
        values = held.values if isinstance(held, Array) else as_rows(name, held)
    return DataSource(name, Path(name), held.notes, values, reading)


def _labels(table: RawTable) -> np.ndarray:
    numbers = table.numbers(0)
    return (
        table.cells.iloc[:, 0].to_numpy()
        if numbers.unread.any()
        else as_rows(table.name, table)[:, 0]
    )
