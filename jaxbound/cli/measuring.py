"""The commands that measure a generator: certify, coupled, report and bound."""

import copy
import dataclasses
import json
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxbound.certificates.calls import compare
from jaxbound.certificates.coupled import certify_coupled, example_rows
from jaxbound.certificates.source import Samples
from jaxbound.cli.flags import EACH_SIDE, given, keywords, refuse_flags
from jaxbound.cli.generators import drawing_options, label_of, open_encoder, open_generators
from jaxbound.cli.reading import Outcome, Reader, natural_bounds, parse_bounds
from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData, Table, column_names
from jaxbound.data.space import Reference
from jaxbound.distances.intervals import distance_named
from jaxbound.io.data_files import is_images
from jaxbound.io.reading import is_data
from jaxbound.io.writers import write_table
from jaxbound.runtime import text
from jaxbound.runtime.files import atomic_path
from jaxbound.runtime.progress import Progress
from jaxbound.tables.groups import visible_key
from jaxbound.tables.raw_table import numeric_table
from jaxbound.theorem.bound import theorem_3_1
from jaxbound.theorem.variational import variational_bound

_THEOREM_DEFAULTS = {"delta": 0.05, "expectations": "exact", "num_chains": 1}
_FOR_THE_THEOREM = ("lam", "lipschitz", *_THEOREM_DEFAULTS)


def run_certify(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    _check_flags(arguments)
    read = reader.numbers_or_images if arguments.features else reader.numbers_and_groups
    data = _keyed_data(reader, read)
    generators = open_generators(reader, arguments.models, read)
    reference = reader.numbers(arguments.bounds_from) if arguments.bounds_from else None
    read = read if arguments.features else reader.numbers
    training = read(arguments.training) if arguments.training else None
    condition = reader.condition(arguments.condition)
    groups = reader.groups(arguments.groups)
    reader.check()
    data, domain = _domain(reader, data, [*generators.values()], reference)

    # A plot shows the columns too, wherever they can be certified.
    bounded = domain is not None or any(isinstance(item, tuple) for item in generators.values())
    drawn_by_column = bool(arguments.plot) and bounded and not arguments.features
    by_rank = arguments.stop_early and (arguments.max_distance is None or arguments.models[1:])
    comparison = compare(
        data,
        generators,
        domain,
        features=open_encoder(arguments),
        max_distance=arguments.max_distance if arguments.max_w1 is None else arguments.max_w1,
        # --max-w1 judges all the samples at once, and --max-distance draws in doubling sizes.
        stop_early=False if arguments.max_w1 is not None else True if by_rank else None,
        scale=arguments.scale if reference is None else None,
        training=training,
        groups=groups,
        condition=condition,
        per_column=arguments.per_column or drawn_by_column,
        sliced=arguments.directions,
        progress=progress,
        **keywords(arguments, "delta", "distance", "bandwidth", "paired", "clip", "seen", "scores"),
        **drawing_options(arguments, generators.values()),
    )
    if arguments.plot:
        comparison.plot(arguments.plot)
    if arguments.table:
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
    return reader.outcome(words, record, result.decision)


def _check_flags(arguments: Namespace) -> None:
    title = distance_named(arguments.distance).title
    if arguments.max_w1 is not None:
        if arguments.distance != "w1":
            raise ValueError(f"--max-w1 limits W1, and {title} is not W1; use --max-distance")
        refuse_flags(arguments, "--max-distance, or no limit", "stop_early")
    if not arguments.sliced:
        refuse_flags(arguments, "--sliced", "directions")
    elif arguments.directions is None:
        arguments.directions = 128
    if arguments.features:
        needed = "pixels or columns; an encoder's features have unit length"
        refuse_flags(arguments, needed, "bounds", "bounds_from", "scale", "clip")


def _keyed_data(reader: Reader, read: Callable[[str], AnyData]) -> AnyData:
    """Read the data. An identifier that groups them may be text, and needs no bounds."""
    arguments = reader.arguments
    if arguments.groups is not None or is_images(arguments.data):
        return read(arguments.data)
    try:
        key = visible_key(data := read(arguments.data))
    except ValueError:
        if (key := visible_key(data := reader.rows(arguments.data))) is None:
            raise
    if key is not None and (arguments.bounds or "").count(":") != len(data.columns):
        reader.group_column = key.column
    return data


def _domain(
    reader: Reader, data: AnyData, generators: Sequence[Samples], reference: Table | None
) -> tuple[AnyData, Box | Reference | None]:
    """Return the data under the domain's column names, and the domain unless a model has it."""
    arguments = reader.arguments
    if reference is not None:
        return data, Reference(reference, arguments.scale or "std")
    if arguments.bounds is not None:
        numbers = reader.numbers_in(data)
        named = (item[0] if isinstance(item, tuple) else item for item in (numbers, *generators))
        columns = next(filter(None, map(column_names, named)), None)
        box, columns = parse_bounds(arguments.bounds, numbers.shape[1:], columns)
        return data if data.columns else data.derived(columns=columns), box
    if arguments.features or any(isinstance(item, tuple) for item in generators):
        return data, None
    if is_images(arguments.data) or distance_named(arguments.distance).needs_domain:
        return data, natural_bounds(arguments.data, data)
    return data, None


def run_coupled(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    sides, domain = list[Any](), None
    for position, name in enumerate(arguments.models):
        own = {key: getattr(arguments, key)[position] for key in EACH_SIDE}
        side = copy.copy(reader)
        side.arguments = Namespace(**vars(arguments) | own)
        if is_data(name):
            refuse_flags(side.arguments, "a model; leave its side empty, as in ,20", *own)
            sides.append((reader.numbers_or_images if arguments.features else reader.numbers)(name))
        elif isinstance(opened := open_generators(side, [name])[name], tuple):
            sides.append((*opened, keywords(side.arguments, "precision", "guidance")))
        else:
            sides.append(opened)
    condition = reader.condition(arguments.condition)
    if arguments.label is not None:
        models = (side[0] for side in sides if isinstance(side, tuple))
        model = next((model for model in models if model.condition is not None), None)
        condition = np.array([label_of(model, arguments.label)])
    reader.check()
    if arguments.features:
        refuse_flags(arguments, "rows that no encoder embeds", "bounds", "clip")
    elif arguments.bounds:
        first = sides[0][:2] if isinstance(sides[0], tuple) else sides[0]
        rows = numeric_table("A", example_rows(first, condition))
        domain = parse_bounds(arguments.bounds, rows.shape[1:], rows.columns)[0]
    options = keywords(arguments, "delta", "num_samples", "max_distance", "clip", "block_size")
    options |= {"features": open_encoder(arguments), "condition": condition}
    options |= {"key": arguments.seed, "resume": arguments.resume, "progress": progress}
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
    return reader.outcome(str(result), result.to_dict(), result.decision)


def run_report(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    from jaxbound.reports.gate import Limits
    from jaxbound.reports.inputs import is_tabular
    from jaxbound.reports.report import report
    from jaxbound.reports.result import scrubbed

    limits = Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)})
    gated, data = limits != Limits(), reader.rows(arguments.data)
    if gated:
        has_columns, trained = is_tabular(data, arguments.features), bool(arguments.training)
        limits.refuse_unanswerable(has_columns, trained, arguments.seen, bool(arguments.target))
    generators = open_generators(reader, arguments.models, reader.rows)
    training = reader.rows(arguments.training) if arguments.training else None
    by = reader.condition(arguments.condition) if arguments.condition else arguments.by
    reader.check()
    first, *others = arguments.models
    result = report(
        data,
        generators if others or arguments.baselines else generators[first],
        training=training,
        groups=reader.groups(arguments.groups),
        training_groups=reader.groups(arguments.training_groups),
        features=open_encoder(arguments),
        rules=arguments.rule,
        by=by,
        progress=progress,
        **keywords(arguments, "delta", "seen", "target", "matched", "baselines"),
        **keywords(arguments, "types", "exclude", "max_rows"),
        **drawing_options(arguments, generators.values()),
    )
    show_rows, decision = arguments.show_rows, None
    words = result.to_text(show_rows=show_rows)
    record = result.to_dict(show_rows=show_rows) if arguments.json else {}
    if gated:
        decision = result.gate(**vars(limits))
        words += "\n\n" + "\n".join(decision.reasons)
        record |= decision.to_dict()
    found = reader.outcome(words, record, decision)
    if not show_rows:
        found = found._replace(record=scrubbed(found.record, given(arguments, *vars(arguments))))
    if arguments.html:
        names = {"Data": arguments.data, "Samples": first}
        names |= {f"Samples {number}": name for number, name in enumerate(others, 2)}
        names |= {"Training": arguments.training, "Encoder": arguments.features}
        files = {role: name for role, name in names.items() if name}
        result.to_html(arguments.html, show_rows=show_rows, files=files, **vars(limits))
    if arguments.table:
        write_table(result.to_frame(), arguments.table)
    if isinstance(arguments.json, str):
        with atomic_path(arguments.json) as temporary:
            temporary.write_text(json.dumps(found.record, allow_nan=False) + "\n")
    return found


def run_bound(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    refuse_flags(arguments, "a command that samples", "guidance")
    if arguments.variational:
        refuse_flags(arguments, "Theorem 3.1, not with --variational", *_FOR_THE_THEOREM)
    else:
        refuse_flags(arguments, "--variational", "levels", "strata", "condition")
        vars(arguments).update(_THEOREM_DEFAULTS | keywords(arguments, *_THEOREM_DEFAULTS))
    if is_data(arguments.model) or not is_data(arguments.data):
        arguments.data, arguments.model = arguments.model, arguments.data
    opened = open_generators(reader, [arguments.model])[arguments.model]
    if not isinstance(opened, tuple):
        raise ValueError(
            f"the bound needs a model's single steps, and {arguments.model} gives only its "
            "samples; use jaxbound certify"
        )
    (model, schedule), data = opened, reader.numbers(arguments.data)
    condition = reader.condition(arguments.condition)
    reader.check()
    options = keywords(arguments, "precision", "block_size")
    options |= {"key": arguments.seed, "progress": progress}
    bound: Any
    if arguments.variational:
        options |= {"num_steps": arguments.strata, "condition": condition}
        options |= keywords(arguments, "levels")
        bound = variational_bound(model=model, schedule=schedule, x=data, **options)
    else:
        options |= {name: getattr(arguments, name) for name in _FOR_THE_THEOREM}
        if arguments.lam and len(arguments.lam) == 1:
            options["lam"] = arguments.lam[0]
        bound = theorem_3_1(model, schedule, data, **options)
    if arguments.plot:
        bound.plot(arguments.plot)
    return reader.outcome(str(bound), bound.to_dict() | {"domain": model.domain})
