"""Evaluate Theorem 3.1 of Mbacke and Rivasplata."""

import argparse

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("data", metavar="DATA", help=f"held-out rows: {flags.DATA_HELP}")
    flags.add_delta(parser)
    add(
        "--lam",
        type=lambda value: [flags.positive(item) for item in flags.names(value)],
        metavar="X[,X...]",
        help="λ (default: a good one, chosen without the data)",
    )
    add("--lipschitz", choices=["posterior", "sampled", "spectral"])
    add("--expectations", choices=["exact", "monte_carlo", "jensen"], default="exact")
    add("--num-chains", type=int, default=1, metavar="K", help="reconstructions of each row")
    flags.add_reading(parser)
    flags.add_sampler(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.generators import open_generator
    from jaxbound.cli.reading import Reader
    from jaxbound.theorem.bound import theorem_3_1

    flags.refuse_flags(arguments, "a conditional model, which the theorem leaves out", "guidance")
    reader, lam = Reader(arguments), arguments.lam
    opened = open_generator(arguments.model, reader)
    if not isinstance(opened, tuple):
        raise ValueError(
            f"the theorem needs a model's single steps, and {arguments.model} gives only its "
            "samples; use jaxbound certify"
        )
    (model, schedule), data = opened, reader.numbers(arguments.data)
    reader.check()
    bound = theorem_3_1(
        model,
        schedule,
        data,
        lam[0] if lam and len(lam) == 1 else lam,
        arguments.delta,
        key=arguments.seed,
        lipschitz=arguments.lipschitz,
        expectations=arguments.expectations,
        num_chains=arguments.num_chains,
        precision=arguments.precision or "highest",
        block_size=arguments.block_size,
        progress=progress,
    )
    return outcome(arguments, reader.inputs, str(bound), bound.to_dict() | {"domain": model.domain})
