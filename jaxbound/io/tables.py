"""Reading a table of any types: text, categories, dates and missing values."""

import dataclasses
from collections.abc import Iterable

from jaxbound.io.formats import load_cells, tell_caller
from jaxbound.io.reading import Reading, column_list, mark_list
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
    missing: Iterable[str | float] | str | float | None = None,
) -> RawTable:
    """Read a table of any types, for :func:`report` and :func:`train`.

    Args:
        path: a file in any of the formats of :func:`read_data`, which explains the other options.
        missing: further marks for a missing value, such as -999 or "unknown". They count in every
            column, and their cells are emptied.

    Returns:
        ``columns``, ``notes`` on anything passed over, and ``cells``: a pandas DataFrame of what
        the file holds. From a text file those are strings, so "NA" and "007" stay as they are.

    Raises:
        ValueError: if the file is damaged or can be read in two ways. The message names the line
            and the fix.
    """
    reading = Reading(
        column_list(columns),
        skip_rows,
        decimal,
        thousands,
        header,
        array,
        sheet,
        allow_empty_rows,
        mark_list(missing),
    )
    table = load_cells(path, reading)
    return dataclasses.replace(table, notes=table.notes + tell_caller(table.warnings, reading))
