"""The commands split and train, and the files that hold the parts of a split."""

import contextlib
import json
import shlex
import tempfile
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.cli.flags import OUTPUTS, keywords, refuse_flags
from jaxbound.cli.outputs import INPUTS, is_protected, refusal, refuse_inputs, same_rows, writing
from jaxbound.cli.reading import Outcome, Reader, names_file, natural_bounds, parse_bounds
from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData, Table, column_positions, rows_digest
from jaxbound.data.space import Reference, refuse_fitted_rows
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import cosine_schedule, linear_schedule
from jaxbound.diffusion.training_record import identities
from jaxbound.io.delimited import own_lines
from jaxbound.io.images import is_image_name
from jaxbound.io.reading import is_data
from jaxbound.io.writers import check_destination, write_data
from jaxbound.runtime.progress import Progress, note
from jaxbound.runtime.storage import fingerprint
from jaxbound.runtime.text import plain
from jaxbound.tables.groups import DEFAULT_HOLDOUT, data_groups, held_out_rows, visible_key
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.training.checkpoint import CHECKPOINT, save
from jaxbound.training.train import NUMBERS, TABLE, TrainingNote, train

# Real data need more steps than the paper's square, for which train's own default is set.
FOR_NUMBERS = NUMBERS._asdict() | {"num_steps": 24_000, "schedule": "linear", "timesteps": 1000}
FOR_TABLES = TABLE._asdict() | {"schedule": "cosine", "timesteps": 100}
_SETTINGS = ("batch_size", "learning_rate", "hidden", "depth", "prediction", "ema", "resume")
_NO_SETTINGS = (*INPUTS, *OUTPUTS, "resume", "quiet", "overwrite")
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
        self._reader, self.reading_flags = reader, list[str]()
        self._files: dict[str, bytes] = {}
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
        """Make each file's bytes now, so that a part that cannot be written costs no training.

        A file that holds other rows is refused, since an earlier model may depend on it.
        """
        arguments = self._arguments
        sides = {arguments.training_out: self._kept, arguments.holdout_out: self._held}
        if not (endings := {name: Path(name).suffix.lower() for name in sides if name}):
            return
        further = [self.file_beside(name, flag) for name in endings for flag in self.beside]
        refuse_inputs(arguments, further)
        source = arguments.data
        lines = own_lines(Path(source), self._reader.readings[source], rows, endings.values())
        self.reading_flags = self._reader.flags_for(source) if lines else []
        for name, ending in endings.items():
            side = sides[name]
            self._add(name, lines[ending](side) if ending in lines else rows.take(side))
            for flag, values in self.beside.items():
                part = values[side]
                labels = pd.DataFrame({flag: part}) if part.ndim == 1 else Table(part)
                self._add(self.file_beside(name, flag), labels)

    def _add(self, name: str, part: bytes | AnyData) -> None:
        with tempfile.TemporaryDirectory() as folder:
            fresh = Path(folder, Path(name).name)
            if isinstance(part, bytes):
                fresh.write_bytes(part)
            else:
                check_destination(name, part.shape[1:], num_rows=len(part))
                write_data(fresh, part)
            if is_protected(self._arguments, name) and not same_rows(Path(name), fresh):
                raise refusal(name, "holds other rows, on which an earlier model may depend")
            self._files[name] = fresh.read_bytes()

    def write(self) -> None:
        """Write the prepared files. None appears until all are complete."""
        with contextlib.ExitStack() as files:
            for name, content in self._files.items():
                files.enter_context(writing(self._arguments, name)).write_bytes(content)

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


def run_split(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    data = reader.cells_or_numbers(arguments.data)
    reader.check()
    split = RowSplit(reader, data)
    split.prepare(data)
    split.write()
    record = split.record()
    kept = f"Kept {record['num_train']:,} rows for training in {arguments.training_out}"
    return reader.outcome("\n".join(map(plain, [kept, *split.lines()])), record)


def run_train(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    if arguments.holdout_out is None:
        refuse_flags(arguments, "--holdout-out FILE", "holdout", "training_out")
    data, condition = _read(reader)
    split = RowSplit(reader, data, condition)
    rows, domain = _domain(reader, data, split)
    reader.check()
    typed, groups = domain is None, split.sides(split.groups)[0]
    by_name = (typed and reader.group_column) or arguments.groups == "none"
    split.prepare(data if reader.group_column else rows)
    # The JSON record is to show the defaults. A table's size sets its network's width and steps.
    for name, value in (FOR_TABLES if typed else FOR_NUMBERS).items():
        option = "train_steps" if name == "num_steps" else name
        if getattr(arguments, option) is None and not (typed and name in ("hidden", "num_steps")):
            setattr(arguments, option, value)
    settings = _expect_checkpoint(arguments, split.record(), rows.columns)
    make_schedule = linear_schedule if arguments.schedule == "linear" else cosine_schedule
    schedule = make_schedule(arguments.timesteps)
    with warnings.catch_warnings(action="always", category=TrainingNote):
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        model = train(
            arguments.seed,
            schedule,
            split.sides(rows)[0],
            domain=domain,
            condition=split.sides(condition)[0],
            groups=reader.groups(arguments.groups) if by_name else groups,
            derive=not arguments.no_derive,
            rules=arguments.rule,
            num_steps=arguments.train_steps,
            progress=progress,
            **keywords(arguments, "types", "exclude", *_SETTINGS),
        )
    if arguments.holdout_out:
        # The whole file holds the training rows too, even where all its values repeat by nature.
        whole = rows_digest(identities(model, rows))
        model = model.replace(training_digests=[*model.training_digests, whole])
    with writing(arguments, arguments.out, CHECKPOINT.same) as path:
        save(path, model, schedule)
        CHECKPOINT.extend_header(path, settings=settings)
        split.write()  # only now, or a failed save would leave the old model with new parts
    record = split.record() | {"domain": model.domain, "columns": model.columns}
    if (table := model.encoding) is not None:
        record |= {"columns": table.names, "types": table.types, "set_aside": table.set_aside}
    return reader.outcome(_text(arguments, model, split), record)


def _read(reader: Reader) -> tuple[AnyData, AnyData]:
    """Read DATA and its condition. A column that holds the condition is no part of the rows."""
    arguments, given = reader.arguments, reader.arguments.condition
    if given is None or names_file(given):
        bounded = arguments.bounds is not None or arguments.bounds_from
        data = (reader.numbers_and_groups if bounded else reader.cells_or_numbers)(arguments.data)
        return data, reader.condition(given)
    table = as_raw_table(arguments.data, reader.rows(arguments.data))
    (at,) = column_positions(f"--condition names no file, and {table.name}", table.columns, [given])
    others = [position for position in range(len(table.columns)) if position != at]
    return table.select(others), table.select([at]).conditions()


def _text(arguments: Namespace, model: Model, split: RowSplit) -> str:
    lines = [f"Trained on {split.record()['num_train']:,} rows, and saved {arguments.out}"]
    if model.encoding is not None:
        kinds = (f"{name} ({kind})" for name, kind in model.encoding.types.items())
        lines.append(f"Columns: {', '.join(kinds)}")
    if model.condition is not None:
        lines.append(f"Conditional on {model.condition}")
    if arguments.holdout_out:
        lines += [*split.lines(), f"Next: {shlex.join(_next_command(arguments, model, split))}"]
    return "\n".join(map(plain, lines))


def _next_command(arguments: Namespace, model: Model, split: RowSplit) -> list[str]:
    held_out, training = arguments.holdout_out, arguments.training_out
    options = {"--groups": arguments.groups}
    options |= {f"--{flag}": split.file_beside(held_out, flag) for flag in split.beside}
    if model.encoding is None:
        clipped = model.training is not None and model.training.bounds_from_rows
        words = ["certify", held_out, arguments.out, *(["--clip"] if clipped else [])]
    else:
        words = ["report", held_out, arguments.out]
        options["--training"] = training
        if training and "groups" in split.beside:
            options["--training-groups"] = split.file_beside(training, "groups")
    words += [word for pair in options.items() if pair[1] for word in pair]
    return ["jaxbound", *words, *split.reading_flags]


def _expect_checkpoint(arguments: Namespace, *facts: object) -> str:
    """Hash the settings and ``facts`` about the rows. Refuse --out if it came from others."""
    if is_data(name := arguments.out) or is_image_name(name):
        raise ValueError(f"{name} is named like a data file; end its name in .safetensors")
    settings = {key: value for key, value in vars(arguments).items() if key not in _NO_SETTINGS}
    run = fingerprint(json.dumps([settings, facts], sort_keys=True, default=str))
    if is_protected(arguments, name):
        if (header := CHECKPOINT.header(name)).get("settings") != run:
            raise refusal(name, "holds another model" if header else "is not a checkpoint")
        note(f"{name} exists; if the new model differs from it, it goes beside it.")
    return run


def _domain(
    reader: Reader, data: RawTable | Table, split: RowSplit
) -> tuple[RawTable | Table, Box | Reference | None]:
    """Return the rows to model under the domain's column names, and the domain if they need one."""
    arguments = reader.arguments
    if isinstance(data, RawTable) and arguments.bounds is None and not arguments.bounds_from:
        return data, None
    refuse_flags(arguments, "a table and no bounds", "types", "exclude")
    rows = reader.numbers_in(data)
    if arguments.bounds_from:
        again = arguments.bounds_from == arguments.data
        other = rows if again else reader.numbers(arguments.bounds_from)
        other, (training, held) = other.arranged(rows.columns), split.sides(rows)
        # DATA itself means its training rows: the held-out ones must not shape the domain.
        if rows_digest(np.asarray(other)) == rows_digest(np.asarray(rows)):
            return rows, Reference(training, "none")
        if held is not None:
            other = other.shaped(rows.shape[1:])
            refuse_fitted_rows(other.values, held.derived(name="the held-out rows"), other.name)
        return rows, Reference(other.derived(columns=rows.columns), "none")
    if arguments.bounds is None:
        box, columns = natural_bounds(arguments.data, rows), rows.columns
    else:
        box, columns = parse_bounds(arguments.bounds, rows.shape[1:], rows.columns)
    return rows.derived(columns=columns).inside(box), box
