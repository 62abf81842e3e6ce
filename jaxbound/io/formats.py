"""One reader for each format, chosen by a file's ending. Both kinds of table come through here."""

import contextlib
import dataclasses
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

from jaxbound.data.rows import Table, as_table
from jaxbound.io.arrays import StoredArray, read_array
from jaxbound.io.delimited import read_delimited
from jaxbound.io.dialect import as_utf8, text_head
from jaxbound.io.images import ImageFolder, files_under, image_folder, is_image_name, zipped_images
from jaxbound.io.input_files import open_input
from jaxbound.io.layout import TableHead
from jaxbound.io.missing import blank_missing
from jaxbound.io.parquet import is_part, read_parquet, read_parts
from jaxbound.io.reading import OPTIONS, Reading
from jaxbound.io.sheets import read_sheet, sheet_head
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import CertificateWarning
from jaxbound.tables.raw_table import RawTable, as_raw_table

Contents = Table | RawTable | StoredArray | ImageFolder


def source_name(path: PathLike) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _read(path: PathLike, reading: Reading, numeric: bool) -> Contents:
    try:
        contents = _read_path(Path(path), reading, numeric)
        if isinstance(contents, ImageFolder | None) and reading.columns is not None:
            raise ValueError("--columns needs a table, and this is a folder of images")
    except ValueError as error:
        raise ValueError(f"{source_name(path)}: {error}") from None
    if reading.missing and isinstance(contents, RawTable | StoredArray):
        return blank_missing(contents, reading)
    return image_folder(path) if contents is None else contents


def _read_path(path: Path, reading: Reading, numeric: bool) -> Contents | None:
    """Read a file or a folder of Parquet files. Any other folder, of images, gives None."""
    if path.is_dir():
        files = [file.relative_to(path).as_posix() for file in files_under(path)]
        tabular = any(map(is_part, files)) and not any(map(is_image_name, files))
        return read_parts(path, files, reading) if tabular else None
    file = open_input(path)
    match file.suffix:
        case ".csv" | ".txt":
            return read_delimited(file, reading, numeric)
        case ".xlsx":
            return read_sheet(file, reading)
        case ".parquet":
            return read_parquet(file, reading)
        case ".zip":
            source = file.content if isinstance(file.content, Path) else file.open()
            return zipped_images(source_name(path), zipfile.ZipFile(source))
    return read_array(file, reading)


def load_numbers(path: PathLike, reading: Reading) -> Table:
    name, contents = source_name(path), _read(path, reading, numeric=True)
    if isinstance(contents, StoredArray):
        contents = Table(contents.values, notes=contents.notes, name=name)
    table = as_table(name, contents)
    return table.derived(warnings=tuple(f"{name}: {warning}" for warning in table.warnings))


def load_rows(path: PathLike, reading: Reading) -> RawTable | StoredArray | ImageFolder:
    """Read a file as it is, whichever kind of rows it holds."""
    name, contents = source_name(path), _read(path, reading, numeric=False)
    if isinstance(contents, ImageFolder | StoredArray):
        return contents
    named = tuple(f"{name}: {warning}" for warning in contents.warnings)
    return dataclasses.replace(as_raw_table(name, contents), warnings=named)


def load_cells(path: PathLike, reading: Reading) -> RawTable:
    name, contents = source_name(path), load_rows(path, reading)
    if isinstance(contents, ImageFolder):
        raise ValueError(f"{name} holds images, not a table; open it with image_folder")
    if isinstance(contents, StoredArray):
        return dataclasses.replace(as_raw_table(name, contents.values), notes=contents.notes)
    return contents


def load_images(path: PathLike, reading: Reading) -> ImageFolder:
    contents = load_rows(path, reading)
    if not isinstance(contents, ImageFolder):
        raise ValueError(f"{source_name(path)} is not a folder or zip of images")
    return contents


def opening(path: PathLike, reading: Reading) -> TableHead | None:
    """Find how a text file or a sheet starts. Other formats and unreadable files give None."""
    with contextlib.suppress(ValueError, OSError):
        file = open_input(Path(path))
        if file.suffix == ".xlsx":
            return sheet_head(file, reading)
        if file.suffix in (".csv", ".txt"):
            return text_head(as_utf8(file.read())[0], reading, file.suffix)
    return None


def tell_caller(table_warnings: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """Issue the warnings, and return a note for each option that this file had no use for."""
    for message in table_warnings:
        warnings.warn(message, CertificateWarning, stacklevel=3)
    return tuple(f"{name}= changed nothing: it needs {OPTIONS[name]}" for name in reading.unused())
