"""jaxbound certify"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from jaxbound.assess.models import compare, samples_to_certify, shared_domain
from jaxbound.certificates.projections import certify_columns, certify_sliced
from jaxbound.certificates.result import Certificate, Interval
from jaxbound.cli.bounds import natural_bounds, parse_bounds
from jaxbound.cli.outcome import Outcome, outcome, refuse_overwriting
from jaxbound.cli.sources import (
    DataSource,
    ModelSource,
    Source,
    open_data,
    open_samples_or_model,
    refuse_options,
)
from jaxbound.data.names import Columns
from jaxbound.data.pairing import Frame
from jaxbound.data.reference import Reference
from jaxbound.data.rows import Table, as_rows
from jaxbound.diffusion.model import Model
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.views import text
from jaxbound.views.plots import check_plot, draw_certificates

# In order of precedence when there are several models.
_GATES = {"failed": 1, "undecided": 3, "passed": 0}
_MODEL_OPTIONS = ("num_samples", "resume", "steps", "eta", "sampler", "scheduler_config")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    if len(set(arguments.models)) < len(arguments.models):
        raise ValueError("a model is named twice; name each once")
    if arguments.plot:
        refuse_overwriting([arguments.plot], [arguments.data, *arguments.models])
        check_plot(arguments.plot)
    data = open_data(arguments.data, arguments)
    sources = [open_samples_or_model(name, arguments) for name in arguments.models]
    if not any(isinstance(source, ModelSource) for source in sources):
        refuse_options(arguments, "a model", *_MODEL_OPTIONS)
    reference = open_data(arguments.bounds_from, arguments) if arguments.bounds_from else None
    domain, columns = _domain(arguments, data, sources, reference)
    frame = Frame(domain, arguments.clip, columns)
    frame.side(data.name, data.table, is_data=True)  # bad data are refused before any sampling
    for source in sources:
        frame.check_order(source.name, _contents(source))
    rows = Table(as_rows(data.name, data.table, columns), columns)

    drawn = {s.name: _samples(s, i, rows, arguments, progress) for i, s in enumerate(sources)}
    samples = {name: table for name, (table, _) in drawn.items()}
    options = {"key": arguments.seed, "clip": arguments.clip}
    comparison = compare(rows, samples, domain, arguments.delta, progress=progress, **options)
    certificates = [dataclasses.replace(comparison[n], sampler=drawn[n][1]) for n in samples]
    comparison = dataclasses.replace(comparison, certificates=tuple(certificates))

    extras: dict[str, dict[str, Any]] = {name: {} for name in samples}
    for name, table in samples.items():
        inputs = (rows, table, domain, comparison[name].delta)
        if arguments.sliced:
            count = arguments.directions
            extras[name]["sliced"] = certify_sliced(*inputs, num_directions=count, **options)
        if arguments.per_column or arguments.plot:
            extras[name]["per_column"] = certify_columns(*inputs, clip=arguments.clip)
    if arguments.plot:
        by_column = {name: extra["per_column"] for name, extra in extras.items()}
        draw_certificates(arguments.plot, rows, samples, comparison, by_column, arguments.max_w1)
    if not arguments.per_column:
        for extra in extras.values():
            extra.pop("per_column", None)

    result = certificates[0] if len(certificates) == 1 else comparison
    record: dict[str, Any] = result.to_dict() | {"columns": columns}
    paragraphs = [str(result)]
    for name, entry in zip(samples, record.get("models", [record]), strict=True):
        label = f"{text.plain(name)}: " if len(samples) > 1 else ""
        entry |= extras[name]
        paragraphs += [label + _without_notes(extra) for extra in extras[name].values()]
        if arguments.max_w1 is not None:
            entry["gate"], sentence = _gate(comparison[name], arguments.max_w1)
            paragraphs.append(label + sentence)
    if any(extras.values()):
        paragraphs.insert(1, "Each kind of certificate spends a δ of its own.")
    exit_code = 0
    if arguments.max_w1 is not None:
        gates = [entry["gate"] for entry in record.get("models", [record])]
        record["gate"] = next(gate for gate in _GATES if gate in gates)
        exit_code = _GATES[record["gate"]]
    files = [data, *sources, *([reference] if reference else [])]
    return outcome(arguments, files, "\n\n".join(paragraphs), record, exit_code)


def _contents(source: Source) -> Model | Table:
    return source.model if isinstance(source, ModelSource) else source.table


def _domain(
    arguments: argparse.Namespace,
    data: DataSource,
    sources: list[Source],
    reference: DataSource | None,
) -> tuple[Any, Columns]:
    named = map(_contents, (data, *sources))
    columns = next((item.columns for item in named if item.columns), None)
    if reference is not None:
        domain = Reference(reference.table, arguments.scale or "std")
        return domain, domain.columns or columns
    refuse_options(arguments, "--bounds-from", "scale")
    if arguments.bounds is not None:
        return parse_bounds(arguments.bounds, data.table.shape[1:], columns)
    if models := [source.model for source in sources if isinstance(source, ModelSource)]:
        return shared_domain(models, columns)
    return natural_bounds(data.path, data.table), columns


def _samples(
    source: Source,
    position: int,
    rows: Table,
    arguments: argparse.Namespace,
    progress: Progress | None,
) -> tuple[Table, Any]:
    if isinstance(source, DataSource):
        return source.table, None
    return samples_to_certify(
        source.model,
        source.schedule,
        rows,
        key=arguments.seed,
        num_samples=arguments.num_samples,
        precision=arguments.precision or "highest",
        execution=Execution(arguments.block_size, None, progress),
        resume=Path(arguments.resume, f"model-{position}") if arguments.resume else None,
    )


def _without_notes(result: Interval) -> str:
    """The main certificate has already said them."""
    return "\n".join(line for line in str(result).split("\n") if line not in result.notes())


def _gate(certificate: Certificate, limit: float) -> tuple[str, str]:
    treated = certificate.treatment.adjectives
    subject = f"W1 between the {treated} distributions" if treated else "W1"
    if certificate.lower > limit:
        return "failed", f"Failed: {subject} is above {limit}."
    if certificate.upper > limit:
        return "undecided", f"Undecided: {limit} is inside the interval. More rows would narrow it."
    if certificate.warnings:
        return "undecided", "Undecided: the warning above puts the guarantee in doubt."
    return "passed", f"Passed: {subject} is at most {limit}."
