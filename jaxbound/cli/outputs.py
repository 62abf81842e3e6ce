"""Where a command may write, and the split that `split` and `train` share."""

import argparse
import contextlib
import filecmp
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbound.cli.reading import FILES, LABELS, Reader, given
from jaxbound.data.rows import AnyData, Table
from jaxbound.io.data_files import check_destination, read_data, read_table, write_data
from jaxbound.io.images import files_under, is_image_name
from jaxbound.io.reading import is_data
from jaxbound.io.writers import check_table
from jaxbound.runtime.files import check_writable
from jaxbound.tables.groups import DEFAULT_HOLDOUT, data_groups, split_rows
from jaxbound.tables.raw_table import RawTable
from jaxbound.training.checkpoint import CHECKPOINT

_BY_ROW = (
    "The split is random by row, so an interval from the held-out rows is about rows like this "
    "file's own, not about new groups, places or later times."
)
_BY_GROUP = (
    "The split is random by group, so with --groups an interval from the held-out rows is about "
    "new groups like this file's own."
)


def refuse_overwriting(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse an output that would replace an input or another output, or join an input folder."""
    inputs = given(arguments, *FILES, *LABELS, "model", "scheduler_config")
    taken = [Path(re.sub(r"(?<=\.py):\w+$", "", name)).resolve() for name in inputs]
    for name in filter(None, outputs):
        target = Path(name).resolve()
        for path in taken:
            if target == path or (target.exists() and path.exists() and target.samefile(path)):
                raise ValueError(f"writing {name} would overwrite another file of this command")
            # A folder may link to files elsewhere.
            files = files_under(path) if path.is_dir() and target.exists() else ()
            if path in target.parents or any(target == (path / n).resolve() for n in files):
                raise ValueError(
                    f"writing {name} would overwrite or add to the files of {path}, which this "
                    "command reads; write outside that folder"
                )
        taken.append(target)


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_table_out(name: str | None) -> None:
    """Refuse a wrong ending. "--table b.csv" may have been meant as a flag and a second model."""
    if name is None:
        return
    check_table(name)
    if is_data(name) and has_content(Path(name)):
        with Path(name).open("rb") as file:
            if not file.readline(2**16).startswith(b"model,"):
                raise ValueError(f"{name} exists and is no table of results; write somewhere else")


def check_checkpoint_out(name: str) -> None:
    check_writable(name)
    if is_data(name) or is_image_name(name):
        raise ValueError(
            f"{name} is named like a data file, and a checkpoint must not overwrite or pass for "
            "one; end its name in .safetensors"
        )
    if has_content(Path(name)) and not CHECKPOINT.holds(name):
        raise ValueError(
            f"writing {name} would overwrite a file that is not a checkpoint; name another"
        )


def check_rows_out(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse to write rows over an input or a checkpoint."""
    refuse_overwriting(arguments, *outputs)
    for name in filter(None, outputs):
        if has_content(Path(name)) and CHECKPOINT.holds(name):
            raise ValueError(f"writing {name} would overwrite a checkpoint; name another file")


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
        self.groups = data_groups(data, reader.groups(arguments.groups), data.name)[1]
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
            old, new = read_data(path), read_data(fresh)
            return old.columns == new.columns and np.array_equal(old, new)
        with contextlib.suppress(ValueError):
            return read_table(path).cells.equals(read_table(fresh).cells)
    return False
