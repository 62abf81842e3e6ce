"""A command's inputs: its files, each under the reading flags that fit it, and its bounds."""

import dataclasses
import functools
import math
import platform
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxbound import __version__
from jaxbound.cli.flags import flag, given
from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData, Columns, Table, as_rows, column_positions
from jaxbound.io.data_files import is_images, load_numbers, load_rows, opening
from jaxbound.io.images import ImageFolder
from jaxbound.io.layout import TableHead, files_with_header
from jaxbound.io.reading import OPTIONS, Reading, content_hash, is_data
from jaxbound.runtime.progress import note
from jaxbound.runtime.text import jsonable
from jaxbound.tables.groups import SUBFOLDERS, take_column
from jaxbound.tables.raw_table import RawTable, numeric_table

Contents = TypeVar("Contents", bound=Table | RawTable | np.ndarray | ImageFolder)

FILES = ("data", "models", "training", "bounds_from")
LABELS = ("condition", "groups", "training_groups")  # each names a file or a column
_PACKAGES = ("jax", "jaxlib", "flax", "numpy", "scipy", "POT")
_OPTIONAL_PACKAGES = ("torch", "diffusers", "transformers")
_EXAMPLE = "write --bounds=-1:1, or by column --bounds lon=-180:180,lat=-90:90"
# A name may hold commas and equals signs: it runs up to the "=" that a range follows.
_NAMED = re.compile(r"(.+?)=([^=:,]*:[^=:,]*)(?:,|$)", re.DOTALL)


class Outcome(NamedTuple):
    """What a command hands back: text for people, and a record that is enough to repeat the run."""

    text: str
    record: dict[str, Any]  # empty without --json
    decision: str | None  # the gate's


def names_file(value: str | None) -> bool:
    """Tell a file from a column, for a flag that takes either."""
    return value is not None and Path(value).is_file() and is_data(value)


def _first_line_in_doubt(name: str) -> bool:
    head = opening(name, Reading(header=False))
    return head is not None and head.evidence == "unsure"


class Reader:
    """Reads the files of one command, and lists them in ``inputs`` for its record."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.inputs: list[tuple[str, Path, tuple[str, ...]]] = []  # a name, its file and its notes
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

    def condition(self, name: str | None) -> np.ndarray | None:
        held = self._labels_file(name) if name else None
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
        self.inputs.append((name, Path(name), getattr(held, "notes", reading.notes)))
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

    def outcome(self, text: str, result: dict[str, Any], decision: str | None = None) -> Outcome:
        """Add the seed, the arguments, the inputs' hashes and the versions to a result."""
        if not self.arguments.json:
            return Outcome(text, {}, decision)
        packages = [*_PACKAGES, *(name for name in _OPTIONAL_PACKAGES if name in sys.modules)]
        versions = {"jaxbound": __version__, "python": platform.python_version()}
        inputs = [{"name": n, "sha256": content_hash(p), "notes": s} for n, p, s in self.inputs]
        record = result | {
            "seed": self.arguments.seed,
            "arguments": vars(self.arguments),
            "inputs": inputs,
            "versions": versions | {name: metadata.version(name) for name in packages},
        }
        return Outcome(text, jsonable(record), decision)

    def _open(self, load: Callable[[str, Reading], Contents], name: str) -> Contents:
        self.readings[name] = dataclasses.replace(self._asked(), header=self._header(name))
        held = load(name, self.readings[name])
        notes = getattr(held, "notes", self.readings[name].notes)
        for message in notes:
            note(f"{name}: {message}")
        if self.arguments.command not in ("certify", "report"):  # their results say it
            for message in getattr(held, "warnings", ()):
                note(f"Warning: {message}")
        self.inputs.append((name, Path(name), notes))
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


def parse_range(option: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"{option}: {text!r} is not LOW:HIGH; {_EXAMPLE}") from None
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{option}: {text!r} must be finite, with LOW at most HIGH")
    return low, high


def parse_bounds(text: str, shape: tuple[int, ...], columns: Columns) -> tuple[Box, Columns]:
    """Return the box, and the column order that it follows."""
    text = text.strip().rstrip(",")
    named = list(_NAMED.finditer(text))
    if named and "".join(match[0] for match in named) != text:
        raise ValueError(f"--bounds: cannot read {text!r}; {_EXAMPLE}")
    parts = [match[2] for match in named] or text.split(",")
    ranges = np.array([parse_range("--bounds", part) for part in parts])
    if not named and len(ranges) == 1:
        return Box(ranges[0, 0], ranges[0, 1], shape), columns
    if named:
        names = tuple(match[1].strip() for match in named)
        if columns:
            column_positions("the data", columns, names)
        try:
            ranges = ranges[column_positions("--bounds", names, columns or names)]
        except ValueError as error:
            raise ValueError(f"{error}; bound every column, or choose with --columns") from None
        columns = columns or names
    if (len(ranges),) != (shape or (1,)):
        raise ValueError(f"--bounds gives {len(ranges)} ranges, but each row has shape {shape}")
    return Box(ranges[:, 0], ranges[:, 1]), columns


def natural_bounds(name: str, table: Table | RawTable) -> Box:
    """Return the bounds that a format fixes, which only 8-bit images have."""
    if not (Path(name).is_dir() and isinstance(table, Table) and table.values.dtype == np.uint8):
        raise ValueError(
            f"--bounds is needed, and is never taken from the rows being certified: {_EXAMPLE}; "
            "for a table with no natural bounds, use --bounds-from with the training rows"
        )
    return Box(0, 255, shape=table.shape[1:])
