"""Bound how far a change moved a sampler, by running both versions on shared noise."""

import argparse
import copy
import tempfile
from collections.abc import Callable
from typing import Any

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.progress import Progress

_OF_EACH_SIDE: dict[str, Callable[[str], Any]] = {"steps": int, "guidance": flags.finite}
_OF_EACH_SIDE |= {"eta": float, "precision": str, "sampler": str, "variant": str}


def define(parser: argparse.ArgumentParser) -> None:
    add, parser.conflict_handler = parser.add_argument, "resolve"
    add("models", metavar="SAMPLER", nargs=2, help=f"A and B: paired rows, or {flags.MODEL_HELP}")
    flags.add_delta(parser)
    add("--max-distance", type=flags.limit, metavar="X", help="a gate on W1; stops once decided")
    add("--plot", metavar="FILE", help="draw the pairs that moved most: .png, .pdf or .svg")
    add("--bounds", metavar="LOW:HIGH", help="default: the models' own, or 0:255 for 8-bit images")
    add("--clip", action="store_true", help="clip both sides to the domain, and report it")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--label", help="one label for every pair")
    either("--condition", metavar="FILE", help="labels or vectors, of which each pair draws one")
    flags.add_encoder(add)
    flags.add_reading(parser)
    add = flags.add_sampler(parser)
    each = {"default": ",", "metavar": "A[,B]", "help": "as in 'sample': for both, or A's and B's"}
    for name, kind in _OF_EACH_SIDE.items():
        add(f"--{name}", type=_two(kind), **each)
    add("-n", "--num-samples", type=int, metavar="N", help="the most pairs (default: 1000)")
    add("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")


def _two(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def one_or_two_values(text: str) -> list[Any]:  # argparse's message shows this name
        first, second = flags.names(text if "," in text else f"{text},{text}")
        return [kind(value) if value else None for value in (first, second)]

    return one_or_two_values


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    import numpy as np

    from jaxbound.certificates.coupled import certify_coupled, example_rows
    from jaxbound.cli.bounds import parse_bounds
    from jaxbound.cli.generators import open_encoder, open_generator
    from jaxbound.cli.reading import Reader
    from jaxbound.io.reading import is_data
    from jaxbound.tables.raw_table import numeric_table

    reader, sides, domain = Reader(arguments), list[Any](), None
    for position, name in enumerate(arguments.models):
        own = {key: getattr(arguments, key)[position] for key in _OF_EACH_SIDE}
        side = copy.copy(reader)
        side.arguments = argparse.Namespace(**vars(arguments) | own)
        if is_data(name):
            flags.refuse_flags(side.arguments, "a model; leave its side empty, as in ,20", *own)
            sides.append((reader.numbers_or_images if arguments.features else reader.numbers)(name))
        elif isinstance(opened := open_generator(name, side), tuple):
            options = {key: own[key] for key in ("precision", "guidance") if own[key] is not None}
            sides.append((*opened, options))
        else:
            sides.append(opened)
    condition = reader.condition(arguments.condition) if arguments.condition else None
    if (label := arguments.label) is not None:
        condition = np.array([int(label) if label.removeprefix("-").isdecimal() else label])
    reader.check()
    if arguments.features:
        flags.refuse_flags(arguments, "rows that no encoder embeds", "bounds", "clip")
    elif arguments.bounds:
        rows = numeric_table(
            "A", example_rows(sides[0][:2] if isinstance(sides[0], tuple) else sides[0], condition)
        )
        domain = parse_bounds(arguments.bounds, rows.shape[1:], rows.columns)[0]
    names = "delta", "num_samples", "max_distance", "clip", "block_size", "resume"
    options = {name: getattr(arguments, name) for name in names} | {"key": arguments.seed}
    options |= {"features": open_encoder(arguments), "condition": condition, "progress": progress}
    try:
        result = certify_coupled(sides[0], sides[1], domain, **options)
    except ValueError as error:
        if hasattr(error, "batches") and not arguments.resume:
            named = zip("AB", error.batches, strict=True)
            with tempfile.NamedTemporaryFile(prefix="pairs-", suffix=".npz", delete=False) as file:
                np.savez(file, **{f"{n}{i}": b for n, own in named for i, b in enumerate(own)})
            error.args = (f"{error}. The batches that were drawn are in {file.name}",)
        raise
    if arguments.plot:
        result.plot(arguments.plot)
    return outcome(arguments, reader.inputs, str(result), result.to_dict(), result.decision)
