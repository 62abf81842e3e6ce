"""Evaluate Theorem 3.1 of Mbacke and Rivasplata, or the variational bound."""

import argparse
from typing import Any

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress

_FOR_THE_THEOREM = ("delta", "lam", "lipschitz", "expectations", "num_chains")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {flags.DATA_HELP}")
    add("model", metavar="MODEL", help=f"{flags.MODEL_HELP}; it may also come first")
    add("--plot", metavar="FILE", help="draw the terms: .png, .pdf or .svg")
    flags.add_delta(parser)
    parser.set_defaults(delta=None)
    add(
        "--lam",
        type=lambda value: [flags.positive(item) for item in flags.names(value)],
        metavar="X[,X...]",
        help="λ (default: a good one, chosen without the data)",
    )
    add("--lipschitz", choices=["posterior", "sampled", "spectral"])
    add("--expectations", choices=["exact", "monte_carlo", "jensen"], help="default: exact")
    add("--num-chains", type=int, metavar="K", help="reconstructions of each row (default: 1)")
    add = parser.add_argument_group("the variational bound, in place of the theorem").add_argument
    add("--variational", action="store_true", help="estimate bits a dimension, step by step")
    add("--levels", type=int, metavar="N", help="for discrete data: 256 for 8-bit images")
    add("--strata", type=int, metavar="K", help="draw K steps for each row (default: all)")
    add("--condition", metavar="FILE", help="each row's condition, for a conditional model")
    flags.add_reading(parser)
    flags.add_sampler(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.generators import open_generator
    from jaxbound.cli.reading import Reader
    from jaxbound.io.reading import is_data
    from jaxbound.theorem.bound import theorem_3_1
    from jaxbound.theorem.variational import variational_bound

    flags.refuse_flags(arguments, "a command that samples", "guidance")
    if arguments.variational:
        flags.refuse_flags(arguments, "Theorem 3.1, not with --variational", *_FOR_THE_THEOREM)
    else:
        flags.refuse_flags(arguments, "--variational", "levels", "strata", "condition")
        for name, default in (("delta", 0.05), ("expectations", "exact"), ("num_chains", 1)):
            if getattr(arguments, name) is None:
                setattr(arguments, name, default)
    if is_data(arguments.model) or not is_data(arguments.data):
        arguments.data, arguments.model = arguments.model, arguments.data
    reader = Reader(arguments)
    opened = open_generator(arguments.model, reader)
    if not isinstance(opened, tuple):
        raise ValueError(
            f"the bound needs a model's single steps, and {arguments.model} gives only its "
            "samples; use jaxbound certify"
        )
    (model, schedule), data = opened, reader.numbers(arguments.data)
    condition = reader.condition(arguments.condition) if arguments.condition else None
    reader.check()
    options: dict[str, Any] = {"key": arguments.seed, "precision": arguments.precision or "highest"}
    options |= {"block_size": arguments.block_size, "progress": progress}
    bound: Any
    if arguments.variational:
        options |= {
            "levels": arguments.levels,
            "num_steps": arguments.strata,
            "condition": condition,
        }
        bound = variational_bound(model=model, schedule=schedule, x=data, **options)
    else:
        options |= {name: getattr(arguments, name) for name in _FOR_THE_THEOREM}
        if arguments.lam and len(arguments.lam) == 1:
            options["lam"] = arguments.lam[0]
        bound = theorem_3_1(model, schedule, data, **options)
    if arguments.plot:
        bound.plot(arguments.plot)
    return outcome(arguments, reader.inputs, str(bound), bound.to_dict() | {"domain": model.domain})
