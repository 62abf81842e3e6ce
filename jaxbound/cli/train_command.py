"""jaxbound train"""

import argparse

import numpy as np

from jaxbound.cli.bounds import natural_bounds, parse_bounds
from jaxbound.cli.outcome import Outcome, outcome, refuse_overwriting
from jaxbound.cli.sources import open_data
from jaxbound.data.pairing import Frame
from jaxbound.data.reference import Reference
from jaxbound.data.rows import Table, as_rows, rows_digest, rows_in_domain
from jaxbound.diffusion.schedule import cosine_schedule, linear_schedule
from jaxbound.diffusion.training import train
from jaxbound.io.checkpoint import save
from jaxbound.io.data_files import check_destination, write_data
from jaxbound.runtime.atomic import check_writable
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import host_generator
from jaxbound.views.progress import note
from jaxbound.views.text import plain

_DEFAULT_HOLDOUT = 0.2
_MAX_SIGNAL_AT_T = 0.01


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    outputs = [arguments.out, arguments.holdout_out]
    refuse_overwriting(outputs, [arguments.data, arguments.bounds_from])
    check_writable(arguments.out)
    data = open_data(arguments.data, arguments)
    rows, columns, inputs = data.table.values, data.table.columns, [data]
    held = _held_out(arguments, rows)
    if arguments.bounds_from:
        inputs.append(open_data(arguments.bounds_from, arguments))
        other = as_rows(arguments.bounds_from, inputs[1].table, columns)
        # DATA itself means its training rows: the held-out ones must not shape the domain.
        reference = Reference(
            rows[~held] if rows_digest(other) == rows_digest(rows) else other, "none"
        )
        if held.any():
            Frame(reference, True, None).side("the held-out rows", rows[held], is_data=True)
        domain = reference.domain
    else:
        if arguments.bounds is None:
            domain = natural_bounds(data.path, data.table)
        else:
            domain, columns = parse_bounds(arguments.bounds, rows.shape[1:], columns)
        rows = rows_in_domain(data.name, rows, domain)

    make_schedule = linear_schedule if arguments.schedule == "linear" else cosine_schedule
    schedule = make_schedule(arguments.timesteps)
    if schedule.alpha_bar[-1] > _MAX_SIGNAL_AT_T:
        note("These few linear steps do not end in pure noise; --schedule cosine would.")
    settings = ("batch_size", "learning_rate", "hidden", "depth", "prediction")
    model = train(
        arguments.seed,
        schedule,
        Table(rows[~held], columns),
        domain=domain,
        num_steps=arguments.train_steps,
        progress=progress,
        **{name: getattr(arguments, name) for name in settings},
    )
    lines = [f"Trained on {np.sum(~held):,} rows, and saved {arguments.out}"]
    if held.any():
        # The whole file holds the training rows too, so it cannot certify the model either.
        model = model.replace(training_digests=[*model.training_digests, rows_digest(rows)])
        write_data(arguments.holdout_out, Table(rows[held], columns))
        lines.append(f"Set {held.sum():,} rows aside in {arguments.holdout_out}")
    save(arguments.out, model, schedule)
    record = {"num_train": np.sum(~held), "num_held_out": held.sum(), "domain": domain}
    return outcome(arguments, inputs, "\n".join(map(plain, lines)), record | {"columns": columns})


def _held_out(arguments: argparse.Namespace, rows: np.ndarray) -> np.ndarray:
    """Which rows are set aside."""
    if arguments.holdout_out is None:
        if arguments.holdout is not None:
            raise ValueError("--holdout needs --holdout-out FILE, where the rows will go")
        return np.zeros(len(rows), bool)
    check_destination(arguments.holdout_out, rows.shape[1:])
    asked = arguments.holdout or _DEFAULT_HOLDOUT
    count = round(asked * len(rows)) if asked < 1 else asked
    if count != int(count) or not 0 < count < len(rows):
        raise ValueError(
            f"--holdout {asked:g} must be a share or a whole number that leaves some of the "
            f"{len(rows)} rows on each side"
        )
    return host_generator(arguments.seed, "held-out rows").permutation(len(rows)) < count
