"""Parquet: one file, or a folder of parts as Spark, Dask and pandas write them."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from jaxbound.io.images import is_hidden, skipped_note
from jaxbound.io.input_files import InputFile
from jaxbound.io.reading import Reading
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size
from jaxbound.tables.names import default_labels, name_key
from jaxbound.tables.raw_table import RawTable, index_columns, index_note, raw_table_of

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


def is_part(name: str) -> bool:
    """Spark keeps unfinished and bookkeeping files under names that start with an underscore."""
    private = any(part.startswith("_") and "=" not in part for part in name.split("/"))
    return name.lower().endswith(".parquet") and not private and not is_hidden(name)


@contextlib.contextmanager
def _arrow_errors() -> Iterator[None]:
    arrow = optional_module("pyarrow", "parquet")
    try:
        yield
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"it is truncated, or is not a Parquet table ({error})") from None


def _choose(
    schema: "pa.Schema", keys: list[str], rows: int, reading: Reading
) -> tuple[list[str], tuple[str, ...]]:
    """Name the wanted columns. pandas' row index is one of them only if it is asked for by name."""
    asked = set(map(name_key, reading.columns or ()))
    index = [label for label in index_columns(schema) if name_key(label) not in asked]
    present = tuple(label for label in (*schema.names, *keys) if label not in index)
    unnamed = present == default_labels(len(present))
    names = [present[p] for p in reading.select(None if unnamed else present, len(present))]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"its columns {names} must be distinct, and at least one")
    check_size("the table", (rows, len(names)))
    return names, index_note(index)


def _read(
    files: Mapping[str, InputFile], keys: Mapping[str, "pa.Array"], reading: Reading
) -> RawTable:
    """Read files of the same columns as one table. ``keys`` are further columns, a value a file."""
    import pandas as pd

    # pandas registers its periods and intervals with Arrow only once it has converted one.
    pd.array([], "period[D]").__arrow_array__()
    schemas, counts, int96 = {}, [], set()
    for name, part in zip(files, _open(files.values(), "us"), strict=True):
        schemas[name] = part.schema_arrow
        counts.append(part.metadata.num_rows)
        int96 |= {column.path for column in part.schema if column.physical_type == "INT96"}
    first, schema = next(iter(schemas.items()))
    for name, own in schemas.items():
        if set(own.names) != set(schema.names):
            raise ValueError(f"{name} has the columns {own.names}, but {first} has {schema.names}")
    keys = {key: values for key, values in keys.items() if key not in schema.names}
    names, notes = _choose(schema, list(keys), sum(counts), reading)
    stored = [name for name in names if name not in keys] or schema.names[:1]
    table = _columns(files.values(), stored, int96)
    for key, values in keys.items():
        table = table.append_column(key, values.take(np.repeat(np.arange(len(files)), counts)))
    raw = raw_table_of("the file", table.select(names).replace_schema_metadata())
    return dataclasses.replace(raw, notes=notes)


def _open(files: Iterable[InputFile], unit: str) -> Iterator["pq.ParquetFile"]:
    import pyarrow.parquet as pq

    for file in files:
        with (
            file.open() as stream,
            pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit) as part,
        ):
            yield part


def _columns(files: Collection[InputFile], names: list[str], int96: set[str]) -> "pa.Table":
    """Spark's INT96 times keep their nanoseconds, unless a date like 9999-12-31 would overflow."""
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


def read_parquet(file: InputFile, reading: Reading) -> RawTable:
    with _arrow_errors():
        return _read({"it": file}, {}, reading)


def read_parts(folder: Path, files: Sequence[str], reading: Reading) -> RawTable:
    """Read the parts in order of name. Folders called KEY=VALUE give a column, as in Hive."""
    doubts = _check_history(folder, files)
    parts = {name: InputFile(".parquet", folder / name) for name in files if is_part(name)}
    with _arrow_errors():
        table = _read(parts, _partition_keys(list(parts)), reading)
    first, *_, last = *parts, *parts
    notes = (*table.notes, f"read {len(parts)} Parquet files, {first} to {last}, as one table")
    notes += skipped_note([name for name in files if name not in parts], "Parquet")
    return dataclasses.replace(table, notes=notes, warnings=doubts)


def _partition_keys(parts: list[str]) -> dict[str, "pa.Array"]:
    """Read each part's KEY=VALUE folders: as integers, unless that changes a code like 00501."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    folders = (folder for part in parts for folder in part.split("/")[:-1] if "=" in folder)
    names = dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders)
    hive = ds.partitioning(pa.schema(dict.fromkeys(names, pa.string())), flavor="hive")
    found = [ds.get_partition_keys(hive.parse(f"/{part}")) for part in parts]
    keys = {name: pa.array([own.get(name) for own in found], pa.string()) for name in names}
    for name, texts in keys.items():
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = texts.cast(pa.int32())
            keys[name] = numbers if numbers.cast(pa.string()).equals(texts) else texts
    return keys


def _check_history(folder: Path, files: Sequence[str]) -> tuple[str, ...]:
    """Table formats keep the files of deleted rows, which only their own readers can tell apart."""
    fix = "read it with that format's own library, and pass the frame or save it as Parquet"
    if (folder / "_delta_log").is_dir():
        logs = sorted((folder / "_delta_log").glob("*.json"))
        whole = logs and not logs[0].stem.strip("0")
        if not whole or any(re.search(rb'"remove"\s*:\s*\{', log.read_bytes()) for log in logs):
            raise ValueError(f"it is a Delta table, whose files may hold deleted rows; {fix}")
    if any(name.endswith(".metadata.json") or name.startswith(".hoodie/") for name in files):
        return (f"it is an Iceberg or Hudi table, and deleted rows may have been read too; {fix}",)
    return ()
