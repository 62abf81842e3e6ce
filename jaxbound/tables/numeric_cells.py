"""A table whose cells must all be numbers, as one array. Anything else is an error with a place."""

import re

import numpy as np

from jaxbound.tables.numerals import LARGEST_EXACT, Numbers, is_number
from jaxbound.tables.raw_table import RawTable

USE_REPORT = "use `jaxbound report` (jb.report), which takes text, categories and missing values"
SELECT_HINT = "choose the numeric columns with --columns (columns= in Python)"
_ROUNDED = (
    "an integer past 2^53, which float64 would round; subtract a common offset from both sides"
)
_DECORATED_NUMBER = re.compile(r"\W*\d[\W\d]*")
_NEAR_TOP = 2


def numeric_cells(table: RawTable) -> np.ndarray:
    """The cells at their own precision. NaN among floats with no line numbers is left to Table."""
    kinds = list(table.cells.dtypes)
    plain = [isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds]
    for position, kind in enumerate(kinds):
        if kind.name == "category" or kind.kind in "mMc":
            column = table.title(position, counted=True)
            held = "categories" if kind.name == "category" else f"{kind.name} values"
            raise ValueError(
                f"{table.name}: {column} holds {held}, not real numbers; {SELECT_HINT}, or "
                f"{USE_REPORT}"
            )
    if kinds and all(plain):
        for position, kind in enumerate(kinds):
            if table.lines is not None or (kind.kind in "iu" and kind.itemsize == 8):
                _column(table, position)
        return table.cells.to_numpy(np.result_type(*set(kinds)))
    values = np.empty(table.shape)
    for position in range(len(kinds)):
        values[:, position] = _column(table, position)
    return values


def _column(table: RawTable, position: int) -> np.ndarray:
    numbers = table.numbers(position)
    bad = ~np.isfinite(numbers.values) | numbers.rounded
    if bad.any():
        row = int(np.argmax(bad))
        fault = _fault(table, numbers, row, position)
        raise ValueError(f"{table.name}: {table.place(row, position, counted=True)}: {fault}")
    if numbers.doubt:
        raise ValueError(numbers.doubt)
    return numbers.values


def _fault(table: RawTable, numbers: Numbers, row: int, position: int) -> str:
    held = table.cells.iat[row, position]
    cell = "" if held is None else str(held).strip()[:40]
    if numbers.rounded[row]:
        return f"{cell} is {_ROUNDED}"
    if not numbers.unread[row]:
        return (
            f"the value {cell!r} is missing or not finite; fill it, remove the row, leave the "
            f"column out with --columns, or {USE_REPORT}"
        )
    if is_number(cell):
        return f"{cell!r} has another decimal mark than the rest of its column; correct it"
    expected = "a plain number like -1234.5" if _DECORATED_NUMBER.fullmatch(cell) else "a number"
    if np.isnan(numbers.values).all():
        return f"{cell!r} is not {expected}; {SELECT_HINT}, or {USE_REPORT}"
    if table.from_text and row < _NEAR_TOP:
        return (
            f"{cell!r} is not {expected}; if the table starts below a title, skip its lines with "
            "--skip-rows; if the first line holds names, use --header yes; or correct the row"
        )
    return f"{cell!r} is not {expected}; correct or remove the row, or {SELECT_HINT}"


def refuse_rounding(name: str, rows: np.ndarray) -> None:
    """Certificates work in float64, and would be about other numbers than these."""
    if rows.dtype.kind not in "iuO" or rows.dtype.itemsize < 8 or not rows.size:
        return
    if rows.dtype.kind == "O":
        large = [cell for cell in rows.flat if isinstance(cell, int | np.integer)]
    else:
        large = rows[(rows > LARGEST_EXACT) | (rows < -LARGEST_EXACT)].tolist()
    for number in map(int, large):
        if number.bit_length() > 1023 or number != float(number):
            raise ValueError(f"{name} holds {number}, {_ROUNDED}")
