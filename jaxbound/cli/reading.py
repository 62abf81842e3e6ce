"""Opening a command's data files. Each reading flag serves the files that it fits."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxbound.cli.outcome import NamedInput
from jaxbound.data.rows import Table, as_rows, as_table
from jaxbound.io.arrays import Array
from jaxbound.io.data_files import is_data, is_images
from jaxbound.io.formats import load_images, load_numbers, load_rows, opening
from jaxbound.io.images import ImageFolder
from jaxbound.io.layout import files_with_header
from jaxbound.io.reading import OPTIONS, Reading
from jaxbound.tables.raw_table import RawTable
from jaxbound.views.progress import note

Contents = TypeVar("Contents", bound=Table | RawTable | Array | ImageFolder)

_SHOW_WARNINGS_IN_RESULTS = ("certify", "report")
_FILE_ARGUMENTS = ("data", "models", "training", "bounds_from")


class Reader:
    """Reads the files of one command, and lists them in ``inputs`` for its record."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.inputs: list[NamedInput] = []
        self._readings: dict[str, Reading] = {}

    def numbers(self, name: str) -> Table:
        return self._open(load_numbers, name)

    def numbers_or_images(self, name: str) -> Table | ImageFolder:
        """Leave images in their files, for an encoder that takes them in any size."""
        return self._open(load_images, name) if is_images(name) else self.numbers(name)

    def rows(self, name: str) -> RawTable | np.ndarray | ImageFolder:
        """Read whatever the file holds: cells of any type, an array with its NaN, or images."""
        held: RawTable | Array | ImageFolder = self._open(load_rows, name)
        return held.values if isinstance(held, Array) else held

    def cells_or_numbers(self, name: str) -> RawTable | Table:
        held = self.rows(name)
        return held if isinstance(held, RawTable) else as_table(name, held)

    def condition(self, name: str) -> np.ndarray:
        """Read one column as labels, and several as vectors. No reading flag applies."""
        held = load_rows(name, Reading())
        if warnings := getattr(held, "warnings", ()):
            # A skipped row would give every later row its neighbour's condition.
            raise ValueError(f"{name} must hold a condition in every row: {warnings[0]}")
        self.inputs.append(NamedInput(name, Path(name), held.notes))
        if not (isinstance(held, RawTable) and len(held.columns) == 1):
            return held.values if isinstance(held, Array) else as_rows(name, held)
        if held.numbers(0).unread.any():
            return held.cells.iloc[:, 0].to_numpy()
        return as_rows(name, held)[:, 0]

    def check(self) -> None:
        """Note each flag that fitted no file, and refuse one that would set two files at odds."""
        asked, readings = self._asked(), self._readings.items()
        asked.fitted = set().union(*(reading.fitted for _, reading in readings))
        for option in asked.unused():
            note(f"--{option.replace('_', '-')} changed nothing: it needs {OPTIONS[option]}")
        moved = next((name for name, reading in readings if reading.reordered), None)
        nameless = next((name for name, reading in readings if reading.by_position), None)
        if moved and nameless:
            raise ValueError(
                f"--columns {','.join(self.arguments.columns)} is not the order of {moved}, and "
                f"{nameless} has no column names, so it could be in either order. If it is in "
                f"that of {moved}, list the columns so; if not, give it names"
            )

    def _open(self, load: Callable[[str, Reading], Contents], name: str) -> Contents:
        self._readings[name] = dataclasses.replace(self._asked(), header=self._header(name))
        held = load(name, self._readings[name])
        for message in held.notes:
            note(f"{name}: {message}")
        if self.arguments.command not in _SHOW_WARNINGS_IN_RESULTS:
            for message in getattr(held, "warnings", ()):
                note(f"Warning: {message}")
        self.inputs.append(NamedInput(name, Path(name), held.notes))
        return held

    def _asked(self) -> Reading:
        options = {option: getattr(self.arguments, option) for option in OPTIONS}
        return Reading(**options | {"header": options["header"] and options["header"] == "yes"})

    def _header(self, name: str) -> bool | None:
        """--header as it applies to this file: not at all, if it is meant for another."""
        if self.arguments.header is None:
            return None
        names = {name}
        for given in filter(None, map(vars(self.arguments).get, _FILE_ARGUMENTS)):
            names.update(given if isinstance(given, list) else [given])
        layouts = {n: opening(n, self._asked()) for n in names if is_data(n)}
        found = {n: layout for n, layout in layouts.items() if layout}
        return name in files_with_header(found, self.arguments.header == "yes")
