"""The common text file, nothing but plain numbers, at pandas' own speed.

This gives just what the careful reader in delimited.py would, or nothing: at the first sign of
anything unusual, that reader takes over, to accept the file or to name the line.
"""

import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.data.rows import Table
from jaxbound.io.dialect import find_table, read_lines, records
from jaxbound.io.grid import Choice, choose_columns, is_total
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import Layout, check_fields
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size
from jaxbound.tables.numerals import LARGEST_EXACT, is_number

if TYPE_CHECKING:
    import pandas as pd

_ROWS_TO_INSPECT = 8


class Opening(NamedTuple):
    separator: str
    decimal: str
    padded: bool  # spaces follow the separators
    fields: int  # on a line, with those that trailing separators add
    layout: Layout
    choice: Choice
    first_row: list[float]


def read_plain_numbers(file: InputFile, reading: Reading) -> Table | None:
    try:
        opening = _opening(file, reading)
        if reading.thousands or reading.decimal not in (None, opening.decimal):
            return None
        cells = _parse(file, opening)
    except (ValueError, OverflowError):
        return None
    values = _values(cells, opening)
    if values is None or values[0].tolist() != opening.first_row:
        return None
    return Table(values, opening.choice.names, opening.choice.notes)


def _opening(file: InputFile, reading: Reading) -> Opening:
    lines, encoding = read_lines(file, reading, only_top=True)
    separator, layout = find_table(lines, reading)
    choice = choose_columns(layout, reading)
    filled = (row for row in records(lines, separator, layout.rows_after) if row.filled)
    top = list(itertools.islice(filled, _ROWS_TO_INSPECT))
    if encoding != "utf_8" or not top:
        raise ValueError("not plain")
    for row in top:
        check_fields(row, layout, max(choice.positions) + 1)
    cells = [row.cells[position] for row in top for position in choice.positions]
    commas = any("," in cell and is_number(cell) and not is_number(cell, ".") for cell in cells)
    decimal = "," if commas and separator != "," else "."
    first_row = [float(cell.replace(decimal, ".")) for cell in cells[: len(choice.positions)]]
    padded = separator == " " or f"{separator} " in lines[top[0].line - 1]
    fields = max(layout.width, *(len(row.cells) for row in top))
    return Opening(separator, decimal, padded, fields, layout, choice, first_row)


def _parse(file: InputFile, opening: Opening) -> "pd.DataFrame":
    import pandas as pd

    # Before 3.1, pandas rounded floats unless told not to, and let the first row of each of its
    # chunks be too long. A spare column shows such a row.
    recent = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            file.content if isinstance(file.content, Path) else file.open(),  # a path: in parallel
            sep=opening.separator,
            decimal=opening.decimal,
            header=None,
            names=range(opening.fields + (not recent)),
            skiprows=opening.layout.rows_after,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=opening.padded,  # it halves the speed
            skip_blank_lines=opening.layout.width > 1,
            **({} if recent else {"float_precision": "round_trip"}),
        )


def _values(cells: "pd.DataFrame", opening: Opening) -> np.ndarray | None:
    width, chosen = opening.layout.width, opening.choice.positions
    if cells.empty or cells.iloc[:, width:].notna().any(axis=None):
        return None
    if any(_is_suspect(cells[position]) for position in set(range(width)) - set(chosen)):
        return None
    check_size("the table", (len(cells), len(chosen)))
    values = np.empty((len(cells), len(chosen)), order="F")
    for index, position in enumerate(chosen):
        column = cells[position].to_numpy()
        if column.dtype.kind not in "if":
            return None
        values[:, index] = column
    return values if max(-values.min(), values.max()) < LARGEST_EXACT else None


def _is_suspect(column: "pd.Series") -> bool:
    """Whether a column that is not wanted could hide rows in a quote, or label a row of totals."""
    if column.dtype.kind != "O":
        return False
    text = "\0".join(["", *map(str, column.unique())])
    return any(sign in text for sign in ("\n", "\r", '\0 "')) or is_total(column.iloc[-1:])
