"""Binary arrays and tables: .npy, .npz and Parquet. Sizes are checked from the header first."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from jaxbound.data.rows import Table
from jaxbound.io.columns import SELECT_HINT, select
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size

_MAX_DEFLATE_RATIO = 1032


def read_npy(path: Path, columns: Sequence[str] | None) -> Table:
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size, columns)


def read_npz(path: Path, columns: Sequence[str] | None, array: str | None) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            if len(members) != 1 and array not in members:
                raise ValueError(f"it holds the arrays {list(members)}; choose one with --array")
            member = members.get(array or "") or next(iter(members.values()))
            size = min(member.file_size, _MAX_DEFLATE_RATIO * path.stat().st_size)
            with archive.open(member) as file:
                return _read_array(file, size, columns)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is truncated, or is not an .npz file ({error})") from None


def _read_array(file: IO[bytes], size: int, columns: Sequence[str] | None) -> Table:
    try:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise ValueError(f"it is truncated, or is not a NumPy array ({error})") from None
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
    values = npy.read_array(file, allow_pickle=False)
    if dtype.names:
        names = [dtype.names[p] for p in select(dtype.names, len(dtype.names), columns)]
        return _from_columns(names, [values[name] for name in names])
    if columns is not None and values.ndim == 2:
        values = values[:, select(None, values.shape[1], columns)]
    elif columns is not None and (values.ndim > 2 or len(columns) > 1):
        raise ValueError(f"--columns needs a table, and this array has shape {shape}")
    return Table(values)


def _from_columns(names: Sequence[str], columns: Sequence[np.ndarray]) -> Table:
    for name, column in zip(names, columns, strict=True):
        if column.dtype.kind not in "biuf" or column.ndim != 1:
            raise ValueError(f"column {name!r} does not hold single numbers; {SELECT_HINT}")
    default = list(names) == [str(index) for index in range(len(names))]
    return Table(np.stack(columns, axis=1), None if default else tuple(names))


def read_parquet(path: Path, columns: Sequence[str] | None) -> Table:
    arrow = optional_module("pyarrow", "parquet")
    try:
        with optional_module("pyarrow.parquet", "parquet").ParquetFile(path) as file:
            schema = file.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            unnamed = [name for name in schema.names if name in index and name.startswith("__")]
            present = tuple(name for name in schema.names if name not in unnamed)
            names = [present[p] for p in select(present, len(present), columns)]
            if not names or len(set(names)) < len(names):
                raise ValueError(f"its columns {names} must be distinct, and at least one")
            check_size("the table", (file.metadata.num_rows, len(names)))
            table = file.read(names)
        parts = [table[name] for name in names]
        parts = [p.cast("double") if arrow.types.is_decimal(p.type) else p for p in parts]
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"it is truncated, or is not a Parquet file ({error})") from None
    result = _from_columns(names, [part.to_numpy() for part in parts])
    notes = ("pandas' unnamed row index is not data, and was left out",) if unnamed else ()
    return Table(result.values, result.columns, notes)


def write_parquet(path: Path, table: Table) -> None:
    names = table.columns or [str(index) for index in range(table.shape[1])]
    columns = optional_module("pyarrow", "parquet").table(list(table.values.T), names=list(names))
    optional_module("pyarrow.parquet", "parquet").write_table(columns, path)
