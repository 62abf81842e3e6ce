"""Draw from a model. After an interruption, run it again to go on."""

import argparse
from typing import TYPE_CHECKING

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress

if TYPE_CHECKING:
    from jaxbound.data.conditions import Condition, Label


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("-n", "--num-samples", type=int, required=True, metavar="N")
    add("--out", required=True, metavar="FILE", help=".csv, .tsv, .parquet, .xlsx, .npy or .npz")
    either = parser.add_argument_group("a conditional model").add_mutually_exclusive_group()
    either.add_argument("--label", help="one label for every sample")
    either.add_argument("--condition", metavar="FILE", help="a label or a vector for each sample")
    add = flags.add_sampler(parser)
    add("--resume", metavar="DIR", help="for unfinished work (default: FILE.parts)")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    import numpy as np

    from jaxbound.cli.destinations import check_rows_out
    from jaxbound.cli.generators import open_model
    from jaxbound.cli.reading import Reader
    from jaxbound.data.rows import Table
    from jaxbound.diffusion.resume import discard_parts, has_parts
    from jaxbound.diffusion.sampler import sampler_record
    from jaxbound.diffusion.sampling import sample
    from jaxbound.io.data_files import check_destination, write_data
    from jaxbound.views.progress import note
    from jaxbound.views.text import plain

    check_rows_out(arguments, arguments.out)
    reader = Reader(arguments)
    model, schedule = open_model(arguments.model, reader)
    typed, precision = model.encoding is not None, arguments.precision or "highest"
    check_destination(arguments.out, model.domain.shape, mixed=typed)
    parts, count = arguments.resume or f"{arguments.out}.parts", arguments.num_samples
    label = _label(arguments, model.condition)
    try:
        rows = sample(
            arguments.seed,
            model,
            schedule,
            count,
            condition=reader.condition(arguments.condition) if arguments.condition else label,
            guidance=arguments.guidance,
            precision=precision,
            block_size=arguments.block_size,
            progress=progress,
            resume=parts,
        )
        write_data(arguments.out, rows if typed else Table(np.asarray(rows), model.columns))
    except KeyboardInterrupt:
        if has_parts(parts):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    discard_parts(parts)
    sampler = sampler_record(model, schedule, precision, arguments.guidance)
    record = {"num_samples": count, "sampler": sampler, "domain": model.domain}
    text = plain(f"Wrote {count:,} samples to {arguments.out}")
    return outcome(arguments, reader.inputs, text, record)


def _label(arguments: argparse.Namespace, known: "Condition | None") -> "Label | None":
    """Find --label among the model's labels, which may be integers."""
    if known is None:
        flags.refuse_flags(arguments, "a conditional model", "label", "condition")
    if known is None or arguments.condition:
        return None
    if arguments.label is None:
        raise ValueError(f"the model is conditional, on {known}; give --label or --condition")
    labels = {str(label): label for label in getattr(known, "values", ())}
    if arguments.label not in labels:
        raise ValueError(f"--label {arguments.label}: the model never saw it; it takes {known}")
    return labels[arguments.label]
