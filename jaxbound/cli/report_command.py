"""Say what is wrong with the samples, in words and as a page. It needs no bounds."""

import argparse
import dataclasses
import json

from jaxbound.cli import flags
from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.runtime.files import atomic_path
from jaxbound.runtime.progress import Progress

_MAX_ROWS = 20_000


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_data_and_generators(parser)
    add("--html", metavar="FILE", help="write one self-contained page")
    add("--show-rows", action="store_true", help="let the page show real rows, rare values, images")
    flags.add_table(add)
    add(
        "--json",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="write one JSON object there; without FILE, print it",
    )

    group = parser.add_argument_group("what is compared")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--training", metavar="FILE", help="the training rows: adds the tests for copying")
    add("--training-groups", metavar="FILE", help="their labels, if --groups names a file")
    add("--rule", action="append", metavar="RULE", help="such as 'end >= start'; may be repeated")
    add("--target", metavar="COLUMN", help="estimate how well the samples teach a model this")
    add("--baselines", action="store_true", help="add real rows, shuffled columns and a copula")
    either("--by", metavar="COLUMN", help="also compare class by class")
    either("--condition", metavar="FILE", help="the same by each DATA row's label, as drawn at")
    add("--matched", action="store_true", help="for --by: a sample was drawn at each row's class")
    flags.add_encoder(add)
    add(
        "--max-rows",
        type=int,
        default=_MAX_ROWS,
        metavar="N",
        help="for the distance and copying (default: %(default)s)",
    )
    _define_gate(parser.add_argument_group("a gate: exit with 0 only if").add_argument)
    flags.add_types(parser)
    flags.add_reading(parser)
    flags.add_drawing(parser)


def _define_gate(add: flags.AddFlag) -> None:
    add("--strict", action="store_true", help="the samples may be sent: no finding, leak or gap")
    add(
        "--max-share",
        type=flags.limit,
        metavar="X",
        help="no column or pair can be off by more (0.1 is 10%%)",
    )
    add("--max-distance", type=flags.limit, metavar="X", help="the distance is certainly at most X")
    add(
        "--copying",
        choices=["any", "near", "ignore"],
        help="no such alarm on copying is raised (default: any, given --training and a limit)",
    )
    add(
        "--min-utility",
        type=flags.limit,
        metavar="X",
        help="on --target, samples gain at least X times what real rows gain over a constant",
    )
    add(
        "--ignore-detection",
        action="store_true",
        help="let --max-share pass though a larger fraction of whole rows is proved wrong",
    )


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    from jaxbound.cli.generators import drawing_options, open_encoder, open_generators
    from jaxbound.cli.reading import Reader, given
    from jaxbound.reports.gate import Limits
    from jaxbound.reports.inputs import is_tabular
    from jaxbound.reports.redaction import scrubbed
    from jaxbound.reports.report import report

    json_file = arguments.json if isinstance(arguments.json, str) else None
    if not arguments.html:
        flags.refuse_flags(arguments, "--html", "show_rows")
    limits = Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)})
    gated, reader = limits != Limits(), Reader(arguments)
    data = reader.rows(arguments.data)
    if gated:
        has_columns, has_target = is_tabular(data, arguments.features), arguments.target is not None
        limits.refuse_unanswerable(
            has_columns, bool(arguments.training), arguments.seen, has_target
        )
    generators = open_generators(reader, reader.rows)
    training = reader.rows(arguments.training) if arguments.training else None
    by = reader.condition(arguments.condition) if arguments.condition else arguments.by
    reader.check()
    first, *others = arguments.models
    result = report(
        data,
        generators if others or arguments.baselines else generators[first],
        arguments.delta,
        training=training,
        seen=arguments.seen,
        groups=reader.groups(arguments.groups),
        training_groups=reader.groups(arguments.training_groups),
        features=open_encoder(arguments),
        rules=arguments.rule,
        target=arguments.target,
        by=by,
        matched=arguments.matched,
        baselines=arguments.baselines,
        types=arguments.types,
        exclude=arguments.exclude or (),
        key=arguments.seed,
        max_rows=arguments.max_rows,
        progress=progress,
        **drawing_options(arguments, generators.values()),
    )
    text, record, decision = str(result), result.to_dict() if arguments.json else {}, None
    if gated:
        decision = result.gate(**vars(limits))
        text += "\n\n" + "\n".join(decision.reasons)
        record |= decision.to_dict()
    found = outcome(arguments, reader.inputs, text, record, decision)
    found = found._replace(record=scrubbed(found.record, given(arguments, *vars(arguments))))
    if arguments.html:
        files = _files(arguments)
        result.to_html(arguments.html, show_rows=arguments.show_rows, files=files, **vars(limits))
    if arguments.table:
        from jaxbound.io.writers import write_table

        write_table(result.to_frame(), arguments.table)
    if json_file:
        with atomic_path(json_file) as temporary:
            temporary.write_text(json.dumps(found.record, allow_nan=False) + "\n")
    return found


def _files(arguments: argparse.Namespace) -> dict[str, str]:
    names = {"Data": arguments.data, "Samples": arguments.models[0]}
    names |= {f"Samples {number}": name for number, name in enumerate(arguments.models[1:], 2)}
    names |= {"Training": arguments.training, "Encoder": arguments.features}
    return {role: name for role, name in names.items() if name}
