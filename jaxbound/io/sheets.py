"""Excel workbooks. Cells keep their types, and a formula gives the value that was last saved."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.io.grid import grid_table, select_columns
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import TableHead, TextRow, check_fields, find_head, head_of, top_rows
from jaxbound.io.reading import Reading
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size
from jaxbound.tables.numerals import LARGEST_EXACT
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

SheetRow = tuple[Any, ...]
Formulas = dict[tuple[int, int], Any]  # openpyxl's cell with the saved value, by row and column

_UNNAMED = (["Sheet"], ["Sheet1"])  # --sheet is then meant for another file


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _load(file: InputFile, wanted: str | None, data_only: bool) -> dict[str, list[SheetRow]]:
    """Read openpyxl's cells. A formula's cell holds either its text or its saved value."""
    openpyxl = optional_module("openpyxl", "excel")
    try:
        # Its warnings concern styles and extensions, which hold no data.
        with file.open() as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
            book, sheets = openpyxl.load_workbook(stream, read_only=True, data_only=data_only), {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size, and rows would be lost
                chosen = wanted in (None, sheet.title) or book.sheetnames in _UNNAMED
                sheets[sheet.title] = list(sheet.iter_rows()) if chosen else []
            return sheets
    except Exception as error:  # zip, XML and openpyxl each raise their own kinds
        raise ValueError(f"it is truncated, or is not an .xlsx file ({error})") from None


def _sheet(file: InputFile, reading: Reading) -> tuple[list[SheetRow], Formulas]:
    """Read the rows from the first, cut to the columns and the last row that are in use."""
    sheets = _load(file, reading.sheet, data_only=False)
    formulas = {
        title: [(c.row - 1, c.column - 1) for row in rows for c in row if c.data_type == "f"]
        for title, rows in sheets.items()
    }
    if any(formulas.values()):
        sheets = _load(file, reading.sheet, data_only=True)
    values = {t: [tuple(cell.value for cell in row) for row in rows] for t, rows in sheets.items()}
    used = {title: set(map(_first_filled, rows)) - {None} for title, rows in values.items()}
    titles = [title for title in sheets if used[title]]
    if len(titles) > 1 or (not titles and reading.sheet not in (None, *sheets)):
        raise ValueError(f"it holds the sheets {titles or list(sheets)}; choose one with --sheet")
    if not titles:
        raise ValueError(
            f"it is empty: it has no {'saved values' if any(formulas.values()) else 'rows'}"
        )
    reading.fitted |= {"sheet"} if reading.sheet in sheets else set()
    (title,) = titles
    rows, left = values[title], min(position or 0 for position in used[title])
    # Below the last value, rows with empty cells count; those with no cells at all were never used.
    while not rows[-1]:
        rows.pop()
    width = max(map(len, rows))
    check_size("the sheet", (len(rows), width))
    results = {(n, p - left): sheets[title][n][p] for n, p in formulas[title]}
    return [(*row, *[None] * (width - len(row)))[left:] for row in rows], results


def _check_formulas(formulas: Formulas, head: TableHead, positions: list[int]) -> tuple[str, ...]:
    """Libraries compute no formula: openpyxl saves it with no value, and XlsxWriter with 0."""
    cells = [cell for (n, p), cell in formulas.items() if n >= head.lines_above and p in positions]
    fix = "open the file in a spreadsheet and save it"
    for cell in cells:
        if cell.value is None and cell.data_type == "n":  # a result of "" has the type of text
            raise ValueError(f"cell {cell.coordinate} holds a formula with no saved value; {fix}")
    if not cells or any(cell.value != 0 for cell in cells):
        return ()
    return (f"every formula from {cells[0].coordinate} on gives 0; if a program wrote them, {fix}",)


def _first_filled(row: SheetRow) -> int | None:
    return next((position for position, cell in enumerate(row) if not _is_blank(cell)), None)


def _text_row(number: int, row: SheetRow) -> TextRow:
    return TextRow(number, ["" if cell is None else str(cell) for cell in row])


def _head(rows: list[SheetRow], reading: Reading) -> TableHead:
    def head_below(skipped: int) -> TableHead:
        top = top_rows(_text_row(n + 1, rows[n]) for n in range(skipped, len(rows)))
        return head_of(top, skipped, reading, separator="")

    return find_head(head_below, reading)


def sheet_head(file: InputFile, reading: Reading) -> TableHead:
    return _head(_sheet(file, reading)[0], reading)


def read_sheet(file: InputFile, reading: Reading) -> RawTable:
    import pandas as pd

    rows, formulas = _sheet(file, reading)
    head = _head(rows, reading)
    chosen = select_columns(head, reading)
    notes = _check_formulas(formulas, head, chosen.positions)
    chosen = chosen._replace(notes=chosen.notes + notes)
    kept, empty = list[int](), list[int]()
    for number, row in enumerate(rows[head.lines_above :], head.lines_above + 1):
        if _first_filled(row[head.width :]) is not None:
            check_fields(_text_row(number, row), head, 0)
        (empty if _first_filled(row) is None else kept).append(number)
    cells = pd.DataFrame([rows[number - 1][: head.width] for number in kept], dtype=object)
    cells = pd.DataFrame({position: _typed(column) for position, column in cells.items()})
    return grid_table(cells, np.array(kept), empty, head, chosen, reading)


def _typed(column: "pd.Series") -> "pd.Series":
    """Give a column the type that all its cells have, unless that would round an integer."""
    import pandas as pd

    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "boolean") and column.isna().any():
        return pd.Series(pd.array(column.tolist()))
    if kind in ("floating", "mixed-integer-float"):
        exact = not any(isinstance(cell, int) and abs(cell) > LARGEST_EXACT for cell in column)
        return column.astype(np.float64) if exact else column
    return column.infer_objects()
