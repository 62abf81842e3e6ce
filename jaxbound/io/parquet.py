"""Parquet: one file, or a folder of parts as Spark, Dask and pandas write them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbound.io.images import is_hidden, skipped_note
from jaxbound.io.input_files import InputFile
from jaxbound.io.reading import Reading
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size
from jaxbound.tables.names import default_labels, name_key
from jaxbound.tables.raw_table import RawTable, index_columns, index_note, raw_table_of

if TYPE_CHECKING:
    import pyarrow as pa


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


def _choose(schema: "pa.Schema", rows: int, reading: Reading) -> tuple[list[str], tuple[str, ...]]:
    """The wanted columns. pandas' row index is one of them only if it is asked for by name."""
    asked = set(map(name_key, reading.columns or ()))
    index = [label for label in index_columns(schema) if name_key(label) not in asked]
    present = tuple(label for label in schema.names if label not in index)
    unnamed = present == default_labels(len(present))
    names = [present[p] for p in reading.select(None if unnamed else present, len(present))]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"its columns {names} must be distinct, and at least one")
    check_size("the table", (rows, len(names)))
    return names, index_note(index)


def _raw(table: "pa.Table", names: list[str], notes: tuple[str, ...]) -> RawTable:
    raw = raw_table_of("the file", table.select(names).replace_schema_metadata())
    return dataclasses.replace(raw, notes=notes)


def read_parquet(file: InputFile, reading: Reading) -> RawTable:
    parquet = optional_module("pyarrow.parquet", "parquet")
    with _arrow_errors(), file.open() as stream, parquet.ParquetFile(stream) as source:
        names, notes = _choose(source.schema_arrow, source.metadata.num_rows, reading)
        return _raw(source.read(names), names, notes)


def read_parts(folder: Path, files: Sequence[str], reading: Reading) -> RawTable:
    """The parts in order of name. Folders called KEY=VALUE give a column, as they do in Hive."""
    arrow, datasets = (optional_module(name, "parquet") for name in ("pyarrow", "pyarrow.dataset"))
    parts, base = list(filter(is_part, files)), folder.absolute()
    paths = [str(base / part) for part in parts]
    options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(base)}
    with _arrow_errors():
        found = datasets.dataset(paths, **options)
        schemas = [fragment.physical_schema for fragment in found.get_fragments()]
        for part, own in zip(parts, schemas, strict=True):
            if set(own.names) != set(schemas[0].names):
                raise ValueError(
                    f"{part} has the columns {own.names}, but {parts[0]} has {schemas[0].names}"
                )
        schema = arrow.unify_schemas([found.schema, *schemas], promote_options="permissive")
        dataset = datasets.dataset(paths, schema=schema, **options)
        names, notes = _choose(schema, dataset.count_rows(), reading)
        notes += (f"read {len(parts)} Parquet files, {parts[0]} to {parts[-1]}, as one table",)
        notes += skipped_note([file for file in files if not is_part(file)], "Parquet")
        return _raw(dataset.to_table(columns=names), names, notes)
