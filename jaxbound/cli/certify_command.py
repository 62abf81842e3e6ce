"""Give an interval for the distance to the data, and compare several models."""

import argparse
import dataclasses

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime import text
from jaxbound.runtime.progress import Progress

_DEFAULT_DIRECTIONS = 128


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_data_and_generators(parser)
    add("--per-column", action="store_true", help="also certify each column alone")
    add("--sliced", action="store_true", help="also certify the sliced distance")
    add("--directions", type=int, metavar="K", help="for --sliced (default: 128)")
    add("--scores", action="store_true", help="also Fréchet distance, KID, precision and recall")
    add("--paired", action="store_true", help="rank samples that share their noise, row by row")
    add("--plot", metavar="FILE", help="draw the result: .png, .pdf or .svg")
    add("--show-rows", action="store_true", help="name the real files that the samples most lack")
    flags.add_table(add)

    add = parser.add_argument_group("what is measured").add_argument
    add(
        "--distance",
        default="w1",
        metavar="NAME",
        help="w1 (default); or energy or gaussian, for images and other wide rows",
    )
    flags.add_encoder(add)
    add("--bandwidth", type=flags.positive, metavar="H", help="for gaussian (default: fitted)")
    add("--training", metavar="FILE", help="rows to fit the bandwidth or --scale std on")
    add("--condition", metavar="FILE", help="each DATA row's label: certify the joint distribution")

    group = parser.add_argument_group("deciding, and stopping early")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either(
        "--max-distance",
        type=flags.limit,
        metavar="X",
        help="exit with 0 only if the distance is certainly at most X; stop drawing once decided",
    )
    either("--max-w1", type=flags.limit, metavar="X", help="the same for W1, drawing all samples")
    add("--stop-early", action="store_true", help="stop drawing from a model once it is ranked")

    add = flags.add_bounds(parser)
    add(
        "--scale",
        choices=["std", "range", "none"],
        help="weigh the columns alike (default: std with --bounds-from, and otherwise none)",
    )
    add("--clip", action="store_true", help="clip both sides to the domain, and report it")
    flags.add_reading(parser)
    flags.add_drawing(parser)


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.certificates.calls import compare
    from jaxbound.cli.bounds import certifying_domain, keyed_data
    from jaxbound.cli.generators import drawing_options, open_encoder, open_generators
    from jaxbound.cli.reading import Reader

    _check_flags(arguments)
    reader = Reader(arguments)
    read = reader.numbers_or_images if arguments.features else reader.numbers_and_groups
    data = keyed_data(reader, read)
    generators = open_generators(reader, read)
    reference = reader.numbers(arguments.bounds_from) if arguments.bounds_from else None
    read = read if arguments.features else reader.numbers
    training = read(arguments.training) if arguments.training else None
    condition = reader.condition(arguments.condition) if arguments.condition else None
    groups = reader.groups(arguments.groups)
    reader.check()
    data, domain = certifying_domain(reader, data, [*generators.values()], reference)

    # A plot shows the columns too, wherever they can be certified.
    bounded = domain is not None or any(isinstance(item, tuple) for item in generators.values())
    drawn_by_column = bool(arguments.plot) and bounded and not arguments.features
    comparison = compare(
        data,
        generators,
        domain,
        arguments.delta,
        distance=arguments.distance,
        features=open_encoder(arguments),
        max_distance=arguments.max_distance if arguments.max_w1 is None else arguments.max_w1,
        stop_early=_stop_early(arguments),
        paired=arguments.paired,
        clip=arguments.clip,
        scale=arguments.scale if reference is None else None,
        bandwidth=arguments.bandwidth,
        training=training,
        seen=arguments.seen,
        groups=groups,
        condition=condition,
        per_column=arguments.per_column or drawn_by_column,
        sliced=arguments.directions if arguments.sliced else None,
        scores=arguments.scores,
        key=arguments.seed,
        progress=progress,
        **drawing_options(arguments, generators.values()),
    )
    if arguments.plot:
        comparison.plot(arguments.plot)
    if arguments.table:
        from jaxbound.io.writers import write_table

        write_table(comparison.to_frame(), arguments.table)
    kept = comparison.certificates
    if not arguments.per_column:  # only the plot needed them
        kept = tuple(dataclasses.replace(result, per_column=None) for result in kept)
    result = kept[0] if len(kept) == 1 else dataclasses.replace(comparison, certificates=kept)
    words, record = str(result), result.to_dict()
    for name in comparison.names if arguments.show_rows else ():
        if (examples := comparison[name].examples) and (files := examples.lacking_names):
            record.setdefault("lacking_names", {})[name] = files
            words += "\n" + text.plain(f"Data most lacking in {name}: {text.listing(files, 5)}.")
    return outcome(arguments, reader.inputs, words, record, result.decision)


def _check_flags(arguments: argparse.Namespace) -> None:
    from jaxbound.distances.intervals import distance_named

    title = distance_named(arguments.distance).title
    if arguments.max_w1 is not None:
        if arguments.distance != "w1":
            raise ValueError(f"--max-w1 limits W1, and {title} is not W1; use --max-distance")
        flags.refuse_flags(arguments, "--max-distance, or no limit", "stop_early")
    if not arguments.sliced:
        flags.refuse_flags(arguments, "--sliced", "directions")
    if arguments.directions is None:
        arguments.directions = _DEFAULT_DIRECTIONS
    if arguments.features:
        needed = "pixels or columns; an encoder's features have unit length"
        flags.refuse_flags(arguments, needed, "bounds", "bounds_from", "scale", "clip")


def _stop_early(arguments: argparse.Namespace) -> bool | None:
    """--max-w1 judges all the samples at once, and --max-distance draws them in doubling sizes."""
    if arguments.max_w1 is not None:
        return False
    by_rank = arguments.stop_early and (arguments.max_distance is None or arguments.models[1:])
    return True if by_rank else None
