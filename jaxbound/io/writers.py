"""Tables as CSV, Parquet or xlsx. Text stays text: no spreadsheet takes it for a formula."""

import csv
import datetime
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.io.delimited import FORMULA
from jaxbound.io.layout import is_name
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.chunks import chunks
from jaxbound.tables.numerals import LARGEST_EXACT, is_number
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

_CELL_LENGTH = 32_767
_MISREAD_UNQUOTED = re.compile(r"[;|\t\r]|^ |^#")
_CODE = r"\s*(?:\+|0[0-9])"  # a telephone number or a postcode, which a number would not keep


def _as_name(name: str) -> str:
    """A name that neither a spreadsheet nor our reader takes for a formula or a number."""
    return name if name[:1].isalpha() and is_name(name) else f"'{name}"


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and re.match(FORMULA, cell) and not is_number(cell):
        return f"'{cell}"
    return cell


def _values(column: "pd.Series") -> list[object]:
    """Python's values, and None for a missing one. float32 is widened, so it reads back exactly."""
    return column.astype(object).where(column.notna(), None).tolist()


def _as_days(column: "pd.Series") -> "pd.Series":
    """Dates without a time, if every one is a midnight of no zone."""
    zoneless = column.dtype.kind == "M" and column.dt.tz is None
    return column.dt.date if zoneless and column.equals(column.dt.normalize()) else column


def _blocks(table: RawTable) -> Iterator[list[list[object]]]:
    columns = [_as_days(column) for _, column in table.cells.items()]
    for rows in chunks(*table.shape):
        yield [_values(column.iloc[rows]) for column in columns]


def write_delimited(path: Path, table: RawTable, separator: str) -> None:
    if separator == "," and "," in (table.marks or ()):
        separator = ";"  # as where decimal commas are usual, so that 7.399 is read as it was
    names = list(map(_as_name, table.columns)) if table.named else []
    textual = [kind.kind == "O" for kind in table.cells.dtypes]
    texts = (table.cells.iloc[:, p].dropna().astype(str).unique() for p in np.flatnonzero(textual))
    awkward = any(any(map(_MISREAD_UNQUOTED.search, cells)) for cells in (names, *texts))
    awkward |= separator != "," and any("," in name for name in names)
    with path.open("w", encoding="utf-8", newline="") as file:
        quoting: Any = csv.QUOTE_NONNUMERIC if awkward else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
        writer.writerows([names] if names else [])
        for columns in _blocks(table):
            guarded = (map(_as_text, c) if t else c for c, t in zip(columns, textual, strict=True))
            writer.writerows(zip(*guarded, strict=True))


def _typed(table: RawTable) -> "pd.DataFrame":
    """For formats with types: a text file's columns of numbers become numbers."""
    cells = table.cells.copy(deep=False)
    for position, (_, column) in enumerate(table.cells.items() if table.from_text else ()):
        numbers, blank = table.numbers(position), (column == "").to_numpy(bool)
        lossy = numbers.unread.any() or numbers.rounded.any() or column.str.match(_CODE).any()
        if lossy or numbers.doubt or numbers.missing.all():
            cells.isetitem(position, column.mask(blank))
            continue
        values = numbers.values
        whole = (values == np.round(values)).all() and np.abs(values).max() <= LARGEST_EXACT
        cells.isetitem(position, values.astype(np.int64) if whole else values)
    return cells


def write_parquet(path: Path, table: RawTable) -> None:
    arrow = optional_module("pyarrow", "parquet")
    columns = []
    for name, column in _typed(table).items():
        try:
            columns.append(arrow.array(column, from_pandas=True))
        except (arrow.ArrowException, OverflowError) as error:
            raise ValueError(f"column {name!r} is not of one type ({error}); use .csv") from None
    parquet = optional_module("pyarrow.parquet", "parquet")
    parquet.write_table(arrow.table(columns, names=list(table.columns)), path)


def _sheet_value(value: object) -> object:
    """As text, what a sheet would round or has no type for."""
    if isinstance(value, datetime.datetime) and (value.tzinfo or value.microsecond % 1000):
        return value.isoformat()
    if isinstance(value, int) and abs(value) > LARGEST_EXACT:
        return str(value)
    return str(value) if isinstance(value, float) and np.isinf(value) else value


def write_sheet(path: Path, table: RawTable) -> None:
    openpyxl = optional_module("openpyxl", "excel")
    book = openpyxl.Workbook()

    def cell(value: object) -> object:
        value = _sheet_value(value)
        if isinstance(value, str) and len(value) > _CELL_LENGTH:
            raise ValueError(f"a cell holds {_CELL_LENGTH:,} characters at most; use .parquet")
        try:
            # openpyxl would write a float with 16 digits, and it takes 17 to read back the same.
            written = repr(float(value)) if isinstance(value, float) else value
            made = openpyxl.cell.Cell(book.active, value=written)
        except (ValueError, openpyxl.utils.exceptions.IllegalCharacterError):
            raise ValueError(f"a sheet cannot hold {value!r:.60}; use .parquet") from None
        if isinstance(written, str):
            made.data_type = "n" if isinstance(value, float) else "s"
        return made

    if table.named:
        plain = (n if is_name(n) and n[:1] not in "'#" else f"'{n}" for n in table.columns)
        book.active.append(list(map(cell, plain)))
    for row in zip(*(_values(column) for _, column in _typed(table).items()), strict=True):
        book.active.append(list(map(cell, row)))
    book.save(path)
