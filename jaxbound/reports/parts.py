"""The parts of a report, as results with their sentences. Fractions of rows run from 0 to 1."""

import dataclasses
import decimal
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxbound.certificates.claim import DIFFER
from jaxbound.reports.rare_values import RARE, private, public
from jaxbound.runtime import text
from jaxbound.runtime.text import fields_dict, percent, percent_down, percent_up

Relation = Literal["missing", "present", "at most", "above", "between", "among", "not among"]

_VALUES_SHOWN = 4
_OF_A_PART = ("detected", "can_tell", "accuracy", "differs", "finding")
WHOLE_ROWS = ("exact", "near")
HELD_OUT = "held-out"

_MOST_ROWS = 1000
_COPIES = "Copying does that, and so can a model that only keeps rare categories' frequencies."
_CAVEATS = {
    "identifier": "If they are mere row numbers, exclude= leaves the column out.",
    "held-out": "A model that was fitted before the split does that.",
}
_LACKS_VARIETY = "They repeat common rows, or a few, as a model with too little variety does."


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
        forms = {"among": "{}", "at most": "≤ {}", "above": "> {}", "between": "({}, {}]"}
        forms |= {"missing": "missing", "present": "any value", "not among": "any other"}
        form = forms[self.relation]
        return private(form.format(*self.values), form.format(*map(public, self.values)))

    @property
    def words(self) -> str:
        name, values = self.column, [*map(public, self.values)]
        match self.relation:
            case "at most" | "above":
                return f"{name} {public(self.label)}"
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

    @property
    def counted(self) -> str:
        data, samples = percent(self.data_share), percent(self.samples_share)
        if data == samples:  # with very many rows, a proved gap can be lost in two digits
            data, samples = f"{self.data_share:.2%}", f"{self.samples_share:.2%}"
        return f"{self.words}: {data} of the data, {samples} of the samples"

    @property
    def stands_alone(self) -> bool:
        """Missing values, and a category that one side lacks, are faults whatever else is off."""
        return self.clauses[0].relation == "missing" or not (self.data_share and self.samples_share)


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

    @property
    def caution(self) -> str:
        return f"{self.words} (a count, not a proof)"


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
        events = "set of categories" if self.kind in ("category", "boolean") else "threshold"
        bound = f"no {events} is off by more than {percent_up(self.upper)} of rows"
        bound += ", with the rarer categories counted as one" if self.merged else ""
        words = f"{self.name}: nothing is proved wrong, and {bound}."
        if self.events:
            first, *others = self.events
            found = f"{first.counted} (off by at least {percent_down(first.lower)} of rows)"
            words = (
                "; ".join([found, *[own.counted for own in others if own.stands_alone][:2]]) + "."
            )
        elif self.test_rejects:
            words = (
                f"{self.name}: an exact test gives p = {self.p_value:.2g}, and {bound}. {DIFFER}"
            )
        named = (event for event in self.events if event.clauses[0].relation == "among")
        if self.unseen and all(event.data_share for event in named):
            return f"{words} Only the samples have {listed(self.unseen, 'and')}."
        return words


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
                f"For one, {self.example.counted}."
            )
        if self.lower > 0:
            return f"{names} are off by at least {least} of rows, as their own faults may explain."
        most = percent_up(self.upper)
        return f"{names}: nothing is proved wrong; their cross table is off by at most {most}."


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
            # Rounded down, with enough digits to differ from a coin's.
            accuracy = 50 + decimal.Decimal(percent_down(self.lower / 2).removesuffix("%"))
            return (
                f"{text.capital(things)} can be told apart: on even numbers of each, a classifier "
                f"is right at least {accuracy}% of the time, where a coin gets 50%, so "
                f"at least {percent_down(self.lower)} of the samples would have to change."
            )
        if not any(self.num_fitted):
            return f"There are too few {self.unit} to train a classifier; it takes 40 a side."
        return f"A classifier was not proved to tell {things} apart; a better one might."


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
        name = f"Class {public(self.label)}"
        sizes = f"{self.num_data:,} in the data, {self.num_samples:,} samples"
        if self.estimate is None:
            return f"{name} cannot be compared ({sizes})."
        if (worst := self.worst_column) is not None:
            return f"{name} differs. Within it, {worst.finding}"
        if self.lower > 0:
            return f"{name} differs: its kernel distance is at least {text.round_down(self.lower)}."
        most = text.round_up(self.upper)
        return f"{name}: nothing is proved wrong; its kernel distance is at most {most} ({sizes})."


def listed(values: Sequence[str], joint: str = "or") -> str:
    """List the first few values in a sentence, and count the rest and the rare ones."""
    named = [value for value in values if value != RARE]
    shown = named[:_VALUES_SHOWN] if named[_VALUES_SHOWN + 1 :] else named
    if rest := len(values) - len(shown):
        others = "others" if shown != named else "rare values"
        shown = [*shown, f"{rest:,} {others}" if rest > 1 else "a rare value"]
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Check:
    """One event, fixed without the rows that it is counted on, and how often each side meets it.

    Attributes:
        kind: "range", "form", "category", "order", "relation", "repeat" or "rule".
        variant: a rule's name; for a repeat, "exact", "near", "identifier" or "held-out"; for a
            form, "grid", "pattern", "date order" or "variety".
        columns: the columns that it is about.
        event: what the counted rows do, in words.
        data_count, num_data: the real rows that meet it, and those that were tested.
        sample_count, num_samples: the same for the samples.
        lower: the model's fraction of such rows exceeds the data's by at least this, with the
            report's probability. It is 0 where nothing is proved.
        rows: the counted samples' positions among the samples as they were given.
        unit: what the rows are called: "rows" or "images".
        breaks_rule: some sample breaks a rule that no real row breaks. That is a count, no proof.
        lacks_variety: the samples' repeats fall on common rows or on a few, unlike copies.
        formula: for a relation, the sum or product that ties its columns, if there is one.
        examples: a few counted samples. None shows an identifier or repeats a real row.
        revealed_examples: the same with nothing withheld. :meth:`to_dict` leaves them out.
    """

    kind: str
    variant: str
    columns: tuple[str, ...]
    event: str
    data_count: int
    num_data: int
    sample_count: int
    num_samples: int
    lower: float
    rows: np.ndarray
    unit: str = "rows"
    breaks_rule: bool = False
    lacks_variety: bool = False
    formula: str = ""
    examples: tuple[str, ...] = ()
    revealed_examples: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        """Whether the model is proved to meet the event more often than the data do."""
        return self.lower > 0

    @property
    def wrong_share(self) -> float:
        """The least fraction of the samples that would have to change, by this check."""
        # Variety is an event of two rows, and a change to either of them can undo it.
        of_two_rows = (self.kind, self.variant) == ("form", "variety")
        return 1 - math.sqrt(1 - self.lower) if of_two_rows else self.lower

    @property
    def repeats_rows(self) -> bool:
        """Whether it proves that samples repeat whole rows which the model may have learnt from."""
        return self.kind == "repeat" and self.variant in WHOLE_ROWS and self.proved

    @property
    def copying(self) -> bool:
        """Whether it proves such repeats, and they spread over the rows as copies do."""
        return self.repeats_rows and not self.lacks_variety

    @property
    def leaks(self) -> bool:
        """Whether it proves that samples give away real rows, held-out ones too, or identifiers."""
        return self.kind == "repeat" and self.proved and not self.lacks_variety

    @property
    def takes_identifiers(self) -> bool:
        return self.leaks and self.variant == "identifier"

    @property
    def identity(self) -> tuple:
        """What it has in common with the same check on other fitted rows: not its predictors."""
        return self.kind, self.variant, self.columns[: 1 if self.kind == "relation" else None]

    @property
    def expected(self) -> float:
        """The samples' count that the real rows' rate would give."""
        return self.data_count * self.num_samples / self.num_data

    @property
    def in_excess(self) -> bool:
        """Whether the samples' count is plainly above that."""
        allowed = 0 if self.kind in ("repeat", "rule") else 2
        return self.sample_count > self.expected + 4 * math.sqrt(self.expected) + allowed

    @property
    def notable(self) -> bool:
        """Whether its counts are worth showing: a finding, a leak, a rule, or a plain excess."""
        return self.proved or self.in_excess or self.kind in ("repeat", "rule")

    @property
    def finding(self) -> str:
        """Both counts, and what they prove, in a sentence."""
        counts = (
            f"{_count(self.sample_count, self.num_samples, 'samples')} {self.event}, against "
            f"{_count(self.data_count, self.num_data, f'real {self.unit}')}"
        )
        if not self.proved:
            unbroken = ", though no real row breaks the rule" if self.breaks_rule else ""
            return f"{counts}; an excess is not proved{unbroken}."
        remark = f"Real rows keep {self.formula}." if self.formula else ""
        if self.kind == "repeat":  # images have no columns, and so no categories
            remark = _CAVEATS.get(self.variant, _COPIES if self.columns else "")
        remark = _LACKS_VARIETY if self.lacks_variety else remark
        excess = f"an excess of at least {percent_down(self.lower)} of {self.unit}"
        return f"{counts}: {excess}. {remark}".rstrip()

    def to_dict(self) -> dict[str, Any]:
        """Return the check in strict JSON values, with no real row or identifier."""
        record = text.fields_dict(self, without=("revealed_examples", "rows"))
        derived = {"proved": self.proved, "copying": self.copying, "finding": self.finding}
        return record | derived | {"rows": self.rows[:_MOST_ROWS].tolist()}

    def __repr__(self) -> str:
        return f"Check({self.kind!r}: {self.finding!r})"


def _count(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {total:,} {noun}" + (f" ({percent(count / total)})" if count else "")
