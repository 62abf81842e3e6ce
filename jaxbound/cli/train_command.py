"""jaxbound train"""

import argparse
import contextlib
import shlex
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxbound.cli.bounds import natural_bounds, parse_bounds
from jaxbound.cli.destinations import check_checkpoint_out, check_rows_out, split_files
from jaxbound.cli.outcome import Outcome, outcome, refuse_overwriting
from jaxbound.cli.reading import DataSource, check_reading, open_data
from jaxbound.cli.sources import refuse_options
from jaxbound.cli.split_command import SCOPE, open_whole
from jaxbound.data.domain import Domain
from jaxbound.data.pairing import refuse_fitted_rows
from jaxbound.data.reference import Reference
from jaxbound.data.rows import Table, rows_digest
from jaxbound.data.split import DEFAULT_HOLDOUT, split_rows
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import cosine_schedule, linear_schedule
from jaxbound.diffusion.training_record import identities
from jaxbound.io.data_files import write_data
from jaxbound.pretrained.checkpoint import save
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import RawTable
from jaxbound.training.defaults import COMMAND_LINE, TABLE, Defaults
from jaxbound.training.train import TrainingNote, train
from jaxbound.views.progress import note
from jaxbound.views.text import plain

_SETTINGS = ("batch_size", "learning_rate", "hidden", "depth", "prediction", "ema", "resume")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    _check_outputs(arguments)
    inputs, rows, domain = _read(arguments)
    training, held_out = rows, None
    if arguments.holdout_out:
        holdout = arguments.holdout or DEFAULT_HOLDOUT
        training, held_out = split_rows(rows, holdout, key=arguments.seed)
    files = split_files(arguments, training, held_out)
    reference = _reference(inputs[1].table, rows, training, held_out) if inputs[1:] else None
    _fill_defaults(arguments, TABLE if isinstance(rows, RawTable) else COMMAND_LINE)
    make_schedule = linear_schedule if arguments.schedule == "linear" else cosine_schedule
    schedule = make_schedule(arguments.timesteps)
    with _notes_shown():
        model = train(
            arguments.seed,
            schedule,
            training,
            domain=reference or domain,
            types=arguments.types,
            exclude=arguments.exclude or (),
            num_steps=arguments.train_steps,
            progress=progress,
            **{name: getattr(arguments, name) for name in _SETTINGS},
        )
    if held_out is not None:
        # The whole file holds the training rows too, even where all its values repeat by nature.
        whole = rows_digest(identities(model, rows))
        model = model.replace(training_digests=[*model.training_digests, whole])
    for name, part in files.items():
        write_data(name, part)
    save(arguments.out, model, schedule)
    record = {
        "num_train": len(training),
        "num_held_out": len(rows) - len(training),
        "domain": model.domain,
        "columns": model.columns if model.encoding is None else model.encoding.names,
    }
    if model.encoding is not None:
        record |= {"types": model.encoding.types, "set_aside": model.encoding.set_aside}
    return outcome(arguments, inputs, _text(arguments, model, record), record)


def _check_outputs(arguments: argparse.Namespace) -> None:
    if arguments.holdout_out is None:
        if arguments.holdout is not None:
            raise ValueError("--holdout needs --holdout-out FILE, where the rows will go")
        refuse_options(arguments, "--holdout-out", "training_out")
    parts = [arguments.holdout_out, arguments.training_out]
    inputs = [arguments.data, arguments.bounds_from]
    refuse_overwriting([arguments.out, arguments.resume, *parts], inputs)
    check_checkpoint_out(arguments.out)
    check_rows_out(parts, inputs)


def _read(arguments: argparse.Namespace) -> tuple[list[DataSource], Any, Domain | None]:
    """The files, DATA's rows, and the domain unless it is to come from rows or is not needed."""
    bounded = arguments.bounds is not None or arguments.bounds_from
    inputs = [open_data(arguments.data, arguments) if bounded else open_whole(arguments)]
    if arguments.bounds_from:
        again = arguments.bounds_from == arguments.data  # standard input can be read only once
        inputs.append(inputs[0] if again else open_data(arguments.bounds_from, arguments))
    check_reading(arguments, inputs)
    data, rows = inputs[0], inputs[0].table
    if isinstance(rows, RawTable):
        return inputs, rows, None
    refuse_options(arguments, "a table and no bounds", "types", "exclude")
    if arguments.bounds_from:
        return inputs, rows, None
    if arguments.bounds is None:
        domain, columns = natural_bounds(data.path, rows), rows.columns
    else:
        domain, columns = parse_bounds(arguments.bounds, rows.shape[1:], rows.columns)
    return inputs, rows.derived(columns=columns).inside(domain), domain


def _reference(other: Table, rows: Table, training: Table, held_out: Table | None) -> Reference:
    """DATA itself means its training rows: the held-out ones must not shape the domain."""
    other = other.arranged(rows.columns)
    if rows_digest(np.asarray(other)) == rows_digest(np.asarray(rows)):
        return Reference(training, "none")
    if held_out is not None:
        other = other.shaped(rows.shape[1:])
        refuse_fitted_rows(other.values, held_out.derived(name="the held-out rows"), other.name)
    return Reference(other.derived(columns=rows.columns), "none")


def _fill_defaults(arguments: argparse.Namespace, defaults: Defaults) -> None:
    """In place, so that the JSON record shows what was used."""
    values = defaults._asdict()
    if defaults is TABLE:
        del values["hidden"]  # it follows from the table's columns
    for name, value in values.items():
        option = "train_steps" if name == "num_steps" else name
        if getattr(arguments, option) is None:
            setattr(arguments, option, value)


@contextlib.contextmanager
def _notes_shown() -> Iterator[None]:
    with warnings.catch_warnings(action="always", category=TrainingNote):
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        yield


def _text(arguments: argparse.Namespace, model: Model, record: dict[str, Any]) -> str:
    lines = [f"Trained on {record['num_train']:,} rows, and saved {arguments.out}"]
    if model.encoding is not None:
        kinds = (f"{name} ({kind})" for name, kind in record["types"].items())
        lines.append(f"Columns: {', '.join(kinds)}")
    if record["num_held_out"]:
        lines.append(f"Set {record['num_held_out']:,} rows aside in {arguments.holdout_out}")
        lines += [SCOPE, f"Next: {shlex.join(_next_command(arguments, model))}"]
    return "\n".join(map(plain, lines))


def _next_command(arguments: argparse.Namespace, model: Model) -> list[str]:
    files = [arguments.holdout_out, arguments.out]
    if model.encoding is None:
        return ["jaxbound", "certify", *files, *(["--clip"] * model.training.bounds_from_rows)]
    options = {
        "--training": arguments.training_out,
        "--types": ",".join(map("=".join, (arguments.types or {}).items())),
        "--exclude": ",".join(arguments.exclude or ()),
    }
    given = [word for option in options.items() if option[1] for word in option]
    return ["jaxbound", "report", *files, *given]
