"""The parts of a report, as results. Shares are fractions of rows, from 0 to 1."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal

Relation = Literal["missing", "present", "at most", "above", "between", "among", "not among"]


class Worded:
    """A result that prints as its finding."""

    @property
    def finding(self) -> str:
        """The result in a sentence, whether or not anything is wrong."""
        from jaxbound.views.findings import finding

        return finding(self)

    def to_dict(self) -> dict[str, Any]:
        """The result in strict JSON values."""
        from jaxbound.views.report_records import part_record

        return part_record(self)

    def __repr__(self) -> str:
        from jaxbound.views.text import plain

        return plain(self.finding)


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


@dataclasses.dataclass(frozen=True, repr=False)
class ColumnResult(Worded):
    """The largest share of rows by which a threshold, a set of categories or "missing" is off.

    Without missing values this is the Kolmogorov–Smirnov distance for numbers and dates, and total
    variation for categories. Both ends rest on Hoeffding's and Bernstein's inequalities.

    Attributes:
        estimate: the same gap between the two tables as they are. It is biased upward.
        events: those proved to be off, the one to read first at the front.
        unseen: categories of the samples that no row of the data or the training rows has.
    """

    name: str
    kind: str
    lower: float
    upper: float
    estimate: float
    events: tuple[Event, ...]
    distribution: Distribution
    unseen: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, repr=False)
class PairResult(Worded):
    """The total variation of two columns' cross table, with up to 8 cells a column.

    Attributes:
        example: the cell that differs most.
        listed: whether its lower end exceeds what its columns' proved faults seem to explain.
    """

    names: tuple[str, str]
    lower: float
    upper: float
    estimate: float
    example: Event | None
    listed: bool


class Pairs(Mapping[tuple[str, str], PairResult]):
    """Each pair once, under its names in either order."""

    def __init__(self, results: list[PairResult]) -> None:
        self._results = {result.names: result for result in results}

    def __getitem__(self, names: tuple[str, str]) -> PairResult:
        first, second = map(str, names)
        return self._results.get((second, first)) or self._results[first, second]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"<{len(self):,} pairs of columns>"


class Columns(dict[str, ColumnResult]):
    """By name. The columns of an array are "0", "1", ..., and answer to 0, 1, ... too."""

    def __missing__(self, name: object) -> ColumnResult:
        if isinstance(name, str):
            raise KeyError(name)
        return self[str(name)]


@dataclasses.dataclass(frozen=True, repr=False)
class DetectionResult(Worded):
    """A lower end for the total variation of whole rows. There is no upper end.

    It is a classifier two-sample test (Lopez-Paz and Oquab, 2017), with Bernstein's inequality.

    Attributes:
        estimate: on the rows that scored the classifier, the share of the data that it called
            data, less the share of the samples that it did. It is 0 if none was fitted.
        num_fitted, num_scored: rows of the data and of the samples.
    """

    lower: float
    estimate: float
    num_fitted: tuple[int, int]
    num_scored: tuple[int, int]

    @property
    def accuracy(self) -> float | None:
        """The least that the classifier's balanced accuracy is, if it is proved to beat a coin."""
        return (1 + self.lower) / 2 if self.lower > 0 else None


@dataclasses.dataclass(frozen=True)
class Match:
    """A sample and its nearest training row. Rows count from 0.

    ``ratio`` is their distance over the sample's distance to the next distinct row.
    """

    sample: int
    training_row: int
    distance: float
    ratio: float
    sample_name: str | None = None
    training_name: str | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class CopyingResult(Worded):
    """Whether samples lie nearer to training rows than chance allows, by Bernstein's inequality.

    The rows must have been split at random, one by one. No alarm is not a privacy guarantee.

    Attributes:
        share, limit: of the samples, the share whose nearest pooled row is a training row, and the
            most that chance explains.
        expected: the training rows' share of the pool.
        near_share, near_limit: the same for the ``num_near`` near copies alone, which are at most
            a third as far from one row as from any other. ``None`` if there are none.
        leaning, copied: the alarm on all samples, which overfitting raises too, and on near copies.
        matches: the samples behind an alarm, the most like a copy first, up to 1,000.
    """

    share: float
    limit: float
    expected: float
    near_share: float | None
    near_limit: float | None
    num_near: int
    leaning: bool
    copied: bool
    num_samples: int
    num_pooled: int
    matches: tuple[Match, ...]

    @property
    def detected(self) -> bool:
        return self.leaning or self.copied

    @property
    def can_tell(self) -> bool:
        """False if no alarm was possible: on all the samples, or on suspect near copies."""
        return self.detected or (self.limit < 1 and not self.near_unclear)

    @property
    def near_unclear(self) -> bool:
        """Many near copies, mostly of training rows, but of too few distinct ones to test."""
        if self.near_share is None or self.near_limit is None or self.near_limit < 1:
            return False
        many = self.num_near >= max(10, self.num_samples / 50)
        return many and self.near_share > (1 + self.expected) / 2


@dataclasses.dataclass(frozen=True, repr=False)
class ClassResult(Worded):
    """The report's kernel distance, and its columns, among the rows of one class.

    With no rows on one side the interval is trivial, and ``estimate`` is ``None``.
    """

    label: int | str
    lower: float
    upper: float
    estimate: float | None
    num_data: int
    num_samples: int
    columns: Mapping[str, ColumnResult]

    @property
    def differs(self) -> bool:
        return self.lower > 0 or any(column.lower > 0 for column in self.columns.values())


class Finding(str):
    """A sentence on something that is proved wrong.

    Attributes:
        part: "copying", "column", "pair", "class", "detection" or "distance".
        subject: the columns or the class that it is about.
        size: the fault's lower end, in that part's unit. (``lower`` is the string's method.)
    """

    part: str
    subject: tuple[int | str, ...]
    size: float

    def __new__(
        cls, text: str, part: str = "", subject: tuple[int | str, ...] = (), size: float = 0.0
    ) -> "Finding":
        self = super().__new__(cls, text)
        self.part, self.subject, self.size = part, subject, size
        return self
