"""Opening a command's data files. Each reading flag serves the files that it fits."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxbound.cli.flags import flag
from jaxbound.cli.outcome import NamedInput
from jaxbound.data.rows import AnyData, Table, as_rows
from jaxbound.io.data_files import is_images, load_numbers, load_rows, opening
from jaxbound.io.images import ImageFolder
from jaxbound.io.layout import TableHead, files_with_header
from jaxbound.io.reading import OPTIONS, Reading, is_data
from jaxbound.runtime.progress import note
from jaxbound.tables.groups import SUBFOLDERS, take_column
from jaxbound.tables.raw_table import RawTable, numeric_table

Contents = TypeVar("Contents", bound=Table | RawTable | np.ndarray | ImageFolder)

_SHOW_WARNINGS_IN_RESULTS = ("certify", "report")
FILES = ("data", "models", "training", "bounds_from")
LABELS = ("condition", "groups", "training_groups")  # each names a file or a column


def given(arguments: argparse.Namespace, *options: str) -> list[str]:
    """List the names that were given to any of these options."""
    values = [vars(arguments).get(option) for option in options]
    names = (name for value in values for name in (value if isinstance(value, list) else [value]))
    return [name for name in names if isinstance(name, str)]


def names_file(value: str | None) -> bool:
    """Tell a file from a column, for a flag that takes either."""
    return value is not None and Path(value).is_file() and is_data(value)


def _first_line_in_doubt(name: str) -> bool:
    head = opening(name, Reading(header=False))
    return head is not None and head.evidence == "unsure"


class Reader:
    """Reads the files of one command, and lists them in ``inputs`` for its record."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.inputs: list[NamedInput] = []
        self.readings: dict[str, Reading] = {}
        self._label_flags: set[str] = set()
        groups = getattr(arguments, "groups", None)
        self.group_column = None if groups in (SUBFOLDERS, "none") or names_file(groups) else groups

    def numbers(self, name: str) -> Table:
        """Read numbers, without the column of groups."""
        return self.numbers_in(self.numbers_and_groups(name))

    def numbers_in(self, rows: RawTable | Table) -> Table:
        if self.group_column is not None:
            rows = take_column(rows.name, rows, self.group_column)[0]
        return numeric_table(rows.name, rows)

    def numbers_and_groups(self, name: str) -> RawTable | Table:
        """Read numbers, and keep the column of groups, which may hold text."""
        return self.cells_or_numbers(name) if self.group_column else self._open(load_numbers, name)

    def numbers_or_images(self, name: str) -> AnyData:
        """Leave images in their files, for an encoder that takes them in any size."""
        return self.rows(name) if is_images(name) else self.numbers_and_groups(name)

    def rows(self, name: str) -> RawTable | np.ndarray | ImageFolder:
        """Read whatever the file holds: cells of any type, an array with its NaN, or images."""
        return self._open(load_rows, name)

    def cells_or_numbers(self, name: str) -> RawTable | Table:
        held = self.rows(name)
        return held if isinstance(held, RawTable) else numeric_table(name, held)

    def condition(self, name: str) -> np.ndarray:
        held = self._labels_file(name)
        return held.conditions() if isinstance(held, RawTable) else held

    def groups(self, given: str | None) -> AnyData:
        """Return what ``groups=`` takes: a file's labels as written, or else the name itself."""
        if given is None or not names_file(given):
            return False if given == "none" else given
        held = self._labels_file(given)
        return held.cells.to_numpy() if isinstance(held, RawTable) else held

    def _labels_file(self, name: str) -> RawTable | np.ndarray:
        """Read a value for each row of another file. Only flags that settle a doubt apply."""
        header = self._header(name) if _first_line_in_doubt(name) else None
        reading = Reading(header=header, allow_empty_rows=self._asked().allow_empty_rows)
        held = load_rows(name, reading)
        if warnings := getattr(held, "warnings", ()):
            # A skipped row would give every later row its neighbour's label.
            raise ValueError(f"{name} must hold a value in every row: {warnings[0]}")
        self._label_flags |= reading.fitted & {"header", "allow_empty_rows"}
        self.inputs.append(NamedInput(name, Path(name), getattr(held, "notes", reading.notes)))
        return held if isinstance(held, RawTable | np.ndarray) else as_rows(name, held)

    def flags_for(self, name: str) -> list[str]:
        """List the reading flags that this file had a use for, as they would be typed."""
        reading, words = self.readings[name], []
        for option in sorted(reading.fitted):
            if value := vars(self.arguments)[option]:
                value = ",".join(value) if isinstance(value, list) else value
                words.append(flag(option) + ("" if value is True else f"={value}"))
        return words

    def check(self) -> None:
        """Refuse a flag that fitted no file, or that would set two files at odds."""
        asked, readings = self._asked(), self.readings.items()
        asked.fitted = self._label_flags.union(*(reading.fitted for _, reading in readings))
        for option in asked.unused():
            raise ValueError(f"{flag(option)} applies only with {OPTIONS[option]}")
        moved = next((name for name, reading in readings if reading.reordered), None)
        nameless = next((name for name, reading in readings if reading.by_position), None)
        if moved and nameless:
            raise ValueError(
                f"--columns {','.join(self.arguments.columns)} is not the order of {moved}, and "
                f"{nameless} has no column names, so it could be in either order. If it is in "
                f"that of {moved}, list the columns so; if not, give it names"
            )

    def _open(self, load: Callable[[str, Reading], Contents], name: str) -> Contents:
        self.readings[name] = dataclasses.replace(self._asked(), header=self._header(name))
        held = load(name, self.readings[name])
        notes = getattr(held, "notes", self.readings[name].notes)
        for message in notes:
            note(f"{name}: {message}")
        if self.arguments.command not in _SHOW_WARNINGS_IN_RESULTS:
            for message in getattr(held, "warnings", ()):
                note(f"Warning: {message}")
        self.inputs.append(NamedInput(name, Path(name), notes))
        return held

    def _asked(self) -> Reading:
        options = {name: given for name, given in vars(self.arguments).items() if name in OPTIONS}
        return Reading(**options | {"header": options["header"] and options["header"] == "yes"})

    def _header(self, name: str) -> bool | None:
        """Return --header as it applies to this file: not at all, if it is meant for another."""
        if self.arguments.header is None:
            return None
        return name in files_with_header(self._heads, self.arguments.header == "yes")

    @functools.cached_property
    def _heads(self) -> dict[str, TableHead]:
        labels = filter(names_file, given(self.arguments, *LABELS))
        names = {*given(self.arguments, *FILES), *filter(_first_line_in_doubt, labels)}
        heads = {name: opening(name, self._asked()) for name in names if is_data(name)}
        return {name: head for name, head in heads.items() if head}
