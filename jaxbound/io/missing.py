"""The user's own marks for a missing value, such as -999 or "unknown", in any format."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.io.arrays import StoredArray
from jaxbound.io.reading import Reading
from jaxbound.tables.numerals import is_number, parse_numbers
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd


def blank_missing(table: RawTable | StoredArray, reading: Reading) -> RawTable | StoredArray:
    """Empty the cells that hold one of the marks, and count them in a note."""
    import pandas as pd

    reading.fitted.add("missing")
    marks = [mark.strip() for mark in reading.missing or ()]
    numbers = parse_numbers(pd.Series(list(filter(is_number, marks)), dtype=object), ".").values
    if isinstance(table, StoredArray):
        marked = _equal(table.values, numbers)
        values = np.where(marked, np.nan, table.values) if marked.any() else table.values
        return StoredArray(values, (*table.notes, _note(marks, marked.sum())))
    cells, count = table.cells.copy(deep=False), 0
    for position, (_, column) in enumerate(table.cells.items()):
        if column.dtype.kind in "iuf":
            marked = _equal(column.to_numpy(), numbers)
        else:
            marked = column.astype(str).str.strip().isin(marks).to_numpy(bool)
            if len(numbers):  # -999 is also -999.0
                marked = marked | _equal(table.numbers(position).values, numbers)
        if marked.any():
            cells.isetitem(position, _emptied(column, marked, table.from_text))
            count += marked.sum()
    return dataclasses.replace(table, cells=cells, notes=(*table.notes, _note(marks, count)))


def _equal(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Compare at the values' own precision: float32's -99.9 is not float64's."""
    return np.isin(values, numbers.astype(values.dtype) if values.dtype.kind == "f" else numbers)


def _emptied(column: "pd.Series", marked: np.ndarray, from_text: bool) -> "pd.Series":
    if from_text:
        return column.mask(marked, "")
    return (column.convert_dtypes() if column.dtype.kind in "biu" else column).mask(marked)


def _note(marks: list[str], count: int) -> str:
    return f"cells that hold {' or '.join(map(repr, marks))} were read as missing: {count:,}"
