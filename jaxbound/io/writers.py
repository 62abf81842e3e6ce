"""Tables as CSV, Parquet or xlsx, and results as Markdown or LaTeX. Text stays text."""

import contextlib
import csv
import datetime
import decimal
import re
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.data.rows import LARGEST_EXACT
from jaxbound.io.delimited import FORMULA
from jaxbound.io.layout import is_name
from jaxbound.runtime import text
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike, atomic_path, check_writable
from jaxbound.runtime.host import chunks
from jaxbound.tables.numerals import is_number
from jaxbound.tables.raw_table import RawTable

_CELL_LENGTH = 32_767
_MISREAD_UNQUOTED = re.compile(r"[;|\t\r]|^ |^#")
_CODE = r"\s*(?:\+|0[0-9])"  # a telephone number or a postcode, which a number would not keep

_ENDINGS = (".csv", ".md", ".tex")
_RESULT_COLUMNS = frozenset({"estimate", "lower", "upper", "num_samples"})
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def _as_name(name: str) -> str:
    """Mark a name that a spreadsheet or our reader would take for a formula or a number."""
    return name if name[:1].isalpha() and is_name(name) else f"'{name}"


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


def _blocks(table: RawTable) -> Iterator[list[list[object]]]:
    columns = [_as_days(column) for _, column in table.cells.items()]
    for rows in chunks(*table.shape):
        yield [_values(column.iloc[rows]) for column in columns]


def write_array(path: Path, rows: np.ndarray) -> None:
    """Write .npy or .npz. Given the file itself, NumPy would miss a failure in its last bytes."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(file, "w"))
            member = zipfile.ZipInfo("arr_0.npy")  # with no time, so the bytes can be repeated
            file = stack.enter_context(archive.open(member, "w", force_zip64=True))
        np.save(types.SimpleNamespace(write=file.write), rows)


def write_delimited(path: Path, table: RawTable, separator: str) -> None:
    if separator == "," and "," in (table.marks or ()):
        separator = ";"  # as where decimal commas are usual, so that 7.399 is read as it was
    names = list(map(_as_name, table.columns)) if table.named else []
    textual = [kind.kind in "OSU" for kind in table.cells.dtypes]
    texts = (set(map(str, _values(table.cells.iloc[:, p]))) for p in np.flatnonzero(textual))
    awkward = any(any(map(_MISREAD_UNQUOTED.search, cells)) for cells in (names, *texts))
    awkward |= separator != "," and any("," in name for name in names)
    with path.open("w", encoding="utf-8", newline="") as file:
        quoting: Any = csv.QUOTE_NONNUMERIC if awkward else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
        writer.writerows([names] if names else [])
        for columns in _blocks(table):
            guarded = (map(_as_text, c) if t else c for c, t in zip(columns, textual, strict=True))
            writer.writerows(zip(*guarded, strict=True))


def _typed(table: RawTable) -> pd.DataFrame:
    """Turn a text file's columns of numbers into numbers, for the formats that have types."""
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


def write_sheet(path: Path, table: RawTable) -> None:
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


def check_table(path: PathLike) -> None:
    """Refuse a table's destination before the work that fills it."""
    if Path(path).suffix.lower() not in _ENDINGS:
        raise ValueError(f"cannot write the table {path}: it must end in {', '.join(_ENDINGS)}")
    check_writable(path)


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
    check_table(path)
    ending = Path(path).suffix.lower()
    if ending == ".csv":
        cells = frame.map(lambda c: _as_text(text.plain(c)) if isinstance(c, str) else c)
        content = cells.to_csv(index=False, lineterminator="\n")
    elif ending == ".md":
        shown = _rounded(frame).map(lambda cell: re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell))
        content = shown.to_markdown(index=False, disable_numparse=True) + "\n"
    else:
        style = _rounded(frame).style.hide().format(escape="latex")
        content = style.format_index(escape="latex", axis=1).to_latex(hrules=True)
        # After the end of a row, LaTeX would take a bracket or a star for that command's option.
        content = re.sub(r"(?m)^(?= *[\[*])", "{}", content.translate(_LATEX_SIGNS))
    with atomic_path(path) as temporary:
        temporary.write_text(content, encoding="utf-8")


def _rounded(frame: pd.DataFrame) -> pd.DataFrame:
    outward = {"lower": text.round_down, "upper": text.round_up}

    def spell(column: pd.Series) -> pd.Series:
        rounding = outward.get(str(column.name).rpartition("_")[2], text.nearest)
        cells = (rounding(c) if isinstance(c, float) else text.plain(str(c)) for c in column)
        return pd.Series([*cells], column.index).where(column.notna(), "")

    return frame.apply(spell)
