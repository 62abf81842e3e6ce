"""The parts of a report, as results. Shares are fractions of rows, from 0 to 1."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

from jaxbound.assess.claim import Claim
from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.events import Distribution, Event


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


@dataclasses.dataclass(frozen=True, repr=False)
class ColumnResult(Worded):
    """The largest share of rows by which a threshold, a set of categories or "missing" is off.

    Without missing values this is the Kolmogorov–Smirnov distance for numbers and dates, and total
    variation for categories. The ends rest on exact binomial tails and Hoeffding's inequality.

    Attributes:
        estimate: the same gap between the two tables as they are. It is biased upward.
        events: those proved to be off, the one to read first at the front.
        unseen: categories of the samples that no row of the data or the training rows has.
        p_value: of the exact Kolmogorov–Smirnov test, for numbers and dates whose lower end is 0.
        test_rejects: that test proves that the two laws differ. It names no size.
        merged: with ``seen``, the data's share in rarer categories, which count as one in the upper
            end. ``upper + merged`` bounds the whole column.
    """

    name: str
    kind: str
    lower: float
    upper: float
    estimate: float
    events: tuple[Event, ...]
    distribution: Distribution
    unseen: tuple[str, ...] = ()
    p_value: float | None = None
    test_rejects: bool = False
    merged: float = 0.0

    @property
    def differs(self) -> bool:
        """Whether the two laws are proved to differ, by the lower end or by the exact test."""
        return self.lower > 0 or self.test_rejects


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

    It is a classifier two-sample test (Lopez-Paz and Oquab, 2017), with exact binomial tails.

    Attributes:
        estimate: on the rows that scored the classifier, the share of the data that it called
            data, less the share of the samples that it did. It is 0 if none was fitted.
        num_fitted, num_scored: rows of the data and of the samples.
        unit: what the rows are called: "rows" or "images".
    """

    lower: float
    estimate: float
    num_fitted: tuple[int, int]
    num_scored: tuple[int, int]
    unit: str = "rows"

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
        num_exact: the samples that equal a training row and no held-out row.
        rows_needed: if a test cannot tell, a forecast of the held-out rows with which it could.
        unit: what the rows are called: "rows" or "images".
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
    num_exact: int = 0
    rows_needed: int | None = None
    unit: str = "rows"

    @property
    def shows_copies(self) -> bool:
        """Whether the near copies behind an alarm are mostly exact. Rare categories alone can put
        a fresh sample near one row."""
        return self.copied and 2 * self.num_exact >= self.num_near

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
    ``worst_column_upper`` is one upper end for all of its columns.
    """

    label: int | str
    lower: float
    upper: float
    estimate: float | None
    num_data: int
    num_samples: int
    columns: Mapping[str, ColumnResult]
    worst_column_upper: float = 1.0

    @property
    def differs(self) -> bool:
        return self.lower > 0 or self.worst_column is not None

    @property
    def worst_column(self) -> ColumnResult | None:
        """The column that is proved to be furthest off, if any is proved to differ."""
        differing = (column for column in self.columns.values() if column.differs)
        return max(differing, key=lambda column: column.lower, default=None)


class Statement(str):
    """A sentence, with the claim that it was made from.

    Attributes:
        part: the part of the report that it comes from, such as "column" or "detection".
        subject: the columns, pairs or classes that it is about.
        claim: its bound and what that leaves out; ``None`` for an alarm, which has no bound.
    """

    part: str
    subject: tuple[Hashable, ...]
    claim: Claim | None

    def __new__(
        cls,
        text: str,
        part: str = "",
        subject: tuple[Hashable, ...] = (),
        claim: Claim | None = None,
    ) -> Self:
        self = super().__new__(cls, text)
        self.part, self.subject, self.claim = part, subject, claim
        return self


class Finding(Statement):
    """A sentence on something that is proved wrong.

    Attributes:
        part: "copying", "column", "pair", "check", "class", "detection" or "distance".
        size: the fault's lower end, in that part's unit, or 0 if it is proved without a size.
            (``lower`` is the string's method.)
        check: the check behind it, if there is one.
        examples: a few samples that show it. None of them repeats a real row.
    """

    size: float
    check: Check | None
    examples: tuple[str, ...]

    def __new__(
        cls,
        text: str,
        part: str = "",
        subject: tuple[Hashable, ...] = (),
        size: float = 0.0,
        claim: Claim | None = None,
        check: Check | None = None,
        examples: tuple[str, ...] = (),
    ) -> Self:
        self = super().__new__(cls, text, part, subject, claim)
        self.size, self.check, self.examples = size, check, examples
        return self
