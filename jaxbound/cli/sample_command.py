"""Draw from a model. After an interruption, run it again to go on."""

import argparse

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.user_code import names_code
from jaxbound.runtime.progress import Progress, note
from jaxbound.runtime.text import plain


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
    from jaxbound.cli.generators import draw_rows, open_generator
    from jaxbound.cli.outputs import WrittenBeside, expect_samples, resume_folder, writing
    from jaxbound.cli.reading import Reader
    from jaxbound.diffusion.resume import discard_parts
    from jaxbound.io.writers import write_data

    expect_samples(arguments)
    reader, count = Reader(arguments), arguments.num_samples
    generator = open_generator(arguments.model, reader)
    condition = reader.condition(arguments.condition) if arguments.condition else None
    # Only a function that is determined by its key can resume, and only its author knows that.
    resumes = arguments.resume or isinstance(generator, tuple) or not names_code(arguments.model)
    parts = resume_folder(arguments) if resumes else None
    try:
        rows, record = draw_rows(arguments, generator, condition, parts, progress)
        with writing(arguments, arguments.out) as path:
            write_data(path, rows)
    except KeyboardInterrupt:
        if parts and any(parts.glob("part-*")):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    except WrittenBeside:
        if parts:
            discard_parts(parts)
        raise
    if parts:
        discard_parts(parts)
    text = plain(f"Wrote {count:,} samples to {arguments.out}")
    return outcome(arguments, reader.inputs, text, {"num_samples": count} | record)
