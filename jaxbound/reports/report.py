"""One report on what is wrong with some samples, under one δ and with no bounds."""

import dataclasses
import warnings
from collections.abc import Collection, Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates.screening import refuse_seen_with_training, refuse_tracing
from jaxbound.certificates.source import (
    Drawing,
    RowSource,
    Samples,
    Source,
    as_source,
    refuse_unused_drawing,
)
from jaxbound.data.rows import AnyData
from jaxbound.images.features import Features
from jaxbound.reports.builder import ReportBuilder
from jaxbound.reports.classes import By, labelling_of
from jaxbound.reports.inputs import ArrayInputs, Inputs, TableInputs, is_tabular
from jaxbound.reports.prediction import check_target
from jaxbound.reports.result import Report, Reports
from jaxbound.reports.rows import BASELINES, Design, assign_rows
from jaxbound.runtime.checks import (
    MAX_ROWS,
    CertificateWarning,
    check_count,
    check_delta,
    refuse_unused,
)
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.host import serial_blas
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, as_key
from jaxbound.stats.budget import Budget
from jaxbound.tables.cells import Cells
from jaxbound.tables.groups import (
    GroupSpec,
    Key,
    data_groups,
    groups_of_samples,
    refuse_shared_groups,
    visible_key,
)
from jaxbound.tables.raw_table import is_frame, raw_table_of
from jaxbound.tables.rules import Rule, RuleSpec, named_rules, read_rules
from jaxbound.tables.sensitive import identifies


def report(
    data: AnyData,
    samples: Samples | Mapping[Hashable, Samples],
    delta: float = 0.05,
    *,
    training: AnyData = None,
    rules: RuleSpec | None = None,
    target: str | None = None,
    seen: bool = False,
    groups: GroupSpec | None = None,
    training_groups: ArrayLike | None = None,
    features: Features | None = None,
    by: By | None = None,
    matched: bool = False,
    baselines: bool = False,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
    key: Seed = None,
    max_rows: int = 20_000,
    num_samples: int | None = None,
    guidance: float | None = None,
    precision: str | None = None,
    block_size: int | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> Report | Reports:
    """Say what is wrong with the samples: columns, pairs, impossible rows, copies and utility.

    Every interval, finding and alarm holds at once with probability 1 − δ, by the union bound;
    docs/proofs/report.md has the proofs. The data must be independent rows that the generator
    never saw, unless ``groups`` or ``seen`` says otherwise, and the samples independent draws.

    Args:
        data: held-out rows: a pandas or polars frame, an array, or images. Columns match by name.
        samples: the same; a function ``(key, n)``; ``(model, schedule)``; or a dict of any of
            these by name.
        delta: the chance that anything in the report is wrong.
        training: the generator's training rows, split from the data at random by row. They add
            the test for copying, and spare the held-out rows that would fix the types and cells.
        rules: pandas expressions that good rows satisfy, such as ``"end >= start"``. A dict names
            them, and may hold functions of a frame.
        target: a column to predict, once from real rows and once from the samples.
        seen: the generator may have been trained on the data. Intervals are wider, and the parts
            that need held-out rows are left out and named.
        groups: where rows are not independent but their groups are: a column's name,
            ``"subfolders"``, the data's labels, or ``(data's labels, samples' labels)``. By default
            a visible key, such as an identifier that repeats; ``False`` for independent rows.
        training_groups: the training rows' labels, where ``groups`` gives labels.
        features: maps a batch of rows to vectors, which are compared in their place.
        by: also compare class by class. A column's name; or the data's labels, if sample i was
            drawn at row i's label or a model is to be; or ``(data's labels, samples' labels)``.
        matched: one sample was drawn at each row's label, in any order. Half of each side is then
            used, to keep them independent. The data's labels alone as ``by`` say so already.
        baselines: add real rows, shuffled columns and a Gaussian copula, from the training rows.
        types, exclude: state a column's type, or leave columns out.
        max_rows: the parts whose time is quadratic take random subsets of this size, and say so.
        key, num_samples, guidance, precision, block_size, progress, resume: as in
            :func:`certify_samples`.

    Returns:
        A :class:`Report`; or, for a dict or with baselines, :class:`Reports`.

    Raises:
        ValueError: for columns that do not match, for data that are training rows, for a rule
            or target that cannot be used, and for options that do not go together.

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"cut": rng.choice(["fair", "good"], 400)})
    >>> report(data, pd.DataFrame({"cut": ["good"] * 400})).columns["cut"].lower > 0.25
    True
    """
    refuse_tracing()
    refuse_seen_with_training(seen, training)
    delta, key = check_delta(delta), as_key(key)
    check_count("max_rows", max_rows, MAX_ROWS)
    execution = Execution(block_size, None, progress)
    drawing = Drawing(key, num_samples, precision or "highest", guidance, execution, resume)
    several = isinstance(samples, Mapping)
    alone: Hashable = "samples" if baselines else None
    entries = dict(samples) if isinstance(samples, Mapping) else {alone: samples}
    sources = _sources(entries, drawing, baselines, groups)
    options = {"num_samples": num_samples, "block_size": block_size, "resume": resume}
    refuse_unused_drawing([*sources.values()], guidance=guidance, precision=precision, **options)
    labelling = labelling_of(by, [*sources], matched)
    visible, identifying = None, None
    if groups is None:
        at_hand = (source.given for source in sources.values() if isinstance(source, RowSource))
        visible = visible_key(data, [training, *at_hand], types=types, exclude=exclude)
    elif isinstance(groups, str) and is_frame(data):
        table = raw_table_of("data", data)
        identifying = groups if table.has(groups) and identifies(Cells(table, groups)) else None
    data, of_data = data_groups(data, groups)
    training, of_training = _training_groups(training, groups, training_groups)
    refuse_shared_groups(of_data, of_training)
    inputs: Inputs
    named, stated = named_rules(rules), list[Rule]()
    if is_tabular(data, features):
        inputs = TableInputs(data, training, types, exclude, labelling.column)
        stated += read_rules(named, inputs.trial_rows()) if named else ()
        target = None if target is None else check_target(target, inputs, types)
    else:
        for_tables = {"types": types, "exclude": exclude or None, "rules": named or None}
        refuse_unused("a table's columns, and no features", target=target, **for_tables)
        if labelling.column is not None:
            raise ValueError("by names a column, and these rows have none; give labels (by=)")
        inputs = ArrayInputs(data, training, features, progress)

    def examine(sources: Mapping[Hashable, Source], design: Design, target: str | None) -> Reports:
        rows, budget = assign_rows(inputs, sources, design, drawing), Budget(delta)
        names = [str(candidate.name) for candidate in rows.candidates]
        parts = budget.split(names) if several or baselines else [budget]
        with serial_blas():
            builder = ReportBuilder(inputs, rows, stated, target, delta, max_rows, key, execution)
            reports = tuple(map(builder.examine, rows.candidates, parts))
        return Reports(reports, delta, budget.shares)

    design = Design(labelling, of_data, of_training, bool(seen), bool(baselines), identifying)
    if visible is None or not isinstance(inputs, TableInputs):
        result = examine(sources, design, target)
    else:
        with warnings.catch_warnings(action="ignore", category=CertificateWarning):
            result = examine(sources, design, None)  # groups alone can raise its warnings
        sources = _sources(entries, dataclasses.replace(drawing, resume=None), baselines, None)
        grouped = examine(sources, _grouped_by(visible, inputs, sources, design), target)
        hulls = (own.agreed(result[name], widen=True) for name, own in grouped.items())
        noted = (dataclasses.replace(own, notes=(visible.note, *own.notes)) for own in hulls)
        result = dataclasses.replace(grouped, reports=tuple(noted))
    return result if several or baselines else result[alone]


def _grouped_by(
    key: Key, inputs: TableInputs, sources: Mapping[Hashable, Source], design: Design
) -> Design:
    """Label all the rows by a visible key. Its column stays, so that leaks through it show."""
    labelling = design.labelling
    for source in sources.values():
        if isinstance(source, RowSource) and not labelling.matched and labelling.of_data is None:
            labels = key.labels(source.name, source.given)
            # A constant tells of no groups, and the checks will report it.
            source.groups = None if labels is None or (labels == labels[:1]).all() else labels
    of_training = None
    if inputs.training is not None:
        of_training = key.labels("training", inputs.training)
        if of_training is None:
            of_training = np.char.add("row ", np.arange(len(inputs.training)).astype(str))
    return design._replace(data_groups=key.labels("data", inputs.data), training_groups=of_training)


def _sources(
    entries: Mapping[Hashable, Samples], drawing: Drawing, baselines: bool, groups: GroupSpec | None
) -> dict[Hashable, Source]:
    if not entries:
        raise ValueError("samples is an empty dict; name at least one generator")
    names = [*map(str, entries), *(BASELINES if baselines else ())]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two generators would be called {twice[0]!r}; rename one")
    return {
        name: as_source(
            "samples" if name is None else str(name),
            entry,
            drawing.within(f"model-{position}"),
            groups_of_samples(groups, name),
        )
        for position, (name, entry) in enumerate(entries.items())
    }


def _training_groups(
    training: AnyData, groups: GroupSpec | None, labels: ArrayLike | None
) -> tuple[AnyData, np.ndarray | None]:
    if training is None or groups is None or isinstance(groups, str | bool):
        refuse_unused("training rows, and groups that are given as labels", training_groups=labels)
        return (None, None) if training is None else data_groups(training, groups, "training")
    if labels is None:
        raise ValueError(
            "the data are in groups, so the training rows are too; give their labels as "
            "training_groups=, or name a column of both as groups="
        )
    return data_groups(training, labels, "training")
