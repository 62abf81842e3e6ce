"""What is proved, what it is about, and whether it passes a limit: common to all certificates."""

import dataclasses
import math
import warnings
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np
from flax import struct

from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import DistinctRows
from jaxbound.data.rows import Columns
from jaxbound.data.space import Treatment
from jaxbound.runtime import text
from jaxbound.runtime.checks import CertificateWarning, real_number
from jaxbound.stats.budget import Share

Decision = Literal["pass", "fail", "undecided"]
_WORST_FIRST: tuple[Decision, ...] = ("fail", "undecided", "pass")

DIFFER = "The samples differ; more rows are needed to say by how much."
REPLAY = "The model may have seen these rows, and one that only replayed them would score well too."
MEMORISED = (
    "The samples nearly copy rows of the data more often than real rows do, so the interval was "
    "widened to hold for a model that has seen those rows. One that replays them scores well too."
)
OFFER_SEEN = "if the model was trained on these rows, say so with seen=True"
CROSSED = (
    "The lower bound came out above the upper bound and was lowered to it. With independent rows "
    "that has probability at most δ, so check how the samples were drawn."
)
_GROUPED = (
    "The data's distribution is that of a random row of a random group, so one row of each group "
    "was drawn."
)
GATE_WORDS = {"pass": "passed", "fail": "failed", "undecided": "undecided"}
_COLUMNS_SHOWN = 10


def check_limit(name: str, limit: float | None) -> float | None:
    """Return a gate's limit as a number, or refuse it."""
    if limit is not None and not 0 <= (limit := real_number(name, limit)) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {limit}")
    return limit


def decide(lower: float, upper: float, limit: float, in_doubt: bool = False) -> Decision:
    """A result whose assumptions are ``in_doubt`` can fail, but never pass.

    >>> [decide(0.1, 0.3, limit) for limit in (0.05, 0.2, 0.3)]
    ['fail', 'undecided', 'pass']
    """
    if lower > limit:
        return "fail"
    return "pass" if upper <= limit and not in_doubt else "undecided"


def worst(decisions: Iterable[Decision]) -> Decision:
    return min(decisions, key=_WORST_FIRST.index)


@dataclasses.dataclass(frozen=True)
class Subject:
    """The quantity that a bound is about.

    Attributes:
        measure: its name, as in "<measure> is at least 0.2".
        clipped: both sides were clipped to the domain first.
        scaled_by: the spread that each column was divided by: ``"std"`` or ``"range"``.
        features: the name of the map that both sides went through.
        ranked: numbers were replaced by their ranks, and categories by indicators.
        joint: it is between joint distributions of a condition and a row.
        grouped: the data's distribution is that of a random row of a random group.
        seen: the model may have been trained on the rows.
    """

    measure: str
    clipped: bool = False
    scaled_by: str | None = None
    features: str | None = None
    ranked: bool = False
    joint: bool = False
    grouped: bool = False
    seen: bool = False


@dataclasses.dataclass(frozen=True)
class Claim:
    """``lower ≤ subject ≤ upper``, with the probability of the result that it belongs to.

    Attributes:
        estimate: the same quantity between the two samples. It carries no guarantee.
        leaves_out: what the bound does not cover, though a reader might think so.
        in_doubt: a warning suggests that an assumption fails.
        kind: "distance"; or in a report "worst" (column or pair), "column", "pair", "check" or
            "detection", which are all in fractions of rows.
    """

    subject: Subject
    lower: float
    upper: float
    estimate: float
    leaves_out: tuple[str, ...] = ()
    in_doubt: bool = False
    kind: str = "distance"

    def decision(self, limit: float) -> Decision:
        """Decide whether the subject is certainly within ``limit``, or certainly above it."""
        return decide(self.lower, self.upper, limit, self.in_doubt)


def subject_words(subject: Subject) -> str:
    """Name the measure, and what it is between where that is not the rows as given.

    >>> subject_words(Subject("W1", clipped=True, joint=True))
    'W1 between the clipped, joint distributions'
    """
    traits = {"clipped": subject.clipped, "scaled": subject.scaled_by, "joint": subject.joint}
    traits |= {"rank-encoded": subject.ranked, "group-weighted": subject.grouped}
    kind = ", ".join(word for word, holds in traits.items() if holds)
    if not (kind or subject.features):
        return subject.measure
    between = " ".join(filter(None, [kind, "features" if subject.features else "distributions"]))
    return f"{subject.measure} between the {between}"


def assumption(subject: Subject) -> str:
    """State in one line what must be true of the rows."""
    units = "groups" if subject.grouped else "rows"
    unseen = "" if subject.seen else " that the model never saw"
    return (
        f"This assumes that the data's {units} are independent draws{unseen}, and that the "
        "samples are independent of each other."
    )


def scope_lines(subject: Subject, leaves_out: tuple[str, ...] = ()) -> list[str]:
    """Say which distribution a result speaks of, and what it leaves out."""
    lines = [_GROUPED] * subject.grouped + [REPLAY] * subject.seen
    return lines + [f"Left out: {text.plain(part)}." for part in leaves_out]


@dataclasses.dataclass(frozen=True)
class Family:
    """The intervals that divide one δ among them, which is why each has a smaller δ."""

    members: str  # "models" or "checks"
    size: int | None  # None if it is open-ended
    delta: float


@struct.dataclass
class CertifiedEnds:
    """A lower and an upper bound that hold together with probability 1 − δ.

    Attributes:
        num_data, num_samples: the independent rows on each side; with groups, one a group.
        shares: what each part of δ was spent on.
        family: the larger set of intervals that this one holds together with, if any.
        subject: what the bounds are about.
    """

    lower: Any  # a number, or an array with one for each column
    upper: Any
    estimate: Any
    delta: float = struct.field(pytree_node=False)
    num_data: int = struct.field(pytree_node=False)
    num_samples: int = struct.field(pytree_node=False)
    domain: Domain | None = struct.field(pytree_node=False)
    treatment: Treatment = struct.field(pytree_node=False)
    warnings: tuple[str, ...] = struct.field(pytree_node=False)
    shares: tuple[Share, ...] = struct.field(pytree_node=False)
    family: Family | None = struct.field(pytree_node=False)
    subject: Subject = struct.field(pytree_node=False)

    def to_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the result in strict JSON values. Bounds that are real rows' values stay out."""
        record = text.fields_dict(self, without)
        if self.treatment.bounds_from_rows:
            record["domain"] = record["treatment"]["scales"] = None
        return record

    @property
    def quantity(self) -> str:
        """The distance, and what it is between where that is not the rows as given."""
        return subject_words(self.subject)

    @property
    def assumption(self) -> str:
        """What must be true of the rows for the bounds to hold, in one line."""
        return assumption(self.subject)

    def notes(self) -> list[str]:
        """List what was done to the rows, and any warnings."""
        return [*self.treatment.notes(), *warning_lines(self.warnings)]

    def _statement(self, claimed: str, *details: str) -> str:
        """Put the probability and the sizes after ``claimed``, and say why it is that one."""
        units = "groups" if self.subject.grouped else "data"
        probability, quantity = text.confidence(self.delta), text.capital(self.quantity)
        sizes = f"(n = {self.num_data:,} {units}, m = {self.num_samples:,} samples)"
        lines = [f"{quantity} {claimed} with probability {probability} {sizes}", *details]
        if (family := self.family) is not None and family.size != 1:
            lines.append(
                f"It is {probability} so that the intervals of all {family.size or 'the'} "
                f"{family.members} hold at once with probability {text.confidence(family.delta)}."
            )
        return "\n".join(lines)


@struct.dataclass
class SlicedCertificate(CertifiedEnds):
    """An interval for the mean, over the drawn directions, of the distance along each.

    That mean is at most W1, so ``upper`` does not bound W1. The upper bound rests on Kantorovich
    duality and Bernstein's inequality, and the lower bound on McDiarmid's inequality.
    """

    num_directions: int = struct.field(pytree_node=False)

    def paragraph(self) -> str:
        """Return the result as text, without its small print."""
        return self._statement(
            f"is in {text.interval(self.lower, self.upper)}",
            f"  estimate {text.nearest(self.estimate)}, over {self.num_directions} random "
            "directions. The upper bound does not hold for W1.",
        )

    def __repr__(self) -> str:
        return "\n".join([self.paragraph(), self.assumption, *self.notes()])


@struct.dataclass
class ColumnCertificates(CertifiedEnds):
    """An interval for the W1 between each column's two distributions; all hold at once.

    ``lower``, ``upper`` and ``estimate`` have the domain's shape. None bounds the joint W1 above.
    The proof is that of :class:`SlicedCertificate`, with a union bound over the columns.
    """

    columns: Columns = struct.field(pytree_node=False)

    def worst(self, count: int = _COLUMNS_SHOWN) -> list[tuple[str, float, float, float]]:
        """List the name, bounds and estimate of the columns with the highest lower bounds."""
        ends = np.stack([self.lower, self.upper, self.estimate], axis=-1).reshape(-1, 3)
        order = np.lexsort((-ends[:, 2], -ends[:, 0]))[:count]
        indices = np.transpose(np.unravel_index(order, np.shape(self.lower))).tolist()
        names = [self.columns[i] for i in order] if self.columns else map(str, indices)
        return list(zip(names, *ends[order].T.tolist(), strict=True))

    def paragraph(self) -> str:
        """Return the result as text, without its small print."""
        rows = [["column", "lower", "upper", "estimate"]]
        for name, lower, upper, estimate in self.worst():
            ends = [text.round_down(lower), text.round_up(upper), text.nearest(estimate)]
            rows.append([text.plain(name), *ends])
        count = np.size(self.lower)
        summary = f"{np.count_nonzero(self.lower):,} of {count:,} columns certainly differ"
        if count > _COLUMNS_SHOWN:
            summary += f"; the {_COLUMNS_SHOWN} with the highest lower bounds are shown"
        summary += ". No upper bound here holds for the joint W1."
        return self._statement("(W1 in that column alone), all at once", text.table(rows), summary)

    def __repr__(self) -> str:
        return "\n".join([self.paragraph(), self.assumption, *self.notes()])


def warn(message: str) -> str:
    """Raise a :class:`CertificateWarning`, and return its message for the result to keep."""
    warnings.warn(message, CertificateWarning, stacklevel=2)
    return message


def warning_lines(messages: Iterable[str]) -> list[str]:
    return [f"Warning: {text.plain(message)}" for message in messages]


def shared_row_warnings(overlap: DistinctRows, qualifier: str = "") -> tuple[str, ...]:
    """Warn if the samples repeat more of the data than independent ones would.

    ``qualifier`` says in what sense they are equal, where the rows are not those that were given.
    """
    if not overlap.notably_shared:
        return ()
    message = (
        f"{overlap.shared:,} of the {overlap.y_count.sum():,} samples are identical to rows of the "
        f"data{qualifier}. That suggests memorisation or the same file twice, and the guarantee "
        f"needs samples that are independent of the data; {OFFER_SEEN}."
    )
    return (warn(message),)
