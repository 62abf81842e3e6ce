"""Binary formats: NumPy's .npy and .npz, Parquet and Excel. Pickles are never loaded."""

import contextlib
import dataclasses
import math
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.lib import format as npy

from jaxbound.data.rows import LARGEST_EXACT, column_names, default_labels, name_key
from jaxbound.io import layout
from jaxbound.io.images import ZIP_ERRORS, is_hidden, skipped_note
from jaxbound.io.layout import TableHead, TextRow
from jaxbound.io.reading import InputFile, Reading, reading_as
from jaxbound.runtime.checks import check_size, optional_module
from jaxbound.tables.raw_table import RawTable, index_columns, index_note, raw_table_of

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_MAX_DEFLATE_RATIO = 1032
_MAX_HEADER_BYTES = 2**20  # NumPy's own limit stops at some 500 named columns

SheetRow = tuple[Any, ...]
Formulas = dict[tuple[int, int], Any]  # openpyxl's cell with the saved value, by row and column
_UNNAMED = (["Sheet"], ["Sheet1"])  # sheet= is then meant for another file


def read_array(file: InputFile, reading: Reading) -> np.ndarray | RawTable:
    """Read .npy or .npz: numbers of any shape, which may hold NaN, or else a table."""
    with file.open() as stream, reading_as(f"an {file.suffix} file", *ZIP_ERRORS):
        if file.suffix == ".npy":
            return _chosen(_load_array(stream, file.size), reading)
        archive = zipfile.ZipFile(stream)
        members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        # np.savez calls an array that was given no name arr_0: the option is then for another file.
        only = len(members) == 1 and (reading.array is None or "arr_0" in members)
        if reading.array in members:
            reading.fitted.add("array")
        elif not only:
            absent = f"no array {reading.array!r}, but " if reading.array else ""
            raise ValueError(f"it holds {absent}the arrays {list(members)}; choose one with array=")
        member = members.get(reading.array or "") or archive.infolist()[0]
        size = min(member.file_size, _MAX_DEFLATE_RATIO * file.size)
        return _chosen(_load_array(archive.open(member), size), reading)


def _load_array(file: IO[bytes], size: int) -> np.ndarray:
    with reading_as("a NumPy array", Exception):  # its parser raises many kinds
        first_version = npy.read_magic(file) == (1, 0)
        # Version 3 differs from 2 only in how names are spelled, which does not change a size.
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file, max_header_size=_MAX_HEADER_BYTES)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save plain numbers")
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised > held:
        raise ValueError(
            f"it is truncated: its header promises shape {shape}, {promised:,} bytes, and the "
            f"file holds {held:,}"
        )
    if not shape:
        raise ValueError("it holds one number, not rows")
    check_size("the array", shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)


def _chosen(values: np.ndarray, reading: Reading) -> np.ndarray | RawTable:
    if fields := values.dtype.names:
        names = [fields[p] for p in reading.select(column_names(values), len(fields))]
        return raw_table_of("the array", values[names])
    if values.dtype == "V2":  # NumPy has no name for bfloat16, the only such type that JAX has
        values = values.view(jnp.bfloat16).astype(np.float32)
        reading.notes += ("its untyped 2-byte values were read as bfloat16, which NumPy saves so",)
    if reading.columns is not None:
        if values.ndim > 2 or (values.ndim == 1 and len(reading.columns) > 1):
            raise ValueError(f"columns= needs a table, and this array has shape {values.shape}")
        positions = reading.select(None, math.prod(values.shape[1:]))
        values = values[:, positions] if values.ndim == 2 else values
    if values.dtype.kind in "UM" and values.ndim <= 2:
        return raw_table_of("the array", values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it must hold real numbers, got {values.dtype}; convert it first")
    return values


def is_part(name: str) -> bool:
    """Tell whether a file is a part of a table. Spark starts other files' names with "_"."""
    private = any(part.startswith("_") and "=" not in part for part in name.split("/"))
    return name.lower().endswith(".parquet") and not private and not is_hidden(name)


def read_parquet(files: Mapping[str, InputFile], reading: Reading) -> RawTable:
    """Read one file, or a table's parts. Folders called KEY=VALUE give a column, as in Hive."""
    pa = optional_module("pyarrow", "parquet")
    # pandas registers its periods and intervals with Arrow only once it has converted one.
    pd.array([], "period[D]").__arrow_array__()
    with reading_as("a Parquet table", pa.ArrowException, OSError):
        heads = [(part.schema_arrow, part.metadata) for part in _open(files.values(), "us")]
        first, schema, counts = next(iter(files)), heads[0][0], [m.num_rows for _, m in heads]
        for name, (own, _) in zip(files, heads, strict=True):
            if set(own.names) != set(schema.names):
                raise ValueError(f"{name} has the columns {own.names}, but {first} {schema.names}")
        keys = {k: v for k, v in _partition_keys(list(files)).items() if k not in schema.names}
        asked = set(map(name_key, reading.columns or ()))
        index = [label for label in index_columns(schema) if name_key(label) not in asked]
        present = tuple(label for label in (*schema.names, *keys) if label not in index)
        unnamed = present == default_labels(len(present))
        names = [present[p] for p in reading.select(None if unnamed else present, len(present))]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"its columns {names} must be distinct, and at least one")
        check_size("the table", (sum(counts), len(names)))
        int96 = {c.path for _, m in heads for c in m.schema if c.physical_type == "INT96"}
        stored = [name for name in names if name not in keys] or schema.names[:1]
        table = _columns(files.values(), stored, int96)
        for key, values in keys.items():
            table = table.append_column(key, values.take(np.repeat(np.arange(len(files)), counts)))
        raw = raw_table_of("the file", table.select(names).replace_schema_metadata())
    return dataclasses.replace(raw, notes=index_note(index))


def _open(files: Iterable[InputFile], unit: str) -> Iterator["pq.ParquetFile"]:
    import pyarrow.parquet as pq

    for file in files:
        with file.open() as stream:
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit)


def _columns(files: Collection[InputFile], names: list[str], int96: set[str]) -> "pa.Table":
    """Read these columns. INT96 times keep their nanoseconds, unless 9999-12-31 would overflow."""
    import pyarrow as pa

    def joined(wanted: list[str], unit: str) -> pa.Table:
        parts = [part.read(wanted).select(wanted) for part in _open(files, unit)]
        return pa.concat_tables(parts, promote_options="permissive")

    table = joined(names, "us")
    for name in int96.intersection(names):
        with contextlib.suppress(pa.ArrowInvalid):
            table[name].cast(pa.timestamp("ns"))
            table = table.set_column(names.index(name), name, joined([name], "ns")[name])
    return table


def read_parts(folder: Path, files: Sequence[str], reading: Reading) -> RawTable:
    """Read a folder's Parquet files as one table, in order of name."""
    # These table formats keep the files of deleted rows.
    fix = "read it with that format's own library, and pass the frame or save it as Parquet"
    if (folder / "_delta_log").is_dir():
        logs = sorted((folder / "_delta_log").glob("*.json"))
        whole = logs and not logs[0].stem.strip("0")
        if not whole or any(re.search(rb'"remove"\s*:\s*\{', log.read_bytes()) for log in logs):
            raise ValueError(f"it is a Delta table, whose files may hold deleted rows; {fix}")
    doubted = any(name.endswith(".metadata.json") or name.startswith(".hoodie/") for name in files)
    doubt = f"it is an Iceberg or Hudi table, and deleted rows may have been read too; {fix}"
    parts = {name: InputFile(".parquet", folder / name) for name in files if is_part(name)}
    table, (first, *_, last) = read_parquet(parts, reading), (*parts, *parts)
    notes = (*table.notes, f"read {len(parts)} Parquet files, {first} to {last}, as one table")
    notes += skipped_note([name for name in files if name not in parts], "Parquet")
    return dataclasses.replace(table, notes=notes, warnings=(doubt,) if doubted else ())


def _partition_keys(parts: list[str]) -> dict[str, "pa.Array"]:
    """Read each part's KEY=VALUE folders: as integers, unless that changes a code like 00501."""
    import pyarrow as pa

    folders = (folder for part in parts for folder in part.split("/")[:-1] if "=" in folder)
    if not (names := dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders)):
        return {}
    ds = optional_module("pyarrow.dataset", "parquet")
    hive = ds.partitioning(pa.schema(dict.fromkeys(names, pa.string())), flavor="hive")
    found = [ds.get_partition_keys(hive.parse(f"/{part}")) for part in parts]
    keys = {name: pa.array([own.get(name) for own in found], pa.string()) for name in names}
    for name, texts in keys.items():
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = texts.cast(pa.int32())
            keys[name] = numbers if numbers.cast(pa.string()).equals(texts) else texts
    return keys


@reading_as("an .xlsx file", Exception)  # zip, XML and openpyxl each raise their own kinds
def _load_workbook(file: InputFile, wanted: str | None, saved: bool) -> dict[str, list[SheetRow]]:
    """Read openpyxl's cells. A formula's cell holds either its text or its ``saved`` value."""
    import openpyxl

    # Its warnings concern styles and extensions, which hold no data.
    with file.open() as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
        book, sheets = openpyxl.load_workbook(stream, read_only=True, data_only=saved), {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs write a wrong size, and rows would be lost
            chosen = wanted in (None, sheet.title) or book.sheetnames in _UNNAMED
            sheets[sheet.title] = list(sheet.iter_rows()) if chosen else []
        return sheets


def sheet_rows(file: InputFile, reading: Reading) -> tuple[list[SheetRow], Formulas]:
    """Read the rows from the first, cut to the columns and the last row that are in use."""
    optional_module("openpyxl", "excel")
    sheets = _load_workbook(file, reading.sheet, saved=False)
    formulas = {
        title: [(c.row - 1, c.column - 1) for row in rows for c in row if c.data_type == "f"]
        for title, rows in sheets.items()
    }
    if any(formulas.values()):
        sheets = _load_workbook(file, reading.sheet, saved=True)
    values = {t: [tuple(cell.value for cell in row) for row in rows] for t, rows in sheets.items()}
    used = {title: set(map(_first_filled, rows)) - {None} for title, rows in values.items()}
    titles = [title for title in sheets if used[title]]
    if len(titles) > 1 or (not titles and reading.sheet not in (None, *sheets)):
        raise ValueError(f"it holds the sheets {titles or list(sheets)}; choose one with sheet=")
    if not titles:
        raise ValueError("it is empty: it has no rows, or only formulas with no saved values")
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


def _check_formulas(formulas: Formulas, head: TableHead) -> tuple[str, ...]:
    """Refuse formulas with no value, as openpyxl saves them, and note XlsxWriter's zeros."""
    cells = [c for (n, p), c in formulas.items() if n >= head.lines_above and p in head.positions]
    fix = "open the file in a spreadsheet and save it"
    for cell in cells:
        if cell.value is None and cell.data_type == "n":  # a result of "" has the type of text
            raise ValueError(f"cell {cell.coordinate} holds a formula with no saved value; {fix}")
    if not cells or any(cell.value != 0 for cell in cells):
        return ()
    return (f"every formula from {cells[0].coordinate} on gives 0; if a program wrote them, {fix}",)


def _first_filled(row: SheetRow) -> int | None:
    return next((n for n, cell in enumerate(row) if cell is not None and str(cell).strip()), None)


def _text_row(number: int, row: SheetRow) -> TextRow:
    return TextRow(number, ["" if cell is None else str(cell) for cell in row])


def sheet_head(rows: list[SheetRow], reading: Reading) -> TableHead:
    def head_below(skipped: int) -> TableHead:
        top = layout.top_rows(_text_row(n + 1, rows[n]) for n in range(skipped, len(rows)))
        return layout.head_of(top, skipped, reading, separator="")

    return layout.find_head(head_below, reading)


def read_sheet(file: InputFile, reading: Reading) -> RawTable:
    rows, formulas = sheet_rows(file, reading)
    head = layout.select_columns(sheet_head(rows, reading), reading)
    head = head._replace(notes=head.notes + _check_formulas(formulas, head))
    kept, empty = list[int](), list[int]()
    for number, row in enumerate(rows[head.lines_above :], head.lines_above + 1):
        if _first_filled(row[head.width :]) is not None:
            layout.check_fields(_text_row(number, row), head)
        (empty if _first_filled(row) is None else kept).append(number)
    cells = pd.DataFrame([rows[number - 1][: head.width] for number in kept], dtype=object)
    cells = pd.DataFrame({position: _typed(column) for position, column in cells.items()})
    return layout.grid_table(cells, np.array(kept), empty, head, reading)


def _typed(column: pd.Series) -> pd.Series:
    """Give a column the type that all its cells have, unless that would round an integer."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "boolean") and column.isna().any():
        return pd.Series(pd.array(column.tolist()))
    if kind in ("floating", "mixed-integer-float"):
        exact = not any(isinstance(cell, int) and abs(cell) > LARGEST_EXACT for cell in column)
        return column.astype(np.float64) if exact else column
    return column.infer_objects()
