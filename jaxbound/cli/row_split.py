"""The split that `split` and `train` share, and the files that hold its parts."""

import contextlib
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.cli.outputs import Writer, expect_part, refuse_inputs, writing
from jaxbound.cli.reading import Reader
from jaxbound.data.rows import AnyData, Table
from jaxbound.io.delimited import own_lines
from jaxbound.io.writers import check_destination, write_data
from jaxbound.tables.groups import DEFAULT_HOLDOUT, data_groups, held_out_rows, visible_key
from jaxbound.tables.raw_table import RawTable

_BY_ROW = (
    "The split is random by row, so an interval from the held-out rows is about rows like this "
    "file's own, not about new groups, places or later times."
)
_BY_GROUP = (
    "The split is random by group, so an interval that counts each group as one row is about new "
    "groups like this file's own."
)


class RowSplit:
    """Which rows of DATA are set aside. Without --holdout-out, none are.

    Attributes:
        groups: each row's group, if --groups gave any. Without it, a visible key keeps its
            groups whole.
        beside: what the rows' own files cannot hold, by the flag that takes it. Each side gets a
            file of it, such as ``held.groups.csv`` beside ``held.csv``.
        reading_flags: those that the parts need as DATA did, if they are its own lines.
    """

    def __init__(
        self, reader: Reader, data: RawTable | Table, condition: np.ndarray | None = None
    ) -> None:
        self._arguments = arguments = reader.arguments
        self._reader, self._writers, self.reading_flags = reader, dict[str, Writer](), list[str]()
        asked = reader.groups(arguments.groups)
        self.groups = data_groups(data, asked, data.name)[1]
        by_key = asked is None and arguments.holdout_out
        self._key = visible_key(data, types=vars(arguments).get("types")) if by_key else None
        self._labels = self._key.labels(data.name, data) if self._key else self.groups
        if condition is not None and len(condition) != len(data):
            raise ValueError(
                f"--condition has {len(condition):,} rows, but {data.name} has {len(data):,}"
            )
        extra = {"groups": None if reader.group_column else self.groups, "condition": condition}
        self.beside = {flag: values for flag, values in extra.items() if values is not None}
        held, holdout = np.zeros(len(data), bool), arguments.holdout or DEFAULT_HOLDOUT
        if arguments.holdout_out:
            held = held_out_rows(len(data), holdout, arguments.seed, self._labels, asked is None)
        self._kept, self._held = np.flatnonzero(~held), np.flatnonzero(held)

    def sides(self, rows: AnyData) -> tuple[AnyData, AnyData]:
        """Return the training and the held-out part of anything with a value for each row."""
        if rows is None or not len(self._held):
            return rows, None
        take = rows.__getitem__ if isinstance(rows, np.ndarray) else rows.take
        return take(self._kept), take(self._held)

    def file_beside(self, name: str, flag: str) -> str:
        ending = ".csv" if self.beside[flag].ndim == 1 else ".npy"
        return str(Path(name).with_suffix(f".{flag}{ending}"))

    def prepare(self, rows: RawTable | Table) -> None:
        """Decide what each file will hold, and refuse a file that holds other rows.

        An earlier model may have been trained on these rows, and could be certified only on those.
        """
        names = self._arguments.training_out, self._arguments.holdout_out
        if not (endings := {name: Path(name).suffix.lower() for name in names if name}):
            return
        source = self._arguments.data
        lines = own_lines(Path(source), self._reader.readings[source], rows, endings.values())
        self.reading_flags = self._reader.flags_for(source) if lines else []
        for name, side in zip(names, (self._kept, self._held), strict=True):
            if not name:
                continue
            if endings[name] in lines:
                self._writers[name] = partial(Path.write_bytes, data=lines[endings[name]](side))
            else:
                check_destination(name, rows.shape[1:], num_rows=len(side))
                self._writers[name] = partial(write_data, table=rows.take(side))
            for flag, values in self.beside.items():
                part = values[side]
                labels = pd.DataFrame({flag: part}) if part.ndim == 1 else Table(part)
                self._writers[self.file_beside(name, flag)] = partial(write_data, table=labels)
        if len(self._writers) < len(endings) * (1 + len(self.beside)):
            raise ValueError("--training-out and --holdout-out must differ before their endings")
        refuse_inputs(self._arguments, [name for name in self._writers if name not in names])
        for name, write in self._writers.items():
            expect_part(self._arguments, name, write)

    def write(self) -> None:
        """Write the prepared files. None appears until all are complete."""
        with contextlib.ExitStack() as files:
            for name, write in self._writers.items():
                write(files.enter_context(writing(self._arguments, name)))

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"num_train": len(self._kept), "num_held_out": len(self._held)}
        if self._labels is not None:
            record["num_held_out_groups"] = len(np.unique(self._labels[self._held]))
        return record | ({"grouped_by": self._key.column} if self._key else {})

    def lines(self) -> list[str]:
        """Say what was set aside, and what an interval from it will be about."""
        name, groups = self._arguments.holdout_out, self.record().get("num_held_out_groups")
        whose = f" of {groups:,} groups" if groups else ""
        flags = shlex.join(self.reading_flags)
        return [
            f"Set {len(self._held):,} rows{whose} aside in {name}",
            *(f"Their --{flag} is {self.file_beside(name, flag)}" for flag in self.beside),
            *([f"Read them with {flags}, as {self._arguments.data} was read"] if flags else []),
            *([self._key.note] if self._key else []),
            _BY_GROUP if groups else _BY_ROW,
        ]
