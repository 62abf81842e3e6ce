"""Writing rows as arrays or tables, and results as Markdown or LaTeX. Text stays text."""

import contextlib
import csv
import datetime
import decimal
import math
import re
import types
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.data.rows import LARGEST_EXACT, Table
from jaxbound.io.delimited import FORMULA
from jaxbound.io.layout import is_name
from jaxbound.runtime import text
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike, atomic_path, check_writable
from jaxbound.runtime.host import chunks
from jaxbound.tables.numerals import is_number
from jaxbound.tables.raw_table import RawTable, numeric_table, raw_table_of

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
RESULT_SUFFIXES = (".csv", ".md", ".tex")
_EXTRAS = {".parquet": ("pyarrow", "parquet"), ".xlsx": ("openpyxl", "excel")}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 2**20 - 1, 2**14, 32_767  # one row holds the names
_MISREAD_UNQUOTED = re.compile(r"[;|\t\r]|^ |^#")
_CODE = r"\s*(?:\+|0[0-9])"  # a telephone number or a postcode, which a number would not keep
_RESULT_COLUMNS = frozenset({"estimate", "lower", "upper", "num_samples"})
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def check_destination(
    path: PathLike, row_shape: tuple[int, ...], mixed: bool = False, num_rows: int = 0
) -> None:
    """Refuse now what :func:`write_data` could not write. ``mixed`` rows are not all numbers."""
    check_writable(path, TABLE_SUFFIXES if mixed else (*TABLE_SUFFIXES, ".npy", ".npz"))
    suffix, width = Path(path).suffix.lower(), 1 if mixed else math.prod(row_shape)
    if len(row_shape) > 1 and suffix in TABLE_SUFFIXES:
        raise ValueError(f"cannot write rows of shape {row_shape} as a table; use .npy")
    if suffix == ".xlsx" and (num_rows > _SHEET_ROWS or width > _SHEET_COLUMNS):
        raise ValueError(
            f"cannot write {path}: a sheet holds at most {_SHEET_ROWS:,} rows of "
            f"{_SHEET_COLUMNS:,} columns; use .parquet or .csv"
        )
    if suffix in _EXTRAS:
        optional_module(*_EXTRAS[suffix])


def write_data(path: PathLike, table: Table | RawTable | pd.DataFrame) -> None:
    """Write the whole file or none of it. Only a table's formats can hold text and gaps."""
    check_destination(path, table.shape[1:], num_rows=len(table))
    suffix = Path(path).suffix.lower()
    with atomic_path(path) as temporary:
        if suffix not in TABLE_SUFFIXES:
            return _write_array(temporary, np.asarray(numeric_table("the rows to write", table)))
        if isinstance(table, Table) and suffix != ".parquet":
            # As floats, no row is spelled True, or 0,1 like pandas' header.
            table = table.derived(values=np.asarray(table, np.float64))
        write = {".parquet": _write_parquet, ".xlsx": _write_sheet}.get(suffix, _write_delimited)
        return write(temporary, raw_table_of("the rows to write", table))


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and re.match(FORMULA, cell) and not is_number(cell):
        return f"'{cell}"
    return cell


def _values(column: pd.Series) -> list[object]:
    """List Python's values, None if missing. float32 is widened, so it reads back exactly."""
    cells = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype.kind not in "OS":
        return cells
    return [c.decode(errors="backslashreplace") if isinstance(c, bytes) else c for c in cells]


def _as_days(column: pd.Series) -> pd.Series:
    """Drop the time from dates, if every one is a midnight of no zone."""
    zoneless = column.dtype.name.startswith(("datetime", "timestamp")) and column.dt.tz is None
    return column.dt.date if zoneless and column.equals(column.dt.normalize()) else column


def _write_array(path: Path, rows: np.ndarray) -> None:
    """Write .npy or .npz. Given the file itself, NumPy would miss a failure in its last bytes."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(file, "w"))
            member = zipfile.ZipInfo("arr_0.npy")  # with no time, so the bytes can be repeated
            file = stack.enter_context(archive.open(member, "w", force_zip64=True))
        np.save(types.SimpleNamespace(write=file.write), rows)


def _write_delimited(path: Path, table: RawTable) -> None:
    # Semicolons are usual beside decimal commas, and 7.399 is then read as it was.
    usual = ";" if "," in (table.marks or ()) else ","
    separator = "\t" if path.suffix.lower() == ".tsv" else usual
    # An apostrophe marks a name that could be taken for a formula or a number.
    names = [n if n[:1].isalpha() and is_name(n) else f"'{n}" for n in table.columns if table.named]
    columns = [_as_days(column) for _, column in table.cells.items()]
    textual = [kind.kind in "OSU" for kind in table.cells.dtypes]
    texts = (set(map(str, _values(table.cells.iloc[:, p]))) for p in np.flatnonzero(textual))
    awkward = any(any(map(_MISREAD_UNQUOTED.search, cells)) for cells in (names, *texts))
    awkward |= separator != "," and any("," in name for name in names)
    with path.open("w", encoding="utf-8", newline="") as file:
        quoting: Any = csv.QUOTE_NONNUMERIC if awkward else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
        writer.writerows([names] if names else [])
        for rows in chunks(*table.shape):
            cells = (_values(column.iloc[rows]) for column in columns)
            guarded = (map(_as_text, c) if t else c for c, t in zip(cells, textual, strict=True))
            writer.writerows(zip(*guarded, strict=True))


def _typed(table: RawTable) -> pd.DataFrame:
    """Turn a text file's columns of numbers into numbers, for the formats that have types."""
    cells = table.cells.copy(deep=False)
    for position, (_, column) in enumerate(table.cells.items() if table.from_text else ()):
        numbers, blank = table.numbers(position), (column == "").to_numpy(bool)
        lossy = numbers.unread.any() or numbers.rounded.any() or column.str.match(_CODE).any()
        values = numbers.values
        if lossy or numbers.doubt or numbers.missing.all():
            values = column.mask(blank)
        elif (values == np.round(values)).all() and np.abs(values).max() <= LARGEST_EXACT:
            values = values.astype(np.int64)
        cells.isetitem(position, values)
    return cells


def _write_parquet(path: Path, table: RawTable) -> None:
    arrow, columns = optional_module("pyarrow", "parquet"), []
    for name, column in _typed(table).items():
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        categories = getattr(column.dtype, "categories", None)
        if isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):  # Parquet has none such
            column = column.cat.rename_categories(str)
        try:
            columns.append(arrow.array(column, from_pandas=True))
        except (arrow.ArrowException, OverflowError) as error:
            raise ValueError(f"column {name!r} is not of one type ({error}); use .csv") from None
    parquet = optional_module("pyarrow.parquet", "parquet")
    parquet.write_table(arrow.table(columns, names=list(table.columns)), path)


def _sheet_value(value: object) -> object:
    """Turn into text what a sheet would round, or has no type for."""
    match value:
        case datetime.datetime() | datetime.time() if value.tzinfo or value.microsecond % 1000:
            return value.isoformat()
        case datetime.date() if value.year < 1900:  # a sheet's days count from then
            return value.isoformat()
        case datetime.timedelta():
            exact = not value.microseconds % 1000
        case int():
            exact = abs(value) <= LARGEST_EXACT
        case float():
            exact = not np.isinf(value)
        case decimal.Decimal():
            exact = value == decimal.Decimal(f"{float(value):.15g}")
        case _:
            exact = isinstance(value, datetime.date | datetime.time | np.number | np.bool_ | None)
    return value if exact else str(value)


def _write_sheet(path: Path, table: RawTable) -> None:
    openpyxl = optional_module("openpyxl", "excel")
    book = openpyxl.Workbook()

    def cell(name: str, value: object) -> object:
        value = _sheet_value(value)
        try:
            if isinstance(value, str) and len(value) > _CELL_LENGTH:
                raise ValueError("openpyxl would cut it short")
            # openpyxl would write a float with 16 digits, and it takes 17 to read back the same.
            written = repr(float(value)) if isinstance(value, float) else value
            made = openpyxl.cell.Cell(book.active, value=written)
        except (ValueError, openpyxl.utils.exceptions.IllegalCharacterError):
            raise ValueError(
                f"column {name!r}: a sheet cannot hold {value!r:.60}, as it takes no control "
                f"characters and {_CELL_LENGTH:,} characters at most; use .parquet"
            ) from None
        if isinstance(written, str):
            made.data_type = "n" if isinstance(value, float) else "s"
        return made

    names = table.columns
    if table.named:
        plain = (n if is_name(n) and n[:1] not in "'#" else f"'{n}" for n in names)
        book.active.append(list(map(cell, names, plain)))
    for row in zip(*(_values(column) for _, column in _typed(table).items()), strict=True):
        book.active.append(list(map(cell, names, row)))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:  # save() may leave it open
        openpyxl.writer.excel.ExcelWriter(book, archive).write_data()


def is_result_table(content: bytes, ending: str) -> bool:
    """Tell whether a file is one of our tables of results, with no text around it."""
    lines = content.decode(errors="replace").strip().splitlines() or [""]
    if ending == ".tex":
        ends = [n for n, line in enumerate(lines) if "{tabular}" in line]
        lines = lines[2:] if ends == [0, len(lines) - 1] else []
    if not lines or (ending == ".md" and not all(line.startswith("|") for line in lines)):
        return False
    names = re.findall(r"\w+", lines[0].replace("\\_", "_"))
    return names[:1] == ["model"] and _RESULT_COLUMNS.issubset(names)


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write CSV in full precision, or Markdown or LaTeX with the bounds rounded outward."""
    check_writable(path, RESULT_SUFFIXES)
    ending = Path(path).suffix.lower()
    if ending == ".csv":
        cells = frame.map(lambda c: _as_text(text.plain(c)) if isinstance(c, str) else c)
        content = cells.to_csv(index=False, lineterminator="\n")
    elif ending == ".md":
        shown = frame.apply(_rounded).replace(r"([\\`*_\[\]<>|&~$])", r"\\\1", regex=True)
        content = shown.to_markdown(index=False, disable_numparse=True) + "\n"
    else:
        style = frame.apply(_rounded).style.hide().format(escape="latex")
        content = style.format_index(escape="latex", axis=1).to_latex(hrules=True)
        # After the end of a row, LaTeX would take a bracket or a star for that command's option.
        content = re.sub(r"(?m)^(?= *[\[*])", "{}", content.translate(_LATEX_SIGNS))
    with atomic_path(path) as temporary:
        temporary.write_text(content, encoding="utf-8")


def _rounded(column: pd.Series) -> pd.Series:
    outward = {"lower": text.round_down, "upper": text.round_up}
    rounding = outward.get(str(column.name).rpartition("_")[2], text.nearest)
    cells = (rounding(c) if isinstance(c, float) else text.plain(str(c)) for c in column)
    return pd.Series([*cells], column.index).where(column.notna(), "")
