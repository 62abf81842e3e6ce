"""The split that `split` and `train` share, and the files that it writes."""

import contextlib
import filecmp
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbound.cli.destinations import has_content
from jaxbound.cli.reading import Reader
from jaxbound.data.groups import data_groups
from jaxbound.data.rows import AnyData, Table
from jaxbound.data.split import DEFAULT_HOLDOUT, split_rows
from jaxbound.io.data_files import check_destination, write_data
from jaxbound.io.formats import load_cells, load_numbers
from jaxbound.io.reading import Reading
from jaxbound.tables.raw_table import RawTable

_BY_ROW = (
    "The split is random by row, so an interval from the held-out rows is about rows like this "
    "file's own, not about new groups, places or later times."
)
_BY_GROUP = (
    "The split is random by group, so with --groups an interval from the held-out rows is about "
    "new groups like this file's own."
)


class RowSplit:
    """Which rows of DATA are set aside. Without --holdout-out, none are.

    Attributes:
        groups: each row's group, if --groups was given.
        beside: what the rows' own files cannot hold, by the flag that takes it. Each side gets a
            file of it, such as ``held.groups.csv`` beside ``held.csv``.
    """

    def __init__(
        self, reader: Reader, data: RawTable | Table, condition: np.ndarray | None = None
    ) -> None:
        self._arguments = arguments = reader.arguments
        self.groups = data_groups(data, reader.groups(arguments.groups), data.name).labels
        if condition is not None and len(condition) != len(data):
            raise ValueError(
                f"--condition has {len(condition):,} rows, but {data.name} has {len(data):,}"
            )
        extra = {"groups": None if reader.group_column else self.groups, "condition": condition}
        self.beside = {flag: values for flag, values in extra.items() if values is not None}
        self._kept, self._held = np.arange(len(data)), np.arange(0)
        if arguments.holdout_out:
            holdout = arguments.holdout or DEFAULT_HOLDOUT
            self._kept, self._held = split_rows(
                self._kept, holdout, key=arguments.seed, groups=self.groups
            )

    def sides(self, rows: AnyData) -> tuple[AnyData, AnyData]:
        """Return the training and the held-out part of anything with a value for each row."""
        if rows is None or not len(self._held):
            return rows, None
        take = rows.__getitem__ if isinstance(rows, np.ndarray) else rows.take
        return take(self._kept), take(self._held)

    def file_beside(self, name: str, flag: str) -> str:
        ending = ".csv" if self.beside[flag].ndim == 1 else ".npy"
        return str(Path(name).with_suffix(f".{flag}{ending}"))

    def unwritten(self, rows: RawTable | Table) -> dict[str, AnyData]:
        """List the files that are still to be written, with their rows.

        A file that holds other rows is never replaced: an earlier model may have been trained on
        these rows, and could be certified only on those.
        """
        files, names = {}, (self._arguments.training_out, self._arguments.holdout_out)
        for flag, values in {"": rows, **self.beside}.items():
            for name, part in zip(names, self.sides(values), strict=True):
                if name and flag:
                    labels = pd.DataFrame({flag: part}) if part.ndim == 1 else Table(part)
                    files[self.file_beside(name, flag)] = labels
                elif name:
                    files[name] = part
        if len(files) < len([*filter(None, names)]) * (1 + len(self.beside)):
            raise ValueError("--training-out and --holdout-out must differ before their endings")
        return {name: part for name, part in files.items() if not _is_written(name, part)}

    def record(self) -> dict[str, int]:
        record = {"num_train": len(self._kept), "num_held_out": len(self._held)}
        if self.groups is not None:
            record["num_held_out_groups"] = len(np.unique(self.groups[self._held]))
        return record

    def lines(self) -> list[str]:
        """Say what was set aside, and what an interval from it will be about."""
        name, groups = self._arguments.holdout_out, self.record().get("num_held_out_groups")
        whose = f" of {groups:,} groups" if groups else ""
        return [
            f"Set {len(self._held):,} rows{whose} aside in {name}",
            *(f"Their --{flag} is {self.file_beside(name, flag)}" for flag in self.beside),
            _BY_GROUP if groups else _BY_ROW,
        ]


def _is_written(name: str, rows: AnyData) -> bool:
    check_destination(name, rows.shape[1:], num_rows=len(rows))
    if has_content(Path(name)) and not _holds(Path(name), rows):
        raise ValueError(
            f"{name} holds other rows, which an earlier model may depend on, and writing it "
            "would overwrite them; name another file, or delete this one"
        )
    return has_content(Path(name))


def _holds(path: Path, rows: AnyData) -> bool:
    """Compare the rows as they are read, since libraries spell one table differently."""
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(folder, f"rows{path.suffix}")
        write_data(fresh, rows)
        if filecmp.cmp(path, fresh, shallow=False):
            return True
        with contextlib.suppress(ValueError):
            old, new = (load_numbers(file, Reading()) for file in (path, fresh))
            return old.columns == new.columns and np.array_equal(old, new)
        with contextlib.suppress(ValueError):
            return load_cells(path, Reading()).cells.equals(load_cells(fresh, Reading()).cells)
    return False
