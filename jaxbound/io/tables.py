"""Reading a table of any types: text, categories, dates and missing values."""

import dataclasses
from collections.abc import Iterable

from jaxbound.io.formats import load_cells, tell_caller
from jaxbound.io.reading import Reading, column_list
from jaxbound.runtime.atomic import PathLike
from jaxbound.tables.raw_table import RawTable


def read_table(
    path: PathLike,
    *,
    columns: Iterable[str | int] | None = None,
    skip_rows: int = 0,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    array: str | None = None,
    sheet: str | None = None,
    allow_empty_rows: bool = False,
) -> RawTable:
    """Read a table of any types, for :func:`report` and :func:`train`.

    The formats and options are those of :func:`read_data`. ``cells`` is a pandas DataFrame of
    what the file holds: from a text file, strings, so that "NA" and "007" stay as they are.
    """
    reading = Reading(
        column_list(columns), skip_rows, decimal, thousands, header, array, sheet, allow_empty_rows
    )
    table = load_cells(path, reading)
    return dataclasses.replace(table, notes=table.notes + tell_caller(table.warnings, reading))
