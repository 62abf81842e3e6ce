"""Sets of rows and their shares on both sides, spelled as in the tables."""

import dataclasses
from typing import Literal

Relation = Literal["missing", "present", "at most", "above", "between", "among", "not among"]


@dataclasses.dataclass(frozen=True)
class Clause:
    """A set of one column's values, which are spelled as in the tables.

    ``or_missing`` says whether "among" and "not among" include the missing values.
    """

    column: str
    relation: Relation
    values: tuple[str, ...] = ()
    or_missing: bool = False

    @property
    def label(self) -> str:
        """The values alone, as on an axis."""
        if self.relation == "among":
            return ", ".join(self.values)
        forms = {"at most": "≤ {}", "above": "> {}", "between": "({}, {}]", "missing": "missing"}
        forms |= {"present": "any value", "not among": "any other"}
        return forms[self.relation].format(*self.values)


@dataclasses.dataclass(frozen=True)
class Event:
    """The rows that meet all the clauses, and their shares of the data and of the samples.

    The true shares differ by at least ``lower``, which is 0 for a mere example.
    """

    clauses: tuple[Clause, ...]
    data_share: float
    samples_share: float
    lower: float

    @property
    def words(self) -> str:
        from jaxbound.views.findings import event_words

        return event_words(self)


@dataclasses.dataclass(frozen=True)
class Distribution:
    """One column on both sides, as bars to look at. Nothing rests on it."""

    labels: tuple[str, ...]
    data: tuple[float, ...]
    samples: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class CrossTable:
    """Two columns on both sides, as shares of rows to look at. ``names[0]`` labels the rows."""

    names: tuple[str, str]
    row_labels: tuple[str, ...]
    column_labels: tuple[str, ...]
    data: tuple[tuple[float, ...], ...]
    samples: tuple[tuple[float, ...], ...]
