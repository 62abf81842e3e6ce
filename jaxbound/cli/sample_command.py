"""Draw from a model. After an interruption, run it again to go on."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress

if TYPE_CHECKING:
    import numpy as np

    from jaxbound.certificates.batches import Generator
    from jaxbound.data.conditions import Condition, Label
    from jaxbound.diffusion.model import Model
    from jaxbound.diffusion.schedule import Schedule


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("-n", "--num-samples", type=int, required=True, metavar="N")
    add("--out", required=True, metavar="FILE", help=".csv, .tsv, .parquet, .xlsx, .npy or .npz")
    conditional = parser.add_argument_group("a conditional model")
    either = conditional.add_mutually_exclusive_group()
    either.add_argument("--label", help="one label for every sample")
    either.add_argument("--condition", metavar="FILE", help="a label or a vector for each sample")
    flags.add_doubts(conditional.add_argument)
    add = flags.add_sampler(parser)
    add("--resume", metavar="DIR", help="for unfinished work (default: FILE.parts)")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.generators import open_generator
    from jaxbound.cli.outputs import check_rows_out
    from jaxbound.cli.reading import Reader
    from jaxbound.io.data_files import check_destination
    from jaxbound.runtime.progress import note
    from jaxbound.runtime.text import plain

    check_rows_out(arguments, arguments.out)
    reader, count = Reader(arguments), arguments.num_samples
    check_destination(arguments.out, (), num_rows=count)
    generator = open_generator(arguments.model, reader)
    condition = reader.condition(arguments.condition) if arguments.condition else None
    parts = Path(arguments.resume or f"{arguments.out}.parts")
    try:
        if isinstance(generator, tuple):
            record = _sample_model(arguments, *generator, condition, parts, progress)
        else:
            record = _sample_function(arguments, generator, condition, parts, progress)
    except KeyboardInterrupt:
        if any(parts.glob("part-*")):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    text = plain(f"Wrote {count:,} samples to {arguments.out}")
    return outcome(arguments, reader.inputs, text, {"num_samples": count} | record)


def _sample_model(
    arguments: argparse.Namespace,
    model: "Model",
    schedule: "Schedule",
    condition: "np.ndarray | None",
    parts: Path,
    progress: Progress | None,
) -> dict[str, object]:
    import numpy as np

    from jaxbound.data.rows import Table
    from jaxbound.diffusion.resume import discard_parts
    from jaxbound.diffusion.sampling import sample, sampler_record
    from jaxbound.io.data_files import check_destination, write_data

    typed, precision = model.encoding is not None, arguments.precision or "highest"
    check_destination(arguments.out, model.domain.shape, mixed=typed)
    label = _label(arguments, model.condition)
    rows = sample(
        arguments.seed,
        model,
        schedule,
        arguments.num_samples,
        condition=label if condition is None else condition,
        guidance=arguments.guidance,
        precision=precision,
        block_size=arguments.block_size,
        progress=progress,
        resume=parts,
    )
    write_data(arguments.out, rows if typed else Table(np.asarray(rows), model.columns))
    discard_parts(parts)
    sampler = sampler_record(model, schedule, precision, arguments.guidance)
    return {"sampler": sampler, "domain": model.domain}


def _sample_function(
    arguments: argparse.Namespace,
    function: "Generator",
    condition: "np.ndarray | None",
    parts: Path,
    progress: Progress | None,
) -> dict[str, object]:
    from jaxbound.cli.generators import draw_rows, names_code
    from jaxbound.diffusion.resume import discard_parts
    from jaxbound.io.data_files import write_data

    # Only a function that is determined by its key can resume, and only its author knows that.
    resume = None if names_code(arguments.model) and not arguments.resume else parts
    rows, sampler = draw_rows(arguments, function, condition, resume, progress)
    write_data(arguments.out, rows)
    if resume:
        discard_parts(resume)
    return {"sampler": sampler, "domain": None}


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
