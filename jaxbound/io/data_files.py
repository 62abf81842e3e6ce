"""Reading and writing rows of numbers or tables of any types, by the file's ending."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.data.rows import Table, as_table
from jaxbound.io.formats import load_cells, load_numbers, tell_caller
from jaxbound.io.images import files_under, is_image_name
from jaxbound.io.input_files import content_hash as content_hash
from jaxbound.io.input_files import has_data_suffix, is_stream, open_input
from jaxbound.io.reading import Reading, column_list, mark_list
from jaxbound.io.writers import write_delimited, write_parquet, write_sheet
from jaxbound.runtime.atomic import PathLike, atomic_path, check_writable
from jaxbound.runtime.checks import optional_module
from jaxbound.tables.raw_table import RawTable, raw_table_of

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
ARRAY_SUFFIXES = (".npy", ".npz")
DATA_SUFFIXES = ARRAY_SUFFIXES + TABLE_SUFFIXES
_SHEET_ROWS, _SHEET_COLUMNS = 2**20 - 1, 2**14  # one row is kept for the names
_EXTRAS = {".parquet": ("pyarrow", "parquet"), ".xlsx": ("openpyxl", "excel")}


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
    table = load_numbers(path, reading)
    return table.derived(notes=table.notes + tell_caller(table.warnings, reading))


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


def is_data(name: PathLike) -> bool:
    """Tell whether a name stands for rows, and not for a model."""
    path = Path(name)
    if path.is_dir():
        return not (path / "model_index.json").exists()
    return has_data_suffix(path) or is_stream(path)


def is_images(name: PathLike) -> bool:
    """Tell whether a name stands for a folder or a zip of images."""
    path = Path(name)
    if path.is_dir():
        files = (file.relative_to(path).as_posix() for file in files_under(path))
        return is_data(path) and any(map(is_image_name, files))
    if path.suffix.lower() == ".zip" or is_stream(path):
        with contextlib.suppress(ValueError):  # reading it will say what is wrong
            return open_input(path).suffix == ".zip"
    return False


def check_destination(
    path: PathLike, event_shape: tuple[int, ...], mixed: bool = False, num_rows: int | None = None
) -> None:
    """Refuse now what :func:`write_data` could not write. ``mixed`` rows are not all numbers."""
    suffix, allowed = Path(path).suffix.lower(), TABLE_SUFFIXES if mixed else DATA_SUFFIXES
    if suffix not in allowed:
        raise ValueError(f"cannot write {path}: it must end in {', '.join(allowed)}")
    if len(event_shape) > 1 and suffix in TABLE_SUFFIXES:
        raise ValueError(f"cannot write rows of shape {event_shape} as a table; use .npy")
    shape = (num_rows or 0, 1 if mixed else math.prod(event_shape))
    if suffix == ".xlsx" and (shape[0] > _SHEET_ROWS or shape[1] > _SHEET_COLUMNS):
        raise ValueError(
            f"cannot write {path}: a sheet holds at most {_SHEET_ROWS:,} rows of "
            f"{_SHEET_COLUMNS:,} columns; use .parquet or .csv"
        )
    if suffix in _EXTRAS:
        optional_module(*_EXTRAS[suffix])
    check_writable(path)


def write_data(path: PathLike, table: "Table | RawTable | pd.DataFrame") -> None:
    """Write the whole file or none of it. Only a table's formats can hold text and gaps."""
    check_destination(path, table.shape[1:], num_rows=len(table))
    suffix = Path(path).suffix.lower()
    with atomic_path(path) as temporary:
        if suffix in ARRAY_SUFFIXES:
            rows = np.asarray(as_table(f"the rows for {path}", table))
            with temporary.open("wb") as file:
                (np.save if suffix == ".npy" else np.savez)(file, rows)
            return
        if isinstance(table, Table) and suffix != ".parquet":
            # As floats, no row is spelled True, or 0,1 like pandas' header.
            table = table.derived(values=np.asarray(table, np.float64))
        cells = raw_table_of(f"the rows for {path}", table)
        if suffix in (".csv", ".tsv"):
            write_delimited(temporary, cells, "," if suffix == ".csv" else "\t")
        else:
            (write_parquet if suffix == ".parquet" else write_sheet)(temporary, cells)
