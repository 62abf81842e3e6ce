"""The parts of a report, as results with their sentences. Fractions of rows run from 0 to 1."""

import dataclasses
import decimal
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from jaxbound.certificates.claim import DIFFER
from jaxbound.reports.rare_values import RARE, public
from jaxbound.runtime import text
from jaxbound.runtime.text import fields_dict, percent, percent_down, percent_up

Relation = Literal["missing", "present", "at most", "above", "between", "among", "not among"]

NO_PRIVACY = "No alarm is not a privacy guarantee"
_VALUES_SHOWN, _MATCHES_SHOWN = 4, 3

_OF_A_PART = ("detected", "can_tell", "accuracy", "differs", "finding")


@dataclasses.dataclass(frozen=True)
class Clause:
    """A set of one column's values, which are spelled as in the tables.

    ``or_missing`` says whether "among" and "not among" include the missing values. ``values``
    are exact, and the words round or withhold those that are rare.
    """

    column: str
    relation: Relation
    values: tuple[str, ...] = ()
    or_missing: bool = False

    @property
    def label(self) -> str:
        """A bin or a single value, as on an axis."""
        forms = {
            "among": "{}",
            "at most": "≤ {}",
            "above": "> {}",
            "between": "({}, {}]",
            "missing": "missing",
        }
        forms |= {"present": "any value", "not among": "any other"}
        return forms[self.relation].format(*map(public, self.values))

    @property
    def words(self) -> str:
        name, values = self.column, [*map(public, self.values)]
        match self.relation:
            case "at most" | "above":
                return f"{name} {self.label}"
            case "between":
                return f"{values[0]} < {name} ≤ {values[1]}"
            case "among":
                return f"{name} is {listed(('missing', *values) if self.or_missing else values)}"
            case "not among" if values:
                return f"{name} is {'missing or ' * self.or_missing}other than {listed(values)}"
            case "not among" if self.or_missing:
                return f"{name} is anything"
        return f"{name} is {'missing' if self.relation == 'missing' else 'present'}"


@dataclasses.dataclass(frozen=True)
class Event:
    """The rows that meet all the clauses, and their fractions of the data and of the samples.

    The true fractions differ by at least ``lower``, which is 0 for a mere example.
    """

    clauses: tuple[Clause, ...]
    data_share: float
    samples_share: float
    lower: float

    @property
    def words(self) -> str:
        return " and ".join(clause.words for clause in self.clauses)


@dataclasses.dataclass(frozen=True)
class Distribution:
    """One column on both sides, as bars to look at. With ``has_missing``, that is the last bar."""

    labels: tuple[str, ...]
    data: tuple[float, ...]
    samples: tuple[float, ...]
    has_missing: bool = False


@dataclasses.dataclass(frozen=True)
class CrossTable:
    """Two columns on both sides, as fractions of rows to look at. ``names[0]`` labels the rows."""

    names: tuple[str, str]
    row_labels: tuple[str, ...]
    column_labels: tuple[str, ...]
    data: tuple[tuple[float, ...], ...]
    samples: tuple[tuple[float, ...], ...]


@dataclasses.dataclass(frozen=True)
class Fact:
    """Some samples that are unlike every real row, or too like one. It is a count, and no proof.

    Attributes:
        kind: "identifier", "equal", "rule", "range", "category" or "duplicate".
        event: what those samples do, in words.
        remedy: what would settle it.
        fails, holds: whether it fails a strict gate, or at least keeps it from passing.
        leak: whether the samples may give real rows or identifiers away.
    """

    kind: str
    columns: tuple[str, ...]
    count: int
    event: str
    remedy: str
    fails: bool = False
    leak: bool = False
    holds: bool = True

    @property
    def words(self) -> str:
        return f"{self.count:,} of the samples {self.event}"


class Worded:
    """A result that prints as its finding."""

    @property
    def finding(self) -> str:
        """The result in a sentence, whether or not anything is wrong."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The result in strict JSON values."""
        derived = {name: getattr(self, name) for name in _OF_A_PART if hasattr(self, name)}
        return fields_dict(self) | derived

    def __repr__(self) -> str:
        return text.plain(self.finding)


@dataclasses.dataclass(frozen=True, repr=False)
class ColumnResult(Worded):
    """The largest fraction of rows by which a threshold, a set of categories or "missing" is off.

    Without missing values this is the Kolmogorov–Smirnov distance for numbers and dates, and total
    variation for categories. The bounds rest on exact binomial tails and Hoeffding's inequality.

    Attributes:
        estimate: the same gap between the two tables as they are. It is biased upward.
        events: those proved to be off, the one to read first at the front.
        unseen: categories of the samples that no row of the data or the training rows has.
        p_value: of the exact Kolmogorov–Smirnov test, for numbers and dates whose lower bound is 0.
        test_rejects: that test proves that the two distributions differ. It names no size.
        merged: with ``seen``, the data's fraction in rarer categories, which count as one in the
            upper bound. ``upper + merged`` bounds the whole column.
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
        """Whether the lower bound or the exact test proves a difference."""
        return self.lower > 0 or self.test_rejects

    @property
    def finding(self) -> str:
        sentence = _events_words(self) if self.events else _no_event_words(self)
        named = (event for event in self.events if event.clauses[0].relation == "among")
        if self.unseen and all(event.data_share for event in named):
            return f"{sentence} Only the samples have {listed(self.unseen, 'and')}."
        return sentence


@dataclasses.dataclass(frozen=True, repr=False)
class PairResult(Worded):
    """The total variation of two columns' cross table, with up to 8 cells a column.

    Attributes:
        example: a cell that is proved to differ, or else the one that differs most.
        listed: whether its lower bound exceeds what its columns' proved faults seem to explain.
    """

    names: tuple[str, str]
    lower: float
    upper: float
    estimate: float
    example: Event | None
    listed: bool

    @property
    def finding(self) -> str:
        names, least = " and ".join(self.names), percent_down(self.lower)
        if self.listed and self.example is not None:
            return (
                f"{names}, taken together, differ from the data (off by at least {least} of rows). "
                f"For one, {_counted(self.example)}."
            )
        if self.lower > 0:
            return (
                f"{names}, taken together, are off by at least {least} of rows, "
                "which their own faults seem to explain."
            )
        return (
            f"{names}: nothing is proved wrong, and their cross table is off by at most "
            f"{percent_up(self.upper)} of rows."
        )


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
    """A lower bound for the total variation of whole rows. There is no upper bound.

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

    @property
    def finding(self) -> str:
        things = "whole rows" if self.unit == "rows" else f"the {self.unit}"
        if self.lower > 0:
            return (
                f"{text.capital(things)} can be told apart: on even numbers of each, a classifier "
                f"is right at least {_accuracy(self.lower)} of the time, where a coin gets 50%, so "
                f"at least {percent_down(self.lower)} of the samples would have to change."
            )
        if not any(self.num_fitted):
            return (
                f"There are too few {self.unit} to train a classifier on them; it takes 40 a side."
            )
        return f"A classifier was not proved to tell {things} apart; a better one might."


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
        matches: up to 1,000 samples behind an alarm or a proved repeat, the closest first.
        num_exact: the samples that equal a training row and no held-out row.
        rows_needed: if a test cannot tell, a forecast of the held-out rows with which it could.
        unit: what the rows are called: "rows" or "images".
        lacks_variety: the exact copies are no more than the samples' own values give by chance.
        applies: false if the training and held-out rows differ. There is then no alarm.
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
    lacks_variety: bool = False
    applies: bool = True

    @property
    def shows_copies(self) -> bool:
        """Whether the near copies behind an alarm are mostly exact. Rare categories alone can put
        a fresh sample near one row."""
        return self.copied and 2 * self.num_exact >= self.num_near and not self.lacks_variety

    @property
    def detected(self) -> bool:
        return self.leaning or self.copied

    @property
    def can_tell(self) -> bool:
        """False if no alarm was possible: on all the samples, or on suspect near copies."""
        return self.detected or (self.applies and self.limit < 1 and not self.near_unclear)

    @property
    def near_unclear(self) -> bool:
        """Many near copies, mostly of training rows, but of too few distinct ones to test."""
        if self.near_share is None or self.near_limit is None or self.near_limit < 1:
            return False
        many = self.num_near >= max(10, self.num_samples / 50)
        return many and self.near_share > (1 + self.expected) / 2

    @property
    def finding(self) -> str:
        unit = self.unit
        if not self.applies:
            return f"The test of nearest {unit} needs a random split; only repeats are tested."
        near = f"{self.num_near:,} of {self.num_samples:,} samples are near copies of a real one"
        if self.copied:
            found = f"Near copies are of training {unit} more often than chance allows: {near}"
            cause = " Keeping rare categories can do that too." if unit == "rows" else ""
            if self.lacks_variety:
                cause = " Low variety explains it: with shuffled columns they repeat as many."
            if self.shows_copies:
                found = f"Training {unit} are copied, {self.num_exact:,} times exactly: {near}"
                cause = ""
            lean = _lean(self.near_share, self.near_limit, unit)
            return f"{found}, and {lean}.{cause} {_matches(self)}".rstrip()
        nearest = f"of the samples' nearest real {unit}, {_lean(self.share, self.limit, unit)}"
        if self.leaning:
            return (
                f"The samples lean toward the training {unit}: {nearest}. Overfitting does that "
                f"too. {_on_near_copies(self)} {_matches(self)}"
            ).rstrip()
        if self.near_unclear:
            return (
                f"The test for copying cannot tell: {near}, {self.near_share:.0%} of them of "
                f"training {unit}, but there are {_too_few(self)}. {NO_PRIVACY}."
            )
        if not self.can_tell:
            return (
                f"The test for copying cannot tell: chance could put every sample nearest to one "
                f"of the training {unit}, so there are {_too_few(self)}. {NO_PRIVACY}."
            )
        return (
            f"The test of nearest {unit} raises no alarm: {nearest}. {_on_near_copies(self)} "
            f"{NO_PRIVACY}."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class ClassResult(Worded):
    """The report's kernel distance, and its columns, among the rows of one class.

    With no rows on one side the interval is trivial, and ``estimate`` is ``None``.
    ``worst_column_upper`` is one upper bound for all of its columns.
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

    @property
    def finding(self) -> str:
        name = f"Class {self.label}"
        sizes = f"{self.num_data:,} in the data, {self.num_samples:,} samples"
        if self.estimate is None:
            return f"{name} cannot be compared ({sizes})."
        if (worst := self.worst_column) is not None:
            return f"{name} differs. Within it, {worst.finding}"
        if self.lower > 0:
            return f"{name} differs: its kernel distance is at least {text.round_down(self.lower)}."
        return (
            f"{name}: nothing is proved wrong, and its kernel distance is at most "
            f"{text.round_up(self.upper)} ({sizes})."
        )


def listed(values: Sequence[str], joint: str = "or") -> str:
    """List the first few values in a sentence, and count the rest and the rare ones."""
    named = [value for value in values if value != RARE]
    shown = named[:_VALUES_SHOWN] if named[_VALUES_SHOWN + 1 :] else named
    if rest := len(values) - len(shown):
        others = "others" if shown != named else "rare values"
        shown = [*shown, f"{rest:,} {others}" if rest > 1 else "a rare value"]
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _counted(event: Event) -> str:
    data, samples = percent(event.data_share), percent(event.samples_share)
    if data == samples:  # with very many rows, a proved gap can be lost in two digits
        data, samples = f"{event.data_share:.2%}", f"{event.samples_share:.2%}"
    return f"{event.words}: {data} of the data, {samples} of the samples"


def _events_words(result: ColumnResult) -> str:
    first, *others = result.events
    also = [*filter(_stands_alone, others)][:2]
    found = f"{_counted(first)} (off by at least {percent_down(first.lower)} of rows)"
    return f"{'; '.join([found, *map(_counted, also)])}."


def _no_event_words(result: ColumnResult) -> str:
    events = "set of categories" if result.kind in ("category", "boolean") else "threshold"
    bound = f"no {events} is off by more than {percent_up(result.upper)} of rows"
    if result.merged:
        bound += ", with the rarer categories counted as one"
    if result.test_rejects:
        return f"{result.name}: an exact test gives p = {result.p_value:.2g}, and {bound}. {DIFFER}"
    return f"{result.name}: nothing is proved wrong, and {bound}."


def _stands_alone(event: Event) -> bool:
    """Missing values, and a category that one side lacks, are faults whatever else is off."""
    return event.clauses[0].relation == "missing" or not (event.data_share and event.samples_share)


def _accuracy(lower: float) -> str:
    """Rounded down, with enough digits to differ from a coin's.

    >>> _accuracy(0.002), _accuracy(0.5)
    ('50.1%', '75%')
    """
    return f"{50 + decimal.Decimal(percent_down(lower / 2).removesuffix('%'))}%"


def _on_near_copies(result: CopyingResult) -> str:
    if result.near_limit is None:
        return "It finds no near copy."
    if result.near_limit < 1:
        lean = _lean(result.near_share, result.near_limit, result.unit)
        return f"Of the {result.num_near:,} near copies, {lean}."
    return f"The near copies ({result.num_near:,}) are too few to tell."


def _too_few(result: CopyingResult) -> str:
    unit, needed = result.unit, result.rows_needed or 0
    advice = f"about {needed:,} held-out {unit} would do"
    if needed > result.expected * result.num_pooled:
        advice += ", given as many for training, and more samples"
    return f"too few {unit} to tell; {advice}"


def _lean(share: float | None, limit: float | None, unit: str) -> str:
    digits = 1 if f"{share:.1%}" != f"{limit:.1%}" else 3
    explained = "all" if limit is not None and limit >= 1 else f"up to {limit:.{digits}%}"
    return f"{share:.{digits}%} are training {unit}, where chance explains {explained}"


def _matches(result: CopyingResult) -> str:
    pairs = [
        f"sample {match.sample_name or match.sample} and training {result.unit.removesuffix('s')} "
        f"{match.training_name or match.training_row}"
        for match in result.matches[:_MATCHES_SHOWN]
    ]
    counting = "" if result.matches and result.matches[0].sample_name else " (counting from 0)"
    return f"The closest{counting}: {'; '.join(pairs)}." if pairs else ""
