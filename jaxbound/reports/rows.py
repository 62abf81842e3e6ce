"""Which rows do what in a report, so that nothing is certified on rows that helped to choose it."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxbound.certificates.claim import OFFER_SEEN, shared_row_warnings
from jaxbound.certificates.screening import Allowance, Split, Units, split_of
from jaxbound.certificates.source import Drawing, Source
from jaxbound.data.duplicates import distinct_rows
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.reports import classes
from jaxbound.reports.classes import Labelling, check_length
from jaxbound.reports.inputs import Inputs, TableInputs
from jaxbound.reports.rare_values import guarded_columns
from jaxbound.runtime import text
from jaxbound.runtime.streams import host_generator
from jaxbound.tables.mixed import Mixed, commonest, is_ordered, positions
from jaxbound.tables.typed import Subset

BASELINES = ("real rows", "shuffled columns", "Gaussian copula")
_FEWEST_ROWS = 20
_LEVEL = 0.01  # of the test that the split was random
_CATEGORIES, _FEWEST_EXPECTED = 30, 5
_UNLIKE = (
    "The training and held-out rows differ in {}, so they were not split at random by row. The "
    "test of nearest rows is left out, and a finding must hold against the training rows too."
)
_WHEN_SEEN = Allowance(most=20_000, one_in=5)  # these rows also show what was copied


def shuffled_columns(training: Mixed, count: int, generator: np.random.Generator) -> Mixed:
    """Draw each cell from a training row of its own. A permutation would tie the rows together."""
    return [generator.choice(column, count) for column in training]


def gaussian_copula(training: Mixed, count: int, generator: np.random.Generator) -> Mixed:
    """Draw the training rows' own columns, joined by the correlation of their normal scores.

    Ties are ranked at random, categories from the commonest down, and missing values last.
    """
    size = len(training[0])
    normal = scipy.special.ndtri((np.arange(size) + 0.5) / size)
    scores, in_order = np.empty((len(training), size)), []
    for row, column in zip(scores, training, strict=True):
        keys = column if is_ordered(column) else positions(column, commonest(column))
        order = np.lexsort((generator.random(size), keys))
        row[order] = normal
        in_order.append(column[order])
    correlation = scores @ scores.T / (normal @ normal or 1.0)
    drawn = generator.multivariate_normal(np.zeros(len(scores)), correlation, count, method="eigh")
    ranks = np.minimum((scipy.special.ndtr(drawn.T) * size).astype(int), size - 1)
    return [column[rank] for column, rank in zip(in_order, ranks, strict=True)]


class Design(NamedTuple):
    """What the user has said about how the rows came about."""

    labelling: Labelling
    data_groups: np.ndarray | None
    training_groups: np.ndarray | None
    seen: bool
    baselines: bool
    identifying_groups: str | None = None  # the groups' column, if its labels are identifiers


class Candidate(NamedTuple):
    """One generator's independent samples, and the rows that it was trained on.

    ``all_samples`` and ``groups`` are from before one a group was drawn. Baselines have none.
    """

    name: Hashable | None
    samples: Subset
    training: Subset | None
    is_baseline: bool = False
    sampler: SamplerRecord | None = None
    warnings: tuple[str, ...] = ()
    leaves_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    all_samples: Subset | None = None
    groups: np.ndarray | None = None


class ReportRows(NamedTuple):
    """Every input of a report, read and split.

    Attributes:
        data: the rows that are certified. They are independent: with groups, one of each.
        fitted: the rows that fix every type, cell and event, and are in neither sample.
        real: all the rows of the data, and then all the training rows if there are any.
        groups: the group of each of those, if they have groups.
        unlike_training: the columns in which the training and the held-out rows differ.
    """

    data: Subset
    fitted: Subset
    real: list[Subset]
    candidates: list[Candidate]
    design: Design
    classes: dict[int | str, Any]
    notes: list[str]
    groups: np.ndarray | None
    unlike_training: tuple[str, ...]

    def among_training(self, generator: np.random.Generator) -> "ReportRows":
        """Return a control, in which half of the training rows stand for the held-out ones."""
        rows = self.fitted.one_a_group
        order = generator.permutation(len(rows))
        data, fitted = (rows.take(np.sort(half)) for half in np.array_split(order, 2))
        known = {} if data.labels is None else self.classes
        return self._replace(data=data, fitted=fitted, classes=known)


def assign_rows(
    inputs: Inputs, sources: Mapping[Hashable, Source], design: Design, drawing: Drawing
) -> ReportRows:
    """Check the inputs, split the data, draw the samples, and give each row its part."""
    key, labelling = drawing.key, design.labelling
    generator = host_generator(key, "report: rows")
    units = Units.of("data", len(inputs.data), design.data_groups, key)
    trained = None
    if inputs.training is not None:
        trained = Units.of("training rows", len(inputs.training), design.training_groups, key)
    split = _split(inputs, units, trained, design, generator)
    labels = {n: classes.draw_labels(inputs, n, sources[n], labelling, drawing) for n in sources}
    matched = {name: _is_matched(name, source, design) for name, source in sources.items()}
    if not design.seen and any(matched[n] or labels[n] is not None for n in sources):
        split = split.halved(key)
    # Seen rows cannot be halved. Labels that are drawn with replacement are independent too.
    replaced = generator.choice(split.certified, len(split.certified)) if design.seen else None
    at = replaced if split.replaced is None else np.sort(split.replaced)
    conditions = {name: None if own is None else own[at] for name, own in labels.items()}

    for name, source in sources.items():
        inputs.screen(source, labels[name], None if design.seen else units)
    if isinstance(inputs, TableInputs):
        inputs.decide_types(split.fitting)
    data, training, drawn = _read(inputs, sources, conditions, labelling)
    groups = design.data_groups
    if groups is not None and trained is not None:
        groups = np.concatenate([groups, np.asarray(trained.labels)])
    real = [data, training] if training else [data]
    inputs.columns = guarded_columns(real, groups, training is not None, inputs.identifiers)
    data, *drawn = (replace(side, columns=inputs.columns) for side in (data, *drawn))
    training = training and replace(training, columns=inputs.columns)
    data, known = _check_real(inputs, data, training, labelling, design.data_groups)
    data = _marked(data, units)
    training = _marked(training, trained) if training and trained else None

    candidates, notes = [], _notes(inputs, split, design)
    for (name, source), samples in zip(sources.items(), drawn, strict=True):
        independent = Units.of("samples", len(samples), source.groups, key).rows
        warnings = () if design.seen else _shared_rows(inputs, data, samples.take(independent))
        doubts, every = units.against(source.name, source.groups), samples
        if labelling.of_data is not None:
            own = conditions[name]
            own = labelling.of_samples.get(name, labelling.of_data) if own is None else own
            samples = replace(samples, labels=check_length(own, source.name, len(samples)))
        if matched[name]:
            partners = classes.matched_samples(data, samples, source.name, generator)
            samples = samples.take(partners[at])
        elif not source.can_draw:
            warnings += () if design.seen else classes.unstated_matching(data, samples, notes)
            samples = samples.take(independent)
        said = doubts.notes + _real_group_labels(source, groups, design)
        facts = source.record, warnings + doubts.warnings, doubts.leaves_out, said
        candidates.append(Candidate(name, samples, training, False, *facts, every, source.groups))

    fitted, certified = (training or data).take(split.fitting), data.take(split.certified)
    if design.baselines and training:
        spare = training.take(split.spare)
        candidates += _baselines(inputs, spare, fitted, len(certified), generator)
    unlike = unlike_columns(certified, fitted.one_a_group) if training else ()
    if unlike:
        notes.insert(0, _UNLIKE.format(text.listing(unlike)))
    real = [data, training] if training else [data]
    return ReportRows(certified, fitted, real, candidates, design, known, notes, groups, unlike)


def _split(
    inputs: Inputs,
    units: Units,
    trained: Units | None,
    design: Design,
    generator: np.random.Generator,
) -> Split:
    count, labelling = len(inputs.data), design.labelling
    if labelling.of_data is not None:
        check_length(labelling.of_data, "the data", count)
    if design.baselines and (trained is None or len(trained.rows) < 2):
        raise ValueError("baselines are made from the training rows; pass them (training=)")
    if design.baselines and labelling.of_data is not None:
        raise ValueError("baselines have no labels; use them with by= a column, or without by=")
    allowance = _WHEN_SEEN if design.seen else Allowance() if inputs.needs_fit else None
    if trained is None and allowance and count < _FEWEST_ROWS:
        raise ValueError(
            f"data has {count} rows, too few to set some aside to fix types and scales; pass at "
            f"least {_FEWEST_ROWS}, or the training rows (training=)"
        )
    split = split_of(units, trained, allowance, generator, len(units.rows) * design.baselines)
    if len(split.certified) < 2 and (labelling.column or labelling.of_data is not None):
        raise ValueError("by needs at least two held-out rows")
    return split


def _is_matched(name: Hashable, source: Source, design: Design) -> bool:
    """Whether the user has said that these rows were drawn at the data's own labels."""
    labelling = design.labelling
    row_for_row = labelling.of_data is not None and name not in labelling.of_samples
    if source.can_draw or not (labelling.matched or row_for_row):
        return False
    if design.seen:
        raise ValueError(
            "samples that were drawn at the data's own labels have no guarantee with seen=True; "
            "pass the model or function itself, or draw the labels at random and give "
            "by=(data's labels, samples' labels)"
        )
    source.refuse_groups_at_conditions()
    return True


def _read(
    inputs: Inputs,
    sources: Mapping[Hashable, Source],
    conditions: Mapping[Hashable, np.ndarray | None],
    labelling: Labelling,
) -> tuple[Subset, Subset | None, list[Subset]]:
    def collect(name: Hashable) -> Any:
        source, own = sources[name], conditions[name]
        count = source.size(len(inputs.data)) if own is None else len(own)
        return inputs.collect(source, count, own)

    found = {name: collect(name) for name in sources if not sources[name].can_draw}
    if len(found) < len(sources):  # bad rows are refused before any sampling
        _check_real(inputs, *inputs.read([*found.values()])[:2], labelling)
    return inputs.read([found[name] if name in found else collect(name) for name in sources])


def _check_real(
    inputs: Inputs,
    data: Subset,
    training: Subset | None,
    labelling: Labelling,
    groups: np.ndarray | None = None,
) -> tuple[Subset, dict[int | str, Any]]:
    """Return the data with their labels, and their classes. Training rows are refused."""
    if training is not None:
        overlap = distinct_rows(inputs.exact(training), inputs.exact(data))
        if overlap.x_holds_y:
            raise ValueError(
                f"{overlap.shared:,} of the data's {len(data):,} rows are training rows, and no "
                "guarantee holds for those; split the rows first (jb.split_rows, jaxbound split), "
                f"or leave the training rows out and, {OFFER_SEEN}"
            )
    if labelling.of_data is not None:
        data = replace(data, labels=labelling.of_data)
    column = None if inputs.class_position is None else inputs.columns[inputs.class_position]
    return data, {} if data.labels is None else classes.classes_of(data.labels, groups, column)


def unlike_columns(data: Subset, training: Subset) -> tuple[str, ...]:
    """Return the columns in which a test at 1% tells the held-out rows from the training rows."""
    tests = [(_p_value(data.rows[i], training.rows[i]), c.name) for i, c in enumerate(data.columns)]
    return tuple(name for p, name in sorted(tests) if p * len(tests) <= _LEVEL)


def _p_value(x: np.ndarray, y: np.ndarray) -> float:
    import scipy.stats

    if min(len(x), len(y)) < 2:
        return 1.0
    if is_ordered(x):
        ends = (np.where(np.isnan(side), np.inf, side) for side in (x, y))
        return scipy.stats.ks_2samp(*ends, method="asymp").pvalue
    kept = commonest(np.concatenate([x, y]), _CATEGORIES)
    table = np.array([np.bincount(positions(s, kept), minlength=len(kept) + 2) for s in (x, y)])
    table = table[:, table.sum(0) * min(len(x), len(y)) >= _FEWEST_EXPECTED * table.sum()]
    if table.shape[1] < 2 or not table.sum(1).all():
        return 1.0
    return scipy.stats.chi2_contingency(table).pvalue


def _marked(rows: Subset, units: Units) -> Subset:
    if units.labels is None:
        return rows
    return replace(rows, stands_for_group=np.isin(rows.origin, units.rows))


def _shared_rows(inputs: Inputs, data: Subset, samples: Subset) -> tuple[str, ...]:
    overlap = distinct_rows(inputs.exact(data.one_a_group), inputs.exact(samples))
    where = " in the compared columns" if inputs.set_aside else ""
    return shared_row_warnings(overlap, " in their features" if inputs.features else where)


def _real_group_labels(source: Source, real: np.ndarray | None, design: Design) -> tuple[str, ...]:
    if source.groups is None or real is None or design.identifying_groups:
        return ()
    count = len(np.intersect1d(source.groups, real))
    note = f"{count:,} groups of {source.name} have a real group's label; see that it is public."
    return (note,) if count else ()


def _baselines(
    inputs: Inputs, spare: Subset, fitted: Subset, count: int, generator: np.random.Generator
) -> list[Candidate]:
    """Make the baselines. All count as trained on the fitted rows, so the spare are in no pool."""
    drawn = [spare]
    for generate in (shuffled_columns, gaussian_copula) if inputs.columns else ():
        rows = generate([*fitted.rows], count, generator)
        labels = None if inputs.class_position is None else rows[inputs.class_position]
        made = Subset(rows, np.arange(count), labels=labels, columns=fitted.columns)
        drawn.append(replace(made, set_aside=fitted.set_aside))
    return [Candidate(name, own, fitted, True) for name, own in zip(BASELINES, drawn, strict=False)]


def _notes(inputs: Inputs, split: Split, design: Design) -> list[str]:
    notes, sides = [], (design.data_groups, design.training_groups)
    if sides[0] is not None and sides[1] is not None and (both := len({*sides[0]} & {*sides[1]})):
        notes.append(
            f"{both:,} groups are both in the data and in the training rows, so the report says "
            "nothing of new groups; jb.split_rows keeps each on one side."
        )
    if not split.from_training and len(split.fitting):
        fixed = "the types, cells and checks" if inputs.columns else "the kernel and the checks"
        rows = f"{len(split.fitting):,} rows of the data"
        if design.data_groups is not None:
            rows += f", in {len(split.fitting_units):,} whole groups"
        spared = "" if design.seen else "; training rows would spare them"
        notes.append(f"{rows}, drawn at random, fixed {fixed} and were not certified{spared}.")
    if split.replaced is not None:
        notes.append(
            "Samples were drawn at the held-out rows' own labels. To keep the two sides "
            "independent, half of the rows are compared with the samples drawn at the other half."
        )
    if len(split.spare):
        notes.append(
            f"The baseline of real rows is {len(split.spare):,} training rows that fix nothing and "
            "are left out of the baselines' test for copying."
        )
        if not inputs.columns:
            notes.append("Shuffled columns and a Gaussian copula are baselines for tables only.")
    return notes
