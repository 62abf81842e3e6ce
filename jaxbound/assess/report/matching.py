"""Samples that are drawn at the data's own labels, which ties the two sides together.

Whether they were is the user's statement. A choice made by looking at the labels would not be
covered by the proof.
"""

from collections.abc import Hashable

import numpy as np

from jaxbound.assess.report.classes import Labelling
from jaxbound.assess.report.inputs import Inputs, Subset
from jaxbound.assess.result import warn
from jaxbound.assess.source import Drawing, FunctionSource, Source
from jaxbound.data.conditions import Labels
from jaxbound.data.duplicates import chance_of_same

_FALSE_WARNING = 0.01


def draw_labels(
    inputs: Inputs, name: Hashable, source: Source, labelling: Labelling, drawing: Drawing
) -> np.ndarray | None:
    """Return each data row's label, if this source is to be drawn at them."""
    known = source.model and source.model.condition
    conditional = known is not None or (
        isinstance(source, FunctionSource) and source.calls.needs_condition
    )
    if not source.can_draw or not (conditional or labelling.of_data is not None):
        return None
    if name in labelling.of_samples:
        raise ValueError(
            f"by has labels for {source.name}, a model, which is drawn at the data's labels; pass "
            "those alone, or the others' labels in a dict by name"
        )
    if known is not None and not isinstance(known, Labels):
        raise ValueError(
            f"{source.name} takes vectors, which make no classes; use certify(condition=), or "
            "draw samples at conditions that are not the held-out rows' own"
        )
    labels = inputs.conditions(source) if labelling.of_data is None else labelling.of_data
    if labels is None:
        raise ValueError(
            f"{source.name} is conditional: give the column that holds its labels (by=, --by), or "
            "each held-out row's label (by=, --condition)"
        )
    if drawing.num_samples is not None:
        raise ValueError(
            "num_samples does not apply with by: samples are drawn at the rows' labels"
        )
    if known is not None:
        known.encode(labels, len(labels), "by")
    return labels


def matched_samples(
    data: Subset, samples: Subset, name: str, generator: np.random.Generator
) -> np.ndarray:
    """Give each row of the data a sample of its own at its label.

    They are matched at random, since in two sorted files a row's position tells of its value.
    """
    ours, theirs = np.asarray(data.labels), np.asarray(samples.labels)
    if not _equal(np.sort(ours), np.sort(theirs)):
        raise ValueError(
            f"matched says that one sample was drawn at each row's label, but {name} and the data "
            "do not have the same number of rows in every class"
        )
    shuffled, partners = generator.permutation(len(theirs)), np.empty(len(ours), int)
    in_order = shuffled[np.argsort(theirs[shuffled], kind="stable")]
    partners[np.argsort(ours, kind="stable")] = in_order
    return partners


def unstated_matching(data: Subset, samples: Subset, notes: list[str]) -> tuple[str, ...]:
    """Warn, or add a note where chance explains it, if both sides have the same class counts."""
    if data.labels is None or samples.labels is None:
        return ()
    counts = np.unique(data.labels, return_counts=True)[1]
    if len(counts) < 2 or not _equal(np.sort(data.labels), np.sort(samples.labels)):
        return ()
    message = (
        "The samples have just as many rows in each class as the data. If they were drawn at the "
        "data's own labels, the two sides are not independent; say so: matched=True (--matched)."
    )
    if chance_of_same(counts) <= _FALSE_WARNING:
        return (warn(message),)
    notes.append(message)
    return ()


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
