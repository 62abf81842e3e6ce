"""Train the built-in diffusion model."""

import argparse
import shlex
import warnings
from typing import TYPE_CHECKING

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress
from jaxbound.training import COMMAND_LINE, TABLE, Defaults

if TYPE_CHECKING:
    from jaxbound.cli.reading import Reader
    from jaxbound.cli.row_split import RowSplit
    from jaxbound.data.rows import AnyData
    from jaxbound.diffusion.model import Model

_SETTINGS = ("batch_size", "learning_rate", "hidden", "depth", "prediction", "ema", "resume")


def _default(name: str) -> str:
    numbers, table = getattr(COMMAND_LINE, name), getattr(TABLE, name)
    return f"default: {numbers}" + ("" if table == numbers else f"; {table} for a typed table")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"{flags.DATA_HELP}; without bounds, columns of any type")
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
    add("--condition", metavar="COLUMN|FILE", help="learn to draw at each row's label or vector")
    add("--train-steps", type=int, metavar="N", help=_default("num_steps"))
    add("--batch-size", type=int, metavar="N", help=_default("batch_size"))
    add("--learning-rate", type=flags.positive, metavar="X", help=_default("learning_rate"))
    add("--ema", type=float, metavar="DECAY", help=f"average the weights ({_default('ema')})")
    add("--hidden", type=int, metavar="N", help=f"units ({_default('hidden')}; more if it is wide)")
    add("--depth", type=int, metavar="N", help=f"hidden layers ({_default('depth')})")
    add("--timesteps", type=int, metavar="T", help=f"diffusion steps ({_default('timesteps')})")
    add("--schedule", choices=["linear", "cosine"], help=_default("schedule"))
    add("--prediction", choices=["epsilon", "sample", "v"], help=_default("prediction"))
    add("--resume", metavar="FILE", help="keep unfinished work here, and go on from it")
    flags.add_split(parser, required=False)
    flags.add_bounds(parser)
    flags.add_types(parser)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.bounds import training_domain
    from jaxbound.cli.outputs import expect_checkpoint, writing_checkpoint
    from jaxbound.cli.reading import Reader
    from jaxbound.cli.row_split import RowSplit
    from jaxbound.data.rows import rows_digest
    from jaxbound.diffusion.schedule import cosine_schedule, linear_schedule
    from jaxbound.diffusion.training_record import identities
    from jaxbound.runtime.progress import note
    from jaxbound.training.checkpoint import save
    from jaxbound.training.train import TrainingNote, train

    if arguments.holdout_out is None:
        flags.refuse_flags(arguments, "--holdout-out FILE", "holdout", "training_out")
    reader = Reader(arguments)
    data, condition = _read(reader)
    split = RowSplit(reader, data, condition)
    rows, domain = training_domain(reader, data, split)
    reader.check()
    typed, groups = domain is None, split.sides(split.groups)[0]
    by_name = (typed and reader.group_column) or arguments.groups == "none"
    split.prepare(data if reader.group_column else rows)
    _fill_defaults(arguments, TABLE if typed else COMMAND_LINE)
    settings = expect_checkpoint(arguments, split.record(), rows.columns)
    make_schedule = linear_schedule if arguments.schedule == "linear" else cosine_schedule
    schedule = make_schedule(arguments.timesteps)
    with warnings.catch_warnings(action="always", category=TrainingNote):
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        model = train(
            arguments.seed,
            schedule,
            split.sides(rows)[0],
            domain=domain,
            types=arguments.types,
            exclude=arguments.exclude or (),
            condition=split.sides(condition)[0],
            groups=reader.groups(arguments.groups) if by_name else groups,
            num_steps=arguments.train_steps,
            progress=progress,
            **{name: getattr(arguments, name) for name in _SETTINGS},
        )
    if arguments.holdout_out:
        # The whole file holds the training rows too, even where all its values repeat by nature.
        whole = rows_digest(identities(model, rows))
        model = model.replace(training_digests=[*model.training_digests, whole])
    split.write()
    with writing_checkpoint(arguments, settings) as path:
        save(path, model, schedule)
    record: dict[str, object] = {
        **split.record(),
        "domain": model.domain,
        "columns": model.columns if model.encoding is None else model.encoding.names,
    }
    if model.encoding is not None:
        record |= {"types": model.encoding.types, "set_aside": model.encoding.set_aside}
    return outcome(arguments, reader.inputs, _text(arguments, model, split), record)


def _read(reader: "Reader") -> tuple["AnyData", "AnyData"]:
    """Read DATA and its condition. A column that holds the condition is no part of the rows."""
    from jaxbound.cli.reading import names_file
    from jaxbound.data.rows import column_positions
    from jaxbound.tables.raw_table import as_raw_table

    arguments, given = reader.arguments, reader.arguments.condition
    if given is None or names_file(given):
        bounded = arguments.bounds is not None or arguments.bounds_from
        data = (reader.numbers_and_groups if bounded else reader.cells_or_numbers)(arguments.data)
        return data, reader.condition(given) if given else None
    table = as_raw_table(arguments.data, reader.rows(arguments.data))
    (at,) = column_positions(f"--condition names no file, and {table.name}", table.columns, [given])
    others = [position for position in range(len(table.columns)) if position != at]
    return table.select(others), table.select([at]).conditions()


def _fill_defaults(arguments: argparse.Namespace, defaults: Defaults) -> None:
    """Fill them in place, so that the JSON record shows what was used."""
    values = defaults._asdict()
    if defaults is TABLE:
        del values["hidden"]  # it follows from the table's columns
    for name, value in values.items():
        option = "train_steps" if name == "num_steps" else name
        if getattr(arguments, option) is None:
            setattr(arguments, option, value)


def _text(arguments: argparse.Namespace, model: "Model", split: "RowSplit") -> str:
    from jaxbound.runtime.text import plain

    lines = [f"Trained on {split.record()['num_train']:,} rows, and saved {arguments.out}"]
    if model.encoding is not None:
        kinds = (f"{name} ({kind})" for name, kind in model.encoding.types.items())
        lines.append(f"Columns: {', '.join(kinds)}")
    if model.condition is not None:
        lines.append(f"Conditional on {model.condition}")
    if arguments.holdout_out:
        lines += [*split.lines(), f"Next: {shlex.join(_next_command(arguments, model, split))}"]
    return "\n".join(map(plain, lines))


def _next_command(arguments: argparse.Namespace, model: "Model", split: "RowSplit") -> list[str]:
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
