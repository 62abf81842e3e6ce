"""Opening a command's data files. Each reading option serves the files that it fits."""

import argparse
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from jaxbound.data.rows import Table
from jaxbound.io.arrays import Array
from jaxbound.io.data_files import is_data
from jaxbound.io.formats import load_cells, load_images, load_numbers, load_rows, opening
from jaxbound.io.images import ImageFolder
from jaxbound.io.layout import files_with_header
from jaxbound.io.reading import OPTIONS, Reading
from jaxbound.tables.raw_table import RawTable
from jaxbound.views.progress import note

Held = TypeVar("Held")
Contents = TypeVar("Contents", bound=Table | RawTable | Array | ImageFolder)

_SHOW_WARNINGS_IN_RESULTS = ("certify", "report")
_FILE_ARGUMENTS = ("data", "models", "training", "bounds_from")


class DataSource(NamedTuple, Generic[Held]):
    name: str
    path: Path
    notes: tuple[str, ...]
    table: Held
    reading: Reading


def open_data(name: str, arguments: argparse.Namespace) -> DataSource[Table]:
    return _open(load_numbers, name, arguments)


def open_table(name: str, arguments: argparse.Namespace) -> DataSource[RawTable]:
    return _open(load_cells, name, arguments)


def open_images(name: str, arguments: argparse.Namespace) -> DataSource[ImageFolder]:
    return _open(load_images, name, arguments)


def open_rows(name: str, arguments: argparse.Namespace) -> DataSource:
    """Whatever the file holds: a RawTable, a bare array with its NaN, or an ImageFolder."""
    source: DataSource = _open(load_rows, name, arguments)
    return source._replace(table=source.table.values) if isinstance(source.table, Array) else source


def _open(
    load: Callable[[str, Reading], Contents], name: str, arguments: argparse.Namespace
) -> DataSource[Contents]:
    reading = dataclasses.replace(_reading(arguments), header=_header(name, arguments))
    table = load(name, reading)
    for message in table.notes:
        note(f"{name}: {message}")
    if getattr(arguments, "command", None) not in _SHOW_WARNINGS_IN_RESULTS:
        for message in getattr(table, "warnings", ()):
            note(f"Warning: {message}")
    return DataSource(name, Path(name), table.notes, table, reading)


def _reading(arguments: argparse.Namespace) -> Reading:
    options = {option: getattr(arguments, option) for option in OPTIONS}
    return Reading(**options | {"header": arguments.header and arguments.header == "yes"})


def _header(name: str, arguments: argparse.Namespace) -> bool | None:
    """--header as it applies to this file: not at all, if it is meant for another."""
    if arguments.header is None:
        return None
    names = {name}
    for given in (getattr(arguments, key, None) for key in _FILE_ARGUMENTS):
        names.update(given if isinstance(given, list) else [given] if given else [])
    layouts = {n: opening(n, _reading(arguments)) for n in names if is_data(n)}
    found = {n: layout for n, layout in layouts.items() if layout}
    return name in files_with_header(found, arguments.header == "yes")


def check_reading(arguments: argparse.Namespace, sources: Iterable[object]) -> None:
    """Refuse an option that fitted none of the files, or that would set two of them at odds."""
    files = [source for source in sources if isinstance(source, DataSource)]
    asked = _reading(arguments)
    asked.fitted = set().union(*(file.reading.fitted for file in files))
    for option in asked.unused():
        raise ValueError(
            f"--{option.replace('_', '-')} applies only to {OPTIONS[option]}, and this command "
            "reads none; leave it out"
        )
    moved = next((file.name for file in files if file.reading.reordered), None)
    nameless = next((file.name for file in files if file.reading.by_position), None)
    if moved and nameless:
        raise ValueError(
            f"--columns {','.join(arguments.columns)} is not the order of {moved}, and {nameless} "
            f"has no column names, so it could be in either order. If it is in that of {moved}, "
            "list the columns so; if not, give it names"
        )
