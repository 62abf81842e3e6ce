"""Which rows do what in a report, so that nothing is certified on rows that helped to choose it."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxbound.assess.report.baselines import gaussian_copula, shuffled_columns
from jaxbound.assess.report.classes import Labelling, check_length, classes_of
from jaxbound.assess.report.inputs import Inputs, Side
from jaxbound.assess.source import Drawing, Source
from jaxbound.data.conditions import Labels
from jaxbound.data.duplicates import distinct_rows
from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.distances.result import copy_warnings
from jaxbound.runtime.streams import host_generator

BASELINES = ("real rows", "shuffled columns", "Gaussian copula")
_MOST_FITTED, _FITTED_SHARE, _FEWEST_ROWS = 256, 10, 20


class Entrant(NamedTuple):
    """One generator's samples, and the rows that it was trained on."""

    name: Hashable | None
    samples: Side
    training: Side | None
    is_baseline: bool = False
    sampler: SamplerRecord | None = None
    warnings: tuple[str, ...] = ()


class Assignment(NamedTuple):
    data: Side  # the rows that are certified
    fitted: Side  # fix every cell, rank and bandwidth, and are in neither sample
    real: list[Side]  # all the held-out and training rows
    entrants: list[Entrant]
    by: str | None
    classes: dict[int | str, Any]
    notes: list[str]


class _Plan(NamedTuple):
    """Positions, all drawn without looking at a row.

    Samples that were drawn at held-out rows' labels depend on those rows. So only those drawn at
    the ``donors`` count, and only the ``kept`` rows are then certified.
    """

    fitted: np.ndarray  # in the training rows if there are any, and otherwise in the data
    spare: np.ndarray  # training rows that fit nothing, and so can stand for real rows
    certified: np.ndarray
    kept: np.ndarray
    donors: np.ndarray


def assign_rows(
    inputs: Inputs,
    sources: Mapping[Hashable, Source],
    labelling: Labelling,
    baselines: bool,
    drawing: Drawing,
) -> Assignment:
    """Check the inputs, draw from the models, and give each row its part."""
    generator = host_generator(drawing.key, "report: rows")
    plan = _plan(inputs, baselines, labelling, generator)
    conditions = {
        name: _conditions(inputs, name, sources[name], labelling, drawing) for name in sources
    }
    data, training, sides = _read(inputs, sources, conditions, labelling, plan)
    data, classes = _check_real(inputs, data, training, labelling)

    entrants, halved, exact = [], False, inputs.exact(data)
    for (name, source), side in zip(sources.items(), sides, strict=True):
        warnings = copy_warnings(distinct_rows(exact, inputs.exact(side)))
        drawn_at_donors = conditions[name] is not None
        if (labels := labelling.of_data) is not None:
            own = labels[plan.donors] if drawn_at_donors else labelling.of_samples.get(name, labels)
            side = dataclasses.replace(side, labels=check_length(own, source.name, len(side)))
        partners = None if drawn_at_donors or len(classes) < 2 else _partners(data, side, generator)
        halved |= drawn_at_donors or partners is not None
        side = side if partners is None else side.take(partners[plan.donors])
        entrants.append(Entrant(name, side, training, False, source.record, warnings))

    fitted = (training or data).take(plan.fitted)
    certified = data.take(plan.kept if halved else plan.certified)
    if baselines and training:
        entrants += _baselines(inputs, training.take(plan.spare), fitted, len(certified), generator)
    real, notes = [data, training] if training else [data], _notes(inputs, plan, halved)
    return Assignment(certified, fitted, real, entrants, labelling.title, classes, notes)


def _read(
    inputs: Inputs,
    sources: Mapping[Hashable, Source],
    conditions: Mapping[Hashable, np.ndarray | None],
    labelling: Labelling,
    plan: _Plan,
) -> tuple[Side, Side | None, list[Side]]:
    inputs.screen([*sources.values()], labelling.of_data)
    inputs.decide_types(plan.fitted)
    given = {s.name: s.rows(0, s.size(0)) for s in sources.values() if s.model is None}
    if len(given) < len(sources):  # bad rows are refused before any sampling
        _check_real(inputs, *inputs.read(given)[:2], labelling)
    for name, source in sources.items():
        if source.model is not None:
            given[source.name] = _draw(inputs, source, conditions[name], plan)
    return inputs.read({source.name: given[source.name] for source in sources.values()})


def _plan(
    inputs: Inputs, baselines: bool, labelling: Labelling, generator: np.random.Generator
) -> _Plan:
    count, order = len(inputs.data), generator.permutation(len(inputs.data))
    if labelling.of_data is not None:
        check_length(labelling.of_data, "the data", count)
    if baselines and (inputs.training is None or len(inputs.training) < 2):
        raise ValueError(
            "baselines are made from the training rows; pass them (training=, --training)"
        )
    if baselines and labelling.of_data is not None:
        raise ValueError("baselines have no labels; use them with by= a column, or without by=")
    if inputs.training is not None:
        size = len(inputs.training)
        spare, fitted = np.split(generator.permutation(size), [baselines * min(count, size // 2)])
    elif inputs.needs_fit and count < _FEWEST_ROWS:
        raise ValueError(
            f"data has {count} rows, too few to set some aside to fix types and scales; pass at "
            f"least {_FEWEST_ROWS}, or the training rows (training=, --training)"
        )
    else:
        aside = inputs.needs_fit * min(_MOST_FITTED, count // _FITTED_SHARE)
        spare, fitted, order = np.split(order, [0, aside])
    if labelling.title is not None and len(order) < 2:
        raise ValueError("by needs at least two held-out rows")
    donors, kept = np.split(order, [len(order) // 2])
    return _Plan(*map(np.sort, (fitted, spare, order, kept, donors)))


def _conditions(
    inputs: Inputs, name: Hashable, source: Source, labelling: Labelling, drawing: Drawing
) -> np.ndarray | None:
    """Each held-out row's label, if a model is to be drawn at them."""
    model = source.model
    if model is None or (model.condition is None and labelling.of_data is None):
        return None
    if name in labelling.of_samples:
        raise ValueError(
            f"by has labels for {source.name}, a model, which is drawn at the data's labels; pass "
            "those alone, or the others' labels in a dict by name"
        )
    if model.condition is not None and not isinstance(model.condition, Labels):
        raise ValueError(
            f"{source.name} takes vectors, which make no classes; use certify(condition=), or "
            "draw samples at conditions that are not the held-out rows' own"
        )
    labels = inputs.conditions(model) if labelling.of_data is None else labelling.of_data
    if labels is None:
        raise ValueError(
            f"{source.name} is conditional: give the column that holds its labels (by=, --by), or "
            "each held-out row's label (by=, --condition)"
        )
    if drawing.num_samples is not None:
        raise ValueError(
            "num_samples does not apply with by: one is drawn at each of half the labels"
        )
    if model.condition is not None:
        model.condition.encode(labels, len(labels), "by")
    return labels


def _draw(inputs: Inputs, source: Source, labels: np.ndarray | None, plan: _Plan) -> Any:
    conditions = None if labels is None else labels[plan.donors]
    count = source.size(len(inputs.data)) if conditions is None else len(conditions)
    return inputs.from_model(source, source.rows(0, count, conditions), conditions)


def _check_real(
    inputs: Inputs, data: Side, training: Side | None, labelling: Labelling
) -> tuple[Side, dict[int | str, Any]]:
    """The data with their labels, and their classes, unless they are training rows."""
    if training is not None:
        overlap = distinct_rows(inputs.exact(training), inputs.exact(data))
        if overlap.x_holds_y:
            raise ValueError(
                f"{overlap.shared:,} of the data's {len(data):,} rows are training rows, and no "
                "guarantee holds for those; split the rows first (jb.split_rows, jaxbound split)"
            )
    if labelling.of_data is not None:
        data = dataclasses.replace(data, labels=labelling.of_data)
    column = None if inputs.class_position is None else inputs.columns[inputs.class_position]
    return data, {} if data.labels is None else classes_of(data.labels, column)


def _partners(data: Side, samples: Side, generator: np.random.Generator) -> np.ndarray | None:
    """For each row, the sample at its label, if the samples have just the data's labels."""
    ours, theirs = data.labels, samples.labels
    assert ours is not None and theirs is not None
    same = functools.partial(np.array_equal, equal_nan=ours.dtype.kind == "f")
    if same(ours, theirs):
        return np.arange(len(ours))
    if not same(np.sort(ours), np.sort(theirs)):
        return None
    # They were drawn class by class at the data's counts, which ties the sides just as much.
    shuffled, partners = generator.permutation(len(theirs)), np.empty(len(ours), int)
    partners[np.argsort(ours, kind="stable")] = shuffled[
        np.argsort(theirs[shuffled], kind="stable")
    ]
    return partners


def _baselines(
    inputs: Inputs, spare: Side, fitted: Side, count: int, generator: np.random.Generator
) -> list[Entrant]:
    """All three count as trained on the fitted rows alone, so the real rows are in no pool."""
    sides = [spare]
    for generate in (shuffled_columns, gaussian_copula) if inputs.columns else ():
        rows = generate([*fitted.rows], count, generator)
        labels = None if inputs.class_position is None else rows[inputs.class_position]
        sides.append(Side(rows, np.arange(count), labels=labels))
    return [Entrant(name, side, fitted, True) for name, side in zip(BASELINES, sides, strict=False)]


def _notes(inputs: Inputs, plan: _Plan, halved: bool) -> list[str]:
    notes = []
    if inputs.training is None and len(plan.fitted):
        fixed = "the types, cells and ranks" if inputs.columns else "the kernel's bandwidth"
        notes.append(
            f"{len(plan.fitted):,} held-out rows, drawn at random, fixed {fixed} and were not "
            "used again; training rows would spare them."
        )
    if halved:
        notes.append(
            "Samples were drawn at the held-out rows' own labels. To keep the two sides "
            "independent, half of the rows are compared with the samples drawn at the other half."
        )
    if len(plan.spare):
        notes.append(
            f"The baseline of real rows is {len(plan.spare):,} training rows that fix nothing and "
            "are left out of the baselines' test for copying."
        )
        if not inputs.columns:
            notes.append("Shuffled columns and a Gaussian copula are baselines for tables only.")
    return notes
