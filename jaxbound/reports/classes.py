"""The classes of ``report(by=)``, and samples that are drawn at the data's own labels.

Whether they were is the user's statement. A choice made by looking at the labels would not be
covered by the proof.
"""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxbound.certificates.claim import warn
from jaxbound.certificates.source import Drawing, FunctionSource, Source
from jaxbound.data.conditions import Labels, as_labels
from jaxbound.data.duplicates import chance_of_same
from jaxbound.data.rows import AnyData
from jaxbound.reports.inputs import Inputs, TableInputs
from jaxbound.reports.rare_values import private, public
from jaxbound.runtime.checks import refuse_unused
from jaxbound.tables.sensitive import FEWEST, holders
from jaxbound.tables.typed import Column, Subset

_MOST_CLASSES, _FALSE_WARNING = 1000, 0.01
By: TypeAlias = str | int | AnyData  # a column, the data's labels, or (the data's, the samples')


class Labelling(NamedTuple):
    """A column's name, or labels. Samples with none of their own have the data's, row for row.

    ``matched`` is the user's statement that samples were drawn at the data's own labels.
    """

    column: str | None = None
    of_data: np.ndarray | None = None
    of_samples: Mapping[Hashable, np.ndarray] = {}
    matched: bool = False


def labelling_of(by: By | None, names: list[Hashable], matched: bool) -> Labelling:
    if by is None:
        refuse_unused("by", matched=matched or None)
        return Labelling()
    if isinstance(by, str | int):
        return Labelling(str(by), matched=matched)
    if not (isinstance(by, tuple) and len(by) == 2 and np.ndim(by[0])):
        return Labelling(None, _labels(by))
    theirs = by[1] if isinstance(by[1], Mapping) else dict.fromkeys(names, by[1])
    if unknown := [name for name in theirs if name not in names]:
        raise ValueError(f"by has labels for {unknown[0]!r}, which is not among the samples")
    of_data, of_samples = _labels(by[0]), {name: _labels(own) for name, own in theirs.items()}
    if any(own.dtype.kind != of_data.dtype.kind for own in of_samples.values()):
        raise ValueError("by: the labels are integers on one side and strings on the other")
    return Labelling(None, of_data, of_samples, matched)


def _labels(given: Any) -> np.ndarray:
    if np.shape(given)[1:] not in ((), (1,)) or not np.ndim(given):
        raise ValueError(
            "by must be a column's name, the data's labels, or a tuple of the data's labels and "
            f"the samples', got {type(given).__name__} of shape {np.shape(given)}"
        )
    return as_labels("by", given)


def check_length(labels: np.ndarray, name: str, count: int) -> np.ndarray:
    if len(labels) != count:
        raise ValueError(
            f"by has {len(labels):,} labels for the {count:,} rows of {name}; pass the data's "
            "labels alone if sample i was drawn at row i's label, and otherwise "
            "by=(data's labels, samples' labels)"
        )
    return labels


def members(side: Subset, value: Any) -> np.ndarray:
    """The rows of one class. A missing number is a class too."""
    labels = np.asarray(side.labels)
    return np.flatnonzero(labels == value if value == value else np.isnan(labels))


def classes_of(
    labels: np.ndarray, groups: np.ndarray | None, column: Column | None
) -> dict[int | str, Any]:
    """Each class of the held-out rows by its name, with its value among ``labels``."""
    values, index = np.unique(labels, return_inverse=True)
    if len(values) > _MOST_CLASSES:
        raise ValueError(
            f"by gives {len(values):,} classes, past the limit of {_MOST_CLASSES:,}; group them"
        )
    return dict(zip(class_names(values, holders(index, groups), column), values, strict=True))


def class_names(values: np.ndarray, counts: np.ndarray, column: Column | None) -> list[int | str]:
    """Spell the classes' labels. Outputs give a rare class a number in place of its label."""
    names, rare = values.tolist(), (counts < FEWEST).tolist()
    if column is not None:
        names = [*map(column.show, values)]
        rare = [public(name) is not name for name in names]
        if len(set(names)) < len(names):  # a category that is spelled "missing"
            names[int(np.argmin(values))] = "(missing)"
        if column.kind == "integer":
            names = [int(name) if name.lstrip("-").isdecimal() else name for name in names]
    numbers = itertools.count(1)
    return [
        private(name, f"(rare {next(numbers)})") if hidden else name
        for name, hidden in zip(names, rare, strict=True)
    ]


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
    labels = labelling.of_data
    if labels is None and isinstance(inputs, TableInputs):
        labels = inputs.conditions(source)
    if labels is None:
        raise ValueError(
            f"{source.name} is conditional: give the column that holds its labels (by=), or "
            "each held-out row's label (by=)"
        )
    if drawing.num_samples is not None:
        raise ValueError("num_samples does not apply with by: one is drawn at each row's label")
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
        "data's own labels, the two sides are not independent; say so: matched=True."
    )
    if chance_of_same(counts) <= _FALSE_WARNING:
        return (warn(message),)
    notes.append(message)
    return ()


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
