"""Reading rows of numbers or tables of any types, by the file's ending."""

import contextlib
import dataclasses
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.data.rows import LARGEST_EXACT, Table
from jaxbound.io import binary
from jaxbound.io.delimited import as_utf8, read_delimited, text_head
from jaxbound.io.images import ImageFolder, files_under, image_folder, is_image_name, zipped_images
from jaxbound.io.layout import TableHead
from jaxbound.io.reading import OPTIONS, Reading, is_data, is_stream, open_input
from jaxbound.runtime.checks import CertificateWarning
from jaxbound.runtime.files import PathLike
from jaxbound.tables.numerals import Numbers, is_number, parse_numbers
from jaxbound.tables.raw_table import RawTable, as_raw_table, numeric_table, plain_cells

Contents = Table | RawTable | np.ndarray | ImageFolder


def _blank_missing(table: RawTable | np.ndarray, reading: Reading) -> RawTable | np.ndarray:
    """Empty the cells that hold one of the marks, and count them in a note."""
    reading.fitted.add("missing")
    marks = [mark.strip() for mark in reading.missing or ()]
    numbers = parse_numbers(pd.Series(list(filter(is_number, marks)), dtype=object), ".")
    note = f"cells that hold {' or '.join(map(repr, marks))} were read as missing"
    if isinstance(table, np.ndarray) and table.dtype.kind in "iu" and table.ndim <= 2:
        large = table.size and max(-int(table.min()), int(table.max())) > LARGEST_EXACT
        table = as_raw_table("the array", table) if large else table  # NaN would round them
    if isinstance(table, np.ndarray):
        marked = _is_marked(plain_cells(pd.Series(table.ravel())), numbers)
        reading.notes += (f"{note}: {marked.sum():,}",)
        return np.where(marked.reshape(table.shape), np.nan, table) if marked.any() else table
    cells, count = table.cells.copy(deep=False), 0
    for position, (_, column) in enumerate(table.cells.items()):
        marked = np.zeros(len(column), bool)
        if column.dtype.kind not in "iuf":
            marked |= column.astype(str).str.strip().isin(marks).to_numpy(bool)
        if len(numbers.values):  # -999 is also -999.0
            marked |= _is_marked(table.plain(position), numbers, table.decimal_mark(position))
        if marked.any():
            nullable = column.convert_dtypes() if column.dtype.kind in "biu" else column
            blanked = column.mask(marked, "") if table.from_text else nullable.mask(marked)
            cells.isetitem(position, blanked)
            count += marked.sum()
    return dataclasses.replace(table, cells=cells, notes=(*table.notes, f"{note}: {count:,}"))


def _is_marked(column: pd.Series, marks: Numbers, decimal: str | None = ".") -> np.ndarray:
    """Compare integers exactly, and floats at their own precision, as of float32's -99.9."""
    if column.dtype.kind == "f":
        values = column.to_numpy(na_value=np.nan)
        return np.isin(values, marks.values.astype(values.dtype))
    own = parse_numbers(column, decimal)
    pairs = zip(marks.values, marks.rounded, strict=True)
    equal = ((own.values == value) & (own.rounded == rest) for value, rest in pairs)
    return sum(equal, np.zeros(len(column), bool))


def source_name(path: PathLike) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _read(path: PathLike, reading: Reading, numeric: bool) -> Contents:
    name, is_folder = source_name(path), Path(path).is_dir()
    files = files_under(Path(path)) if is_folder else []
    if is_folder and (any(map(is_image_name, files)) or not any(map(binary.is_part, files))):
        contents: Contents = image_folder(path)
    else:
        try:
            parts = binary.read_parts(Path(path), files, reading) if files else None
            contents = _read_file(Path(path), reading, numeric) if parts is None else parts
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if isinstance(contents, ImageFolder) and reading.columns is not None:
        raise ValueError(f"{name}: columns= needs a table, and this is a folder of images")
    if isinstance(contents, RawTable):
        named = tuple(f"{name}: {warning}" for warning in contents.warnings)
        contents = dataclasses.replace(contents, warnings=named)
    if reading.missing and isinstance(contents, RawTable | np.ndarray):
        return _blank_missing(contents, reading)
    return contents


def _read_file(path: Path, reading: Reading, numeric: bool) -> Contents:
    file = open_input(path)
    match file.suffix:
        case ".csv" | ".txt":
            return read_delimited(file, reading, numeric)
        case ".xlsx":
            return binary.read_sheet(file, reading)
        case ".parquet":
            return binary.read_parquet({"it": file}, reading)
        case ".zip":
            source = file.content if isinstance(file.content, Path) else file.open()
            return zipped_images(source_name(path), zipfile.ZipFile(source))
    return binary.read_array(file, reading)


def load_numbers(path: PathLike, reading: Reading) -> Table:
    """Read a file as finite numbers."""
    name, contents = source_name(path), _read(path, reading, numeric=True)
    if isinstance(contents, np.ndarray):
        contents = Table(contents, notes=reading.notes, name=name)
    return numeric_table(name, contents)


def load_rows(path: PathLike, reading: Reading) -> RawTable | np.ndarray | ImageFolder:
    """Read a file as it is: cells of any type, an array with its NaN, or images."""
    contents = _read(path, reading, numeric=False)
    if isinstance(contents, ImageFolder | np.ndarray):
        return contents
    return as_raw_table(source_name(path), contents)


def opening(path: PathLike, reading: Reading) -> TableHead | None:
    """Find how a text file or a sheet starts. Other formats and unreadable files give None."""
    with contextlib.suppress(ValueError, OSError):
        file = open_input(Path(path))
        if file.suffix == ".xlsx":
            return binary.sheet_head(binary.sheet_rows(file, reading)[0], reading)
        if file.suffix in (".csv", ".txt"):
            return text_head(as_utf8(file.read())[0], reading, file.suffix)
    return None


def _tell_caller(table_warnings: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """Issue the warnings, and return a note for each option that this file had no use for."""
    for message in table_warnings:
        warnings.warn(message, CertificateWarning, stacklevel=3)
    return tuple(f"{name}= changed nothing: it needs {OPTIONS[name]}" for name in reading.unused())


def read_data(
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
) -> Table:
    """Read numbers from .csv, .tsv, .txt, .xlsx, .parquet, .npy or .npz, or a folder of images.

    Args:
        path: a file, which may be compressed; a folder or zip of images; a folder of Parquet
            files; or ``"-"`` for standard input.
        columns: the ones to keep, by name or by number from 1.
        skip_rows: lines above the table, if they are not evidently a title.
        decimal: ``","`` or ``"."``, for numbers like 7,399 that could be read either way.
        thousands: ``","``, ``"."`` or ``"none"``, for the same.
        header: whether the first line holds names. By default it does if it looks like it.
        array: which array of an .npz file that holds several.
        sheet: which sheet of an .xlsx file that holds several.
        allow_empty_rows: skip rows whose cells are all empty without a CertificateWarning.
        missing: further marks for a missing value, such as -999, so that none passes for a number.

    Returns:
        ``values``, ``columns``, and ``notes`` on anything passed over. Every call takes it as data.

    Raises:
        ValueError: if a cell is missing or no number, or the file is damaged or can be read in two
            ways. The message names the line and the fix.
    """
    reading = Reading(
        columns, skip_rows, decimal, thousands, header, array, sheet, allow_empty_rows, missing
    )
    table = load_numbers(path, reading)
    return table.derived(notes=table.notes + _tell_caller(table.warnings, reading))


def read_table(path: PathLike, **options: Any) -> RawTable:
    """Read a table of any types, for :func:`report` and :func:`train`.

    Args:
        path: a file in any of the formats of :func:`read_data`.
        **options: any keyword of :func:`read_data`. The marks of ``missing``, such as -999 or
            "unknown", count in every column, and their cells are emptied.

    Returns:
        ``columns``, ``notes`` on anything passed over, and ``cells``: a pandas DataFrame of what
        the file holds. From a text file those are strings, so "NA" and "007" stay as they are.

    Raises:
        ValueError: if the file is damaged or can be read in two ways. The message names the line
            and the fix.
    """
    reading = Reading(**options)
    name, table = source_name(path), load_rows(path, reading)
    if isinstance(table, ImageFolder):
        raise ValueError(f"{name} holds images, not a table; open it with image_folder")
    if isinstance(table, np.ndarray):
        table = dataclasses.replace(as_raw_table(name, table), notes=reading.notes)
    return dataclasses.replace(table, notes=table.notes + _tell_caller(table.warnings, reading))


def is_images(name: PathLike) -> bool:
    """Tell whether a name stands for a folder or a zip of images."""
    path = Path(name)
    if path.is_dir():
        return is_data(path) and any(map(is_image_name, files_under(path)))
    if path.suffix.lower() == ".zip" or is_stream(path):
        with contextlib.suppress(ValueError):  # reading it will say what is wrong
            return open_input(path).suffix == ".zip"
    return False
