"""jaxbound sample"""

import argparse
from typing import Any

import numpy as np

from jaxbound.cli.conditions import open_condition
from jaxbound.cli.destinations import check_rows_out
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.sources import open_model, refuse_options, sampler_options
from jaxbound.data.conditions import Condition, Labels
from jaxbound.data.rows import Table
from jaxbound.diffusion.resume import discard_parts, has_parts
from jaxbound.diffusion.sampler import sampler_record
from jaxbound.diffusion.sampling import sample
from jaxbound.io.data_files import check_destination, write_data
from jaxbound.runtime.progress import Progress
from jaxbound.views.progress import note
from jaxbound.views.text import plain


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    inputs = [arguments.model, arguments.scheduler_config, arguments.condition]
    check_rows_out([arguments.out], inputs)
    source, options = open_model(arguments.model, arguments), sampler_options(arguments)
    model, schedule, typed = source.model, source.schedule, source.model.encoding is not None
    check_destination(arguments.out, model.domain.shape, mixed=typed)
    parts, count = arguments.resume or f"{arguments.out}.parts", arguments.num_samples
    condition, files = _condition(arguments, model.condition)
    drawing: dict[str, Any] = options | {
        "condition": condition,
        "progress": progress,
        "resume": parts,
    }
    try:
        rows = sample(arguments.seed, model, schedule, count, **drawing)
        write_data(arguments.out, rows if typed else Table(np.asarray(rows), model.columns))
    except KeyboardInterrupt:
        if has_parts(parts):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    discard_parts(parts)
    sampler = sampler_record(model, schedule, options["precision"], options["guidance"])
    record = {"num_samples": count, "sampler": sampler, "domain": model.domain}
    text = plain(f"Wrote {count:,} samples to {arguments.out}")
    return outcome(arguments, [source, *files], text, record)


def _condition(arguments: argparse.Namespace, known: Condition | None) -> tuple[Any, list[Any]]:
    """What --label or --condition gives, and the file that was read for it."""
    if known is None:
        refuse_options(arguments, "a conditional model", "label", "condition")
        return None, []
    if arguments.condition is not None:
        file = open_condition(arguments.condition)
        return file.table, [file]
    if arguments.label is None:
        raise ValueError(f"the model is conditional, on {known}; give --label or --condition")
    labels = {str(label): label for label in known.values} if isinstance(known, Labels) else {}
    if arguments.label not in labels:
        raise ValueError(f"--label {arguments.label}: the model never saw it; it takes {known}")
    return labels[arguments.label], []
