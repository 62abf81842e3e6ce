"""The classes of ``report(by=)``, and which class each row is in."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxbound.assess.report.inputs import Subset
from jaxbound.data.conditions import labels_in
from jaxbound.data.rows import AnyData
from jaxbound.runtime.checks import refuse_unused
from jaxbound.tables.typed import Column

_MOST_CLASSES = 1000
By: TypeAlias = str | int | AnyData  # a column, the data's labels, or (the data's, the samples')


class Labelling(NamedTuple):
    """A column's name, or labels. Samples with none of their own have the data's, row for row.

    ``matched`` is the user's statement that samples were drawn at the data's own labels.
    """

    column: str | None = None
    of_data: np.ndarray | None = None
    of_samples: Mapping[Hashable, np.ndarray] = {}
    matched: bool = False

    @property
    def title(self) -> str | None:
        return self.column or (None if self.of_data is None else "label")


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
    labelling = Labelling(
        None, _labels(by[0]), {name: _labels(own) for name, own in theirs.items()}, matched
    )
    for own in labelling.of_samples.values():
        if labelling.of_data is not None and own.dtype.kind != labelling.of_data.dtype.kind:
            raise ValueError("by: the labels are integers on one side and strings on the other")
    return labelling


def _labels(given: Any) -> np.ndarray:
    if np.shape(given)[1:] not in ((), (1,)) or not np.ndim(given):
        raise ValueError(
            "by must be a column's name, the data's labels, or a tuple of the data's labels and "
            f"the samples', got {type(given).__name__} of shape {np.shape(given)}"
        )
    known = labels_in(given, "by")
    return np.array(known.values)[known.encode(given, len(given), "by")]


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


def classes_of(labels: np.ndarray, column: Column | None) -> dict[int | str, Any]:
    """Each class of the held-out rows by its name, with its value among ``labels``."""
    values = np.unique(labels)
    if len(values) > _MOST_CLASSES:
        raise ValueError(
            f"by gives {len(values):,} classes, past the limit of {_MOST_CLASSES:,}; group them"
        )
    if column is None:
        return {value.item(): value for value in values}
    names: list[int | str] = [column.show(value) for value in values]
    if len(set(names)) < len(names):  # a category that is spelled "missing"
        names[0] = "(missing)"
    if column.kind == "integer":
        names = [int(name) if str(name).lstrip("-").isdecimal() else name for name in names]
    return dict(zip(names, values, strict=True))
