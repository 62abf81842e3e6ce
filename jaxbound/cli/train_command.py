"""Train the built-in diffusion model."""

import argparse
import shlex
import warnings
from typing import TYPE_CHECKING

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.split_command import SCOPE
from jaxbound.runtime.progress import Progress
from jaxbound.training.defaults import COMMAND_LINE, TABLE, Defaults

if TYPE_CHECKING:
    from jaxbound.diffusion.model import Model

_SETTINGS = ("batch_size", "learning_rate", "hidden", "depth", "prediction", "ema", "resume")


def _default(name: str) -> str:
    numbers, table = getattr(COMMAND_LINE, name), getattr(TABLE, name)
    return f"default: {numbers}" + ("" if table == numbers else f"; {table} for a typed table")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"{flags.DATA_HELP}; without bounds, columns of any type")
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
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
    from jaxbound.cli.destinations import split_files
    from jaxbound.cli.reading import Reader
    from jaxbound.data.rows import rows_digest
    from jaxbound.data.split import DEFAULT_HOLDOUT, split_rows
    from jaxbound.diffusion.schedule import cosine_schedule, linear_schedule
    from jaxbound.diffusion.training_record import identities
    from jaxbound.io.data_files import write_data
    from jaxbound.pretrained.checkpoint import save
    from jaxbound.training.train import TrainingNote, train
    from jaxbound.views.progress import note

    _check_outputs(arguments)
    reader, bounded = Reader(arguments), arguments.bounds is not None or arguments.bounds_from
    rows = reader.numbers(arguments.data) if bounded else reader.cells_or_numbers(arguments.data)
    training, held_out = rows, None
    if arguments.holdout_out:
        holdout = arguments.holdout or DEFAULT_HOLDOUT
        training, held_out = split_rows(rows, holdout, key=arguments.seed)
    domain, (rows, training, held_out) = training_domain(reader, rows, training, held_out)
    reader.check()
    files = split_files(arguments, training, held_out)
    _fill_defaults(arguments, TABLE if domain is None else COMMAND_LINE)
    make_schedule = linear_schedule if arguments.schedule == "linear" else cosine_schedule
    schedule = make_schedule(arguments.timesteps)
    with warnings.catch_warnings(action="always", category=TrainingNote):
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        model = train(
            arguments.seed,
            schedule,
            training,
            domain=domain,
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
    text = _text(arguments, model, len(training), len(rows) - len(training))
    return outcome(arguments, reader.inputs, text, record)


def _check_outputs(arguments: argparse.Namespace) -> None:
    from jaxbound.cli.destinations import check_checkpoint_out, check_rows_out, refuse_overwriting

    if arguments.holdout_out is None:
        flags.refuse_flags(arguments, "--holdout-out FILE", "holdout", "training_out")
    parts = arguments.holdout_out, arguments.training_out
    refuse_overwriting(arguments, arguments.out, arguments.resume, *parts)
    check_checkpoint_out(arguments.out)
    check_rows_out(arguments, *parts)


def _fill_defaults(arguments: argparse.Namespace, defaults: Defaults) -> None:
    """Fill them in place, so that the JSON record shows what was used."""
    values = defaults._asdict()
    if defaults is TABLE:
        del values["hidden"]  # it follows from the table's columns
    for name, value in values.items():
        option = "train_steps" if name == "num_steps" else name
        if getattr(arguments, option) is None:
            setattr(arguments, option, value)


def _text(arguments: argparse.Namespace, model: "Model", trained: int, held_out: int) -> str:
    from jaxbound.views.text import plain

    lines = [f"Trained on {trained:,} rows, and saved {arguments.out}"]
    if model.encoding is not None:
        kinds = (f"{name} ({kind})" for name, kind in model.encoding.types.items())
        lines.append(f"Columns: {', '.join(kinds)}")
    if held_out:
        lines.append(f"Set {held_out:,} rows aside in {arguments.holdout_out}")
        lines += [SCOPE, f"Next: {shlex.join(_next_command(arguments, model))}"]
    return "\n".join(map(plain, lines))


def _next_command(arguments: argparse.Namespace, model: "Model") -> list[str]:
    files = [arguments.holdout_out, arguments.out]
    if model.encoding is None:
        clipped = model.training is not None and model.training.bounds_from_rows
        return ["jaxbound", "certify", *files, *(["--clip"] if clipped else [])]
    options = {
        "--training": arguments.training_out,
        "--types": ",".join(map("=".join, (arguments.types or {}).items())),
        "--exclude": ",".join(arguments.exclude or ()),
    }
    given = [word for option in options.items() if option[1] for word in option]
    return ["jaxbound", "report", *files, *given]
