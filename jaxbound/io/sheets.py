"""Excel workbooks. Cells keep their types, and a formula gives the value that was last saved."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.io.grid import choose_columns, grid_table, refuse_totals, with_empty_rows
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import Layout, Record, check_fields, find_layout, top_records
from jaxbound.io.reading import Reading
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size
from jaxbound.tables.numerals import LARGEST_EXACT
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

Row = tuple[object, ...]

_UNNAMED = (["Sheet"], ["Sheet1"])  # --sheet is then meant for another file


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _load(file: InputFile, wanted: str | None) -> dict[str, list[Row]]:
    openpyxl = optional_module("openpyxl", "excel")
    try:
        # Its warnings concern styles and extensions, which hold no data.
        with file.open() as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
            book, sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True), {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size, and rows would be lost
                chosen = wanted in (None, sheet.title) or book.sheetnames in _UNNAMED
                sheets[sheet.title] = list(sheet.iter_rows(values_only=True)) if chosen else []
            return sheets
    except Exception as error:  # zip, XML and openpyxl each raise their own kinds
        raise ValueError(f"it is truncated, or is not an .xlsx file ({error})") from None


def _sheet(file: InputFile, reading: Reading) -> list[Row]:
    """The rows from the first, cut to the columns and the last row that are in use."""
    sheets = _load(file, reading.sheet)
    used = {
        title: [(n, p) for n, row in enumerate(rows) if (p := _first_filled(row)) is not None]
        for title, rows in sheets.items()
    }
    titles = [title for title in sheets if used[title]]
    if len(titles) > 1 or (not titles and reading.sheet not in (None, *sheets)):
        raise ValueError(f"it holds the sheets {titles or list(sheets)}; choose one with --sheet")
    if not titles:
        raise ValueError("it is empty: it has no rows")
    reading.fitted |= {"sheet"} if reading.sheet in sheets else set()
    rows, left = sheets[titles[0]], min(position for _, position in used[titles[0]])
    # Below the last value, rows with empty cells count; those with no cells at all were never used.
    while not rows[-1]:
        rows.pop()
    width = max(map(len, rows))
    check_size("the sheet", (len(rows), width))
    return [(*row, *[None] * (width - len(row)))[left:] for row in rows]


def _first_filled(row: Row) -> int | None:
    return next((position for position, cell in enumerate(row) if not _is_blank(cell)), None)


def _record(number: int, row: Row) -> Record:
    return Record(number, ["" if cell is None else str(cell) for cell in row], number)


def _layout(rows: list[Row], reading: Reading) -> Layout:
    def top(skipped: int) -> list[Record]:
        return top_records(_record(n + 1, rows[n]) for n in range(skipped, len(rows)))

    return find_layout(top, reading)


def sheet_layout(file: InputFile, reading: Reading) -> Layout:
    return _layout(_sheet(file, reading), reading)


def read_sheet(file: InputFile, reading: Reading) -> RawTable:
    import pandas as pd

    rows = _sheet(file, reading)
    layout = _layout(rows, reading)
    choice = choose_columns(layout, reading)
    kept, empty = list[Any](), list[Any]()
    for number, row in enumerate(rows[layout.rows_after :], layout.rows_after + 1):
        if _first_filled(row[layout.width :]) is not None:
            check_fields(_record(number, row), layout, 0, "row")
        (empty if _first_filled(row) is None else kept).append(number)
    if not kept:
        raise ValueError(f"it has a header on row {layout.first.line}, and no rows")
    cells = pd.DataFrame([rows[number - 1][: layout.width] for number in kept], dtype=object)
    cells = pd.DataFrame({position: _typed(column) for position, column in cells.items()})
    table = grid_table(cells, np.array(kept), "row", choice, reading)
    refuse_totals(table, rows[kept[-1] - 1])
    return with_empty_rows(table, empty, reading)


def _typed(column: "pd.Series") -> "pd.Series":
    """Of one type if all its cells are, unless that would round an integer."""
    import pandas as pd

    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "boolean") and column.isna().any():
        return pd.Series(pd.array(column.tolist()))
    if kind in ("floating", "mixed-integer-float"):
        exact = not any(isinstance(cell, int) and abs(cell) > LARGEST_EXACT for cell in column)
        return column.astype(np.float64) if exact else column
    return column.infer_objects()
