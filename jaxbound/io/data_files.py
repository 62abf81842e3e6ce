"""Reading and writing data, by the file's ending."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxbound.data.rows import Table, as_rows
from jaxbound.io.arrays import read_npy, read_npz, read_parquet, write_parquet
from jaxbound.io.delimited import read_delimited, write_delimited
from jaxbound.io.images import files_under, image_folder
from jaxbound.runtime.atomic import PathLike, atomic_path, check_writable
from jaxbound.runtime.checks import check_choice, check_count, optional_module
from jaxbound.runtime.limits import MAX_ROWS

DATA_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".parquet")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_data(
    path: PathLike,
    *,
    columns: Sequence[str] | None = None,
    skip_rows: int = 0,
    decimal: str = ".",
    header: bool | None = None,
    array: str | None = None,
) -> Table:
    """Read .npy, .npz, .csv, .tsv, .parquet or a folder of images.

    The result has ``values``, ``columns`` and ``notes`` on anything passed over, and every call
    that takes data accepts it.

    Args:
        columns: the ones to keep, by name or by number from 1.
        skip_rows: lines of title above a CSV or TSV table.
        decimal: ``","`` for decimal commas.
        header: whether the first line holds names. By default it does if it is all words.
        array: which array of an .npz file that holds several.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    check_count("skip_rows", skip_rows, MAX_ROWS, minimum=0)
    check_choice("decimal", decimal, (".", ","))
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else [str(column) for column in columns]
    try:
        if path.is_dir():
            if columns is not None:
                raise ValueError("--columns needs a table, and this is a folder of images")
            table = image_folder(path).table()
        elif not path.is_file():
            raise ValueError("no such file or folder")
        elif suffix in _SEPARATORS:
            table = read_delimited(path, columns, skip_rows, decimal, header)
        elif suffix == ".npy":
            table = read_npy(path, columns)
        elif suffix == ".npz":
            table = read_npz(path, columns, array)
        elif suffix == ".parquet":
            table = read_parquet(path, columns)
        else:
            raise ValueError(f"data must be a folder of images, or {', '.join(DATA_SUFFIXES)}")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    as_rows(str(path), table)
    return table


def check_destination(path: PathLike, event_shape: tuple[int, ...]) -> None:
    """Refuse now what :func:`write_data` could not write."""
    suffix = Path(path).suffix.lower()
    if suffix not in DATA_SUFFIXES:
        raise ValueError(f"cannot write {path}: it must end in {', '.join(DATA_SUFFIXES)}")
    if len(event_shape) > 1 and suffix not in (".npy", ".npz"):
        raise ValueError(f"cannot write rows of shape {event_shape} as a table; use .npy")
    if suffix == ".parquet":
        optional_module("pyarrow", "parquet")
    check_writable(path)


def write_data(path: PathLike, table: Table) -> None:
    check_destination(path, table.shape[1:])
    suffix, flat = (
        Path(path).suffix.lower(),
        Table(table.values.reshape(len(table), -1), table.columns),
    )
    with atomic_path(path) as temporary:
        if suffix in _SEPARATORS:
            write_delimited(temporary, flat, _SEPARATORS[suffix])
        elif suffix == ".parquet":
            write_parquet(temporary, flat)
        else:
            with temporary.open("wb") as file:
                (np.save if suffix == ".npy" else np.savez)(file, table.values)


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or of the names and hashes of all files in a folder."""
    if path.is_dir():
        files = (file for file in files_under(path) if file.is_file())
        listing = [(file.relative_to(path).as_posix(), content_hash(file)) for file in files]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
